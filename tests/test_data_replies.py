import csv
import random

import pytest

from arm_runtime.readers.replies import read_replies

TEXTS = ["Hello, how can I help?", "NA", "007"]


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_replies(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "\ufeffHello, how can I help?\r\n\r\nNA\r\n007"),
        ("r.csv", 'reply\n"Hello, how can I help?"\nNA\n007\n'),
        ("r.csv", "Our replies\n\nRESPONSE\nHello, how can I help?\nNA\n007\n"),
        ("r.csv", "Antwort\nHello, how can I help?\nNA\n007\n"),
        ("r.csv", "Hello, how can I help?\nNA\n007\n"),
        ("r.CSV", "\ufeffsep=;\nID;Text\n1;Hello, how can I help?\n;\n2;NA\n3;007\n4;\n"),
        ("r.tsv", "id\treply\n1\tHello, how can I help?\n2\tNA\n3\t007\n"),
        ("r.json", '["Hello, how can I help?", {"text": "NA"}, "007"]'),
    ],
)
def test_every_form_gives_the_same_texts(tmp_path, name, text):
    assert [reply["text"] for reply in read(tmp_path, name, text)] == TEXTS


def test_other_columns_come_back_as_text(tmp_path):
    assert read(tmp_path, "r.csv", "ID,Reply,Team\n007,Hi,NA\n") == [{"text": "Hi", "id": "007", "team": "NA"}]


def test_the_dstc7_pool_has_no_header_and_no_quoting(tmp_path):
    replies = read(tmp_path, "pool.tsv", 'QX41\t"ls" shows it, no?\nHD93\ttext\nAB12\ta\tb\n')
    assert [(r["id"], r["text"]) for r in replies] == [
        ("QX41", '"ls" shows it, no?'),
        ("HD93", "text"),
        ("AB12", "a\tb"),
    ]


@pytest.mark.parametrize("separator", ",;\t|")
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path, separator):
    rng = random.Random(0)
    rows = [{"id": str(n), "text": "x" + "".join(rng.choices('aé ,;\t|"\n', k=12)) + "x"} for n in range(100)]
    with (tmp_path / "r.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "text"), *(row.values() for row in rows)])
    assert read_replies(tmp_path / "r.csv") == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,kind,body\n1,text,Hi\n", "line 1: no column or key 'text'"),
        ("id,reply\n1,Hi, there\n", "line 2: more cells"),
        ('id,reply\n1,ok\n2,"Hi\n3,there\n', "line 3: a double quote"),
        ("reply,Reply\na,b\n", "two columns"),
        ("id,reply\n1,\n", "every reply is empty"),
        ("reply\ncafé!\n".encode("cp1252"), "not UTF-8 text after 'caf'"),
        ("reply\nHi\n".encode("utf-16-le"), "line 1: holds a NUL"),
    ],
)
def test_a_malformed_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"r\.csv.*{message}"):
        read(tmp_path, "r.csv", text)
