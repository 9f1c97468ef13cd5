"""Small logs, written for one test each."""

import csv
import json

import datasets
import pytest

from arm_hf.data.conversations import load_conversations


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)


def write_csv(name, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        csv.writer(file).writerows(rows)
    return name


def write_json(name, value):
    with open(name, "w", encoding="utf-8") as file:  # noqa: PTH123
        json.dump(value, file)
    return name


def texts(source, mapping=None):
    return [[message["content"] for message in row["messages"]] for row in load_conversations(source, mapping=mapping)]
