import gzip
import json

import pytest

from arm_hf.data.knowledge import load_knowledge

MAN = r""".\" a comment
.TH FROB 1
.de XX
not prose
..
.SH "NAME"
frob, unfrob \- repair \fBdamaged\fP disks
.SH DESCRIPTION
.PP
.BR frob (1)
doesn\(aqt erase\&.
.PP
A second paragraph.
"""
MDOC = ".Dd May 1\n.Sh NAME\n.Nm zap\n.Nd remote login\n.Sh DESCRIPTION\n.Nm\nlogs in.\n.Pp\nMore.\n"


def entries(path, text=None):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    return {row["keyword"]: row["description"] for row in load_knowledge(path)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.jsonl", '{"keyword": "NA", "description": "a, b"}\n\n{"keyword": "007", "description": "c"}\n'),
        ("k.json", '[{"Keyword": "NA", "Description": "a, b"}, {"term": "007", "definition": "c"}]'),
        ("k.json", '{"NA": "a, b",\n "007": "c"}'),
        ("k.csv", "\ufeffGlossary;\n;\nKEYWORD;Description\nNA;a, b\n;\n007;c\n"),
        ("k.csv", 'keyword,description\nNA,"a,"\n007,c\nna,b\n007,c\n'),
    ],
)
def test_every_form_gives_the_same_entries(tmp_path, name, text):
    assert entries(tmp_path / name, text) == {"NA": "a, b", "007": "c"}


def test_one_line_of_json_lines_is_one_entry(tmp_path):
    assert entries(tmp_path / "k.jsonl", '{"keyword": "a", "description": "b", "by": "c"}') == {"a": "b"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.jsonl", '{"keyword": "a"}', "no column or key 'description'"),
        ("k.csv", "keyword,description\na,b\nc,\n", "line 3: the description is empty"),
        ("k.csv", "keyword,description\n", "holds no keywords"),
    ],
)
def test_a_malformed_file_names_the_cause(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        entries(tmp_path / name, text)


def test_courses_get_a_bare_number_only_where_it_is_unambiguous(tmp_path):
    offerings = {
        "EECS281-2031-Fall": {"Course": "EECS281", "CourseTitle": "Gears", "Description": "NA", "HasLab": None},
        "EECS281-2032-Fall": {"Course": "EECS281", "CourseTitle": "Gears", "Description": "Cogs.", "HasLab": "Y"},
        "EECS101-2031-Fall": {"Course": "EECS101", "CourseTitle": "Springs"},
        "MATH101-2031-Fall": {"Course": "MATH101", "CourseTitle": "Sums", "Workload": float("nan")},
    }
    assert entries(tmp_path / "course-info.json", json.dumps(offerings)) == {
        **dict.fromkeys(["EECS 281", "EECS281", "281"], "Gears. Cogs. Has a lab."),
        **dict.fromkeys(["EECS 101", "EECS101"], "Springs."),
        **dict.fromkeys(["MATH 101", "MATH101"], "Sums."),
    }


def test_a_folder_of_documents(tmp_path, caplog):
    (tmp_path / "de").mkdir()
    (tmp_path / "de" / "frob.1").write_text(".SH BEZEICHNUNG\nfrob \\- repariert\n")
    (tmp_path / "frob.1.gz").write_bytes(gzip.compress(MAN.encode()))
    (tmp_path / "zap.8").write_text(MDOC)
    (tmp_path / "link.1").write_text(".so man1/frob.1\n")
    (tmp_path / "ls.1.txt").write_text("LS(1)\n\nNAME\n    ls - list files\n\nSYNOPSIS\n    ls [FILE]\n")
    (tmp_path / "git-add.md").write_text(
        "---\na: b\n---\n# git add\n\n![badge](b.png)\n\nStages [`files`](u).\n\nMore."
    )
    (tmp_path / "vpn.txt").write_text("A private\nnetwork.")
    (tmp_path / "old.txt").write_bytes(b"caf\xe9 au lait")
    (tmp_path / "logo.png").write_bytes(b"\x89PNG")
    assert entries(tmp_path) == {
        **dict.fromkeys(["frob", "unfrob"], "repair damaged disks. frob(1) doesn't erase."),
        **dict.fromkeys(["git-add", "git add"], "Stages files."),
        "zap": "remote login. zap logs in.",
        "ls": "list files.",
        "vpn": "A private network.",
    }
    assert "old.txt: not UTF-8" in caplog.text


@pytest.mark.parametrize(
    "heading", ["NAME  ", "N\bNA\bAM\bME\bE", "\x1b[1mNAME\x1b[0m"], ids=["spaces", "overstrike", "colour"]
)
def test_a_man_page_saved_from_a_terminal(tmp_path, heading):
    (tmp_path / "ls.txt").write_text(f"LS(1)\n\n{heading}\n    ls - list _\bf_\bi_\bl_\be_\bs\n")
    assert entries(tmp_path) == {"ls": "list files."}
