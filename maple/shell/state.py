"""The variables, functions and options of one shell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from maple.shell.syntax import Node
from maple.shell.words import Code, Kind, Part, Word

# A scalar is an array of one, and an unset variable an array of none.
Value = tuple[Word, ...]


@dataclass
class Shell:
    variables: dict[str, Value] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    functions: dict[str, tuple[Code, Node]] = field(default_factory=dict)
    # `$0`, then `$1` and on; None for the script's own, which are unknown.
    arguments: tuple[Word, ...] | None = None
    # Of `errexit`, `pipefail` and `allexport`.
    options: set[str] = field(default_factory=set)
    # Variables of outer shells that did not reach this one.
    hidden: frozenset[str] = frozenset()
    folder: Word | None = None
    # `exit`, `return`, `break` or `continue`, while it unwinds.
    leaving: str = ""
    # The values that `local` hid in the current function.
    shadowed: dict[str, Value | None] = field(default_factory=dict)

    def fork(self) -> "Shell":
        return Shell(
            self.variables.copy(), self.exported.copy(), self.functions.copy(), self.arguments,
            self.options.copy(), self.hidden, self.folder, self.leaving, self.shadowed,
        )  # fmt: skip

    def environment(self) -> dict[str, Word]:
        exported = self.exported
        return {
            name: value[0] for name, value in self.variables.items() if value and name in exported
        }

    def child(self, env: Mapping[str, Word], arguments: Sequence[Word]) -> "Shell":
        """A new shell process. It keeps the functions, since `export -f` may have passed them."""
        return Shell(
            variables={name: (word,) for name, word in env.items()},
            exported=set(env),
            functions=dict(self.functions),
            arguments=tuple(arguments),
            hidden=self.hidden | (self.variables.keys() - env.keys()),
            folder=self.folder,
        )


def merge(outcomes: Sequence[Shell]) -> Shell:
    """One shell for branches of which any may run. Where they differ, the first is assumed."""
    going_on = [shell for shell in outcomes if not shell.leaving] or outcomes[:1]
    merged = going_on[0].fork()
    if len(going_on) == 1:
        return merged
    for name in _changed_names(going_on):
        values = [shell.variables.get(name) for shell in going_on]
        if any(_texts(value) != _texts(values[0]) for value in values if value is not values[0]):
            chosen = next((value for value in values if value), ())
            columns = zip(*(_texts(value) or [] for value in values), strict=False)
            agreed = len(list(takewhile(lambda texts: len(set(texts)) == 1, columns)))
            merged.variables[name] = (*chosen[:agreed], *assume(chosen[agreed:]))
    for shell in going_on[1:]:
        merged.exported |= shell.exported
        merged.functions = shell.functions | merged.functions
    return merged


def _changed_names(shells: Sequence[Shell]) -> Iterable[str]:
    first, names = shells[0].variables, list[str]()
    for shell in shells[1:]:
        names += [name for name, value in shell.variables.items() if first.get(name) is not value]
        names += first.keys() - shell.variables.keys()
    return dict.fromkeys(names)


def assume(value: Value) -> Value:
    return tuple(
        Word(tuple(part._replace(assumed=True) for part in word.parts), word.span) for word in value
    )


def unknown(name: str) -> Value:
    return (Word((Part(f"${name}", Kind.UNKNOWN),)),)


def _texts(value: Value | None) -> list[str] | None:
    return None if value is None else [word.text for word in value]
