"""A few lines of a log that show what went wrong, for a model or a help-desk ticket."""

from collections import Counter
from collections.abc import Sequence

from maple.debug.events import Event
from maple.debug.lines import Line

MAX_CHARACTERS = 4000
_WIDTH = 300
_BEFORE, _AFTER, _TAIL, _OTHER_EVENTS = 14, 4, 4, 8
# How far to look for a rank's own lines among those of the others.
_REACH = 600


def excerpt(lines: Sequence[Line], roots: Sequence[Event], events: Sequence[Event]) -> str:
    """The root amid its own rank's lines, the other errors once each, and the log's end."""
    wanted = [root.index for root in roots]
    shape_of = {event.index: lines[event.index].shape for event in events}
    if roots:
        wanted += [] if roots[0].frame is None else [roots[0].frame]
        wanted += _same_rank(lines, roots[0].index, 1)[:_AFTER]
        wanted += _same_rank(lines, roots[0].index, -1)[:_BEFORE]
        firsts = {shape_of[e.index]: e.index for e in reversed(events) if e.role != "doubt"}
        wanted += sorted(firsts.values())[:_OTHER_EVENTS]
    wanted += range(len(lines) - 1, max(-1, len(lines) - 1 - _TAIL), -1)
    repeats = Counter(shape_of.values())
    shown: dict[int, str] = {}
    shapes: set[str] = set()
    room = MAX_CHARACTERS
    for index in wanted:
        line = lines[index]
        text = line.plain[: _WIDTH if shown else 3 * _WIDTH]
        if repeats[line.shape] > 1:
            text += f" [and {repeats[line.shape] - 1} more like it]"
        if line.shape not in shapes and len(text) + 5 <= room:
            shown[index] = text
            shapes.add(line.shape)
            room -= len(text) + 5
    return "\n".join(
        text if index == 0 or index - 1 in shown else f"...\n{text}"
        for index, text in sorted(shown.items())
    )


def _same_rank(lines: Sequence[Line], start: int, step: int) -> list[int]:
    nearby = range(start + step, min(len(lines), max(-1, start + step * _REACH)), step)
    return [
        index
        for index in nearby
        if lines[index].rank in (lines[start].rank, "") and lines[index].message.strip(" ^~=-")
    ]
