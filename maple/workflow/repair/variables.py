"""Setting the variables that a launch gets, where the script already sets them if it can."""

import re
from collections.abc import Iterable, Mapping

from maple.errors import MapleError
from maple.shell.quoting import quote
from maple.shell.words import Span, Word
from maple.verify.draft import Draft, Edit, training_launches
from maple.workflow.repair.spelling import holds, respelt

# What stands before the first word of a command.
_COMMAND_START = re.compile(
    r"""(?:\A|(?<!\\)\n|[;&|(){]|\s['"]|\b(?:then|do|else)\s)[ \t]*"""
    r"(?P<verb>(?:export|declare -x)[ \t]+)?\Z"
)
_GAP_BEFORE_WORD = re.compile(r"""(?:[ \t]|\\\n)++(?=[^\s#;&|)])(?!['"]\s*?$)""", re.MULTILINE)


def value_of(draft: Draft, name: str) -> str | None:
    word = draft.launch.command.env.get(name)
    return word.text if word else None


def with_variables(draft: Draft, values: Mapping[str, str]) -> Draft:
    """Raises MapleError if the launch would not get a value as it is."""
    wanted = {name: value for name, value in values.items() if value_of(draft, name) != value}
    for name, value in wanted.items():
        # A value that extends the variable must follow the script's own assignments.
        if not re.search(rf"\$\{{?{name}\b", value):
            draft = _reassigned(draft, name, value)
    lines = {
        f"export {name}={quote(value)}": "$" in value
        for name, value in wanted.items()
        if value_of(draft, name) != value
    }
    draft = before_launch(
        draft, [line for line, expands in lines.items() if not (expands and runs(draft, line))]
    )
    for name, value in wanted.items():
        draft = _in_launch_line(draft, name, value)
    return draft


def without_variables(draft: Draft, names: Iterable[str]) -> Draft:
    """Also unsets them, since a module or a start-up file may set them too."""
    names = list(names)
    for name in names:
        draft = draft.edited([_removal(draft, name, each) for each in _assignments(draft, name)])
    return once_before_launch(draft, f"unset {' '.join(names)}")


def before_launch(draft: Draft, lines: Iterable[str]) -> Draft:
    return draft.with_lines(_first_launch(draft), lines)


def once_before_launch(draft: Draft, line: str) -> Draft:
    return draft if runs(draft, line) else before_launch(draft, [line])


def runs(draft: Draft, line: str, before: int | None = None) -> bool:
    """Whether it is a top-level statement before the launch, not a comment or in a branch."""
    spans = draft.job.trace.spans[: _first_launch(draft) if before is None else before]
    return line in map(draft.job.text_at, spans)


def place_of(word: Word) -> Span | None:
    """The text that spells this word and no more, be it in the assignment of a variable."""
    parts = [part for part in word.parts if part.text]
    if len(parts) == 1 and parts[0].known and parts[0].span:
        return parts[0].span
    return word.span if word.exact else None


def _first_launch(draft: Draft) -> int:
    launches = [draft.launch, *training_launches(draft.job)]
    return min(each.command.statement for each in launches)


def _assignments(draft: Draft, name: str) -> list[Span]:
    spans = (each.span for each in draft.job.trace.assignments if each.name == name and each.span)
    return [each for each in dict.fromkeys(spans) if draft.job.text_at(each).startswith(f"{name}=")]


def _reassigned(draft: Draft, name: str, value: str) -> Draft:
    if quote(value) == value:
        return draft.edited(Edit(span, f"{name}={value}") for span in _assignments(draft, name))
    # From the end, so that the others stay where they are.
    for span in sorted(_assignments(draft, name), key=lambda span: -span.start):
        draft = _assigned_at(draft, span, name, value)
    return draft


def _assigned_at(draft: Draft, span: Span, name: str, value: str) -> Draft:
    def is_right(new: Draft) -> bool:
        there = (
            each.value
            for each in new.job.trace.assignments
            if each.span and (each.span.file, each.span.start) == (span.file, span.start)
        )
        return holds(list(there), [value])

    new = respelt(draft, quote(value), lambda text: [Edit(span, f"{name}={text}")], is_right)
    if new is None:
        raise _cannot_set(name)
    return new


def _in_launch_line(draft: Draft, name: str, value: str) -> Draft:
    """`env NAME=...` and a fan-out's own options win over any export."""
    word = draft.launch.command.env.get(name)
    if word is None or holds([word], [value]):
        return draft

    def is_right(new: Draft) -> bool:
        return name in (env := new.launch.command.env) and holds([env[name]], [value])

    span = None if word.variables else word.place
    new = span and respelt(draft, quote(value), lambda text: [Edit(span, text)], is_right)
    if not new:
        raise _cannot_set(name)
    return new


def _cannot_set(name: str) -> MapleError:
    return MapleError(f"{name} cannot be changed where this script sets it. Change it by hand.")


def _removal(draft: Draft, name: str, span: Span) -> Edit:
    """An empty value would not do: to CUDA, for one, it means no devices."""
    text = draft.text if span.file is None else draft.files[span.file]
    if gap := _GAP_BEFORE_WORD.match(text, span.end):
        return Edit(span._replace(end=gap.end()), "")
    if not (start := _COMMAND_START.search(text, 0, span.start)):
        return Edit(span._replace(start=len(text[: span.start].rstrip(" \t"))), "")
    whole = span._replace(start=span.start - len(start["verb"] or ""))
    is_line = text[whole.start - 1 : whole.start] == text[whole.end : whole.end + 1] == "\n"
    if is_line and whole[:3] in (each[:3] for each in draft.job.trace.spans):
        return Edit(whole._replace(end=whole.end + 1), "")
    # Anything less would leave a block or a list without a command.
    return Edit(whole, f"unset {name}")
