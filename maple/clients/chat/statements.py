"""What the person has said about their job, as Maple's own grammar reads it."""

from collections.abc import Mapping
from typing import Any

from maple.clients.cli.questions import as_overrides
from maple.extract.sentence import read_sentence
from maple.job import SIZE_FIELDS, JobSpec, Question
from maple.workflow.workspace import Workspace


def stated_in(words: str) -> dict[str, Any]:
    if not words.strip():
        return {}
    return read_sentence(words, Workspace.current().catalogue).spec.stated()


def is_whole_job(stated: Mapping[str, Any]) -> bool:
    return (
        "cluster" in stated
        and "entrypoint" in stated
        and any(size in stated for size in SIZE_FIELDS)
    )


def canonical(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Spec fields in the form that the grammar gives them. Raises MapleError for a bad one."""
    stated = JobSpec.parse(fields).stated()
    if "cluster" in stated:
        stated["cluster"] = Workspace.current().catalogue.require(stated["cluster"]).id
    return stated


def answer_as_fields(question: Question, answer: str) -> dict[str, Any]:
    """An answer may settle more than was asked. Raises MapleError if it cannot be used."""
    if question.proposal or question.field in ("nodes", "entrypoint"):
        return canonical(as_overrides(question, answer))
    stated = stated_in(answer)
    return stated if question.field in stated else canonical({question.field: answer})
