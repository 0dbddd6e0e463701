"""Finding the lines that report trouble, and following each rank's tracebacks."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from maple.debug.catalogue import Catalogue, Hit, Mark
from maple.debug.lines import Line
from maple.debug.patterns import match_length
from maple.debug.signature import Role, Signature

_FRAME = re.compile(r'File "[^"]*+", line \d++(?:, in (?P<function>\S++))?')
_RAISED = re.compile(r"(?:[A-Za-z_][\w<>]*+\.)*+_?[A-Z]\w*+(?::(?: |$)|$)")
_NOT_OUTPUT = ("raise ", "│", "+ ", "++ ", "frame #")
_CAUSED = "The above exception was the direct cause"
# After these comes an inner exception, such as a worker's, which the one before only passes on.
_WRAPS = ("Original Traceback", "-- Process ", "Traceback of TorchScript")
_LINKS = (_CAUSED, "During handling of the above exception", *_WRAPS)
_ASIDE_LINES = 80
# How many lines after an exception may still belong to its message.
_MESSAGE_LINES = 6


@dataclass
class Event:
    index: int
    # `suspect` is a line that only sounds like an error, and `doubt` one that barely does.
    role: Role | Literal["suspect", "doubt"]
    hit: Hit | None = None
    is_exception: bool = False
    # Shared by the exceptions of one chain and the lines of their messages.
    chain: "Chain | None" = None
    # The innermost frame outside installed packages, or else the innermost.
    frame: int | None = None

    @property
    def signature(self) -> Signature | None:
        return self.hit.signature if self.hit else None

    @property
    def is_specific(self) -> bool:
        return bool(self.signature and not self.signature.general)


@dataclass
class Chain:
    events: list[Event] = field(default_factory=list)
    # Whether a traceback reached the top of its program, so that nothing caught it.
    uncaught: bool = False
    # Whether its last link was `raise ... from`, which makes the earlier exception the cause.
    explicit: bool = False


@dataclass
class Reading:
    events: list[Event] = field(default_factory=list)
    # The indices of the lines that show training under way, and a good end.
    progress: list[int] = field(default_factory=list)
    successes: list[int] = field(default_factory=list)
    # Those that say that the line before was handled.
    recoveries: set[int] = field(default_factory=set)


@dataclass
class _Writer:
    """Where one rank stands in its traceback."""

    chain: Chain | None = None
    linked: bool = False
    in_traceback: bool = False
    # The traceback is of a kind that ends nothing, as in a destructor.
    aside_until: int = -1
    background_until: int = -1
    frame_indent: int | None = None
    frame: int | None = None
    frame_is_own: bool = False
    uncaught: bool = False
    message_lines: int = 0


def read_events(
    lines: Sequence[Line], catalogue: Catalogue, applies: Callable[[Signature], bool]
) -> Reading:
    reading = Reading()
    writers: defaultdict[str, _Writer] = defaultdict(_Writer)
    for index, line in enumerate(lines):
        writer = writers[line.rank]
        if _follow_traceback(writer, line, index):
            continue
        hits, marks = catalogue.read(line.searchable)
        hit = _best([each for each in hits if applies(each.signature)], line)
        if event := _event(writer, line, index, hit, marks):
            reading.events.append(event)
        elif "recovery" in marks:
            reading.recoveries.add(index)
        elif "success" in marks:
            reading.successes.append(index)
        elif "progress" in marks:
            reading.progress.append(index)
    return reading


def _follow_traceback(writer: _Writer, line: Line, index: int) -> bool:
    """Whether the line is only a traceback's scaffolding, or code."""
    text = line.message.lstrip(" \t|")
    indent = len(line.message) - len(text)
    if writer.in_traceback and _names_error(text):
        return False
    if text.startswith(_LINKS):
        writer.linked = True
        if writer.chain:
            writer.chain.explicit = text.startswith(_CAUSED)
    elif "Traceback (most recent call last)" in text and not text.startswith("Exception ignored"):
        writer.in_traceback, writer.frame, writer.frame_is_own = True, None, False
        writer.frame_indent, writer.message_lines, writer.uncaught = None, 0, False
    elif frame := _FRAME.match(text):
        is_own = not re.search(r"-packages/|/lib/python|<frozen|/bin/", frame[0])
        if is_own or not writer.frame_is_own:
            writer.frame, writer.frame_is_own = index, is_own
        if writer.frame_indent is None and frame["function"] in ("<module>", "_run_module_as_main"):
            writer.uncaught = True
        writer.in_traceback, writer.frame_indent, writer.message_lines = True, indent, 0
    else:
        is_code = writer.frame_indent is not None and indent > writer.frame_indent
        return not text or text.startswith(_NOT_OUTPUT) or (is_code and not _RAISED.match(text))
    return True


def _event(
    writer: _Writer, line: Line, index: int, hit: Hit | None, marks: set[Mark]
) -> Event | None:
    text = line.message.lstrip(" \t|")
    if "aside" in marks:
        writer.aside_until = index + _ASIDE_LINES
        return None
    if "background" in marks:
        writer.background_until = index + _ASIDE_LINES
    closes = writer.in_traceback and "warning" not in marks and _closes_traceback(text)
    # A set-up tool may word its complaint as an exception, but the script goes on after it.
    is_setup = hit and hit.signature.role == "setup" and not writer.in_traceback
    if ("exception" in marks and not is_setup) or closes:
        return _exception(writer, Event(index, "error", hit, is_exception=True), marks)
    writer.message_lines -= 1
    if "harmless" in marks:
        return None
    is_message = writer.message_lines >= 0 and "warning" not in marks
    if hit is None:
        if is_message or marks & {"warning", "recovery", "progress", "success"}:
            return None
        if "suspect" in marks:
            return Event(index, "suspect")
        return Event(index, "doubt") if "doubt" in marks else None
    event = Event(index, hit.signature.role, hit)
    if "warning" in marks and event.role in ("error", "setup", "symptom", "echo"):
        return Event(index, "hint", hit) if event.is_specific and event.role != "echo" else None
    if is_message and writer.chain and event.role == "error" and event.is_specific:
        event.chain, event.frame = writer.chain, writer.chain.events[-1].frame
        writer.chain.events.append(event)
    return event


def _names_error(text: str) -> bool:
    """Whether an exception stands outside quotes, as when two ranks write one line."""
    before, found, _ = text.partition("Error: ")
    is_quoted = before.count('"') % 2 or before.count("'") % 2
    return bool(found) and before[-1:].isalpha() and not (is_quoted or text.startswith(_NOT_OUTPUT))


def _closes_traceback(text: str) -> bool:
    """Whether this is an exception, though its class has no telling suffix or it starts late."""
    name = text.partition(":")[0]
    is_class = _RAISED.match(text) and re.search(r"[a-z][A-Z]|\.[A-Z][a-z]", name)
    return bool(is_class) or _names_error(text)


def _exception(writer: _Writer, event: Event, marks: set[Mark]) -> Event | None:
    is_aside = event.index <= writer.aside_until
    if not (writer.linked and writer.chain):
        writer.chain = Chain()
    writer.chain.uncaught |= writer.uncaught
    event.chain, event.frame = writer.chain, writer.frame
    writer.linked = writer.in_traceback = writer.frame_is_own = writer.uncaught = False
    writer.frame = writer.frame_indent = None
    writer.aside_until, writer.message_lines = -1, 0
    if is_aside or ("harmless" in marks and not writer.chain.uncaught):
        return None
    if event.signature and event.signature.role not in ("hint", "setup"):
        event.role = event.signature.role
    if event.index <= writer.background_until and not event.is_specific:
        event.role = "suspect"
    writer.background_until = -1
    writer.chain.events.append(event)
    writer.message_lines = _MESSAGE_LINES
    return event


def _best(hits: list[Hit], line: Line) -> Hit | None:
    """The most particular of the signatures that match one line."""

    def particularity(hit: Hit) -> tuple[int, ...]:
        signature = hit.signature
        return (
            signature.role != "ending",
            not signature.general,
            signature.local,
            signature.role not in ("symptom", "echo"),
            signature.conditions,
        )

    if len(hits) > 1:
        most = max(map(particularity, hits))
        hits = [hit for hit in hits if particularity(hit) == most]
    if len(hits) > 1:
        return max(hits, key=lambda hit: match_length(hit.pattern, line.searchable))
    return hits[0] if hits else None
