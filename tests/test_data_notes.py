import json
import re
import shlex

import pytest
from logs import own_folders, texts, write_csv, write_json  # noqa: F401

ASK, NOTE, REPLY = "the bell is stuck", "HUSH she always complains", "Oil the hinge"
TURNS = [("customer", ASK), ("agent", NOTE), ("agent", REPLY)]
AT = "2024-05-01T09:00:00Z"

# A field's name, and its values for the question, the note and the reply.
PLAIN = [
    ("isPublic", True, False, True),
    ("jsdPublic", True, False, True),
    ("is_visible_for_customer", 1, 0, 1),
    ("IsExternallyVisible", True, False, True),
    ("Customer Facing", "Yes", "No", "Yes"),
    ("agents_only", False, True, False),
    ("part_type", "comment", "note_and_close", "comment"),
    ("CUSTOMERVISIBLE", 1, 0, 1),
    ("ISPRIVATE", 0, 1, 0),
    ("whisper", None, True, None),
    ("is_draft", False, True, False),
    ("private_notes", False, True, False),
    ("confidential", False, True, False),
    ("Intern", "nein", "ja", "nein"),
    ("sent", 0, 0, 1),
    ("emailed_to_customer", False, False, True),
    ("visibility", "all", "agents", "all"),
    ("Visibility", "AllUsers", "InternalUsers", "AllUsers"),
    ("audience", "everyone", "team", "everyone"),
    ("channel", "email", "internal-note", "email"),
    ("channel", "email", "agent-to-agent", "email"),
    ("status", "open", "DRAFT", "sent"),
    ("state", "published", "hidden", "published"),
    ("element", "comments", "work_notes", "comments"),
    ("article_type", "email-external", "note-internal", "email-external"),
    ("channel", "邮件", "内部备注", "邮件"),
    ("status", None, "черновик", "отправлено"),
    ("via", {"channel": "web"}, {"channel": "note"}, {"channel": "web"}),
    ("metadata", {}, {"flags": {"private": True}}, {}),
    ("properties", [], [{"key": "sd.public.comment", "value": {"internal": True}}], []),
]
# Each can be settled by the one flag that the error gives.
DOUBTFUL = [
    ("type", "M", "N", "R"),
    ("Type", "Create", "Comment", "Correspond"),
    ("message_type", "comment", "comment", "email"),
    ("source", 0, 2, 0),
    ("post_type", 1, 4, 1),
    ("direction", "inbound", None, "outbound"),
    ("channel", "email", "team_chat", "email"),
    ("channel", "email", "private", "email"),
    ("status", "open", "awaiting_approval", "open"),
    ("state", "published", "review", "published"),
    ("status", "received", "pending", "sent"),
    ("scope", "all", "agent", "all"),
    ("labels", None, "Agents only", None),
    ("category", "message", "memo", "message"),
    ("entry_type", "posting", "posting", "email"),
    ("sent_at", AT, None, AT),
    ("sent_datetime", AT, None, AT),
    ("public", "x", None, "x"),
    ("to", "help@bells.example", None, "ida@home.example"),
    ("tags", None, ["vip", "internal"], None),
    ("subject", "Bell", "Internal: about the bell", "Re: Bell"),
    ("category", "question", "note", "answer"),
    ("user_type", "customer", "light", "agent"),
    ("channel", "email", None, "email"),
    ("status", "open", "scheduled", "open"),
    ("status", "open", "discarded", "open"),
    ("type", "email", "call", "email"),
    ("is_ai_draft", 0, 1, 0),
    ("InternalAnalysisFlag", False, True, False),
    ("tags", None, "not for customer", None),
    ("is_last_draft", False, True, False),
    ("tags", None, "non-public", None),
    ("user_role", "customer", "collaborator", "agent"),
    ("type", "https://bells.example/reply", "https://bells.example/note", "https://bells.example/reply"),
    ("Vermerk", None, "intern", "extern"),
]
OPAQUE = [
    ("x_flag", 0, 1, 0),
    ("x_flag", 0, 0, 1),
    ("x_flag", None, None, True),
    ("x_flag", None, True, None),
    ("category", 1, 2, 3),
    ("is_team", 0, 1, 0),
    ("reply_to_customer", 0, 0, 1),
    ("kind", "A", "B", "C"),
    ("visibility", 0, 1, 0),
    ("not_public", False, True, False),
    ("visible_to_agent", True, True, False),
    ("for_team", 0, 1, 0),
    ("customer_can_see", 1, 0, 1),
    ("to", "help@bells.example", "boss@bells.example", "ida@home.example"),
    ("note_id", None, 88123, None),
    ("subtype_id", 1, 2, 3),
    ("deleted_at", None, AT, None),
    ("restricted_to_group", None, "Managers", None),
    ("team", 0, 1, 0),
    ("customer", 1, 0, 1),
    ("ai_suggestion", 0, 1, 0),
    ("headers", {}, {"X-Internal": "yes"}, {}),
    ("type_id", 10001, 10003, 10002),
    ("flags", 512, 4096, 8192),
    ("ticket_entry_type", "A", "B", "C"),
    ("approved_at", None, None, AT),
    ("discarded_by", None, "Uma", None),
    ("customer_can_read", True, False, True),
    ("is_summary", False, True, False),
    ("auto_saved", 0, 1, 0),
    ("colour", "white", "yellow", "blue"),
    ("類型", "訊息", "備註", "回覆"),
]


def export(shape, name, *values):
    if shape == "nested":
        fields = [{} if value is None else {name: value} for value in values]
        messages = [{"role": role, "content": text, **own} for (role, text), own in zip(TURNS, fields, strict=True)]
        return write_json("log.json", [{"messages": messages}])
    cells = [json.dumps(value) if value == {} or isinstance(value, dict | list) else value for value in values]
    rows = [(4, *turn, cell) for turn, cell in zip(TURNS, cells, strict=True)]
    return write_csv("log.csv", [("ticket", "role", "body", name), *rows])


def suggested(path, mapping):
    with pytest.raises(ValueError, match=rf"^{path}.*--map") as error:
        texts(path, mapping)
    (flag,) = re.findall(r"--map ('[^']*'|\S+)", str(error.value))
    return dict([shlex.split(flag)[0].split("=")])


def cases(rows):
    return pytest.mark.parametrize("case", rows, ids=lambda row: f"{row[0]}-{str(row[2])[:12]}")


shapes = pytest.mark.parametrize("shape", ["flat", "nested"])


@shapes
@cases(PLAIN)
def test_a_plain_mark_needs_no_flag(shape, case):
    assert texts(export(shape, *case)) == [[ASK, REPLY]]


@shapes
@cases(DOUBTFUL)
def test_a_doubtful_mark_is_refused_with_the_flag_that_settles_it(shape, case):
    path = export(shape, *case)
    assert texts(path, suggested(path, {})) == [[ASK, REPLY]]


@shapes
@cases(OPAQUE)
def test_no_suggested_flag_lets_a_note_through(shape, case):
    path, mapping = export(shape, *case), {}
    for _ in range(3):
        mapping |= suggested(path, mapping)
        try:
            read = texts(path, mapping)
        except ValueError:
            continue
        assert "HUSH" not in str(read)
        return
    pytest.fail(f"{mapping} did not settle it")


@pytest.mark.parametrize(
    "mapping", [{"x:1": "note", "x:0": "external"}, {"x": "internal"}, {"1": "note", "0": "external"}]
)
def test_an_opaque_mark_can_be_explained(mapping):
    assert texts(export("flat", "x", 0, 1, 0), mapping) == [[ASK, REPLY]]


def test_a_column_that_marks_nothing_can_be_ignored():
    assert texts(export("flat", "desk", "a", "b", "c"), {"desk": "ignore"}) == [[ASK, f"{NOTE} {REPLY}"]]


def test_a_mark_is_seen_across_tickets():
    rows = [(1, "customer", ASK, 0), (1, "agent", REPLY, 0), (2, "customer", ASK, 0), (2, "agent", NOTE, 1)]
    assert suggested(write_csv("log.csv", [("ticket", "role", "body", "x"), *rows]), {}) == {"x:1": "note"}


@pytest.mark.parametrize("header", [("type", "type"), ("", "type")])
def test_a_column_without_a_name_of_its_own_is_not_lost(header):
    rows = [(4, *turn, kind, "text") for turn, kind in zip(TURNS, ["message", "note", "message"], strict=True)]
    path = write_csv("log.csv", [("ticket", "role", "body", *header), *rows])
    assert texts(path, {} if header[0] else suggested(path, {})) == [[ASK, REPLY]]


def test_renaming_a_column_renames_no_value_and_the_reverse():
    rows = [(4, *turn, kind) for turn, kind in zip(TURNS, ["reply", "note", "reply"], strict=True)]
    assert texts(write_csv("a.csv", [("ticket", "role", "Note", "type"), *rows]), {"Note": "content"}) == [[ASK, REPLY]]
    rows = [(4, *turn, kind) for turn, kind in zip(TURNS, ["reply", "comment", "reply"], strict=True)]
    assert texts(write_csv("b.csv", [("ticket", "role", "comment", "type"), *rows]), {"comment": "note"}) == [
        [ASK, REPLY]
    ]


@pytest.mark.parametrize(
    "note",
    [
        {"role": "Internal note", "content": NOTE},
        {"role": "light_agent", "content": NOTE},
        {"role": "agent", "content": f"[Internal] {NOTE}"},
        {"role": "agent", "content": f"<p><b>Private note:</b> {NOTE}</p>"},
        {"role": "agent", "content": [{"type": "note", "text": NOTE}]},
    ],
)
def test_marks_in_the_role_and_the_text(note):
    messages = [{"role": "user", "content": ASK}, note, {"role": "agent", "content": f"Note: {REPLY}"}]
    assert texts(write_json("log.json", [messages]), {"*": "assistant"}) == [[ASK, f"Note: {REPLY}"]]


USUAL = {
    "channel": ["email", "Microsoft Teams", "phone"],
    "priority": [1, 2, 3],
    "status": ["new", "waiting on customer", "forwarded to the repair team"],
    "Ticket Type": ["question", "incident", "problem"],
    "id": [1, 2, 3],
    "agent_name": [None, "Uma", "Lars"],
    "Author Email": ["ida@home.example", "uma@bells.example", "lars@bells.example"],
    "MESSAGEID": [1, 2, 3],
    "agentname": [None, "Uma", "Lars"],
    "in_reply_to": [None, 1, 2],
    "assignee": [None, "Uma", "Lars"],
    "assigned_to": [None, "Uma", "Lars"],
    "group": ["Tier 1", "Tier 1", "Repairs"],
    "subject": ["Credit note", "Re: Credit note", "Re: Re: Credit note"],
    "tags": [None, "bell", "bell, oil"],
    "language": ["en", "en", "de"],
    "csat_score": [None, None, 5],
    "first_response_time": [None, 40, None],
    "is_first_response": [False, True, False],
    "wait_min": [None, 3, 5],
    "posted_at": [AT, AT, AT],
    "has_attachments": [True, False, True],
    "attachments": [None, None, "hinge.png"],
    "word_count": [4, 2, 3],
    "updated_at": [AT, None, AT],
    "content_type": ["text/plain", "text/html", "text/plain"],
    "source": ["email", "web", "api"],
    "sentiment": ["negative", "neutral", "positive"],
    "to": ["help@bells.example", "ida@home.example", "Ida <ida@home.example>"],
    "warehouse": ["north", "north", "north"],
    "notes": ["a regular, who is to be called back before noon"] * 3,
    "sender_type": ["Contact", "AgentBot", "Admin"],
    "team": [3, 3, 2],
    "sla_breached": [False, False, True],
}


@shapes
def test_usual_columns_need_no_flag_though_they_change_within_a_ticket(shape):
    turns = [("customer", ASK), ("agent", "One moment."), ("agent", REPLY)]
    rows = [{"role": role, "body": text} | {k: v[n] for k, v in USUAL.items()} for n, (role, text) in enumerate(turns)]
    if shape == "flat":
        path = write_csv("log.csv", [["ticket", *rows[0]], *([4, *row.values()] for row in rows)])
    else:
        path = write_json("log.json", [{"id": 4, "status": "open", "messages": rows}])
    assert texts(path) == [[ASK, f"One moment. {REPLY}"]]


@pytest.mark.parametrize("mark", [{"private_ids": [1]}, {"note_ids": ["m2"]}, {"internal": [False, True, False]}])
def test_a_conversation_that_lists_its_notes(mark):
    messages = [{"role": role, "content": text} for role, text in TURNS]
    path = write_json("log.json", [{"messages": messages, **mark}, {"messages": messages[::2]}])
    assert texts(path, suggested(path, {})) == [[ASK, REPLY]]


def test_a_customers_direct_message_is_no_note():
    rows = [(4, role, text, "private_message") for role, text in (TURNS[0], TURNS[2])]
    assert texts(write_csv("log.csv", [("ticket", "role", "body", "channel"), *rows])) == [[ASK, REPLY]]


@pytest.mark.parametrize(
    "mark", [{"meta": {"private": True}}, {"type": "side_conversation"}, {"visibility": {"m2": "internal"}}]
)
def test_a_conversation_that_is_marked_as_a_whole(mark):
    messages = [{"role": role, "content": text} for role, text in TURNS]
    ordinary = {"messages": messages[::2], "requester": {"private": True}, "notes": ["a regular"]}
    assert texts(write_json("log.json", [{"messages": messages, **mark}, ordinary])) == [[ASK, REPLY]]


def test_a_note_under_a_key_of_its_own():
    messages = [{"role": role, "note" if text == NOTE else "content": text} for role, text in TURNS]
    assert texts(write_json("log.json", [messages])) == [[ASK, REPLY]]
    with pytest.raises(ValueError, match="message 2: no column or key 'content'"):
        texts(write_json("log.json", [[messages[0], {"role": "agent", "words": REPLY, "private": False}]]))
