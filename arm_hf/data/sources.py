"""Telling a path from a Hub dataset's id."""

import re
from collections.abc import Iterator
from pathlib import Path

import datasets

from arm_runtime.readers.files import Record

_HUB_ID = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(:(?P<split>[\w.]+))?", re.ASCII)
_FILE_NAME = re.compile(r".*\.[A-Za-z]{1,7}")


def resolve(source: str | Path) -> Path | datasets.Dataset:
    """An existing path, or the dataset `owner/name[:split]`. What looks like a mistyped path never goes to the Hub."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    match = _HUB_ID.fullmatch(Path(source).as_posix())
    if not match or _FILE_NAME.fullmatch(match["repo"]) or Path(match["owner"]).is_dir():
        raise ValueError(f"{source}: no such file")
    try:
        splits = datasets.load_dataset(match["repo"])
    except Exception as error:  # the network, access rights and every file format each fail in their own way
        cause = " ".join(str(error).split())[:200]
        raise ValueError(f"{source}: no such file, and it did not load as a Hub dataset ({cause})") from None
    split = match["split"] or ("train" if len(splits) > 1 else next(iter(splits)))
    if split not in splits:
        raise ValueError(f"{source}: no split '{split}'; write {match['repo']}:SPLIT with one of {', '.join(splits)}")
    return splits[split]


def dataset_records(source: str | Path, dataset: datasets.Dataset) -> Iterator[Record]:
    return ((f"{source}, row {number}", row) for number, row in enumerate(dataset, 1))
