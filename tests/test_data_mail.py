import random

import pytest

from arm_hf.data.mail import own_words
from arm_runtime.readers.markup import plain_text

ASK, REPLY = "the bell on my bike is stuck", "Oil the hinge, and try again."

TAILS = [
    "\n\nKind regards,\nUma Berg\nRepairs | Bells Ltd\n+44 20 7946 0000",
    "\nThanks,\numa",
    "\n\nCheers\nLars",
    "\n\nThanks, Lars",
    "\n\nAll the best,\n\nThe Bells Team\nWe keep you ringing since 1950.",
    "\n\nRide safely,\nUma at Bells",
    "\n\n-- \nUma Berg\nhttps://bells.example",
    "\n\n___\nUma Berg\nSupport Engineer",
    "\n\nUma Berg\nCustomer Support\numa@bells.example",
    "\n\nUma | Bells Support",
    "\n- Uma",
    "\n\nMit freundlichen Grüßen\nUma Berg",
    "\n\nCordialement,\nUma",
    "\n\nSent from my Android phone",
    "\n\nGet Outlook for iOS",
    "\n\nBest wishes",
    "\n\nSincerely,\nUma\n\nThis message is confidential, and meant for its addressee alone. Delete it otherwise.",
    " Warm regards, Uma Berg, Bells Ltd",
    f"\n\nOn 1 May 2024, at 09:00, Ida <ida@home.example> wrote:\n\n> {ASK}",
    f"\n\nOn Wed, May 1, 2024 at 9:00 AM Ida Holm <\nida@home.example> wrote:\n{ASK}",
    f"\n\nAm 01.05.2024 um 09:00 schrieb Ida:\n> {ASK}",
    "\n\nLe 1 mai 2024 à 09:00, Ida a écrit :\n> bonjour",
    "\n\n-----Original Message-----\nFrom: Ida\nanything",
    "\n\n________________________________\nFrom: Ida\nSent: Wednesday 9:00\nTo: Bells\nSubject: bell\n\nanything",
    "\n\nVon: Ida <ida@home.example>\nGesendet: Mittwoch\nAn: Bells\nBetreff: Klingel\n\nanything",
    "\n\n##- Please type your reply above this line -##\nYour request has been updated.",
    f"\n\n> {ASK}",
    f"\n\nIda said:\n{ASK}",
    f"\n\n2024-05-01 9:00 GMT+02:00 Ida <ida@home.example>:\n| {ASK}",
    f"\n\n---- On Wed, 01 May 2024 09:00 Ida <ida@home.example> wrote ----\n{ASK}",
    f" On Wednesday Ida wrote: {ASK}",
    f"\n\nRegards,\nUma\n\nOn Wednesday, Ida wrote:\n> {ASK}\n>\n> Thanks,\n> Ida",
]


@pytest.mark.parametrize("tail", TAILS)
def test_signatures_and_history_go(tail):
    assert own_words(REPLY + tail, [ASK]) == REPLY


def test_an_answer_below_the_quotation_stays():
    assert own_words(f"On 1 May 2024, Ida wrote:\n> {ASK}\n\n{REPLY}\n\nBest,\nUma", [ASK]) == REPLY


def test_a_postscript_stays():
    assert own_words(f"{REPLY}\n\nBest,\nUma\n\nPS: use light oil") == f"{REPLY}\n\nPS: use light oil"


@pytest.mark.parametrize(
    "text",
    [
        "ok\nThanks, that worked\nnow the light is broken",
        "it rings\nthanks\nbut the light is broken",
        "It rings.\nThanks!\nWhere can I buy oil?",
        "You need:\n- Oil\n- Cloth",
        "Try these.\n- Oil\n- Cloth",
        "Step one\n---\nOil it\n---\nRing it",
        "On the form I wrote:\nplease call first",
        "The screen says:\n> error 41\n> no bell found",
        "run this\n> bell --test",
        "Book this\nFrom: Oslo\nTo: Bergen\nDate: 1 May 2024",
        "The bounce says:\nFrom: a@b.example\nTo: c@d.example\nSubject: undeliverable",
        "My address is\n\nIda Holm\n1 Mill Lane\nida@home.example",
        "Write to us at:\n\nBells Support\nhelp@bells.example",
        "Hello,\nIda Holm",
        "Where is it?\n~/.cache/bells",
        "It is in one of these\n/home\nDownloads",
        f"So you are saying:\n{ASK}",
        "Is it safe?\nWarning: this e-mail could not be sent",
        "The parcel is lost.\nSent from my old address",
        "| size | price |\n| S | 4 |",
        "Give her my best regards, Uma will know why",
        "  two lines\r\nas typed \n",
    ],
)
def test_ordinary_chat_stays_whole(text):
    assert own_words(text, [ASK]) == text


def test_any_text_keeps_some_of_its_own_words():
    rng, lines = random.Random(0), [line for tail in TAILS for line in tail.split("\n")]
    for _ in range(500):
        text = "\n".join(rng.choices(lines, k=rng.randint(1, 8)))
        kept = own_words(text, [ASK])
        assert set(kept.split()) <= set(text.split()) and bool(kept.strip()) == bool(text.strip())


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("<p>Oil it.</p><p>Then <b>ri</b>ng &amp; go</p>", "Oil it. Then ring & go"),
        ("Oil it.<br>Then ring", "Oil it. Then ring"),
        ('See <a href="https://bells.example">the guide</a>', "See the guide"),
        ("<div>Hi <name>, is a < b? Ask <uma@bells.example></div>", "Hi <name>, is a < b? Ask <uma@bells.example>"),
        ("See <https://bells.example/oil|the guide> or <https://b.example>", "See the guide or https://b.example"),
        ("I added <style media=print> and all went blank", None),
        ("I added <script src=a.js></script> and all went blank", None),
        ("I wrap it in <div>ring</div> and it moves", None),
        ("Why does <br> do nothing?", None),
        ("Write `<b>x</b>` there", None),
        ("https://bells.example?a=1&copy=2", None),
    ],
)
def test_markup_goes_but_talk_of_it_stays(text, plain):
    assert plain_text(text) == (plain or text)
