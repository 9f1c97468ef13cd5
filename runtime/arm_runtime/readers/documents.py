"""Glossary entries from a folder of man pages, Markdown and text."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from arm_runtime.readers.files import extension, open_text

logger = logging.getLogger("arm_hf")

MAX_WORDS = 80  # of one description
_OPENING = 100_000  # characters read from each document

_SECTION = re.compile(r"\.[1-9][a-z0-9]{0,7}|\.man")
_MARKDOWN = (".md", ".markdown")
_MARKDOWN_PARSER = MarkdownIt()
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
_HIGHLIGHT = re.compile(r".\x08|\x1b\[[\d;]*m")  # the bold and underline that `man ls > ls.txt` may leave
_ESCAPE = re.compile(r"\\(?:[f*n]?(?:\((..)|\[([^\]\n]{0,40})\])|[f*n].|s[+-]?\d|[hvwN]'[^'\n]{0,40}'|(.))")
_GLYPHS = {
    **dict.fromkeys(["-", "em", "en", "hy", "mi"], "-"),
    **dict.fromkeys(["'", "aq", "oq", "cq", "Aq"], "'"),
    **dict.fromkeys(["dq", "lq", "rq"], '"'),
    **dict.fromkeys([" ", "~", "0"], " "),
    **{"e": "\\", "\\": "\\", ".": ".", "_": "_", "ss": "ß"},
}
_ACCENTS = {"`": "\u0300", "'": "\u0301", "^": "\u0302", "~": "\u0303", ":": "\u0308", ",": "\u0327"}
_BREAKS = {"PP", "P", "LP", "TP", "IP", "HP", "SS", "sp", "nf", "Pp", "Ss", "Bl", "Bd"}
_ALTERNATING_FONTS = {"BR", "RB", "IR", "RI", "BI", "IB"}
_INLINE = {"B", "I", "SM", "Nm", "Ar", "Cm", "Dq", "Dv", "Em", "Ev", "Ic", "Li", "Pa", "Ql", "Sq", "Sy", "Fn", "Xr"}

Entry = tuple[list[str], str]  # keywords, the document's own name first, and their description


def document_entries(folder: Path) -> dict[str, str]:
    """Each document's opening, under its name. Where two share a name, the one nearer the top of `folder` wins.

    That prefers a man page to its translations, and section 1 to the later ones.
    """
    own: dict[str, str] = {}
    aliases: dict[str, str] = {}
    skipped = []
    paths = sorted(folder.rglob("*"), key=lambda path: (len(path.parts), path))
    for path in paths:
        kind = extension(path)
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if hidden or not (kind in (*_MARKDOWN, ".txt") or _SECTION.fullmatch(kind)) or not path.is_file():
            continue
        try:
            keywords, description = _entry(path)
        except ValueError as error:
            skipped.append(error)
            continue
        if description := " ".join(description.split()[:MAX_WORDS]):
            own.setdefault(keywords[0].lower(), description)
            for keyword in filter(None, keywords[1:]):
                aliases.setdefault(keyword.lower(), description)
    if skipped:
        logger.warning("%s: skipped %d unreadable files, such as %s", folder, len(skipped), skipped[0])
    return aliases | own


def _entry(path: Path) -> Entry:
    with open_text(path) as file:
        text = "".join(f"{line.rstrip()}\n" for line in _HIGHLIGHT.sub("", file.read(_OPENING)).splitlines())
    name = Path(path.name.removesuffix(".gz")).stem
    if extension(path) in _MARKDOWN:
        titles, description = _markdown(text)
        return [path.resolve().parent.name if name.lower() in ("readme", "index") else name, *titles], description
    if re.search(r"^\.(S[Hh]|so) ", text, re.MULTILINE):
        text = "".join(_roff_lines(text))
    elif not re.search(r"^NAME$", text, re.MULTILINE):
        return [name], text
    names, description = _manual(text)
    return [re.sub(r"\.[1-9]$", "", name) if extension(path) == ".txt" else name, *names], description


def _markdown(text: str) -> Entry:
    """A short title, and the first paragraph with words in it."""
    titles: list[str] = []
    for opening, token in pairwise(_MARKDOWN_PARSER.parse(_FRONT_MATTER.sub("", text))):
        pieces = [child for child in token.children or [] if child.type not in ("image", "html_inline")]
        words = "".join(" " if child.type.endswith("break") else child.content for child in pieces).strip()
        if opening.type == "paragraph_open" and words:
            return titles, words
        if opening.tag == "h1" and 0 < len(words.split()) <= 3:
            titles.append(words)
    return titles, ""


def _manual(text: str) -> Entry:
    """The names and summary of a man page laid out as text, and the first paragraph of its description."""
    parts = re.split(r"^(\S.*)\n", text, flags=re.MULTILINE)
    sections = {
        heading.strip().upper(): " ".join(re.split(r"\n\s*\n", body.strip())[0].split())
        for heading, body in zip(parts[1::2], parts[2::2], strict=True)
    }
    heading = sections.get("NAME") or next(filter(None, sections.values()), "")  # translated pages name it otherwise
    *names, summary = re.split(r" [-–—]+ ", heading, maxsplit=1)
    if not summary:
        return [], ""
    aliases = [name.strip() for name in "".join(names).split(",") if len(name.split()) == 1]
    return aliases, f"{summary.rstrip('.')}. {sections.get('DESCRIPTION', '')}"


def _roff_lines(source: str) -> Iterator[str]:
    """Lays out the prose of man and mdoc macros, with headings at the margin and all else indented."""
    command, defining, heading_follows = "", False, False
    for line in source.splitlines():
        line = line.partition('\\"')[0]
        macro, rest = [*line[1:].split(maxsplit=1), "", ""][:2] if line.startswith((".", "'")) else (None, line)
        if defining or macro in ("de", "de1", "ig"):
            defining = macro != "."
            continue
        words = rest.replace('"', "").split() if macro else [rest]
        if macro == "Nm":
            command = command or "".join(words[:1])
            words = words if words and words[0][0].isalnum() else [command, *words]
        text = _ESCAPE.sub(_glyph, ("" if macro in _ALTERNATING_FONTS else " ").join(words))
        if macro in ("SH", "Sh") or heading_follows:
            heading_follows = not text
            yield f"{text}\n"
        elif macro in _BREAKS:
            yield "\n"
        elif macro == "Nd":
            yield f" - {text}\n"
        elif macro is None or macro in _INLINE or macro in _ALTERNATING_FONTS:
            yield f" {text}\n"


def _glyph(escape: re.Match[str]) -> str:
    name = escape[1] or escape[2] or escape[3] or ""
    if len(name) == 2 and name[0] in _ACCENTS and name[1].isalpha():
        return unicodedata.normalize("NFC", name[1] + _ACCENTS[name[0]])
    return chr(int(name[1:], 16)) if re.fullmatch(r"u[0-9A-CEF][0-9A-F]{3}", name) else _GLYPHS.get(name, "")
