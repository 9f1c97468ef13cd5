"""docs/desk.md, command by command, on an invented shop."""

import csv
import json
import random
import re
import shlex
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

from logs import own_folders, write_csv  # noqa: F401
from servers import call, running

from arm_hf_cli import main
from arm_runtime.readers.replies import read_replies

PAGE = (Path(__file__).parents[1] / "docs" / "desk.md").read_text("utf-8")
PARCEL = "Your parcel is on its way."
ASKED = {
    PARCEL: ["where is my {}", "when does the {} arrive", "can I track the {}"],
    "We will refund you within five days.": ["I want my money back for the {}", "please refund the {}"],
    "Sorry about that, we will send a new one.": ["the {} is cracked", "my {} arrived broken"],
    "The invoice is in your account.": ["I need a receipt for the {}", "send me the bill for the {}"],
}


def export(name, tickets, seed):
    draw, rows = random.Random(seed), [("Ticket ID", "Author Type", "Body", "Public", "Priority")]
    for ticket, (reply, questions) in enumerate(islice(cycle(ASKED.items()), tickets)):
        question = draw.choice(questions).format(draw.choice(["lamp", "vase", "mirror", "clock", "teapot"]))
        rows += [
            (ticket, "end-user", question, "true", "low"),
            (ticket, "agent", "Watch out, this one always haggles.", "false", "high"),
            (ticket, "agent", f"{reply}\n\nBest regards,\n{draw.choice(['Uma', 'Lars'])}", "true", "normal"),
        ]
    write_csv(name, rows)


def test_from_an_export_to_a_service_that_learns(capsys):
    export("export.csv", 60, seed=0)
    export("last-week.csv", 20, seed=1)
    lines = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)).splitlines()
    mine, train, evaluate, serve, *requests = (shlex.split(line)[1:] for line in lines)

    assert main(mine) == 0
    assert {reply["text"]: reply["count"] for reply in read_replies("replies.csv")} == dict.fromkeys(ASKED, "15")
    assert main(train) == 0
    capsys.readouterr()
    assert main([*evaluate, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["r@1"] == 1
    assert len(list(csv.reader(Path("errors.csv").read_text("utf-8-sig").splitlines()))) == 1

    with running(*serve) as port:

        def send(address, _, body):
            status, answer = call(port, body, urlsplit(address).path)
            assert status == 200, answer
            return answer

        def score():
            return {hit["text"]: hit["score"] for hit in send(*rank)["results"]}.get(PARCEL, 0)

        rank, feedback, forget = requests
        before = score()
        assert send(*feedback) == {"stored": 1}
        assert send(*rank)["results"][0]["text"] == PARCEL and score() > before
        assert send(*forget) == {"erased": 1}
        assert abs(score() - before) < 1e-4
