"""Asking at the terminal for what a job lacks."""

import re
from collections.abc import Callable, Mapping
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

from maple.clients.cli.options import words_of
from maple.clients.cli.terminal import ask, complain, is_interactive, tell
from maple.errors import MapleError
from maple.job import SIZE_FIELDS

if TYPE_CHECKING:
    from maple.job import Question
    from maple.workflow.results import Written

_LAUNCHERS = ("torchrun", "deepspeed", "accelerate", "srun", "mpiexec", "mpirun", "ibrun")


def until_complete(
    write: Callable[[dict[str, Any]], "Written"], overrides: dict[str, Any], may_ask: bool
) -> "Written":
    """Write again with each answer, for as long as something is missing and a person is there."""
    result = write(overrides)
    while result.missing and may_ask and is_interactive():
        question = result.missing[0]
        tell("question", question.question, "magenta")
        answer = ask("[Y/n, or another job]" if question.proposal else ">")
        try:
            answered = revised(overrides, as_overrides(question, answer))
            result, overrides = write(answered), answered
        except MapleError as error:
            complain(str(error))
    return result


def revised(overrides: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides with the changes, less what those make stale."""
    stale: list[str] = []
    if changes.keys() & SIZE_FIELDS:
        stale += SIZE_FIELDS if "total_gpus" in changes else ["total_gpus"]
    if overrides.get("cluster") != changes.get("cluster", overrides.get("cluster")):
        stale += ["queue", "gpu_type"]
    return {field: value for field, value in overrides.items() if field not in stale} | {**changes}


def as_overrides(question: "Question", answer: str) -> dict[str, Any]:
    """Raises MapleError for an answer that says nothing."""
    from maple.extract.sentence import read_sentence
    from maple.workflow.workspace import Workspace

    field = question.field
    if question.proposal and answer.lower() in ("", "y", "yes", "ok"):
        return dict(question.proposal)
    if not answer:
        raise MapleError("Type an answer, or Ctrl-C to stop.")
    if field == "entrypoint" and answer.split()[0] not in _LAUNCHERS:
        return _program(words_of(answer))
    if field == "nodes" and answer.isdecimal() and "GPU" in question.question:
        raise MapleError(f'Say which: "{answer} nodes" or "{answer} GPUs".')
    if field == "walltime_seconds" and answer.isdecimal():
        raise MapleError(f'Say which: "{answer} minutes" or "{answer} hours".')
    if field == "cluster" or answer.isdecimal():
        return {field: answer}
    stated = read_sentence(answer, Workspace.current().catalogue).spec.stated()
    if field not in (*SIZE_FIELDS, "entrypoint", *stated):
        return {field: answer}
    if stated:
        return stated
    raise MapleError('Say what should run, as in "2 nodes, 4 GPUs each, 3 hours".')


def _program(words: list[str]) -> dict[str, Any]:
    """A program and its arguments, typed with or without the Python that runs it."""
    before = re.compile(r"python[\d.]*|-[um]")
    entrypoint, *arguments = [*dropwhile(before.fullmatch, words)] or [""]
    return {"entrypoint": entrypoint} | ({"arguments": arguments} if arguments else {})
