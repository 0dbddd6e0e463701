"""Telling a person's own words from a log, and reading which job and clusters they name."""

import re
from collections.abc import Iterable

from maple.clusters.profile import Profile
from maple.debug.lines import typed
from maple.remote.history import JOB_ID

_MAX_CHARACTERS = 2000
_MAX_BARE_LINES = 2
_OF_A_LOG = re.compile(
    r"Traceback \(|\w(?:Error|Exception|Warning):|(?i:\b(?:error|fatal|panic)\b ?[:\]])|\[rank\d"
    r"|NCCL (?:WARN|INFO)|\x1b\[|\*\*\*|\d\d:\d\d:\d\d[.,\]]|: line \d+:|^\s*File \"|^\S+: \S+: ",
    re.MULTILINE,
)
_OF_A_PERSON = re.compile(
    r"""\A\W{0,9}(?:how|what|what's|why|when|where|which|who|is|are|do|does|did|should|can[ ]
        |could[ ](?!not)|will|would|tell|explain|help|show|list|hi|hello|please|my|our|we|i)\b(?!/)
      | \?\s*\Z | \b(?:my|I)[ ]""",
    re.VERBOSE | re.IGNORECASE,
)
_UNIT = (
    r"(?![\w:%]|[.,]\d| ?(?:x |nodes?|gpus?|hours?|h\b|min|sec|days?|times|ranks?|tasks?|[gm]b))"
)
_JOB = re.compile(
    rf"\bjob(?:[ _-]?id| number)?(?: is)?[ :=#]{{0,3}}({JOB_ID})(?<!\.){_UNIT}"
    rf"|\A\s*({JOB_ID})\s*\Z"
    rf"|(?<![\w.:-])(?<!port )(?<!step )(?<!rank )(?<!process )(?<!pid )"
    rf"(?=\d{{5}})({JOB_ID}) (?:has |was |is |got )?"
    r"(?:fail|die|crash|time[ds]? ?out|kill|cancel|pending|stuck)",
    re.IGNORECASE,
)


def is_prose(text: str) -> bool:
    """Whether a person wrote it, quoting no log."""
    return _is_unmarked(text) and bool(_OF_A_PERSON.search(typed(text)))


def is_query(text: str) -> bool:
    """Whether it is worth looking up as it stands, as a log that shows no error is not."""
    is_brief = len(text.strip().splitlines()) <= _MAX_BARE_LINES
    return len(text) <= _MAX_CHARACTERS and (is_brief or is_prose(text))


def jobs_named(text: str) -> list[str]:
    if not (_is_unmarked(text) and is_query(text)):
        return []
    return list(dict.fromkeys("".join(groups) for groups in _JOB.findall(typed(text))))


def clusters_named(text: str, profiles: Iterable[Profile]) -> tuple[list[Profile], str]:
    """The clusters, and the text without their names, which every passage about them shares."""
    spellings = [
        (spelling, profile)
        for profile in profiles
        if profile.scheduler != "none"
        for spelling in (profile.id, profile.name, *profile.aliases)
    ]
    named, text = {}, typed(text)
    # In a log, `delta` or `aurora` may as well be a variable, a package or a folder.
    around = r"(?:{place})?{name}" if _is_unmarked(text) else r"{place}{name}(?![/_-]|\.\w)"
    for spelling, profile in sorted(spellings, key=lambda pair: -len(pair[0])):
        name = r"[ -]?".join(map(re.escape, re.findall(r"[^\W\d_]+|\d+", spelling)))
        pattern = around.format(place=r"\b(?:on|at|in|for|of) ", name=rf"\b{name}\b(?:'s)?")
        text, count = re.subn(pattern, "", text, flags=re.IGNORECASE) if name else (text, 0)
        if count:
            named[profile.id] = profile
    return list(named.values()), " ".join(text.split())


def _is_unmarked(text: str) -> bool:
    return len(text) <= _MAX_CHARACTERS and not _OF_A_LOG.search(typed(text))
