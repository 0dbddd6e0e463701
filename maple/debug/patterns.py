"""Matching with RE2, whose time is linear in the text whatever the pattern."""

from collections.abc import Callable, Sequence, Set
from functools import cache
from typing import Any, cast

import re2

# A filter's cache holds the words of this many. Text that overflows it is eight times as slow.
_FILTER_PATTERNS = 500


def _options() -> Any:
    options = re2.Options()
    options.never_nl = True
    options.log_errors = False
    options.max_mem = 8 << 20
    return options


@cache
def _compiled(pattern: str) -> Any:
    try:
        return re2.compile(f"(?m){pattern}", _options())
    except re2.error as error:
        raise ValueError(f"{pattern!r} is no RE2 pattern: {error}") from None


def group_names(pattern: str) -> set[str]:
    """Raises ValueError if the pattern is invalid."""
    return set(_compiled(pattern).groupindex)


def captures(pattern: str, text: str) -> dict[str, str] | None:
    """The named groups of the first match within one line of the text; None if there is none."""
    match = _compiled(pattern).search(text)
    return {name: value for name, value in match.groupdict().items() if value} if match else None


def match_length(pattern: str, text: str) -> int:
    """How much of the text the pattern accounts for, less what it merely captures."""
    match = _compiled(pattern).search(text)
    captured = max((len(value or "") for value in match.groups()), default=0) if match else 0
    return len(match.group()) - captured if match else 0


def _filter(patterns: Sequence[str]) -> Any:
    words = re2.Filter()
    for pattern in patterns:
        words.Add(f"(?m){pattern}", _options())
    words.Compile()
    return words


class PatternSet:
    """Many patterns, of which only those whose literal words are in a text are tried on it.

    One automaton for them all would be linear too, but so large that varied text makes it crawl.
    """

    def __init__(self, patterns: Sequence[str], *, for_varied_text: bool) -> None:
        """For varied text the words are split among filters, each of which reads all of it."""
        self._patterns = patterns
        size = _FILTER_PATTERNS if for_varied_text else len(patterns)
        self._filters = {
            start: _filter(patterns[start : start + size])
            for start in range(0, len(patterns), size)
        }

    def matching(self, text: str | bytes) -> list[int]:
        """The indices of the patterns that match, in no order."""
        return self._found(text, potential=False)

    def candidates(self, text: bytes) -> set[int]:
        """The patterns whose literal words are in the text. It is quick on a long one."""
        return set(self._found(text, potential=True))

    def _found(self, text: str | bytes, potential: bool) -> list[int]:
        return [
            start + index
            for start, part in self._filters.items()
            for index in part.Match(text, potential) or ()
        ]

    def any_of(self, indices: Set[int]) -> Callable[[bytes], object]:
        """A test of whether any of a few of the patterns matches, in one pass."""
        automaton = re2.Set.SearchSet(_options())
        for index in indices:
            automaton.Add(f"(?m){self._patterns[index]}")
        automaton.Compile()
        return cast("Callable[[bytes], object]", automaton.Match)
