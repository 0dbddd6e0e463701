"""Reading a request in plain words into the job fields that it states.

Command lines are lifted out first (`commands`) and the prose is split into typed tokens (`tokens`).
Each reader then claims the tokens that it understands as mentions of a field; `stance` marks the
mentions that are negated, past or corrected, and `resolve` settles each field or asks.
"""

from maple.clusters.catalogue import Catalogue
from maple.extract.sentence.accounts import read_unlabelled_accounts
from maple.extract.sentence.arguments import is_job_key
from maple.extract.sentence.commands import lift_commands
from maple.extract.sentence.durations import read_durations
from maple.extract.sentence.labels import read_labels
from maple.extract.sentence.leftovers import note_leftovers
from maple.extract.sentence.methods import read_methods
from maple.extract.sentence.places import read_places
from maple.extract.sentence.reading import Reading
from maple.extract.sentence.refusals import narrow_refusals, read_refusals
from maple.extract.sentence.resolve import resolve
from maple.extract.sentence.sizes import read_sizes
from maple.extract.sentence.stance import mark_stances
from maple.extract.sentence.tokens import tokenise
from maple.extract.sentence.vocabulary import Vocabulary
from maple.job import Extraction

__all__ = ["read_sentence"]

_SETTINGS_NOTE = (
    "Took the size and other job settings after the program's name as the job's, not as the "
    "program's arguments. Put the command in backticks to pass them on."
)


def read_sentence(text: str, catalogue: Catalogue) -> Extraction:
    """What the text states, with no defaults. Only what is ambiguous gives a question."""
    vocabulary = Vocabulary.of(catalogue)
    found = _read(text, Reading(vocabulary), lists_settings=False)
    if not _has_size(found) and sum(map(is_job_key, found.spec.arguments)) > 1:
        # In "train.py --nodes 2 --gpus-per-node 4", nothing else can be the job's size.
        reading = Reading(vocabulary, notes=[_SETTINGS_NOTE])
        if _has_size(again := _read(text, reading, lists_settings=True)):
            return again
    return found


def _has_size(found: Extraction) -> bool:
    spec = found.spec
    is_asked = any(question.field == "nodes" for question in found.missing)
    return is_asked or bool(spec.nodes or spec.gpus_per_node or spec.total_gpus)


def _read(text: str, reading: Reading, lists_settings: bool) -> Extraction:
    tokenise(lift_commands(text, reading.notes, lists_settings), reading)
    for read in (
        read_refusals,
        read_labels,
        read_unlabelled_accounts,
        read_methods,
        read_durations,
        read_sizes,
        read_places,
    ):
        read(reading)
    mark_stances(reading)
    narrow_refusals(reading)
    note_leftovers(reading)
    return resolve(reading)
