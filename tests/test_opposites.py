"""Negated requests, which training adds to logs of canned replies."""

from tiny import write_chats

from arm_hf.data.conversations import load_conversations
from arm_hf.training.opposites import with_opposites

OFFER = ["it is too big", "Shall I return it for you?"]


def added(tmp_path, refusals):
    chats = [[*OFFER, "yes", "Returned."]] * 3 + [[*OFFER, "no, thanks", "Kept."]] * refusals
    chats += [["Return my lamp", "Returned."], ["i want to return a rug", "Returned."], ["take it back", "Returned."]]
    records = [
        {"messages": [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(chat)]}
        for chat in chats
    ]
    logs = load_conversations(write_chats(tmp_path / f"{refusals}.jsonl", records))
    return logs, with_opposites(logs, {"Kept.": "It stays."}).to_list()[len(logs) :]


def test_a_negated_request_gets_the_reply_to_a_refused_offer(tmp_path):
    logs, (lamp, rug) = added(tmp_path, 10)
    for new, source, wish in ((lamp, logs[-3], " Return my lamp"), (rug, logs[-2], " return a rug")):
        request, reply = (message["content"] for message in new["messages"])
        assert request.endswith(wish) and not request.startswith("i want to")
        assert (reply, new["group"]) == ("It stays.", source["group"])
    assert added(tmp_path, 10)[1] == [lamp, rug]


def test_a_reply_of_fewer_than_ten_conversations_is_not_copied(tmp_path):
    assert added(tmp_path, 9)[1] == []
