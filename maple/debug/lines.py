"""Parting a log line's message from its colours, progress bar and rank prefixes."""

import html
import re
from typing import NamedTuple

from maple.debug.sift import COLOUR
from maple.debug.typography import straightened

_UNPRINTABLE = re.compile(rf"{COLOUR}|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKUP = re.compile(r"&(quot|apos|amp|lt|gt|nbsp|#34|#0?39|#x27);|</?(?:pre|code)>|<br ?/?>")
_BAR = re.compile(r"\[[\d:]{4,12}<[\d:?]{1,12}, [^\]]{0,200}\] *(?=\S)")
# Python's engine is quicker than RE2's bindings on so short a match; every repeat is bounded.
_PREFIX = re.compile(
    r"""
    (?P<rank>
        \[[A-Za-z]{2,12}[ :]{0,2}[\d|/]{1,15}\](?::[ ]?|[ ])  # PyTorch, and torchrun --tee
      | [ ]{0,6}\d{1,7}:(?:[ ]|$|(?=\[))                     # srun --label
      | \[\d{1,7}(?:,\d{1,7})?\](?:<std(?:out|err)>:[ ]?|[ ])  # mpiexec
      | \(\w{1,60}[ ]pid=\d{1,9}[^)]{0,40}\)[ ]              # Ray
      | (?!python|pip)(?=[a-z.-]{0,40}\d)[a-z0-9][a-z0-9.-]{1,80}+(?:[ ]\d{1,7})?:[ ]  # pdsh, PALS
    )
    | [EF]\d{4}[ ][\d:.]{8,18}[ ]{1,8}\d{1,20}[ ]\S{1,200}+(?<=\])[ ]  # glog
    | ERROR[ ][\d-]{5}[ ][\d:]{8}[ ]\[\S{1,80}\][ ]                    # vLLM
    | -[ ](?:\S{1,80}[ ]-[ ])?(?:ERROR|CRITICAL)[ ]-[ ]                # logging
    | \[?\d{4}-\d\d-\d\d[T ][\d:.,]{8,18}Z?\]?:?[ ]
    """,
    re.VERBOSE,
)
_MAX_PREFIXES = 4
_SHAPE = re.compile(r"0x[0-9a-f]+|\d+")


class Line(NamedTuple):
    # As it stands in the log.
    raw: str
    # Without colours, control characters and typography.
    plain: str
    # Without prefixes too, but still indented.
    message: str
    # The prefixes that tell its writer from others; empty if there are none.
    rank: str

    @property
    def searchable(self) -> str:
        """Both forms, so that `^` in a pattern means the start of the line or of its message."""
        message = self.message.strip()
        return message if message == self.plain else f"{message}\n{self.plain}"

    @property
    def shape(self) -> str:
        """What its repeats on other ranks and at other times have in common."""
        return _SHAPE.sub("", self.message.strip())


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def typed(text: str) -> str:
    """With a keyboard's quotes, dashes and spaces, and without a web page's markup."""
    if "&" in text or "<" in text:
        text = _MARKUP.sub(lambda found: html.unescape(found[0]) if found[1] else "", text)
    return text if text.isascii() else straightened(text.encode(errors="replace")).decode()


def read_line(raw: str) -> Line:
    plain = message = printable(typed(raw)).rstrip()
    if bar := _BAR.search(message):
        message = message[bar.end() :]
    rank = ""
    for _ in range(_MAX_PREFIXES):
        if not (prefix := _PREFIX.match(message)):
            break
        rank += (prefix["rank"] or "").strip()
        message = message[prefix.end() :]
    return Line(raw, plain, message, rank)
