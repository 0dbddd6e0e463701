"""Errors that the person using Maple can act on."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError

_ANY_KEY = "NAME"
_PASTED = {
    "\u2018\u2019\u201c-\u201e": "curly quotes",
    "\u00a0\u202f": "a non-breaking space",
    "\u2010-\u2015\u2212": "a typographic dash",
    "\u00ad\u2002-\u200f\u2060\ufeff": "an invisible character",
    "\u2264\u2265\u3000\uff01-\uff5e": "a look-alike of a plain character",
}


class MapleError(Exception):
    """A fault whose message names the cause and the next step; it is shown without a traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    names = sorted(known)
    by_lowercase = {known_name.lower(): known_name for known_name in names}
    if len(longer := [each for each in names if each.lower().startswith(f"{name.lower()}-")]) > 1:
        return f"Did you mean {' or '.join(map(repr, longer[:5]))}?"
    if close := get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.7):
        return f"Did you mean {by_lowercase[close[0]]!r}?"
    return f"Choose from: {', '.join(names)}."


def pasted_mark(text: str) -> str:
    """Sentences that name what a web page or word processor put into the text; else empty."""
    for marks, name in _PASTED.items():
        if found := re.search(f"[{marks}]", text):
            return f"It holds {name} (U+{ord(found[0]):04X}), as pasted text may. Retype it."
    return ""


def explain(error: ValidationError, model: type[BaseModel] | None = None) -> str:
    """Pydantic's complaints as plain sentences, each naming its field."""
    sentences = []
    for problem in error.errors(include_url=False):
        field = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            hint = _key_meant(problem["loc"], model) if model else ""
            sentences.append(f"{field!r} is not a known field. {hint}".strip())
        else:
            message = problem["msg"].removeprefix("Value error, ").rstrip(".")
            sentences.append(f"{field}: {message}." if field else f"{message}.")
    return " ".join(sentences)


def _key_meant(place: Sequence[int | str], model: type[BaseModel]) -> str:
    """A neighbour that is spelt alike, or else the table in which the key belongs."""
    *table, key = (str(part) for part in place if not isinstance(part, int))
    paths = list(_key_paths(model, ()))
    beside = [
        path[-1]
        for path in paths
        if len(path) == len(table) + 1
        and all(known in (given, _ANY_KEY) for known, given in zip(path, table, strict=False))
    ]
    if home := min((path for path in paths if path[-1] == key), key=len, default=None):
        where = f"under [{'.'.join(home[:-1])}]" if home[1:] else "above the first [table]"
        return f"It belongs {where}."
    return suggest(key, beside or (path[-1] for path in paths))


def _key_paths(kind: object, outer: tuple[type, ...]) -> Iterator[tuple[str, ...]]:
    if get_origin(kind) is dict:
        yield from ((_ANY_KEY, *path) for path in _key_paths(get_args(kind)[1], outer))
    elif inner := get_args(kind):
        yield from (path for each in inner for path in _key_paths(each, outer))
    elif isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in outer:
        for name, field in kind.model_fields.items():
            yield (name,)
            yield from ((name, *path) for path in _key_paths(field.annotation, (*outer, kind)))
