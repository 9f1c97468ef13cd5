"""Help dialogues of the #ubuntu channel in DSTC7's formats, and a glossary of commands. These are not DSTC7's data."""

import io
import json
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from arm_hf.corpora import irc
from arm_hf.corpora.records import Files, dstc7_example, json_lines, lines
from arm_hf.corpora.sources import Repository

_ASIDE = re.compile(r"More information|See also|Note:|This command is an alias|Some subcommands")
_FIRST_IDS = {"dev": 1_100_000, "test": 1_200_000}
# The corpus's own dev and test are small, so they get some of its well-annotated training logs.
_MOVED, _MANY_LINKS = ["dev"] * 7 + ["test"] * 6 + ["unused"] * 12, 400
_MOST_TURNS = 20


class Log(NamedTuple):
    name: str  # begins with the date
    split: str
    messages: list[irc.Message]
    links: irc.Links  # those that the corpus's annotators made

    @property
    def day(self) -> str:
        return self.name[:10]


def ubuntu_irc(clones: Path) -> Files:
    yield "commands.jsonl", _commands(Repository(clones, "tldr-pages/tldr"))
    logs = _logs(clones)
    for split, first_id in _FIRST_IDS.items():
        examples = _examples([d for log in logs if log.split == split for d in _dialogues(log, {})], split, first_id)
        if split == "test":
            answers = [(e["example-id"], *e.pop("options-for-correct-answers")[0].values()) for e in examples]
            yield "test_answers.tsv", lines("\t".join(map(str, answer)) for answer in answers)
        yield f"{split}.json.gz", json.dumps(examples, indent=4, sort_keys=True)

    other_days = {log.day for log in logs if log.split != "train"}
    train = [log for log in logs if log.split == "train" and log.day not in other_days]
    yield "train_text.txt.gz", lines(message.text for log in train for message in log.messages if message.text)
    linker = irc.Linker((log.messages, log.links) for log in train)
    yield (
        "train.jsonl.gz",
        json_lines(d for log in train for d in _dialogues(log, linker.links(log.messages, log.links))),
    )


def _commands(tldr: Repository) -> str:
    """Each page's opening description. Linux's page replaces a common one of the same name."""
    entries = {}
    for page in tldr.contents(r"pages/(common|linux)/[^/]*\.md"):
        title, *rows = page.decode().splitlines()
        description = " ".join(row[2:] for row in rows if row.startswith("> ") and not _ASIDE.match(row[2:]))
        if description and re.match(r"\w", keyword := title.removeprefix("# ")):
            entries[keyword] = description.replace("`", "")
    return json_lines({"keyword": keyword, "description": text} for keyword, text in sorted(entries.items()))


def _text(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", "replace").read()


def _logs(clones: Path) -> list[Log]:
    """The annotated logs, then whole days that have no annotation."""
    corpus = Repository(clones, "jkkummerfeld/irc-disentanglement")
    texts, annotations = (
        {path.removesuffix(ending): _text(raw) for path, raw in corpus.files(rf"data/(train|dev|test)/[^/]*{ending}")}
        for ending in (".raw.txt", ".annotation.txt")
    )
    common, logs = irc.common_words(texts.values()), []
    for path, text in texts.items():
        messages, (_, split, name) = irc.read_messages(text, common), path.split("/")
        logs.append(Log(name, split, messages, irc.read_links(annotations[path], messages)))
    days = Counter(log.day for log in logs)
    rich = [log.name for log in logs if log.split == "train" and len(log.links) > _MANY_LINKS and days[log.day] == 1]
    random.Random(7).shuffle(rich)
    moved = dict(zip(rich, _MOVED, strict=False))
    logs = [log._replace(split=moved.get(log.name, log.split)) for log in logs]

    more = Repository(clones, "prasadtalasila/IRCLogParser")
    for path, raw in more.files(r"test/unit-test/test_lib/test_in_out/data/log/\d+/\d+/\d+/#ubuntu\.txt"):
        if (day := "-".join(path.split("/")[-4:-1])) not in days:
            logs.append(Log(day, "train", irc.read_messages(_text(raw), common), {}))
    return logs


def _dialogues(log: Log, guessed: irc.Links) -> Iterator[dict[str, Any]]:
    for first, turns in irc.dialogues(log.messages, guessed | log.links):
        links = "human" if first in log.links else "model"
        yield {"thread": f"{log.name}:{log.messages[first].line}", "links": links, "messages": turns}


def _examples(dialogues: Iterable[dict[str, Any]], split: str, first_id: int) -> list[dict[str, Any]]:
    """Every helper's turn, among helpers' turns of other threads."""
    threads, draw = [(d["thread"], d["messages"]) for d in dialogues], random.Random(first_id)
    pool = [(thread, turn["content"]) for thread, turns in threads for turn in turns[1::2]]
    cuts = [(t, turns[:end]) for t, turns in threads for end in range(2, min(len(turns), _MOST_TURNS) + 1, 2)]
    return [
        {"data-split": split, "example-id": number, **dstc7_example(turns, thread, pool, draw, str.lower)}
        for number, (thread, turns) in enumerate(cuts, first_id)
    ]
