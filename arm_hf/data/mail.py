"""An e-mail without its signature and the thread that it quotes.

`mail-parser-reply` supplies the headers and sign-offs of thirteen languages. Its own parser would cut a chat message at
"Thanks, that worked" or at a list, so nothing is cut here without a second sign: a date, a name, an earlier message.
"""

import re
from collections.abc import Sequence

from mailparser_reply.constants import MAIL_LANGUAGES


def _patterns(kind: str) -> str:
    found = (language.get(kind) or [] for language in MAIL_LANGUAGES.values())
    return "|".join(pattern for entry in found for pattern in ([entry] if isinstance(entry, str) else entry))


_LONGEST_HEADER, _LONGEST_SIGNATURE, _RECENT = 200, 40, 20  # characters, lines, messages
_WROTE = re.compile(_patterns("wrote_header"), re.IGNORECASE)
_FIELDS = re.compile(_patterns("from_header"), re.IGNORECASE)
_FIELD = re.compile(r"[* ]*\w[\w ]{0,12} ?[:：]")
_SAID = re.compile(r"\b(wrote|writes|said|says|replied|commented|quoting|escreveu|написал\S*)\b", re.IGNORECASE)
_DATE = re.compile(r"\d:\d\d|\b(19|20)\d\d\b|\d/\d\d?/\d")
_ADDRESS = re.compile(r"\w@[\w-]+\.\w")
_RULE = re.compile(r"[-_=*—–~#]{2,}")
_DIVIDER = re.compile(
    r"[-_=*#— ]{2,}.{0,40}\b(original|origin\w+|forwarded|previous|quoted|urspr\w+|history|(above|below) this line)\b"
    r".{0,40}[-_=*#—]{2}|begin forwarded message:|.{0,40}\b(reply|write) above this line\W*",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"[>|]")

_FORMAL = (
    r"(?:with )?(?:(?:best|kind|kindest|warm|warmest) (?:regards|wishes)|(?:yours )?sincerely"
    r"|yours (?:faithfully|truly))"
)
_SIGN_OFF = re.compile(
    r"(?!/)"  # a Swede's /name looks like a path
    rf"(?:{_FORMAL}|(?:many )?thank(?:s| you)(?: again| in advance| so much)?(?:(?: and| &|,) (?:\w+ )?regards)?"
    r"|regards|rgds|br|cheers|warmly|yours|respectfully|take care|talk soon|have a \w+ (?:day|week|weekend)"
    rf"|с уважением|atenciosamente|{_patterns('signatures').replace(',', '')})(?:[,.!，]* *$|[,，] *(?P<name>.+))",
    re.IGNORECASE,
)
_RUN_ON_SIGN_OFF = re.compile(rf"(?<=[.!?]) +(?i:{_FORMAL}),? (?=[A-Z])(?P<name>.{{1,200}})$")
_RUN_ON_HEADER = re.compile(r" (?:On .{5,120}? wrote:|-{2,} ?Original Message ?-{2,})")
_DEVICE = re.compile(rf"(?:{_patterns('sent_from')}|Sent (?:from|via|with|using)) ?(?:\S+ ?){{0,4}}")
_DEVICE_NAME = re.compile(r"phone|ipad|android|outlook|mail|galaxy|samsung|mobile|blackberry|tablet|pixel", re.I)
_DISCLAIMER = re.compile(
    r"\W*(?:(?:confidentiality|legal|privacy) (?:notice|note|statement)\b|disclaimer:.*mail|(?:\w+:? ){0,6}this "
    r"(?:e-?mail|message|communication|transmission)\b.{0,160}"
    r"\b(?:confidential|privileged|intended (?:only|solely|for the))"
    r"|if you (?:are not the intended|have received this \S+ (?:in error|by mistake))|please consider the environment"
    r"|diese e-?mail.{0,80}vertraulich|ce (?:message|courriel).{0,120}confidenti"
    r"|este (?:mensaje|correo).{0,120}confidenc)",
    re.IGNORECASE,
)
_CONTACT = re.compile(rf"{_ADDRESS.pattern}|www\.|https?:|\d[\d ().-]{{6,}}\d| [|·•] ")
_JOB = re.compile(
    r"\b(support|team|care|service|success|help ?desk|manager|specialist|engineer|director|ltd|inc|llc|gmbh)\b", re.I
)
_LINKS = {"the", "of", "at", "from", "and", "for", "your", "team", "support", "van", "von", "der", "de", "la"}
_POSTSCRIPT = re.compile(r"p\.? ?s\b", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{+[^{}]*\}+")


def own_words(text: str, earlier: Sequence[str] = ()) -> str:
    """What the sender wrote. `earlier` holds the conversation's messages so far, which show what is a quotation."""
    if "\n" not in text:
        return _without_run_on(text, earlier)
    lines = text.splitlines()
    kept = _without_signature(_without_history(lines, [_letters(message) for message in earlier[-_RECENT:]]))
    return text if kept == lines else "\n".join(kept).strip() or text


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _repeats(lines: Sequence[str], earlier: Sequence[str]) -> bool:
    """Whether the lines hold the opening of an earlier message, or are part of one."""
    text = _letters(" ".join(lines[:30]))
    return len(text) >= 8 and any(text in old or (len(old) >= 8 and old[:40] in text) for old in earlier)


def _without_run_on(text: str, earlier: Sequence[str]) -> str:
    """Some exports drop the line breaks."""
    if header := _RUN_ON_HEADER.search(text):
        dated = _DATE.search(header[0]) and _ADDRESS.search(header[0])
        if dated or _repeats([text[header.end() :]], [_letters(message) for message in earlier[-_RECENT:]]):
            text = text[: header.start()]
    if (sign_off := _RUN_ON_SIGN_OFF.search(text)) and _is_label(sign_off["name"]):
        return text[: sign_off.start()]
    return text


def _without_history(lines: list[str], earlier: Sequence[str]) -> list[str]:
    bare = [line.strip() for line in lines]
    kept: list[str] = []
    number, introduced = 0, False
    while number < len(lines):
        end = number
        while end < len(lines) and _QUOTED.match(bare[end]):
            end += 1
        if end > number:
            block = [line.lstrip(">| ") for line in bare[number : min(end, number + 30)]]
            if not (introduced or _repeats(block, earlier) or _header_size(block, 0, earlier)):
                kept += lines[number:end]
            number = end
        elif size := _header_size(bare, number, earlier):
            number += size
            if not _QUOTED.match(next(filter(None, bare[number : number + 4]), "")):
                if any(map(str.strip, kept)):
                    break  # nothing shows where this quotation ends
                kept += lines[number - size : number]
            else:
                introduced = True  # an answer may follow, or stand between the quoted lines
        else:
            kept.append(lines[number])
            number += 1
    while len(kept) < len(lines) and kept and (not kept[-1].strip() or _RULE.fullmatch(kept[-1].strip())):
        kept.pop()
    return kept


def _header_size(lines: list[str], start: int, earlier: Sequence[str]) -> int:
    """How many lines from `start` introduce a quotation: 0 if they don't."""
    line, below = lines[start], lines[start + 1 : start + 12]
    if not line or len(line) > _LONGEST_HEADER:
        return 0
    if _DIVIDER.fullmatch(line):
        return 1
    if _FIELD.match(line) and below and _FIELD.match(below[0]):
        fields = "\n".join(other[:_LONGEST_HEADER] for other in [line, *below[:4]] if _FIELD.match(other))
        pasted = next(filter(None, reversed(lines[max(0, start - 2) : start])), "").endswith(":")
        is_mail = _ADDRESS.search(fields) or re.search(r"^\W*subject", fields, re.IGNORECASE | re.MULTILINE)
        if _FIELDS.match(fields) and fields.count("\n") >= 2 and is_mail and not pasted:
            return 1
        if _FIELDS.match(fields) and (is_mail or _DATE.search(fields)) and _repeats(below, earlier):
            return 1
    wrapped = below and below[0].endswith(":") and _DATE.search(line) and not line.endswith((":", ".", "?", "!"))
    for size in (1, 2) if wrapped else (1,):
        header, quote = " ".join(lines[start : start + size]), lines[start + size : start + 12]
        if len(header) > _LONGEST_HEADER:
            break
        dated, addressed, said = _DATE.search(header), _ADDRESS.search(header), _SAID.search(header)
        opening = list(filter(None, quote))[:2]
        marked = bool(opening and _QUOTED.match(opening[0]))
        if header.rstrip("-_ ").endswith((":", "：", "wrote")):
            wrote = _WROTE.match(header.strip("-_ ").removesuffix(":") + ":")
            if (wrote and (dated or addressed or marked)) or (addressed and (dated or said) and (marked or said)):
                return size
            if (wrote or said or addressed or (dated and _is_label(header))) and _repeats(opening, earlier):
                return size
        elif ((dated and (addressed or said)) or _RULE.fullmatch(header)) and _repeats(opening, earlier):
            return size
    wrote_here = re.match(r"On .{3,120}? wrote: (.+)", line)
    return int(bool(wrote_here and (_DATE.search(line) or _repeats([wrote_here[1]], earlier))))


def _without_signature(lines: list[str]) -> list[str]:
    bare = [line.strip() for line in lines]
    first = next((number for number, line in enumerate(bare) if line), len(lines))
    starts = range(max(first + 1, len(lines) - _LONGEST_SIGNATURE), len(lines))
    end = next((number for number in starts if _is_footer(bare, number)), len(lines))
    after = next((number for number in range(starts.start, end) if _POSTSCRIPT.match(bare[number])), end)
    start = next((number for number in range(starts.start, after) if _is_signature(bare, number, after)), after)
    kept = lines[:start] + lines[after:end]
    while len(kept) < len(lines) and (not kept[-1].strip() or _RULE.fullmatch(kept[-1].strip())) and len(kept) > 1:
        kept.pop()
    return kept


def _is_footer(lines: list[str], start: int) -> bool:
    """Whether a legal notice, or a telephone's advertisement, starts here."""
    line = lines[start]
    if len(line) < 60 and _DEVICE.fullmatch(line) and _DEVICE_NAME.search(line):
        return not any(lines[start + 1 :]) or _is_footer(lines, start + 1 + (not lines[start + 1]))
    if not line or not (len(lines[start - 1]) < 60 and not lines[start - 1].endswith(":")):
        return False
    notice = " ".join(lines[start:])[:1000]
    own = re.search(r"\?|\b(I|my)\b", notice)
    return bool(not own and _DISCLAIMER.match(" ".join(lines[start : start + 3]) if len(line) > 50 else line))


def _is_signature(lines: list[str], start: int, end: int) -> bool:
    line, below = lines[start], list(filter(None, lines[start + 1 : end]))
    above = next(filter(None, reversed(lines[:start])))
    if not line or len(line) > _LONGEST_HEADER or above.endswith(":"):
        return False
    labels, named = all(map(_is_label, below)), bool(below) and _is_name(below[0])
    # Below a sign-off and a name, a slogan is part of the signature too. A question or an "I" never is.
    signed = named and not any(re.search(r"\b(I|[Mm]y|me)\b|\?$", other) for other in below[1:])
    if line == "--":
        return signed or (labels and bool(below))
    if sign_off := _SIGN_OFF.fullmatch(line):
        if sign_off["name"]:
            return labels and _is_name(sign_off["name"])
        if not below:
            return bool(re.match(_FORMAL, line, re.IGNORECASE)) or line.endswith(",")
        closes = line.endswith(",") or bool(re.match(_FORMAL, line, re.IGNORECASE))
        return (named and labels) or (closes and (signed or (len(below) == 1 and below[0].isalpha())))
    if not labels:
        return False
    if line[0] in "-–—~^" and not _RULE.fullmatch(line):
        listed = above[0] == line[0] or any(other[0] == line[0] for other in below)
        return not listed and _is_name(line[1:].lstrip("- ")) and above.endswith((".", "!", "?"))
    apart, job = not lines[start - 1], any(map(_JOB.search, [line, *below[:3]]))
    if _RULE.fullmatch(line):
        return named and (job or any(map(_CONTACT.search, below)))
    if line.endswith(",") and len(line.split()) <= 5 and not _is_name(line) and not re.search(r"\d", line):
        return named and (apart or job)  # a sign-off of the sender's own
    return apart and job and _is_name(line) and not above.endswith(",")


def _is_name(line: str) -> bool:
    """Whether the line opens with a name, as "Robin", "The Example Team" and "Sam Lee | Support" do."""
    name = re.split(r"[,|·•(]| [-–—/] ", _PLACEHOLDER.sub("Name", line))[0]
    plain = (
        0 < len(name.split()) <= 6 and not re.search(r"[\d?!:@/]", name) and name[0].isalpha() and not name[0].islower()
    )
    return plain and all(not word[0].islower() or word in _LINKS for word in name.split()) and _is_label(line)


def _is_label(line: str) -> bool:
    """Whether the line is a name, a title or an address, and no sentence."""
    words = [word for word in _PLACEHOLDER.sub("", line).split() if word.rstrip(".,").isalpha()]
    small = sum(word.islower() and word not in _LINKS for word in words)
    if line.endswith(("?", "？", "。")) or len(line) > _LONGEST_HEADER or re.search(r"\b(I|my|is|was|not)\b", line):
        return False
    return small <= (3 if _CONTACT.search(line) or _JOB.search(line) else 1 if len(words) > 2 else 0)
