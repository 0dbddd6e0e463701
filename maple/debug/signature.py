"""One known failure. docs/failures.md describes the file format."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, ValidationError, model_validator

from maple.config import Settings
from maple.debug.edits import edit_type
from maple.debug.facts import FACT_NAMES
from maple.debug.patterns import captures, group_names
from maple.debug.wording import names_in, required_in
from maple.job import JobSpec, Question

Fault = Literal["user", "environment", "framework", "infrastructure"]
# How a matching line competes to be the root; `maple.debug.root` applies these.
Role = Literal[
    "error",  # Names a cause. The first one wins.
    "verdict",  # The system's own finding, printed late; it explains vaguer errors before it.
    "setup",  # A failed shell step that the script may have outlived.
    "symptom",  # A real failure that does not say why; any named cause beats it.
    "hint",  # Harmless alone, but the cause if a symptom, a stop or nothing at all follows.
    "stop",  # The scheduler ended the job; what follows is fallout.
    "echo",  # Another process failed first.
    "ending",  # Says only that the job failed.
]
# Pydantic's complaints that no value in place of a `{{name}}` would mend.
_OF_SHAPE = ("union_tag", "extra_forbidden", "missing")
Code = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]


def _is_pattern(pattern: str) -> str:
    if captures(pattern, "") is not None:
        raise ValueError(f"{pattern!r} matches every log")
    return pattern


Pattern = Annotated[str, AfterValidator(_is_pattern)]


def _check_edit(table: dict[str, Any]) -> None:
    """A diagnosis drops an edit that is invalid, so a misspelt one would never be made."""
    try:
        edit_type().validate_python(table)
    except ValidationError as error:
        for each in error.errors():
            if "{{" not in str(each["input"]) or each["type"].startswith(_OF_SHAPE):
                place = ".".join(map(str, each["loc"]))
                raise ValueError(f"the edit {place or table} is wrong: {each['msg']}") from None


class Example(Settings):
    log: str
    script: str | None = None
    cluster: str | None = None


class Signature(Settings):
    code: Code
    # The name of its file.
    area: str
    # From the site folder: it wins a line that a built-in signature matches too.
    local: bool = False
    # Another cause of that signature's message: it lends its patterns, role, fault and source.
    refines: Code | None = None
    # Any one, on one line. Where several match neighbouring lines, the first listed is the root.
    patterns: list[Pattern] = Field(min_length=1)
    role: Role = "error"
    # A catch-all, which yields to any other signature and is ignored in a warning.
    general: bool = False
    # All of `seen` and none of `unseen` must be somewhere in the log or the script.
    seen: list[Pattern] = []
    unseen: list[Pattern] = []
    # Facts that must be known and have one of these values, written as `a|b`.
    when: dict[str, str] = {}
    # Patterns that only supply values, from the matching line onwards or else from anywhere.
    gather: list[Pattern] = []
    # Nearby lines that say more than the match; the first is quoted as the root.
    detail: list[Pattern] = []
    cause: str
    fix: str
    fault: Fault
    # Whether a build that does not suit the nodes is the cause, so that a rebuild is offered.
    rebuild: bool = False
    # Tables of `maple.debug.edits`, likeliest first. One with an unknown value is left out.
    edits: list[dict[str, Any]] = []
    question: Question | None = None
    source: Annotated[str, StringConstraints(pattern=r"^(https?://\S+|lab)$")]
    # Logs whose first diagnosis must be this one, and near misses whose must not.
    matches: list[str | Example] = Field(min_length=1)
    spares: list[str | Example] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        texts = " ".join([self.cause, self.fix, self.question.question if self.question else ""])
        used = names_in(texts + repr(self.edits)) | set(self.when)
        if unknown := used - FACT_NAMES - self.captured:
            raise ValueError(f"no pattern captures, and no fact is named, {sorted(unknown)}")
        certain = set.intersection(*map(group_names, self.patterns)).union(
            *map(group_names, self.seen), self.when
        )
        if holes := required_in(texts) - certain:
            raise ValueError(f"{sorted(holes)} may be unknown: add `|words` or use [[ ]]")
        if self.question and self.question.field not in JobSpec.model_fields:
            raise ValueError(f"the question's field {self.question.field!r} is no job field")
        # Maple's own are tested, and need not pay for this.
        for edit in self.edits if self.local else ():
            _check_edit(edit)
        if self.refines and not self.conditions:
            raise ValueError("`refines` needs `seen`, `unseen` or `when`")
        return self

    @property
    def captured(self) -> set[str]:
        return set().union(*map(group_names, (*self.patterns, *self.seen, *self.gather)))

    @property
    def conditions(self) -> int:
        return len(self.seen) + len(self.unseen) + len(self.when)

    def applies(self, text: str, facts: Mapping[str, str]) -> bool:
        """Whether its conditions hold, given the text of the log and the script."""
        return (
            all(facts.get(name) in wanted.split("|") for name, wanted in self.when.items())
            and all(captures(pattern, text) is not None for pattern in self.seen)
            and all(captures(pattern, text) is None for pattern in self.unseen)
        )
