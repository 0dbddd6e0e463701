"""Reading a command's options, as getopt and argparse do."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from maple.shell.words import HOLE, Kind, Word

_PROGRAM = re.compile(
    rf"{HOLE}?python[\d.]*|torchrun|accelerate|deepspeed|bash|shifter|apptainer|singularity|.*\.py"
)


class Option(NamedTuple):
    # The long spelling, whichever was written: `--nodes` for `-N`.
    name: str
    value: Word | None
    # One word for `--a=b`, two for `--a b`.
    words: tuple[Word, ...]


class Options(NamedTuple):
    all: tuple[Option, ...] = ()
    # Words among the options that cannot be known, and so may hold further options.
    unknown: tuple[Word, ...] = ()

    def get(self, *names: str) -> Option | None:
        """The last option with one of these names."""
        return next((option for option in reversed(self.all) if option.name in names), None)

    def has(self, *names: str) -> bool:
        return self.get(*names) is not None

    def word(self, *names: str) -> Word | None:
        option = self.get(*names)
        return option.value if option else None

    def value(self, *names: str) -> str | None:
        word = self.word(*names)
        return word.value if word else None

    def number(self, *names: str) -> int | None:
        word = self.word(*names)
        return word.number if word else None


class Grammar(NamedTuple):
    """One of `switches` and `valued` lists its options; every other option is of the other sort."""

    switches: frozenset[str] | None = None
    valued: frozenset[str] = frozenset()
    aliases: Mapping[str, str] = {}
    # Options that take a name and then a value, as Open MPI's `--mca` does.
    pairs: frozenset[str] = frozenset()
    # Whether `-N2` means `-N 2`; if not, `-ppn` means `--ppn`.
    glued: bool = True

    def canonical(self, name: str) -> str:
        if name.startswith("--"):
            name = name.replace("_", "-")
        elif not self.glued and len(name) > 2:
            name = f"-{name}"
        return self.aliases.get(name, name)

    def takes_value(self, name: str) -> bool:
        return name in self.valued if self.switches is None else name not in self.switches


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def aliases(text: str) -> dict[str, str]:
    """From pairs such as `-N=--nodes`."""
    return {pair.partition("=")[0]: pair.partition("=")[2] for pair in text.split()}


def is_opaque(word: Word) -> bool:
    """Whether nothing at all is known of a word, which may then be empty or several words."""
    opaque = (Kind.UNKNOWN, Kind.EXTERNAL, Kind.UNEXPORTED, Kind.ARGUMENT, Kind.ARGUMENTS)
    return not word.known and all(part.kind in opaque for part in word.parts if part.text)


def starts_program(word: Word) -> bool:
    """Whether a word is surely a program, and so no option's value."""
    return bool(_PROGRAM.fullmatch(word.basename)) and not word.shape.startswith("-")


def read_options(words: Sequence[Word], grammar: Grammar) -> tuple[Options, tuple[Word, ...]]:
    """The leading options, and the words from the first operand on."""
    found: list[Option] = []
    unknown: list[Word] = []
    at = 0
    while at < len(words):
        shape = words[at].shape
        if shape == "--":
            at += 1
            break
        if shape.startswith("-") and len(shape) > 1:
            found.append(read_option(words[at : at + 3], grammar))
            at += len(found[-1].words)
        elif (is_opaque(words[at]) or not shape.strip()) and _program_follows(
            words[at + 1 : at + 99]
        ):
            unknown.append(words[at])
            at += 1
        else:
            break
    return Options(tuple(found), tuple(unknown)), tuple(words[at:])


def read_option(words: Sequence[Word], grammar: Grammar) -> Option:
    first, shape = words[0], words[0].shape
    if grammar.glued and shape[1] != "-" and len(shape) > 2:
        name = grammar.canonical(shape[:2])
        value = first.cut(3 if shape[2] == "=" else 2) if grammar.takes_value(name) else None
        return Option(name, value, (first,))
    written, equals, _ = shape.partition("=")
    name = grammar.canonical(written)
    if equals:
        return Option(name, first.cut(len(written) + 1), (first,))
    if name in grammar.pairs and len(words) > 2 and "=" not in words[1].shape:
        return Option(name, words[2], tuple(words[:3]))
    if (
        grammar.takes_value(name)
        and len(words) > 1
        and not re.match(r"--?[a-zA-Z]", words[1].shape)
    ):
        listed = grammar.switches is None or name in grammar.valued
        if listed or not starts_program(words[1]):
            return Option(name, words[1], (first, words[1]))
    return Option(name, None, (first,))


def _program_follows(words: Iterable[Word]) -> bool:
    return any(starts_program(word) or word.shape.endswith(".sh") for word in words)
