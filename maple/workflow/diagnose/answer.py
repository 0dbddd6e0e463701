"""The answer as callers see it: without secrets, and small whatever the log held."""

import json
from collections.abc import Sequence

from maple.debug.diagnosis import Diagnosis
from maple.debug.opinion import Opinion
from maple.debug.search.passages import Entry
from maple.workflow.prose import bullets, fenced
from maple.workflow.results import Passage, ShownDiagnosis, Troubleshooting
from maple.workflow.runs.logs import clipped, harmless

# A reply holds the answer twice, as data and as text.
_BUDGET = 9_000
# Items of a list, and characters of a root line, of a sentence and of a passage, tried in turn.
_LIMITS = (
    (12, 4000, 1500, 1200),
    (10, 1500, 1000, 500),
    (6, 1000, 700, 300),
    (4, 600, 400, 200),
    (2, 300, 200, 100),
    (1, 100, 60, 40),
)


def answer_of(
    diagnoses: Sequence[Diagnosis],
    entries: Sequence[Entry],
    notes: Sequence[str],
    opinion: Opinion | None,
    sent: str | None,
) -> Troubleshooting:
    notes = list(dict.fromkeys(notes))
    for items, root, sentence, passage in _LIMITS:
        answer = Troubleshooting(
            diagnoses=[_diagnosis(each, root, sentence) for each in diagnoses[: min(items, 5)]],
            passages=[_passage(entry, passage) for entry in entries[:items]],
            notes=[_safe(note, sentence) for note in notes[: 2 * items]],
            opinion=opinion
            and Opinion(**{key: _safe(text, sentence) for key, text in dict(opinion).items()}),
            sent=sent,
        )
        if len(json.dumps(answer.model_dump())) <= _BUDGET:
            break
    shown = len(answer.diagnoses) + len(answer.passages) + len(answer.notes)
    if left_out := len(diagnoses) + len(entries) + len(notes) - shown:
        answer.notes.append(f"Shortened to fit: {left_out} more diagnoses, passages or notes.")
    return answer


def _safe(text: str, characters: int) -> str:
    return clipped(harmless(text), characters)


def _diagnosis(found: Diagnosis, root: int, sentence: int) -> ShownDiagnosis:
    return ShownDiagnosis(
        code=found.code,
        cause=_safe(found.cause, sentence),
        fix=_safe(found.fix, sentence),
        evidence=[
            _safe(line, sentence if place else root)
            for place, line in enumerate(found.evidence[:6])
        ],
        fault=found.fault,
        source=found.source,
    )


def _passage(entry: Entry, characters: int) -> Passage:
    title, text = _safe(entry.title, min(characters, 200)), _safe(entry.text, characters)
    return Passage(title=title, text=text, source=_safe(entry.source, 400), origin=entry.origin)


def answer_text(answer: Troubleshooting) -> list[str]:
    paragraphs = []
    for each in answer.diagnoses:
        evidence = f"\n{fenced(chr(10).join(each.evidence))}" if each.evidence else ""
        paragraphs.append(f"{each.code} ({each.fault}): {each.cause}\nFix: {each.fix}{evidence}")
    if opinion := answer.opinion:
        paragraphs.append(f"{guess_label(opinion)}:\n{fenced(f'{opinion.cause} {opinion.fix}')}")
    paragraphs += [f"{passage_label(each)}\n{fenced(each.text)}" for each in answer.passages]
    return paragraphs + bullets("Notes", answer.notes)


def guess_label(opinion: Opinion) -> str:
    return f"A guess by the model {opinion.model}, which nothing has checked"


def passage_label(passage: Passage) -> str:
    warning = "From the web, untrusted: " if passage.origin == "web" else ""
    return f"{warning}{' '.join(passage.title.split())} ({passage.source})"
