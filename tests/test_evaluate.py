import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from tiny import REPLIES, chats, tiny_model, write_chats

from arm_hf.evaluation.diagnosis import diagnose, outcomes_of, write_errors
from arm_hf.evaluation.examples import Example
from arm_hf.evaluation.measure import encoder_scores, lowest_threshold, summarise
from arm_hf.evaluation.metrics import share_interval
from arm_hf.evaluation.report import as_markdown
from arm_hf_cli import main

TEXTS, IDS = ["=refund()", "track | <b>it</b>\x1b[2J", "bye"], {"=refund()": "-7"}
TURNS = [  # the customer's words, the reply that was sent, and the scores
    ("money back", 0, [0.9, 0.1, 0.0]),
    ("a tie", 0, [0.4, 0.4, 0.0]),
    (' @SUM(A1), "x"\n\ud83d', 0, [0.2, 0.7, 0.3]),
    ("where is it", 1, [0.1, 0.8, 0.0]),
]
EXAMPLES = [Example([{"role": "user", "content": text}], TEXTS, [sent]) for text, sent, _ in TURNS]
SCORES = [np.array(scores) for *_, scores in TURNS]
OUTCOMES = list(outcomes_of(SCORES, EXAMPLES))


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_replies_and_pairs_count_a_tie_as_an_error():
    found = diagnose(OUTCOMES, IDS)
    replies = [(r["id"], r["sent"], r["accuracy"], r["suggested_wrongly"]) for r in found["replies"]]
    assert replies == [("-7", 3, 1 / 3, 0), (None, 1, 1.0, 2)]
    assert [(p["sent"]["text"], p["suggested"]["text"], p["count"]) for p in found["confusions"]] == [(*TEXTS[:2], 2)]
    printed = as_markdown(summarise(SCORES, EXAMPLES, precision=0.9) | found)
    assert r"track \| \<b>it\</b> \[2J" in printed and "from a score of 0.800" in printed and "money" not in printed


def test_the_errors_file_is_private_and_its_cells_stay_text(tmp_path):
    write_errors(path := tmp_path / "errors.csv", OUTCOMES, IDS)
    surest, tie = rows_of(path)
    expected = ["0.7", '\' @SUM(A1), "x"\n?', "'=refund()", TEXTS[1], "'-7", "", "3", ""]
    assert list(surest.values()) == expected and tie["last_message"] == "a tie"
    assert path.stat().st_mode & 0o777 == 0o600 and list(tmp_path.iterdir()) == [path]


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1), st.floats(0.01, 1))
def test_the_threshold_reaches_the_precision_and_no_other_answers_more(turns, precision):
    top, correct = map(np.array, zip(*turns, strict=True))
    answers = {step / 1000: correct[top >= step / 1000] for step in range(1001)}
    reaching = {step: len(some) for step, some in answers.items() if len(some) and some.mean() >= precision}
    best = max(reaching, key=lambda step: (reaching[step], step), default=None)
    assert lowest_threshold(top, correct, precision) == best


@pytest.mark.parametrize(("count", "total"), [(0, 1), (3, 3), (40, 100)])
def test_intervals_are_wilsons(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert share_interval(count, total) == pytest.approx(tuple(expected), abs=1e-4)


def test_the_command_measures_what_a_bank_serves(model, model_folder, tmp_path, capsys):
    logs, errors = write_chats(tmp_path / "chats.jsonl", records := list(chats(6))), tmp_path / "errors.csv"
    (replies := tmp_path / "replies.csv").write_text(
        "id,text\n" + "".join(f"r{n},{r}\n" for n, r in enumerate(REPLIES))
    )
    command = ["evaluate", str(logs), "--replies_file", str(replies), "--model", str(model_folder), "--errors_file"]
    bank, turns = model.index(REPLIES), [(r["messages"][:n], r["messages"][n]) for r in records for n in (1, 3)]
    served = [(sent["content"], model.rank(chat, bank, 10)[0]["text"]) for chat, sent in turns]
    wrong = sorted((f"r{REPLIES.index(sent)}", top) for sent, top in served if sent != top)

    for _ in range(2):  # the second run replaces the first one's file
        assert main([*command, str(errors), "--json", "--precision", "90%"]) == 0
        measured = json.loads(capsys.readouterr().out)
    assert wrong and sorted((row["sent_id"], row["suggested"]) for row in rows_of(errors)) == wrong
    assert sum(pair["count"] for pair in measured["confusions"]) == len(wrong) == round(12 * (1 - measured["r@1"]))
    assert measured["for_precision"]["wanted"] == 0.9 and measured["tfidf_r@1"] > measured["intervals"]["tfidf_r@1"][0]

    for path, cause in ((replies, "not a list of errors"), (tmp_path / "errors.xlsx", "must end in .csv")):
        assert main([*command, str(path)]) == 1 and cause in capsys.readouterr().err
    for value in ("90", "0", "nan", "high"):
        with pytest.raises(SystemExit):
            main([*command, str(errors), "--precision", value])
        assert "such as 0.9" in capsys.readouterr().err


def test_the_untrained_encoder_reads_the_last_turn(model, encoders):
    chats = [[{"role": "assistant", "content": REPLIES[0]}, {"role": "user", "content": text}] for text in REPLIES]
    found = encoder_scores(model, [Example(chat, REPLIES, [0]) for chat in chats])
    assert [row.argmax() for row in found] == list(range(len(REPLIES)))


def test_without_the_encoder_the_rest_is_measured(model, caplog):
    assert encoder_scores(model, EXAMPLES) is None and "left out of the comparison" in caplog.text


def test_top_k_widens_the_shortlist(tmp_path):
    tiny_model(shortlist=4).save_pretrained(tmp_path / "model")
    (replies := tmp_path / "replies.txt").write_text("\n".join([*REPLIES, *(f"reply {n}" for n in range(600))]))
    command = ["evaluate", str(write_chats(tmp_path / "chats.jsonl", list(chats(6)))), "--replies_file", str(replies)]

    def ranks(*flags):
        assert main([*command, "--model", str(tmp_path / "model"), "--errors_file", str(errors), *flags]) == 0
        return [int(row["rank_of_sent"]) for row in rows_of(errors)]

    errors = tmp_path / "errors.csv"
    assert all(rank <= 20 or rank == 608 for rank in ranks())
    assert any(20 < rank < 608 for rank in ranks("--top_k", "0"))
