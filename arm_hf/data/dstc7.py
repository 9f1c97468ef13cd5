"""The files of DSTC7 Track 1: dialogues and answers."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets
import pooch

from arm_runtime.readers.chats import clean_messages
from arm_runtime.readers.courses import course_name
from arm_runtime.readers.files import quoted, read_lines

UBUNTU_URL = "http://parl.ai/downloads/dstc7/dstc7_v2.tgz"
UBUNTU_SHA256 = "cc8fd830f9894768ab4f7b104cddd4105456812ab614041337ec12c5a3a56685"

Answers = dict[str, dict[str, str]]  # example id -> candidate id -> text


def read_answers(path: Path) -> Answers:
    """An answer file: `example-id<TAB>id[,id...][<TAB>text]`. `NONE` gives no ids."""
    answers: Answers = {}
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        example, ids, text = (cell.strip() for cell in [*line.split("\t", 2), "", ""][:3])
        if not example or not ids:
            raise ValueError(f"{path}, line {number}: expected an example's id, a tab, and the right candidates' ids")
        right = {key: text for key in map(str.strip, ids.split(",")) if key.upper() not in ("", "NONE")}
        if answers.setdefault(example, right) != right:
            raise ValueError(f"{path}, line {number}: example {quoted(example)} already has another answer")
    return answers


def example_row(record: Any, number: int, answers: Answers | None, mapping: Mapping[str, str]) -> dict[str, Any]:
    """One example as a row of `load_conversations`."""
    if (
        not isinstance(record, dict)
        or "example-id" not in record
        or not isinstance(record.get("messages-so-far"), list)
    ):
        raise ValueError("expected an object with 'example-id' and a list 'messages-so-far'")
    example = str(record["example-id"])
    ids, texts = _options(record, "options-for-next")
    if answers is None:
        answer_ids, answer_texts = _options(record, "options-for-correct-answers")
        right = {key: text for key, text in zip(answer_ids, answer_texts, strict=True) if key.upper() != "NONE"}
    elif example not in answers:
        raise ValueError(f"example {quoted(example)} is not in the answers file")
    else:
        right = _among(answers[example], ids, texts) if ids else answers[example]
    messages = clean_messages(record["messages-so-far"], mapping)
    if profile := _profile_text(record.get("profile") or {}):
        messages = clean_messages([{"role": "user", "content": profile}, *messages])
    return {
        "id": example,
        "group": str(record.get("thread", f"#{number}")),
        "messages": messages,
        "candidates": texts,
        "candidate_ids": ids,
        "answers": list(right.values()),
        "answer_ids": list(right),
        "labelled": answers is not None or record.get("options-for-correct-answers") is not None,
    }


def download_ubuntu(url: str = UBUNTU_URL, sha256: str = UBUNTU_SHA256) -> Path:
    """The folder of Ubuntu's subtask 1 files in the `datasets` cache, downloaded and checked on first use."""
    folder = Path(datasets.config.HF_DATASETS_CACHE) / "dstc7" / sha256.lower()
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        unpacked = Path(scratch, "files")
        try:
            pooch.retrieve(url, f"sha256:{folder.name}", "archive", scratch, pooch.Untar(extract_dir=unpacked.name))
        except OSError as error:
            raise ValueError(f"{url}: the download failed ({error}); fetch the files and give their path") from None
        except ValueError as error:
            found = re.search(r"but got (\w+)", str(error))
            cause = f"the download's SHA-256 is {found[1]}, not {sha256}" if found else error
            raise ValueError(f"{url}: {cause}") from None
        try:
            unpacked.rename(folder)  # the folder appears whole or not at all
        except OSError:
            if not folder.is_dir():  # otherwise another process was first
                raise
    return folder


def _options(record: dict[str, Any], key: str) -> tuple[list[str], list[str]]:
    options = record.get(key) or []
    try:
        ids, texts = [str(option["candidate-id"]) for option in options], [option["utterance"] for option in options]
        "".join(texts).encode()  # checks all the texts at once
    except KeyError, TypeError:
        raise ValueError(f"'{key}' must be a list of objects with a 'candidate-id' and a text 'utterance'") from None
    except UnicodeEncodeError:
        texts = [text.encode(errors="replace").decode() for text in texts]
    return ids, texts


def _among(right: Mapping[str, str], ids: list[str], texts: list[str]) -> dict[str, str]:
    """The answers as the candidates spell them; the official scorer ignores the case of answer ids."""
    index = {key.upper(): position for position, key in enumerate(ids)}
    try:
        return {ids[position]: texts[position] for position in [index[key.upper()] for key in right]}
    except KeyError as error:
        raise ValueError(f"answer {quoted(error.args[0])} is no candidate; is it this file's answers file?") from None


def _profile_text(profile: Any) -> str:
    """Leaves out `Aggregated`, which test files withhold."""
    try:
        parts = {label: profile.get(label) for label in ("Standing", "Term")}
        for label in ("Prior", "Suggested"):
            courses = (profile.get("Courses") or {}).get(label) or []
            parts[f"{label} courses"] = ", ".join(course_name(course["offering"]) for course in courses)
    except AttributeError, KeyError, TypeError:
        raise ValueError("'profile' must be an object whose 'Courses' lists objects with an 'offering'") from None
    return " ".join(f"{label}: {value}." for label, value in parts.items() if value)
