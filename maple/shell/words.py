"""Values that may be partly unknown, and remember where they were written."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple

# Stands for a part whose value is not known, in `Word.shape` and `Code.text`.
HOLE = "\ue000"
# Makes a named tuple in half the time of its constructor, which counts once for every word.
_new = tuple.__new__


class Span(NamedTuple):
    """Characters `start` to `end` of a file; `file` is None for the script itself."""

    file: str | None
    start: int
    end: int
    line: int


class Kind(Enum):
    LITERAL = auto()  # The very characters at the part's span.
    COMPUTED = auto()  # Known, from arithmetic, a directive or a command's output.
    UNKNOWN = auto()
    EXTERNAL = auto()  # A variable that the script never sets.
    UNEXPORTED = auto()  # Set in an outer shell but not exported, so empty here.
    ARGUMENT = auto()  # The script's own `$1`, `$2`, ...
    ARGUMENTS = auto()  # The script's own `$@` or `$*`.
    HOST = auto()  # Name or address of one of the job's hosts; the first is 0.
    HOSTS = auto()  # The hosts after the first, where their number is unknown.
    THIS_HOST = auto()  # Of the shell that took it: see `in_task`.
    SUBMIT_HOST = auto()
    NODE_LIST = auto()  # Slurm's compressed list, such as nid[01-04].
    NODE_FILE = auto()
    JOB_ID = auto()
    RANDOM = auto()
    RANK = auto()
    NODE_RANK = auto()
    LOCAL_RANK = auto()


RANK_KINDS = (Kind.RANK, Kind.NODE_RANK, Kind.LOCAL_RANK)
# Looking a member up on its enum is slow, and this one is needed for every word.
LITERAL = Kind.LITERAL
_KNOWN = (LITERAL, Kind.COMPUTED)


class Use(NamedTuple):
    """An expansion that a value passed through."""

    name: str
    span: Span | None
    # Whether all of the variable's value went into one word.
    whole: bool


class Part(NamedTuple):
    """A piece of a word. If its value is not known, `text` is the shell text that yields it."""

    text: str
    kind: Kind = Kind.COMPUTED
    span: Span | None = None
    # Innermost first.
    via: tuple[Use, ...] = ()
    # Whether it was expanded inside a task of srun, mpiexec or ssh, not in the batch shell.
    in_task: bool = False
    # Whether it rests on a `${NAME:-default}`, or on a branch that may not be the one taken.
    assumed: bool = False
    # Which host, for Kind.HOST.
    host: int = 0

    @property
    def known(self) -> bool:
        return self.kind in _KNOWN

    @property
    def shape(self) -> str:
        return self.text if self.kind in _KNOWN else HOLE

    def passed_through(self, use: Use) -> "Part":
        text, kind, span, via, in_task, assumed, host = self
        return _new(Part, (text, kind, span or use.span, (*via[-15:], use), in_task, assumed, host))

    @property
    def place(self) -> Span | None:
        """The text nearest to the command that stands for this part alone."""
        place = self.span
        for use in self.via:
            if use.whole:
                place = use.span
            elif use.span:
                break
        return place

    def cut(self, start: int, end: int) -> "Part":
        if self.kind not in _KNOWN or (start == 0 and end >= len(self.text)):
            return self
        text, span = self.text[start:end], self.span
        if span and self.kind is LITERAL:
            line = span.line + self.text.count("\n", 0, start)
            span = _new(Span, (span.file, span.start + start, span.start + start + len(text), line))
        via = self.via
        if True in [use.whole for use in via]:
            via = tuple([Use(use.name, use.span, False) for use in via])
        return _new(Part, (text, self.kind, span, via, self.in_task, self.assumed, 0))


# Never changed once made; not frozen, which would triple the cost of making one.
@dataclass(slots=True, unsafe_hash=True, init=False)
class Word:
    """One argument or variable value, after expansion and quote removal."""

    parts: tuple[Part, ...]
    # The shell word that yielded it, such as `"$CMD"`; it may have yielded others too.
    span: Span | None
    # Whether the text at `span`, quotes and all, yields this word and no other.
    exact: bool
    # The value, with one HOLE for each unknown part.
    shape: str = field(compare=False, repr=False)

    def __init__(
        self, parts: tuple[Part, ...] = (), span: Span | None = None, exact: bool = False
    ) -> None:
        self.parts, self.span, self.exact = parts, span, exact
        shape = ""
        for part in parts:
            shape += part.text if part.kind in _KNOWN else HOLE
        self.shape = shape

    @classmethod
    def of(cls, value: object, kind: Kind = Kind.COMPUTED) -> "Word":
        return cls((Part(str(value), kind),))

    @property
    def text(self) -> str:
        """The value, with what is unknown spelt as in the script: `runs/$SLURM_JOB_ID`."""
        if len(self.parts) == 1:
            return self.parts[0].text
        if self.known:
            return self.shape
        parts = [part for part in self.parts if part.text]
        texts = [part.text for part in parts]
        for at, part in enumerate(parts[:-1]):
            if (
                not part.known
                and re.fullmatch(r"\$\w+", part.text)
                and re.match(r"\w", texts[at + 1])
            ):
                texts[at] = f"${{{part.text[1:]}}}"
        return "".join(texts)

    @property
    def known(self) -> bool:
        return HOLE not in self.shape or all(part.kind in _KNOWN for part in self.parts)

    @property
    def assumed(self) -> bool:
        return any(part.assumed for part in self.parts)

    @property
    def value(self) -> str | None:
        return self.text if self.known else None

    @property
    def number(self) -> int | None:
        text = self.shape.strip()
        return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None

    @property
    def basename(self) -> str:
        return self.shape.rpartition("/")[2]

    @property
    def variables(self) -> frozenset[str]:
        """Every variable that the value passed through."""
        return frozenset(use.name for part in self.parts for use in part.via)

    @property
    def place(self) -> Span | None:
        """The text to replace to change this word alone; None if there is no one such place.

        Unless the word is `exact`, the place may lie within quotes, an assignment or a heredoc.
        """
        if self.exact:
            return self.span
        places = [part.place for part in self.parts if part.text]
        if not places or (whole := places[0]) is None:
            return None
        for place in places[1:]:
            if (
                place is None
                or place.file != whole.file
                or not whole.start <= place.start <= whole.end
            ):
                return None
            whole = whole._replace(end=max(whole.end, place.end))
        return whole

    @property
    def line(self) -> int | None:
        """The line of `place`, or else of `span`, if that is in the script itself."""
        span = self.place or self.span
        return span.line if span and span.file is None else None

    def find(self, *kinds: Kind) -> Part | None:
        """The first part of one of these kinds."""
        for part in self.parts:
            if part.kind in kinds:
                return part
        return None

    def cut(self, start: int, end: int | None = None) -> "Word":
        """A slice, by positions in `shape`."""
        parts, at = [], 0
        for part in self.parts:
            size = len(part.shape)
            stop = size if end is None else min(size, end - at)
            if max(start - at, 0) < stop:
                parts.append(part.cut(max(start - at, 0), stop))
            at += size
        return Word(tuple(parts), self.span)

    def matches(self, pattern: str) -> list["Word"]:
        """The slices whose shape matches a regular expression."""
        code = Code(self.parts)
        found = re.finditer(pattern, code.text)
        return [Word(tuple(code.slice(*match.span())), self.span) for match in found]

    def lines(self) -> list["Word"]:
        return self.matches(r"[^\n]+")


_SPACE = Part(" ")


def join(words: Iterable[Word], separator: str = " ") -> Word:
    parts: list[Part] = []
    between = _SPACE if separator == " " else Part(separator)
    for at, word in enumerate(words):
        parts += (between, *word.parts) if at and separator else word.parts
    return Word(tuple(parts))


def as_lines(words: Iterable[Word]) -> Word:
    return Word(tuple(part for word in words for part in (*word.parts, Part("\n"))))


class Code:
    """Shell text to run, whose every character can be traced to a file."""

    is_file = False

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = [part for part in parts if part.shape]
        shapes = [part.shape for part in self._parts]
        self._starts = [0, *accumulate(map(len, shapes))]
        self.text = "".join(shapes)

    def slice(self, start: int, end: int) -> list[Part]:
        starts, parts = self._starts, []
        at = bisect_right(starts, start) - 1
        while start < end and at < len(self._parts) and starts[at] < end:
            parts.append(self._parts[at].cut(max(start - starts[at], 0), end - starts[at]))
            at += 1
        return parts

    def plain_word(self, start: int, end: int) -> Word:
        """A word in which nothing is quoted or expands."""
        parts = self.slice(start, end)
        return Word(tuple(parts), self.span_of(parts))

    def written(self, start: int, end: int) -> str:
        return "".join([part.text for part in self.slice(start, end)])

    def span(self, start: int, end: int) -> Span | None:
        return self.span_of(self.slice(start, end))

    @staticmethod
    def span_of(parts: Iterable[Part]) -> Span | None:
        places = [place for part in parts if (place := part.place)]
        if not places:
            return None
        first, last = places[0], places[-1]
        same = first.file == last.file and first.start <= last.start
        return Span(first.file, first.start, last.end, first.line) if same else first


class FileCode(Code):
    """Code that is the whole of one file."""

    is_file = True

    def __init__(self, text: str, file: str | None) -> None:
        self.text = text
        self._file = file
        self._line_ends = list(accumulate([len(line) + 1 for line in text.split("\n")[:-1]]))

    def slice(self, start: int, end: int) -> list[Part]:
        if start >= end:
            return []
        span = _new(Span, (self._file, start, end, bisect_right(self._line_ends, start) + 1))
        return [_new(Part, (self.text[start:end], LITERAL, span, (), False, False, 0))]

    def plain_word(self, start: int, end: int) -> Word:
        span = _new(Span, (self._file, start, end, bisect_right(self._line_ends, start) + 1))
        part = _new(Part, (self.text[start:end], LITERAL, span, (), False, False, 0))
        return Word((part,), span, True)

    def written(self, start: int, end: int) -> str:
        return self.text[start:end]

    def span(self, start: int, end: int) -> Span:
        return _new(Span, (self._file, start, end, bisect_right(self._line_ends, start) + 1))
