"""The tokens of one request and what has been found in them so far."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, Literal

from maple.extract.sentence.vocabulary import Vocabulary

# Blank tokens at both ends let a reader look this far either way without a bounds check.
MARGIN = 24
BREAKS = frozenset({"stop", "mark", "edge"})

# How firmly the wording ties a value to its field; of several values, the firmest wins.
ASIDE, HINTED, BARE, PLACED, LABELLED = range(5)


@dataclass(slots=True)
class Token:
    kind: str
    key: str = ""
    value: Any = None
    # The unbroken run of characters that the token is part of, and which run that is.
    text: str = ""
    chunk: int = -1
    used: bool = False


@dataclass(slots=True)
class Mention:
    """A value for a field, stated by the tokens from `start` up to `end`."""

    field: str
    value: Any
    firmness: int = BARE
    start: int = 0
    end: int = 0
    stance: Literal["wanted", "past", "refused", "waived"] = "wanted"
    # How many corrections came before it; a later round overrides an earlier one.
    round: int = 0
    # Told to the user if this mention settles its field.
    note: str | None = None


@dataclass
class Reading:
    vocabulary: Vocabulary
    tokens: list[Token] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def free(self, *kinds: str) -> list[int]:
        """Where the unclaimed tokens of these kinds are."""
        return [
            at for at, token in enumerate(self.tokens) if token.kind in kinds and not token.used
        ]

    def skip(self, at: int, passed: Container[str], step: int = 1) -> int:
        """The nearest position, at most six away, whose kind and word are not among `passed`."""
        for _ in range(6):
            token = self.tokens[at]
            if token.kind not in passed and token.key not in passed:
                break
            at += step
        return at

    def before(self, at: int, reach: int) -> list[Token]:
        """The tokens that precede a position in its clause, nearest first."""
        found = []
        for token in self.tokens[at - 1 : at - 1 - reach : -1]:
            if token.kind in BREAKS:
                break
            found.append(token)
        return found

    def joined(self, at: int) -> bool:
        """Whether this token and the next were written as one word."""
        return self.tokens[at].chunk == self.tokens[at + 1].chunk != -1

    def says(self, keys: Container[str]) -> bool:
        return any(token.key in keys for token in self.tokens)

    def claim(self, start: int, end: int) -> None:
        for token in self.tokens[start:end]:
            token.used = True

    def add(self, name: str, value: Any, start: int, end: int, firmness: int = BARE) -> Mention:
        self.claim(start, end)
        mention = Mention(name, value, firmness, start, end)
        self.mentions.append(mention)
        return mention

    def quote(self, start: int, end: int) -> str:
        """The user's own words, for a note or a question."""
        chunks = {token.chunk: token.text for token in self.tokens[start:end] if token.text.strip()}
        return repr(" ".join(chunks.values())[:80])
