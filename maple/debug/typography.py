"""Undoing what mail, word processors and web pages do to a log. GCC, too, curls its quotes."""

import re

_PLAIN = {
    fancy.encode(): plain.encode()
    for group, plain in (
        ("\u00a0\u202f", " "),
        ("\u2018\u2019", "'"),
        ("\u201c\u201d", '"'),
        ("\u2010\u2011\u2212", "-"),
        ("\u2026", "..."),
        ("\u200b\ufeff", ""),
    )
    for fancy in group
}
_DASHES = ("\u2013".encode(), "\u2014".encode())
# Each of those holds one of these, and a progress bar none. One byte is very quick to seek.
_TELLING_BYTES = b"\x80\x92\xc2\xef"
# After a dash's three bytes: it stands for two hyphens if it opens a long option, which the
# linker's "cannot find -lcuda" has not.
_OPENS_OPTION = rb"(?<!\w...)(?<!cannot find ...)(?=[A-Za-z][\w-])"
_OPTION = re.compile(r"(?<!\w)[\u2013\u2014][A-Za-z][\w-]{0,40}")

# Bytes that are no UTF-8, as Python escapes them. Older Windows editors save these marks so.
_STRAY = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd") | {
    0xDC00 + byte: bytes([byte]).decode("cp1252") for byte in b"\x85\x91\x92\x93\x94\x96\x97\xa0"
}


def decoded(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode(errors="surrogateescape").translate(_STRAY)


def straightened(text: bytes) -> bytes:
    """UTF-8 in and out, so that a large log need not be decoded."""
    if text.isascii() or not any(byte in text for byte in _TELLING_BYTES):
        return text
    for fancy, plain in _PLAIN.items():
        text = text.replace(fancy, plain)
    for dash in _DASHES:
        text = re.sub(dash + _OPENS_OPTION, b"--", text).replace(dash, b"-")
    return text


def dashed_option(line: str) -> str | None:
    """An option that starts with a typographic dash, as no program's does."""
    found = _OPTION.search(line)
    return found[0] if found else None
