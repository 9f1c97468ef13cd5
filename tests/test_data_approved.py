import random

import pytest

from arm_hf.data.approved import match_replies

APPROVED = [
    "Hello, how can I help?",
    "Your table at {restaurant} is booked for {day}, {time:d}.",
    "Would you like to search for more hotels?",
    "The flight is available.",
    "Dear [NAME], we have sent {{count}} parcels to <address> today.",
    "Refunds take 1.5 days to arrive.",
    "{message}",
    "Goodbye.",
    "Goodbye!",
    "I cannot find your account.",
    "您的订单{id}已经发货",
]


@pytest.mark.parametrize(
    ("logged", "index"),
    [
        ("hello how can i help", 0),
        ("Hi Sam, how can I help?", 0),
        ("Your table at The Old Mill is booked for next Monday, 7 pm.", 1),
        ("Good morning Mrs Lee. Your tabel at Lucca is booked for Friday, 8. Best regards, Ann", 1),
        ("Would you like to serch for more hotels", 2),
        ("The fligh tis available", 3),
        ("Dear Jo Smith, we have sent 3 parcels to 1 High Street today.", 4),
        ("{message}", 6),
        ("Goodbye!", 8),
        ("I can’t find your account", 9),
        ("您的订单123已经发货。", 10),
        ("Would you like to search for more cars?", None),
        ("The flight is not available.", None),
        ("The flight is unavailable.", None),
        ("The flight is available. But it costs a fortune.", None),
        ("Refunds take 15 days to arrive.", None),
        ("I can find your account.", None),
        ("Have you tried turning it off?", None),
        ("", None),
        ("👍", None),
    ],
)
def test_light_edits_match_and_other_meanings_do_not(logged, index):
    assert match_replies([logged], APPROVED) == [index]


def test_filled_templates_find_their_own_among_many_alike():
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfghklmnprst", k=7)) for _ in range(40)]
    approved = sorted({" ".join([*rng.sample(words, 3), "{name}", *rng.sample(words, 3)]) for _ in range(300)})
    logged = [f"Hi! {text.format(name=rng.randrange(999)).upper()}." for text in approved]
    assert match_replies(logged, approved) == list(range(len(approved)))


def test_nothing_approved_matches_nothing():
    assert match_replies(["hi"], []) == [None]
