"""Open conversations and questions, which `arm-base` is pre-trained on."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from arm_hf.corpora.records import Chat, Files, alternating, chat, chat_lines, json_lines, letters
from arm_hf.corpora.sources import Repository, archive

# Both patterns leave out the files of 4 MiB or more, which `arm-base` has not seen.
_SCHEMA_GUIDED = (
    r"v1\.0/accentor-sgd/(?!test/dialogues_02[269]|train/dialogues_0(7[023489]|8[0-4]))\w+/dialogues_\d+\.json"
)
_TOPICAL_CHAT = r"conversations/(?!train).*json"


def pretraining(clones: Path) -> Files:
    for read in (_schema_guided, _multiwoz, _taskmaster_4, _ccpe, _self_dialogue, _topical_chat, _casino):
        yield f"{read.__name__[1:].replace('_', '-')}.jsonl.gz", chat_lines(read(clones))
    yield "clinc150.jsonl.gz", json_lines(_clinc150(clones))
    yield "multidogo.jsonl.gz", json_lines(_multidogo(clones))


def _records(clones: Path, name: str, pattern: str) -> Iterator[Any]:
    return (record for content in Repository(clones, name).contents(pattern) for record in json.loads(content))


def _schema_guided(clones: Path) -> Iterator[Chat]:
    for record in _records(clones, "facebookresearch/accentor", _SCHEMA_GUIDED):
        yield chat((turn["speaker"] == "SYSTEM", turn["utterance"]) for turn in record["turns"])


def _rated(clones: Path, corpus: str) -> Iterator[Chat]:
    """From a collection of chats whose last row, OVERALL, holds only a rating."""
    text = Repository(clones, "sunnweiwei/user-satisfaction-simulation").read(f"dataset/{corpus}.txt").decode()
    for block in filter(None, map(str.strip, re.split(r"\n\s*\n", text))):
        rows = (line.split("\t") for line in block.split("\n"))
        yield chat((row[0] == "SYSTEM", row[1]) for row in rows if row[1] != "OVERALL")


def _multiwoz(clones: Path) -> Iterator[Chat]:
    """Three repositories hold parts of it. Of chats that begin alike, the first is kept."""
    pattern = r".*dialogue_level_minibatch/multiwoz/multiwoz_(test|valid)_utterances.*"
    tables = Repository(clones, "declare-lab/dialogue-understanding").contents(pattern)
    chats = [alternating(line.split("\t")[1:]) for table in tables for line in table.decode().splitlines()]
    chats += _rated(clones, "MWOZ")
    outer = archive(Repository(clones, "zqwerty/ToDDAPT").read("data_ptm/metalwoz/metalwoz-test-v1.zip"))
    inner = archive(outer.read("dstc8_multiwoz2.0.zip"))
    rows = (row for name in inner.namelist() if name.startswith("dialogues/") for row in inner.read(name).splitlines())
    chats += (alternating(json.loads(row)["turns"][1:]) for row in rows)
    yield from {letters(c[0]["content"] + c[1]["content"]): c for c in reversed(chats) if len(c) > 1}.values()


def _taskmaster_4(clones: Path) -> Iterator[Chat]:
    for record in _records(clones, "google-research-datasets/Taskmaster", r"TM-4-2024/data/.*json"):
        yield chat((turn["speaker"].lower() == "assistant", turn["text"]) for turn in record["utterances"])


def _ccpe(clones: Path) -> Iterator[Chat]:
    return _rated(clones, "CCPE")


def _self_dialogue(clones: Path) -> Iterator[Chat]:
    for table in Repository(clones, "jfainberg/self_dialogue_corpus").contents(r"corpus/.*csv"):
        for row in csv.DictReader(io.StringIO(table.decode())):
            if not row.get("Reject"):
                texts = (row.get(f"Answer.sentence{number}") for number in range(1, 21))
                yield alternating(text for text in texts if text is not None and text != "{}")


def _topical_chat(clones: Path) -> Iterator[Chat]:
    for content in Repository(clones, "alexa/Topical-Chat").contents(_TOPICAL_CHAT):
        for record in json.loads(content).values():
            yield alternating(turn["message"] for turn in record["content"])


def _casino(clones: Path) -> Iterator[Chat]:
    for record in _records(clones, "kushalchawla/CaSiNo", r"data/split/.*json"):
        said = (turn for turn in record["chat_logs"] if not re.fullmatch(r"\w+-(Deal|Away)", turn["text"]))
        yield chat((turn["id"] != record["chat_logs"][0]["id"], turn["text"]) for turn in said)


def _clinc150(clones: Path) -> Iterator[dict[str, str | None]]:
    for part in json.loads(Repository(clones, "clinc/oos-eval").read("data/data_full.json")).values():
        yield from ({"text": text, "intent": None if intent == "oos" else intent} for text, intent in part)


def _multidogo(clones: Path) -> Iterator[dict[str, str]]:
    source, intents = Repository(clones, "awslabs/multi-domain-goal-oriented-dialogues-dataset"), {}
    for path, table in source.files(r".*turn_level/.*tsv"):
        for row in csv.DictReader(io.StringIO(table.decode()), delimiter="\t", quoting=csv.QUOTE_NONE):
            if row["intent"] and "contentonly" not in row["intent"]:
                intents[row["utterance"], path.split("/")[-2]] = row["intent"]
    return ({"text": text, "intent": f"{domain}/{intent}"} for (text, domain), intent in intents.items())
