"""Undoing what mail, chat, web pages and word processors do to a script."""

import html
import re
from collections.abc import Callable

# Tried in turn; one is cut only if every line that holds anything starts with it.
_MARGINS = (r"(?:> ?)+", r" *[0-9]{1,5}(?:[:|] ?|\t| {1,2}|$)")
_QUOTED_SCRIPT = re.compile(r"(?m)^>[> ]{0,8}#(?:!|SBATCH|PBS).*(?:\n>.*)*+")
_SPACES = "\u00a0\u2009\u202f\u3000"
_DASHES = "\u2010-\u2014\u2212"
# Text within plain quotes and comments is the user's own, and so is matched only to be kept.
_TYPOGRAPHY = re.compile(
    rf"""(?P<kept>\\["\\]|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|(?<!\S)\#(?!SBATCH|PBS|!).*)
    | (?P<space>[{_SPACES}]) | (?P<invisible>[\u200b\u2060])
    | (?P<long>(?<![^\s\u200b])-?[{_DASHES}][-{_DASHES}]?(?=[a-z][a-z]))
    | (?P<short>(?<!\S)[{_DASHES}](?=[A-Za-z]))
    | (?P<double>[\u201c\u201d]) | (?P<single>\u2018|\u2019(?!\w))""",
    re.VERBOSE,
)
COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_COLOURED = re.compile(r"(?m)^[ \t]*+\x1b\[|^#(?:!|SBATCH|PBS)[^\n\x1b]{0,200}\x1b\[")
ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|nbsp|#[0-9]{2,3}|#x[0-9A-Fa-f]{2});")
_QUOTED = re.compile(r""""[^"\n]*+"|'[^'\n]*+'""")
_PLAIN = {"space": " ", "invisible": "", "long": "--", "short": "-", "double": '"', "single": "'"}


def as_meant(text: str) -> tuple[str, list[str]]:
    """The script as its author meant it, and the kinds of damage that were undone."""
    undone = []
    for damage, mend in _MENDS.items():
        if (mended := mend(text)) != text:
            text = mended
            undone.append(damage)
    return text, undone


def without_indent(text: str) -> str:
    """Cut the first line's indent from every line, if all have it."""
    lines = text.split("\n")
    filled = [line for line in lines if line.strip()]
    indent = filled[0][: -len(filled[0].lstrip())] if filled else ""
    if not indent or not all(line.startswith(indent) for line in filled):
        return text
    return "\n".join(line.removeprefix(indent) for line in lines)


def is_coloured(text: str) -> bool:
    """Whether a terminal coloured the script itself, rather than only what the script prints."""
    return "\x1b" in text and bool(_COLOURED.search(text))


def is_html_escaped(text: str) -> bool:
    """Whether entities stand in the code, and none of the characters that a page must escape."""
    if not ENTITY.search(text) or re.search("[<>&]", ENTITY.sub("", text)):
        return False
    return bool(ENTITY.search(_QUOTED.sub("", text)))


def _without_colours(text: str) -> str:
    return COLOUR.sub("", text) if is_coloured(text) else text


def _without_entities(text: str) -> str:
    return (
        ENTITY.sub(lambda match: html.unescape(match[0]), text) if is_html_escaped(text) else text
    )


def _with_line_ends(text: str) -> str:
    is_one_line = text.startswith("#") and "\n" not in text.rstrip()
    return text.replace("\\n", "\n") if is_one_line else text


def margin_of(text: str) -> re.Pattern[str] | None:
    """The quote marks or numbers that start every line."""
    for margin in _MARGINS if text.lstrip()[:1] in ">0123456789" else ():
        if not re.search(rf"(?m)^(?!{margin}|[ \t]*+$)", text):
            return re.compile(f"(?m)^{margin}")
    return None


def _without_margin(text: str) -> str:
    for _ in _MARGINS:
        text = margin.sub("", text) if (margin := margin_of(text)) else text
    # A mail quotes the script but not the sentences around it.
    if not re.search("(?m)^#", text) and (quoted := _QUOTED_SCRIPT.search(text)):
        script = re.sub(rf"(?m)^{_MARGINS[0]}", "", quoted[0])
        text = text[: quoted.start()] + script + text[quoted.end() :]
    return without_indent(text)


def in_plain_characters(text: str) -> str:
    """Without typographic quotes, dashes and spaces, save in plain quotes and comments."""
    if text.isascii():
        return text
    return _TYPOGRAPHY.sub(lambda match: _PLAIN.get(match.lastgroup or "", match[0]), text)


def _with_whole_continuations(text: str) -> str:
    """Empty lines are closed up only before an option or a Python file, which start no command."""
    text = re.sub(r"(?m)(?<=[ \t]\\)[ \t]+$", "", text)
    return re.sub(
        r"(?<=[ \t]\\\n)\n++(?=[ \t]*+-|[ \t]++\S+\.py\b)", lambda gap: "\\\n" * len(gap[0]), text
    )


_MENDS: dict[str, Callable[[str], str]] = {
    "a terminal's colour codes": _without_colours,
    "HTML escapes such as &amp;": _without_entities,
    "line ends written as \\n": _with_line_ends,
    "a margin before every line": _without_margin,
    "typographic quotes, dashes or spaces": in_plain_characters,
    "blanks after a continuing backslash": _with_whole_continuations,
}
