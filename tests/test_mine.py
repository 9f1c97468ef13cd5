import csv
import random
from pathlib import Path

from logs import own_folders, write_csv, write_json  # noqa: F401

from arm_hf.data.approved import match_replies
from arm_hf_cli import main
from arm_runtime.readers.replies import read_replies

PARTS = ["bell", "chain", "saddle", "front wheel", "pedal", "lamp", "brake"]


def mined(replies, *flags):
    chats = [[{"role": "user", "content": "hello"}, {"role": "assistant", "content": text}] for text in replies]
    assert main(["mine", write_json("log.json", chats), "found.csv", *flags]) == 0
    return {row["text"]: int(row["count"]) for row in read_replies("found.csv")}


def test_what_varies_becomes_a_placeholder_and_siblings_stay_apart():
    rng = random.Random(0)

    def name():
        return "".join(rng.choices("bdklmaeiou", k=7)).title()

    logged = [f"Hi {name()}, order {rng.randrange(10**6)} leaves Bell Works within 5 days." for _ in range(30)]
    logged += [f"We have a spare {part} in stock for you." for part in PARTS * 12]
    logged += [f"Shall I look for more {things}?" for things in ("bells", "lamps") for _ in range(20)]
    logged += ["shall i look for more bells", "Okay, shall I look for more bells?", "Shall I look for mroe bells?"]
    logged += [f"Track it at https://bells.example/t/{name()} or see https://bells.example/faq." for _ in range(11)]
    found = mined(logged)
    assert found == {
        "We have a spare {value} in stock for you.": 84,
        "Hi {name}, order {number} leaves Bell Works within 5 days.": 30,
        "Shall I look for more bells?": 23,
        "Shall I look for more lamps?": 20,
        "Track it at {link} or see https://bells.example/faq.": 11,
    }
    assert None not in match_replies(logged[:-11], list(found))


def test_nothing_personal_gets_in():
    logged = ["Your gout medicine is ready for you"] * 9 + ["Your order is ready for you"] * 3
    logged += ["We will write to ida@home.example or call you on 0171 234 5678 very soon."] * 12
    found = mined(logged)
    assert "We will write to {email} or call you on {number} very soon." in found
    assert not any(word in text for text in found for word in ("gout", "medicine", "order", "ida", "234"))


def test_one_long_conversation_counts_once(capsys):
    chat = [{"role": role, "content": "Ring the bell"} for role in ("user", "assistant") * 30]
    assert main(["mine", write_json("log.json", [chat]), "found.csv"]) == 0
    assert "No reply" in capsys.readouterr().out and not Path("found.csv").exists()


def test_it_writes_what_a_list_lacks_and_leaves_the_list_alone(capsys):
    known = write_csv("known.csv", [("id", "text"), (1, "Your bell number {n} is ready.")])
    logged = [f"Your bell number {n} is ready." for n in range(15)] + ["您的车铃已经修好了。"] * 10
    assert mined(logged, "--replies_file", known) == {"您的车铃已经修好了。": 10}
    assert main(["mine", "log.json", known]) == 1 and "--replies_file" in capsys.readouterr().err
    assert len(read_replies(known)) == 1


def test_a_formula_stays_text_and_the_file_is_as_private_as_the_log():
    write_json("log.json", [])
    Path("log.json").chmod(0o600)
    assert mined(["=SUM(one, two) adds them up"] * 10) == {"=SUM(one, two) adds them up": 10}
    assert list(csv.reader(Path("found.csv").read_text("utf-8-sig").splitlines()))[1][1].startswith("'=SUM")
    assert Path("found.csv").stat().st_mode == Path("log.json").stat().st_mode


def test_an_ordinary_word_with_a_capital_is_no_name():
    logged = ["May I have your frame number please?"] * 60
    logged += [f"Please give your {word} ID or your postcode." for word in ("frame", "Frame") for _ in range(12)]
    assert mined(logged)["Please give your frame ID or your postcode."] == 24
