"""What the name and the value of a message's field say about who could read the message."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any

EMPTY, FILLED = "empty", "filled"  # stand for a missing value, and for one that is no category, such as an id


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


YES, NO = _set("true yes y t 1 x on ja oui wahr"), _set("false no n f 0 off nein non falsch")
_BOOLEAN = _set("true false yes no y n t f")
_HIDING = _set(
    "note notes internal internally private privately draft drafts whisper whispered hidden hide confidential secret"
    " restricted unsent unpublished invisible stealth deleted worknote worknotes intern interne interna interno privat"
    " privé privée privado privada notiz nota notitie entwurf brouillon borrador rascunho bozza notatka szkic utkast"
    " заметка черновик внутренний внутренняя приватный скрытый"
    " 内部 內部 备注 備註 内部备注 內部備註 草稿 メモ 社内メモ 下書き 메모 비공개"
)
_SHOWING = _set("public publicly published publish visible external externally show shown facing öffentlich")
_SENDING = _set("sent send delivered emailed notified notify")
_STAFF = _set("agents staff team teams teammates admins employees operators colleagues moderators backoffice office")
_HELD_BACK = _set("drafted autosaved discarded scheduled unreviewed withheld suppressed")
_ASIDE = _set(
    "comment comments commentary memo remark annotation aside side mention only forward forwarded fwd approval"
    " unapproved suggestion suggested consult coaching barge discussion log analysis reasoning thinking noted"
    " queued outbox sticky huddle collaborator"
)
_HINTS = (_STAFF - {"teams"}) | _HELD_BACK | _ASIDE  # Teams is a channel
_NEUTRAL = _set(
    "is was a as to for from in on by the customer customers client clients requester end user users portal comment"
    " message msg reply post flag jsd sd work only agent mode value"
)
_NEGATING = _set("not non no never un")
_CONCERNS = _set(
    "visibility audience privacy access scope permission permissions confidentiality sensitivity sensitive shared share"
    " see seen viewable readable display displayed exposure only acl security suggestion suggested unapproved"
)
_KINDS = _set("type subtype kind state source via origin mode class element action event activity direction typ art")
_OWNERS = _set(
    "ticket case issue customer requester contact account user author sender agent assignee content mime media file"
    " device product order request problem plan created from browser channel"
)
_MESSAGES = _set("message msg comment entry post reply article part")
_CODED = _set("type subtype kind class flags visibility audience privacy level")  # even a long number is a category
_AUTHORS = _set("user author sender agent")
_PEOPLE = _set("customer client user contact agent team group")  # alone as a name, with 0 and 1, these are flags
_ORDINARY = _set(
    "id ids uuid guid key ref reference number no nr num index idx seq sequence position order turn row unnamed at on"
    " date time datetime timestamp ts created updated modified day week month year hour timezone name username email"
    " phone address url link ip author sender from by user agent assignee assigned owner requester customer contact"
    " client company organization organisation org account brand group team department queue inbox mailbox priority"
    " urgency severity impact subject title topic category subcategory tag tags label labels intent sentiment emotion"
    " language lang locale country city region location latitude longitude browser os device platform product sku plan"
    " tier segment version model score rating csat nps satisfaction feedback count length words chars tokens size"
    " duration seconds secs sec minutes mins min hours hrs days ms latency sla cc bcc attachment format"
    " weight confidence reason resolution disposition role speaker ticket case conversation thread session"
    " macro template amount price cost currency emails users act acts slots entities domain service"
    " priorität priorité prioridad betreff sprache"
)
_HARMLESS_FLAGS = _set(
    "attachment attachments read unread edited html sla breached first last escalated resolved solved closed reopened"
    " spam automated automatic auto bot ai macro template starred pinned urgent vip translated truncated redacted"
    " satisfied helpful subscribed locked hours"
)
_AROUND_FLAGS = _HARMLESS_FLAGS | _NEUTRAL | _ORDINARY | _set("has response generated business within outside met")
_UNREAD = _set(
    "attachments files blocks reactions tool function profile avatar body text html preview snippet blurb summary"
    " description signature headers"
)
# Values that say that the customer saw a message: in any field, and in one that holds its kind or its state.
SEEN = _set(
    "public external extern published all allusers everyone everybody customer customers client enduser requester"
    " visible reply replied response answer correspond correspondence agentreply agentresponse publicreply"
    " publiccomment message sent delivered"
)
DELIVERY = _set("sent delivered published read seen opened received success failed bounced open closed solved resolved")
USUAL_KINDS = (
    SEEN
    | DELIVERY
    | _set(
        "msg r user agent admin operator human agentmessage bot agentbot assistant outgoing outbound out"
        " text plain html richtext outputtext"
        " email mail chat livechat web webform form widget portal api app mobile phone call voice sms whatsapp facebook"
        " messenger instagram twitter telegram image file attachment template quickreply macro new open pending waiting"
        " hold onhold active solved resolved close closed snoozed reopened normal regular default standard"
    )
)
_KNOWN = _HIDING | _SHOWING | _SENDING | _HINTS | _NEUTRAL | _CONCERNS | _KINDS | _ORDINARY | {"status", "channel"}
CALLS = _set("call phone voice")  # as a message's type, the text is what the agent wrote down about the call
_STAFF_ONLY = re.compile(
    r"(?:agents?|staff|team|admins?)[ _-]?only|light[ _-]?agent|agent[ _-]to[ _-]agent|side[ _-]conversation"
    r"|no[nt][ _-](?:for[ _-]customers?|public|visible)|do[ _-]not[ _-](?:send|share)",
    re.IGNORECASE,
)
_MENTION = re.compile("|".join([_STAFF_ONLY.pattern, *sorted(_HIDING)]), re.IGNORECASE)
_NO_CATEGORY = re.compile(r"\d{4}|\d[.:]\d|@|://|.{41}|\n")


class Use(Enum):
    """What a field is for, as far as its name tells."""

    HIDES = auto()  # `is_private`: true hides the message
    SHOWS = auto()  # `IsPublished`: false hides it
    SENDS = auto()  # `sent_at`: an agent's message without it may be a draft
    AUDIENCE = auto()  # `visibility`, `staff_can_see`: about who reads, in a way that only the values can tell
    RECIPIENT = auto()  # `to`
    KIND = auto()  # `part_type`, `state`
    ROUTE = auto()  # `channel`, `status`: any value is fine, but for a few such as `note` and `draft`
    ORDINARY = auto()  # `priority`, `author_id`
    UNREAD = auto()  # attachments, and other forms of the text
    UNKNOWN = auto()


@lru_cache(maxsize=8192)
def parts_of(name: str) -> tuple[str, ...]:
    """The words of `isPublic`, `IS_PUBLIC` or `ispublic`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return tuple(part for word in words for part in _unglued(word))


def _unglued(word: str) -> tuple[str, ...]:
    cuts = () if word in _KNOWN or len(word) > 30 else range(2, len(word) - 1)
    return next(((word[:cut], word[cut:]) for cut in cuts if word[:cut] in _KNOWN and word[cut:] in _KNOWN), (word,))


@lru_cache(maxsize=4096)
def use_of(name: str) -> Use:
    """`name` may be a path, as `via.channel` is."""
    path, leaf = parts_of(name), parts_of(name.rpartition(".")[2])
    if not leaf or (leaf[-1] in ("id", "name", "value", "code") and len(leaf) == 1):
        leaf = path
    words, own = set(path), set(leaf) - _NEUTRAL
    if not path:
        return Use.UNKNOWN
    if path[0] == "headers":  # a mail's headers differ in every message, and matter only if named like `X-Internal`
        return Use.AUDIENCE if words & _HIDING else Use.UNREAD
    if "." in name and _UNREAD.intersection(parts_of(name.partition(".")[0])) - {"body", "text"}:
        return Use.UNREAD
    if own and (own <= _HIDING or ("only" in leaf and own <= _STAFF | {"visible", "internal"} and own != {"visible"})):
        return Use.HIDES
    if {"agent", "only"} <= set(leaf) and own <= {"visible"}:
        return Use.HIDES
    if own & (_SENDING | _SHOWING) and {"agent", "only"} & set(leaf):
        return Use.AUDIENCE
    if own and own <= _SHOWING:
        return Use.SHOWS
    if own & (_SENDING | _SHOWING) and own <= _SENDING | _SHOWING | _set("at date time datetime email"):
        return Use.SENDS if "by" not in leaf and "from" not in leaf else Use.ORDINARY
    if words & (_HIDING | _SHOWING | _CONCERNS) and (path[0] == "is" or not {"last", "count"} & words):
        return Use.AUDIENCE
    if {"to", "for", "recipient", "recipients", "addressee"} & words:
        return (
            Use.ORDINARY
            if {"assigned", "escalated", "transferred", "time", "reason"} & words
            or ("reply" in path[-3:-1] and path[-1] != "customer")
            else Use.RECIPIENT
        )
    if words & (_HELD_BACK | {"approved"}) or ("posted" in words and "by" not in words):
        return Use.UNKNOWN  # not just a time or a name: whether it is there may tell a draft
    head = _head(leaf)
    if head in _KINDS or (head == "status" and {"message", "delivery", "send", "comment"} & words):
        is_role = head == "type" and _OWNERS & words <= _AUTHORS  # some kinds of agent can write nothing but notes
        return Use.ROUTE if _OWNERS & words and not is_role and not _MESSAGES & set(leaf[-2:-1]) else Use.KIND
    if head in ("channel", "status", "medium", "folder", "kanal", "canal", "statut", "estado"):
        return Use.ROUTE
    if path[-1] in _UNREAD:
        return Use.UNREAD
    return Use.ORDINARY if path[-1] in _ORDINARY or _HARMLESS_FLAGS & words else Use.UNKNOWN


def _head(words: tuple[str, ...]) -> str:
    return next((word for word in reversed(words) if word not in ("id", "name", "value", "code")), "id")


def category(name: str, value: Any) -> str:
    """The value as one of a few, where the field could sort messages into notes and replies. Otherwise `EMPTY`."""
    use, text = use_of(name), "" if value is None else str(value).strip()
    words = parts_of(name)
    if text.casefold() in ("", "null", "none", "nan"):
        return EMPTY
    if use is Use.UNREAD:  # `is_summary` is no other form of the text
        is_flag = "." not in name and words[-1] in ("summary", "preview") and text.casefold() in ("true", "false")
        return text.casefold() if is_flag else EMPTY
    if use is Use.ORDINARY:
        is_flag = text.casefold() in (YES | NO if words[0] in ("is", "has", "was") else _BOOLEAN)
        is_flag = is_flag or (text in ("0", "1") and (name.casefold() in _PEOPLE or words[-1] not in _AROUND_FLAGS))
        is_kind = words[-1] in ("category", "label", "role") and len(text) < 40 and (text.isdigit() or hints(text))
        if is_kind or (is_flag and not (_HARMLESS_FLAGS.intersection(words) and _AROUND_FLAGS.issuperset(words))):
            return text.casefold()
        return _mention(text) or EMPTY
    if use is Use.RECIPIENT:
        return text.casefold()
    if use is Use.AUDIENCE and words[-1] == "id" and not (_KINDS | _CONCERNS).intersection(words):
        return FILLED
    if _NO_CATEGORY.search(text := re.sub(r"^(\d)\.0$", r"\1", text)):
        if use is not Use.ROUTE and _head(words) in _CODED:
            return text[-80:].casefold()
        return (use is Use.UNKNOWN and _mention(text)) or FILLED
    return " ".join(parts_of(text)) if text.isalpha() else text.casefold()


def _mention(text: str) -> str | None:
    """The word, if any, by which free text such as a subject or a list of tags may mark a note."""
    if not _MENTION.search(text := text[:200]):
        return None
    return "internal" if _STAFF_ONLY.search(text) else next((word for word in parts_of(text) if word in _HIDING), None)


@lru_cache(maxsize=8192)
def hides(use: Use, value: str) -> bool:
    """Whether this value of such a field surely marks a note or a draft."""
    if value in (YES if use is Use.HIDES else NO if use in (Use.SHOWS, Use.SENDS) else ()):
        return True
    words = parts_of(value)
    own = set(words) - _NEUTRAL
    if use in (Use.ORDINARY, Use.UNKNOWN) or not words or own & (_SHOWING | _NEGATING):
        return False
    if (
        "private" in words
        and (use is Use.ROUTE or "message" in words or "chat" in words)
        and own <= {"private", "chat"}
    ):
        return False  # social networks call a customer's direct message private
    if _STAFF_ONLY.fullmatch(value):
        return True
    if use in (Use.AUDIENCE, Use.RECIPIENT) and own and own <= _STAFF:
        return True
    return bool(own and own <= _HIDING) or (use is Use.KIND and words[0] in _HIDING)


def is_cleared_by_no(name: str) -> bool:
    """Whether the name, such as `is_ai_draft`, leaves open what true means, but not that false hides nothing."""
    words = set(parts_of(name))
    return bool(words & _HIDING) and not words & (_NEGATING | _SHOWING | _CONCERNS | _KINDS | {"id", "status"})


def hints(value: str, routing: bool = True) -> bool:
    """Whether some help desk could mean a note or a draft by this value. Without `routing`, "team" is no such value."""
    words = set(parts_of(value)) - (set() if routing else _STAFF | {"forwarded"})
    return bool(words & (_HIDING | _HINTS) or (words & _NEGATING and words & (_SHOWING | _SENDING)))


def flattened(record: dict[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Nested objects as fields named `via.channel`. Lists stay whole."""
    fields: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict) and depth < 8:
            fields |= flattened(value, f"{prefix}{name}.", depth + 1)
        else:
            fields[f"{prefix}{name}"] = value
    return fields
