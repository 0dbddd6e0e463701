"""What the sites' limits require Maple to remember, beyond the life of a process."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from maple.debug.search.passages import Entry
from maple.locks import Busy, locked
from maple.store.atomic import replace_file

MINUTE = 60
_LOCK_SECONDS = 1


class Search(BaseModel):
    at: float
    found: list[Entry]


class Memory(BaseModel):
    """Of one site."""

    # No request is made before this time.
    resume: float = 0
    # By the query's digest. Stack Exchange asks that no request be repeated within a minute.
    searches: dict[str, Search] = {}

    def recent(self) -> dict[str, Search]:
        now, searches = time.time(), dict(self.searches)
        return {key: each for key, each in searches.items() if each.at <= now < each.at + MINUTE}


_BY_SITE = TypeAdapter(dict[str, Memory])


def recall(file: Path) -> dict[str, Memory]:
    try:
        return _BY_SITE.validate_python(json.loads(file.read_bytes()))
    except (OSError, ValueError):
        return {}


def remember(file: Path, memories: Mapping[str, Memory]) -> None:
    """Together with whatever other processes have been told meanwhile."""
    with suppress(OSError, Busy), locked(file.with_suffix(".lock"), _LOCK_SECONDS):
        stored = recall(file)
        for name, own in memories.items():
            other = stored.get(name, own)
            resume = max(own.resume, other.resume)
            stored[name] = Memory(resume=resume, searches=other.recent() | own.recent())
        # Unlike pydantic's own JSON, this carries a lone surrogate in a stranger's title.
        replace_file(file, json.dumps(_BY_SITE.dump_python(stored)).encode())
