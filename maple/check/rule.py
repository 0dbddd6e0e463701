"""What a rule is made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from maple.check.finding import Severity
from maple.check.subject import Subject


class Edit(NamedTuple):
    """Replaces characters `start` to `end` of the normalised script."""

    start: int
    end: int
    text: str


class Hit(NamedTuple):
    line: int
    message: str
    fix: str
    # False if the script may yet work, which turns an error into a warning.
    sure: bool = True
    # Only where there is one right repair.
    edits: tuple[Edit, ...] = ()


class Example(NamedTuple):
    script: str
    cluster: str | None = None
    files: Mapping[str, str] = {}


Find = Callable[[Subject], Iterable[Hit]]


class Rule(NamedTuple):
    code: str
    # The gravest that it reports.
    severity: Severity
    summary: str
    find: Find
    fires: tuple[Example, ...]
    silent: tuple[Example, ...]


def rule(
    severity: Severity, *, fires: Sequence[str | Example], silent: Sequence[str | Example]
) -> Callable[[Find], Rule]:
    """The function's name is the rule's code, and its docstring the summary."""

    def examples(given: Sequence[str | Example]) -> tuple[Example, ...]:
        return tuple(Example(each) if isinstance(each, str) else each for each in given)

    def make(find: Find) -> Rule:
        code, summary = find.__name__.replace("_", "-"), " ".join((find.__doc__ or "").split())
        return Rule(code, severity, summary, find, examples(fires), examples(silent))

    return make
