"""Writing text into a place that may lie within a nested shell's quotes."""

import re
from collections.abc import Callable, Iterable, Sequence

from maple.shell.words import Word
from maple.verify.draft import Draft, Edit


def respelt(
    draft: Draft,
    quoted: str,
    edits: Callable[[str], Iterable[Edit]],
    is_right: Callable[[Draft], bool],
) -> Draft | None:
    """The first that reads back right: bare, or for the single or double quotes of a `bash -c`."""
    in_single, in_double = quoted.replace("'", "'\\''"), re.sub(r'([\\"`$])', r"\\\1", quoted)
    old = draft.job.trace
    for text in dict.fromkeys([quoted, in_single, in_double]):
        new = draft.edited(edits(text))
        trace = new.job.trace
        is_whole = len(trace.syntax_errors) <= len(old.syntax_errors) and new.job.launch
        if is_whole and len(trace.commands) <= len(old.commands) and is_right(new):
            return new
    return None


def holds(words: Sequence[Word], wanted: Sequence[str]) -> bool:
    """Whether some words in a row read as `wanted`."""
    # A variable reads back as its value, so a word that holds one is matched loosely.
    pieces = (re.split(r"\$\{?\w+\}?", text) for text in wanted)
    pattern = "\0".join("[^\0]*".join(map(re.escape, each)) for each in pieces)
    return bool(re.search(f"\0{pattern}\0", "\0".join(["", *(word.text for word in words), ""])))
