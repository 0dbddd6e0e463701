"""Notes on what looked like part of the request but has no place in a job spec."""

import re
from collections import defaultdict

from maple.extract.sentence.lexicon import ENVIRONMENTS, words
from maple.extract.sentence.reading import BREAKS, Reading

_FILE_OR_CODE = re.compile(r"[/~$]..|.*\w\.[a-z]{2,5}$|[\d.]+e-?\d+$|[A-Za-z_-]{1,8}\d{4}")
_MOST_LISTED = 12
_ARGUMENT = "Anything that the program needs belongs in its arguments."
_RESOURCE = "The cluster's profile settles CPUs and memory."
_DIRECTIVE = "Maple writes no directive for it; add one to the script if you want it."
# Wishes that a job spec cannot hold, and where each belongs.
_WISHES = {
    **dict.fromkeys(
        words("email e-mail mail emailed notify notification notifications"), _DIRECTIVE
    ),
    **dict.fromkeys(words("array dependency afterok requeue resubmit reservation"), _DIRECTIVE),
    **dict.fromkeys(
        words("filesystem filesystems"), "The cluster's profile names the file systems."
    ),
    **dict.fromkeys(words("priority"), "Name the queue that you want."),
    **dict.fromkeys(words("install"), "Install packages before the job starts."),
    **dict.fromkeys(words("precision bf16 fp16"), "It is up to the program and its arguments."),
}


def note_leftovers(reading: Reading) -> None:
    tokens = reading.tokens
    unused: defaultdict[str, list[str]] = defaultdict(list)
    for at in reading.free("number", "bytes", "name", "clock", "label"):
        token, before, after = tokens[at], tokens[at - 1], tokens[at + 1]
        if token.kind == "label":
            if token.value in ENVIRONMENTS and _lacks_value(reading, at):
                reading.notes.append(f"Did not use {token.text!r}: give its name or path.")
        elif token.kind != "name":
            if (token.key == "one" and after.kind != "cpu") or token.chunk == before.chunk:
                continue
            start = at - (before.kind in ("name", "cpu") and not before.used)
            end = (
                at
                + 1
                + (
                    after.kind not in BREAKS
                    and after.kind not in ("word", "per")
                    and not after.used
                )
            )
            is_resource = token.kind == "bytes" or "cpu" in (before.kind, after.kind)
            unused[_RESOURCE if is_resource else _ARGUMENT].append(reading.quote(start, end))
        elif token.key in _WISHES:
            unused[_WISHES[token.key]].append(reading.quote(at, at + 1))
        elif _FILE_OR_CODE.match(token.text[:200]):
            unused[_DIRECTIVE if "@" in token.text else _ARGUMENT].append(reading.quote(at, at + 1))
    for advice, quotes in unused.items():
        distinct = list(dict.fromkeys(quotes))
        more = " and more" if len(distinct) > _MOST_LISTED else ""
        reading.notes.append(f"Did not use {', '.join(distinct[:_MOST_LISTED])}{more}. {advice}")


def _lacks_value(reading: Reading, label: int) -> bool:
    """As in "inside my usual container", unlike "image classification" and "no container"."""
    is_given = any(m.field in ENVIRONMENTS for m in reading.mentions)
    is_refused = any(token.kind == "not" for token in reading.before(label, 4))
    return not (is_given or is_refused or reading.tokens[label].key == "image")
