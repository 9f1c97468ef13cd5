"""HTML and Slack's markup, as the text that a reader sees."""

import html
import re
from html.parser import HTMLParser

_BLOCKS = {*"p div br hr li ul ol dl dt dd table tr pre blockquote section h1 h2 h3 h4 h5 h6".split()}  # noqa: SIM905
_INLINE = {*"a b i u s em strong span font small big sub sup code img td th tbody thead center o:p".split()}  # noqa: SIM905
_UNSEEN = {"head", "script", "style", "title"}
_PAGE = {"html", "body", "meta", "link", "head", "style", "!doctype"}
_VOID = {"br", "hr", "img", "meta", "link"}

_TAG = re.compile(r"<(/?)(!doctype|[a-z][a-z0-9:]*)(?:\s[^<>]*)?/?>", re.IGNORECASE)
_STRAY = re.compile(rf"(?!{_TAG.pattern}|<!--|<!\[(?:if|endif)\b|<\?xml)<", re.IGNORECASE)
_BREAK = re.compile(r"[^\s\"'(]<br ?/?>|<br ?/?>[\w<\n]", re.IGNORECASE)
_SPOKEN_OF = re.compile(r"\A[^<]*\w <(?:div|table|section|h\d)\b", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:[a-z]{2,8}|#\d{1,6}|#x[\da-f]{1,5});", re.IGNORECASE)
_SLACK_LINK = re.compile(r"<(?:https?://|mailto:|tel:|[#@!])[^\s<>|]+\|([^<>]+)>|<(https?://[^\s<>|]+)>")
# How mail programs label the thread below a reply, and the sender's signature.
_HISTORY = re.compile(r"(gmail|yahoo|protonmail|zmail)_(quote|extra)|moz-cite|^cite$|signature", re.IGNORECASE)


def is_page(text: str) -> bool:
    """Whether the text is HTML from its first character to its last."""
    first = _TAG.match(text := text.strip())
    return bool(first and first[2].lower() in _BLOCKS | _INLINE | _PAGE and text.endswith(">") and "</" in text)


def is_html(text: str) -> bool:
    """Whether the tags format the text. A tag that is only spoken of is seldom closed, or is no formatting."""
    if "<" not in text:
        return False
    if is_page(text):
        return True
    tags = [(closing, name.lower()) for closing, name in _TAG.findall(text)]
    opened, closed = ({name for closing, name in tags if closing == mark} for mark in ("", "/"))
    if (
        "`" in text
        or opened & _UNSEEN
        or closed - opened - _VOID
        or _SPOKEN_OF.search(text)
        or (opened & _INLINE) - _VOID - closed
    ):
        return False
    return bool(opened & closed & (_BLOCKS | _INLINE) or _BREAK.search(text))


def plain_text(text: str) -> str:
    """HTML on one line. Other text stays as typed, with its `a < b` and `<name>`."""
    return " ".join(html_lines(text, mail=False).split()) if is_html(text) else unescaped(text)


def unescaped(text: str) -> str:
    """Text that is not HTML, with entities decoded and Slack's links as their labels."""
    text = _SLACK_LINK.sub(lambda link: link[1] or link[2], text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]).replace("\xa0", " "), text)


def html_lines(text: str, mail: bool) -> str:
    """A line for each block. In `mail`, a quotation's lines start with `>`, and labelled history is left out."""
    page = _Page(mail, {name.lower() for closing, name in _TAG.findall(text) if closing})
    page.feed(_STRAY.sub("&lt;", text))
    page.close()
    return "\n".join(" ".join(line.split()) for line in "".join(page.pieces).split("\n")).strip()


class _Page(HTMLParser):
    def __init__(self, mail: bool, closed: set[str]) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._mail, self._known = mail, _BLOCKS | _INLINE | _UNSEEN | _PAGE | closed
        self._skipped, self._depth, self._quotes, self._fresh = "", 0, 0, True

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        labels = (value or "" for name, value in attrs if name in ("class", "id", "type"))
        if self._skipped:
            self._depth += tag == self._skipped
        elif tag in _UNSEEN or (self._mail and tag not in _VOID and any(map(_HISTORY.search, labels))):
            self._skipped, self._depth = tag, 1
        elif tag not in self._known and ":" not in tag and not attrs:
            self.handle_data(self.get_starttag_text() or "")  # a placeholder, such as <name>
        else:
            self._quotes += tag == "blockquote"
            self._separate(tag)

    def handle_endtag(self, tag: str) -> None:
        if self._skipped:
            self._depth -= tag == self._skipped
            self._skipped = self._skipped if self._depth else ""
        elif tag not in _VOID:
            self._quotes = max(0, self._quotes - (tag == "blockquote"))
            self._separate(tag)

    def handle_data(self, data: str) -> None:
        if self._skipped or (self._fresh and data.isspace()):
            return
        self.pieces += ["> " if self._fresh and self._quotes and self._mail else "", data.replace("\n", " ")]
        self._fresh = False

    def _separate(self, tag: str) -> None:
        if tag in ("td", "th"):
            self.pieces.append(" ")
        elif tag in _BLOCKS:
            self.pieces.append("\n" if not self._fresh or tag in ("br", "p", "hr") else "")
            self._fresh = True
