import json
import logging
import os
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from logs import own_folders, texts, write_csv, write_json  # noqa: F401

from arm_hf.data.conversations import load_conversations
from arm_hf.evaluation.examples import match_approved
from arm_hf_cli import main
from arm_runtime.readers.glossaries import read_glossary
from arm_runtime.readers.replies import read_replies

ASK, NOTE, REPLY = "the bell is stuck", "HUSH she always complains", "Oil the hinge"


def write_book(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def by(kind, body, **more):
    return {"author": {"type": kind, "id": len(body)}, "body": f"<p>{body}</p>", **more}


@pytest.mark.parametrize(
    "export",
    [
        {
            "tickets": [
                {
                    "id": 4,
                    "requester_id": 5,
                    "comments": [
                        {"author_id": author, "body": body, "public": body != NOTE, "attachments": [{"id": 1}]}
                        for author, body in ((5, ASK), (6, NOTE), (6, REPLY))
                    ],
                }
            ],
            "next_page": None,
        },
        {
            "source": by("user", ASK),
            "conversation_parts": {
                "conversation_parts": [by("admin", NOTE, part_type="note"), by("admin", REPLY, part_type="close")]
            },
        },
        {
            "_embedded": {
                "threads": [by("agent", REPLY, createdAt="2024-05-02"), by("customer", ASK, createdAt="2024-05-01")]
            }
        },
        {"description_text": ASK, "conversations": [{"body_text": REPLY, "incoming": False, "private": False}]},
        [
            {"ticket_id": 4, "from_agent": False, "body_text": ASK, "attachments": [{"url": "a"}]},
            {"ticket_id": 4, "from_agent": True, "body_text": REPLY, "attachments": []},
        ],
        {"messages": [{"ticket_id": 4, "direction": way, "text": text} for way, text in (("in", ASK), ("out", REPLY))]},
    ],
)
def test_the_shapes_of_help_desks_apis(export):
    assert texts(write_json("log.json", export)) == [[ASK, REPLY]]


def test_user_is_not_taken_for_the_customer_beside_another_word_for_them():
    rows = [
        ("ticket", "role", "body", "type"),
        (4, "Contact", ASK, ""),
        (4, "User", REPLY, ""),
        (4, "", "Closed", "activity"),
    ]
    with pytest.raises(ValueError, match=r"line 3: .*--map user=assistant"):
        texts(write_csv("log.csv", rows))
    assert texts("log.csv", {"user": "assistant"}) == [[ASK, REPLY]]


def test_roles_that_are_ids_or_missing():
    rows = [("ticket", "author_id", "body"), (4, 71, ASK), (4, 9, REPLY), (4, "", "Closed")]
    with pytest.raises(ValueError, match="line 2: unknown role '71'; add --map 71="):
        texts(write_csv("log.csv", rows))
    with pytest.raises(ValueError, match=r"line 4: .*--map author_id:empty="):
        texts("log.csv", {"9": "agent", "*": "user"})
    assert texts("log.csv", {"9": "agent", "*": "user", "author_id:empty": "system"}) == [[ASK, REPLY]]


@pytest.mark.parametrize(
    "body",
    [
        f'<div>{REPLY}</div><div class="gmail_quote"><div>earlier</div><blockquote>anything</blockquote></div>',
        f"<p>{REPLY}</p><p>Best regards,<br>Uma</p><blockquote>{ASK}</blockquote>",
        f"{REPLY}<br><br>On 1 May 2024, Ida &lt;ida@home.example&gt; wrote:<blockquote>anything</blockquote>",
        "<p>Oil</p><blockquote>the hinge</blockquote>",
    ],
)
def test_mail_in_html(body):
    assert texts(write_csv("log.csv", [("ticket", "role", "body"), (4, "user", ASK), (4, "agent", body)])) == [
        [ASK, REPLY]
    ]


def test_a_workbook_a_text_file_and_a_frame():
    header = ["Ticket", "Role", "Body", "Private", "Created At"]
    rows = [
        [4, "agent", REPLY, False, datetime(2024, 5, 1, 11)],
        [4, "agent", NOTE, True, datetime(2024, 5, 1, 10)],
        [4, "customer", 404, None, datetime(2024, 5, 1, 9)],
    ]
    Path("log.txt").write_text("".join("\t".join(map(str, row)).replace("None", "") + "\n" for row in [header, *rows]))
    frame = pd.DataFrame(rows, columns=header).astype({"Ticket": float})
    book = write_book("log.xlsx", about=[["Exported in May"]], log=[["Tickets"], [], header, *rows])
    for source in (book, "log.txt", frame, frame.set_index("Ticket")):
        assert (load_conversations(source)[0]["id"], texts(source)) == ("4", [["404", REPLY]])
    with pytest.raises(ValueError, match="the sheets 'replies', 'notes' all fit"):
        texts(write_book("two.xlsx", replies=[header, rows[0]], notes=[header, rows[1]]))
    with pytest.raises(ValueError, match=r"bad\.xlsx: cannot be read as a workbook"):
        texts(write_csv("bad.xlsx", [header]))
    assert read_glossary(write_book("terms.xlsx", terms=[["Term", "Definition"], [404, "lost"]])) == {"404": "lost"}


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_only_the_user_can_read_the_cache():
    dataset = load_conversations(write_json("log.json", [[{"role": "user", "content": ASK}]]))
    (folder,) = Path("cache").iterdir()
    copies = [path for path in folder.rglob("*") if path.is_file() and ASK.encode() in path.read_bytes()]
    assert len(dataset) == len(copies) == 1
    assert [path.stat().st_mode & 0o077 for path in (folder, *copies)] == [0, 0]


CHAT = [{"role": "user", "content": "it squeaks"}]


def test_every_form_of_replies_gives_ids_titles_and_examples():
    header, other = ["ID", "Title", "Text"], ["", "", "Ring it"]
    first = ["7", "Oil", REPLY]
    Path("tabs.txt").write_text(f"ID\tTitle\tText\tExample 1\tExample 2\n7\tOil\t{REPLY}\tstuck\tstiff\n\t\tRing it\n")
    for source in (
        write_csv("lines.csv", [[*header, "Examples"], [*first, "stuck\n\nstiff"], other]),
        write_csv("json.csv", [[*header, "Examples"], [*first, '["stuck", "stiff"]'], other]),
        write_csv("rows.csv", [[*header, "Example"], [*first, "stuck"], other, [*first, "stiff"]]),
        "tabs.txt",
        write_book("book.xlsx", replies=[[*header, "Examples"], [7, "Oil", REPLY, "stuck\nstiff"], other]),
        pd.DataFrame([dict(zip(header, first, strict=True), examples=["stuck", "stiff"]), {"Text": "Ring it"}]),
    ):
        assert read_replies(source) == [
            {"text": REPLY, "id": "7", "title": "Oil", "examples": ["stuck", "stiff"]},
            {"text": "Ring it"},
        ]


def test_replies_in_json_hold_chats_and_no_nan():
    reply = {"content": f"<p>{REPLY}</p>", "id": float("nan"), "uses": float("nan"), "examples": ["stuck", CHAT]}
    assert read_replies(write_json("r.json", {"data": [reply]})) == [
        {"text": REPLY, "uses": None, "examples": ["stuck", CHAT]}
    ]
    with pytest.raises(ValueError, match=r"r\.json, record 1: example 1: "):
        read_replies(write_json("r.json", [{"text": REPLY, "examples": [7]}]))
    with pytest.raises(ValueError, match="record 1: a field is nested more than 100 deep"):
        read_replies(write_json("r.json", [{"text": REPLY, "tags": json.loads("[" * 101 + "0" + "]" * 101)}]))


def test_a_macro_that_writes_a_note_is_no_reply():
    def macro(key, **actions):
        return {"id": key, "title": "Bell", "actions": [{"field": k, "value": v} for k, v in actions.items()]}

    macros = [
        macro(1, status="solved", comment_value_html=f"<p>{REPLY}</p>"),
        macro(2, comment_value=NOTE, comment_mode_is_public="false"),
        macro(3, status="solved"),
    ]
    assert read_replies(write_json("r.json", {"macros": macros})) == [{"text": REPLY, "id": 1, "title": "Bell"}]


def test_the_commands_map_a_replies_file(capsys):
    replies = write_csv("r.csv", [("Nr", "Wording"), (7, REPLY)])
    command = ["rank", write_json("chat.json", CHAT), replies, "--json"]
    assert main(command) == 1 and "--map COLUMN=text" in capsys.readouterr().err
    assert main([*command, "--map", "Wording=text", "--map", "Nr=id"]) == 0
    assert {"text": REPLY, "id": "7"}.items() <= json.loads(capsys.readouterr().out)[0].items()


def matches(sent, replies):
    rows = [row for n, (text, macro) in enumerate(sent) for row in ((n, "user", ASK, ""), (n, "agent", text, macro))]
    return match_approved(
        load_conversations(write_csv("log.csv", [("ticket", "role", "body", "macro_id"), *rows])), replies
    )


def test_a_macros_id_outlives_its_wording(caplog):
    caplog.set_level(logging.INFO, "arm_hf")
    sent = [("Try some grease", 7.0), ("Try some grease", 7.0), ("Hi Ida, try some grease!", ""), ("Ring it", 99)]
    found = matches([*sent, *[("Who knows", "")] * 2], [{"id": 7, "text": REPLY}, {"id": 8, "text": "Ring it"}])
    assert found == {"Try some grease": REPLY, "Hi Ida, try some grease!": REPLY, "Ring it": "Ring it"}
    assert "2 of 6 logged replies match no approved reply" in caplog.text and "2  'Who knows'" in caplog.text


def test_an_edited_reply_keeps_its_turns_but_a_sibling_does_not_take_them():
    new, old = "Your bell will be mended within three days, {name}.", "Your bell will be repaired within five days, {}."
    before = [(old.format(name), "") for name in ("Ida", "Bo", "Al")]
    after = [(new.format(name="Cy"), "")]
    assert list(matches(before + after, [new, REPLY]).values()) == [new] * 4
    assert len(matches(before[:1] + after + before[1:], [new, REPLY])) == 1
    assert not matches([("Your bell will not be mended within three days", "")] * 3, [new, REPLY])


def test_an_approved_reply_may_have_a_signature():
    signed = f"{REPLY}.\n\nBest regards,\n{{{{agent.name}}}}"
    assert matches([(f"{REPLY}.\n\nBest regards,\nUma", "")], [signed]) == {f"{REPLY}.": signed}
