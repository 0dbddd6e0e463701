"""Diagnosing a log: its root line, the cause, and what to do about it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from pydantic import BaseModel, ValidationError

from maple.clusters.profile import Profile
from maple.debug.budget import Budget
from maple.debug.catalogue import in_use
from maple.debug.edits import Edit, edit_type
from maple.debug.events import Event, read_events
from maple.debug.excerpt import excerpt
from maple.debug.facts import facts_of
from maple.debug.lines import Line, printable, read_line
from maple.debug.patterns import captures
from maple.debug.root import find_roots
from maple.debug.sift import sift
from maple.debug.signature import Fault, Signature
from maple.debug.typography import dashed_option
from maple.debug.wording import fill, fill_data
from maple.job import Question
from maple.launch.script import JobScript
from maple.verify.problems import REBUILD

UNKNOWN = "unknown"
# What a value from a log must look like before it may enter an edit.
_SAFE = re.compile(r"(?:--?)?[A-Za-z0-9_][A-Za-z0-9_.,:/@+-]{0,127}")
_MAX_VALUE = 200
_MAX_EVIDENCE = 4
_DETAIL_BEFORE, _DETAIL_AFTER = 150, 30
_SCHEDULERS = {
    "slurm": r"\b(?:srun|sbatch|slurmstepd|salloc|SLURM_\w+)\b",
    "pbs": r"\b(?:qsub|PBS|PBS_\w+)\b|/pbs/",
}
_FAILED_NODE = (
    r"^(?P<node>[a-zA-Z][\w.-]*):\d+:\d+ \[\d+\] .*NCCL WARN",
    r"^host +: (?P<node>[\w.-]+)",
    r"srun: error: (?P<node>[\w.-]+): tasks? ",
    r"^(?P<node>[\w.-]+): rank \d+ (?:exited|died)",
)


class Diagnosis(BaseModel):
    code: str
    cause: str
    fix: str
    # Whole lines as they stand in the log, root first. They are untrusted, and may hold colours.
    evidence: list[str]
    fault: Fault
    source: str | None = None
    edit: Edit | None = None
    # To try in turn if `edit` does not apply or does not help.
    other_edits: list[Edit] = []
    question: Question | None = None


class Diagnosed(BaseModel):
    # The root cause first; empty for a healthy log.
    diagnoses: list[Diagnosis]
    # At most 4,000 characters. Secrets are not removed.
    excerpt: str
    # The root line without colours and prefixes, to search by.
    error_line: str | None = None
    # For the user: what was not read closely, or not as it stands.
    notes: list[str] = []


@dataclass(frozen=True)
class _Case:
    lines: Sequence[Line]
    events: Sequence[Event]
    # The lines and the script, for conditions to search.
    text: str
    facts: Mapping[str, str]


def diagnose(
    log: str | Iterable[bytes], profile: Profile | None = None, job: JobScript | None = None
) -> Diagnosed:
    """Find why a job failed. `log` is its text, or its bytes in chunks of any size."""
    catalogue, budget = in_use(), Budget()
    lines = [read_line(raw) for raw in sift(log, catalogue, budget)]
    text = "\n".join([*(line.searchable for line in lines), *_script_lines(job)])
    facts = facts_of(profile or (job.profile if job else None), job)
    for scheduler, pattern in _SCHEDULERS.items():
        if "scheduler" not in facts and captures(pattern, text) is not None:
            facts["scheduler"] = scheduler
    applies = cache(lambda code: catalogue[code].applies(text, facts))
    reading = read_events(lines, catalogue, lambda signature: applies(signature.code))
    roots = find_roots(reading, lines)
    case = _Case(lines, reading.events, text, facts)
    diagnoses = [_explain(root, case) for root in roots]
    notes = [_skimmed(budget.skimmed_bytes)] if budget.skimmed_bytes else []
    if option := roots and dashed_option(diagnoses[0].evidence[0]):
        notes.append(
            f"Warning: {option} starts with a typographic dash, which was read as hyphens. If the "
            "script has that dash too, it is the cause: retype it."
        )
    return Diagnosed(
        diagnoses=diagnoses,
        excerpt=excerpt(lines, roots, reading.events),
        error_line=read_line(diagnoses[0].evidence[0]).message.strip() if roots else None,
        notes=notes,
    )


def _skimmed(size: int) -> str:
    return (
        f"Warning: {size / 1e6:.1f} MB in the middle of the log were too costly to search, and "
        "were only skimmed for fatal Python tracebacks. If the cause may lie there, diagnose that "
        "part alone."
    )


def _script_lines(job: JobScript | None) -> list[str]:
    text = printable(job.source.text).replace("\\\n", " ") if job else ""
    lines = (line.strip() for line in text.encode(errors="replace").decode().splitlines())
    return [line for line in lines if not re.match(r"#(?!!|SBATCH|PBS)", line)]


def _explain(root: Event, case: _Case) -> Diagnosis:
    evidence = _evidence(root, case)
    if not (signature := root.signature):
        return _unknown(root, case, evidence)
    found = _values(root, signature, case)
    values = {**case.facts, **{name: value[:_MAX_VALUE] for name, value in found.items()}}
    trusted = {name: value for name, value in values.items() if name not in found}
    safe = {name: value for name, value in found.items() if _SAFE.fullmatch(value)}
    edits = list(_edits(signature, trusted | safe))
    asked = signature.question
    return Diagnosis(
        code=signature.code,
        cause=fill(signature.cause, values),
        fix=fill(signature.fix, values) + _rebuild_offer(signature, case),
        evidence=evidence,
        fault=signature.fault,
        source=signature.source,
        edit=edits[0] if edits else None,
        other_edits=edits[1:],
        question=asked and Question(field=asked.field, question=fill(asked.question, values)),
    )


def _rebuild_offer(signature: Signature, case: _Case) -> str:
    # The offer is no cure for the log of a build itself.
    if not signature.rebuild or re.search(r"(?m)^The environment .* is to be ", case.text):
        return ""
    return " " + REBUILD


def _values(root: Event, signature: Signature, case: _Case) -> dict[str, str]:
    """What the log says of this failure; the root line's own values win."""
    own = case.lines[root.index].searchable
    onwards = "\n".join(line.searchable for line in case.lines[root.index :])
    found: dict[str, str] = {}
    for pattern in reversed(_FAILED_NODE):
        found |= captures(pattern, own if "NCCL" in pattern else onwards) or {}
    for pattern in reversed([*signature.seen, *signature.gather]):
        found |= captures(pattern, onwards) or captures(pattern, case.text) or {}
    return found | ((root.hit and captures(root.hit.pattern, own)) or {})


def _edits(signature: Signature, values: Mapping[str, str]) -> Iterator[Edit]:
    for table in signature.edits:
        # An edit whose value is unknown or unsafe is not proposed; the fix still says what to do.
        with suppress(KeyError, ValidationError):
            yield edit_type().validate_python(fill_data(table, values))


def _evidence(root: Event, case: _Case) -> list[str]:
    lines, signature = case.lines, root.signature
    indices = [*_detail(root, case), root.index]
    rank = lines[root.index].rank
    if lines[root.index].message.endswith(":"):
        following = range(root.index + 1, min(len(lines), root.index + 20))
        indices += [index for index in following if lines[index].rank == rank][:1]
    indices += [event.index for event in root.chain.events] if root.chain else []
    indices += [] if root.frame is None else [root.frame]
    if not signature:
        # A library often prints its own complaint before Python's traceback.
        said = [e.index for e in case.events if e.role == "suspect" and e.index < root.index]
        indices += [index for index in said[-1:] if root.index - index < _DETAIL_BEFORE]
    if not signature or root.role in ("hint", "setup", "verdict"):
        sequels = (e for e in case.events if e.role in ("error", "symptom", "stop"))
        indices += [event.index for event in sequels if event is not root][:1]
    distinct: dict[str, str] = {}
    for index in indices:
        distinct.setdefault(lines[index].shape, lines[index].raw)
    return list(distinct.values())[:_MAX_EVIDENCE]


def _detail(root: Event, case: _Case) -> list[int]:
    """The line near a wrapper's message that says what really failed, if there is one."""
    start = max(0, root.index - _DETAIL_BEFORE)
    nearby = list(enumerate(case.lines[start : root.index + _DETAIL_AFTER], start))
    for pattern in root.signature.detail if root.signature else ():
        for index, line in nearby:
            if index == root.index or captures(pattern, line.searchable) is None:
                continue
            if not in_use().read(line.searchable)[1] & {"harmless", "warning"}:
                return [index]
    return []


def _unknown(root: Event, case: _Case, evidence: list[str]) -> Diagnosis:
    said = case.lines[root.index].message.strip()[: 2 * _MAX_VALUE]
    frame = "" if root.frame is None else case.lines[root.frame].message.strip()[:_MAX_VALUE]
    fix = "Search for that line together with the name and version of the program that printed it."
    if frame:
        fix = (
            f"Start at {frame.removeprefix('File ')}. Run the program on one GPU: if it fails "
            "there too, the fault is in the code, its inputs or its packages, not in the launch."
        )
    return Diagnosis(
        code=UNKNOWN,
        cause=f"Unknown cause: no signature matches. The first real error is: {said}",
        fix=fix,
        evidence=evidence,
        fault="user" if frame else "environment",
    )
