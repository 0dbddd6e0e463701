"""Asking a language model about what the grammar left open.

The model only points at words. What they mean, and whether they count, is decided by `support`.
"""

import re
from dataclasses import replace
from typing import Any

from pydantic import create_model

from maple.clusters.catalogue import Catalogue
from maple.config import ModelSettings
from maple.extract.support import Mention, counts_of, supported
from maple.job import SIZE_FIELDS, Extraction, JobSpec
from maple.llm import ModelError, ask

_IN_ALL = re.compile(r"\b(?:in all|total|altogether|across|over|among)\b", re.I)
_FIELDS = {
    "cluster": "the name of the computer to run on",
    "nodes": "how many nodes or machines, with the noun",
    "gpus_per_node": "how many GPUs in each node, with the noun",
    "total_gpus": "how many GPUs in all, with the noun",
    "entrypoint": "the training program's file or module",
    "walltime_seconds": "how long the job may run, with the unit",
    "account": "the account, project or allocation to charge",
    "queue": "the queue or partition",
}
_INSTRUCTIONS = (
    "The user describes a training job for a computing cluster. Answer in JSON. For each key "
    "below, copy the few words of the user's text that state it, exactly as written. Give null "
    "if the text does not state it. Never guess, convert or calculate.\n"
)


def assist(
    text: str, extraction: Extraction, catalogue: Catalogue, settings: ModelSettings
) -> Extraction:
    """The extraction with whatever more the model finds and the text supports, each noted.

    If the model fails, the extraction comes back with a note that says why.
    """
    fields = _open_fields(extraction)
    if not fields or not text.strip():
        return extraction
    try:
        quotes = _ask_for_quotes(text, fields, settings)
    except ModelError as error:
        note = f"The request was read without the language model. {error}"
        return replace(extraction, notes=(*extraction.notes, note))
    found = {
        field: mention
        for field, quote in quotes.items()
        if quote and (mention := supported(field, quote, text, extraction.spec, catalogue))
    }
    if not _is_whole_size(text, found, extraction.spec):
        found = {field: mention for field, mention in found.items() if field not in SIZE_FIELDS}
    notes = [
        f'The model {settings.extract} read "{mention.words}" as {field} = {mention.value}; '
        "check it."
        for field, mention in found.items()
    ]
    if "entrypoint" in found and not extraction.spec.arguments:
        notes.append("No arguments were read for that program; if it takes any, state them.")
    spec = extraction.spec.replace(**{field: mention.value for field, mention in found.items()})
    return replace(extraction, spec=spec, notes=(*extraction.notes, *notes))


def _open_fields(extraction: Extraction) -> list[str]:
    """What to ask for: nothing, unless the cluster, the size or the entry point is open."""
    closed = {*extraction.spec.stated(), *(question.field for question in extraction.missing)}
    size_in_doubt = any(question.field in SIZE_FIELDS for question in extraction.missing)
    if size_in_doubt or closed & {"nodes", "total_gpus"}:
        closed.update(SIZE_FIELDS)
    if closed >= {"cluster", "nodes", "entrypoint"}:
        return []
    return [field for field in _FIELDS if field not in closed]


def _ask_for_quotes(text: str, fields: list[str], settings: ModelSettings) -> dict[str, str | None]:
    optional_words: dict[str, Any] = dict.fromkeys(fields, (str | None, None))
    form = create_model("Quotes", **optional_words)
    instructions = _INSTRUCTIONS + "\n".join(f"{field}: {_FIELDS[field]}" for field in fields)
    return dict(ask(settings, settings.extract, instructions, text, form).model_dump())


def _is_whole_size(text: str, found: dict[str, Mention], spec: JobSpec) -> bool:
    """Whether the counts agree, and leave out none that the text gives.

    Half a size is worse than none: the defaults would fill in the rest, and nobody be asked.
    """
    counts = spec.stated() | {field: mention.value for field, mention in found.items()}
    nodes, each, total = (int(counts.get(field, 0)) for field in SIZE_FIELDS)
    if counts_of("nodes", text) - {nodes} or counts_of("gpus", text) - {each, total, nodes * each}:
        return False
    if not total:
        return True
    if nodes and each:
        return nodes * each == total
    if nodes > 1 and not _IN_ALL.search(text):
        return False  # "Two boxes with four cards" may mean four in each.
    return total % (nodes or each or 1) == 0
