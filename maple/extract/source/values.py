"""What a Python expression is known to be, without running it."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

_MAX_OPTIONS = 8
# No entry under this name, on some path through the program.
ABSENT = object()


class Reach(IntEnum):
    """Whether a line runs, given the program's arguments."""

    OFF = 0
    # Not seen to be called, though a library or a registry may call it.
    LOOSE = 1
    MAYBE = 2
    SURE = 3


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Unknown:
    # The variables and options that the value was computed from, such as "env:RANK".
    origins: frozenset[str] = frozenset()
    # How it starts, if it is a string: "cuda:" for f"cuda:{rank}".
    prefix: str = ""


UNKNOWN = Unknown()


@dataclass(frozen=True)
class Foreign:
    """Something from a library, by its path: `accelerate.Accelerator().prepare`."""

    name: str
    origins: frozenset[str] = frozenset()
    # The call that returned it.
    call: "Call | None" = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Either:
    options: tuple[object, ...]


@dataclass(eq=False)
class Items:
    """A list, tuple or set. An open one may hold more than is listed."""

    values: list[object]
    open: bool = False


@dataclass(eq=False)
class Table:
    """A dictionary, or an object's attributes. An open one may hold more than is listed."""

    entries: dict[object, object] = field(default_factory=dict)
    open: bool = False


@dataclass(eq=False)
class Scope(Table):
    file: str = ""
    parent: "Scope | None" = None
    # Names declared global or nonlocal.
    outer: set[str] = field(default_factory=set)
    # The modules of `from module import *`.
    starred: list["Imported"] = field(default_factory=list)


@dataclass(eq=False)
class Module:
    # Its path without `.py` or `/__init__.py`.
    stem: str
    scope: Scope


@dataclass(frozen=True)
class Imported:
    """An import that is followed only when its name is used."""

    module: str
    name: str | None
    importer: str
    level: int = 0


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    decorators: list[object] = field(default_factory=list)
    owner: "Class | None" = None
    runs: dict[Reach, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "" if isinstance(self.node, ast.Lambda) else self.node.name

    def marked(self, *endings: str) -> list[Foreign]:
        """Its decorators whose names end in one of these."""
        foreign = (each for each in self.decorators if isinstance(each, Foreign))
        return [each for each in foreign if each.name.removesuffix("()").endswith(endings)]


@dataclass(eq=False)
class Class:
    node: ast.ClassDef
    scope: Scope
    bases: list[object]
    instance: "Instance | None" = None

    def lineage(self) -> list[object]:
        """Itself, then each ancestor once."""
        found: list[object] = [self]
        for each in found:
            if isinstance(each, Class):
                found += [base for base in each.bases if base not in found]
        return found


@dataclass(eq=False)
class Instance(Table):
    kind: Class | None = None


@dataclass(frozen=True, eq=False)
class Bound:
    """A method with its object, or a `functools.partial`."""

    function: object
    arguments: tuple[object, ...]
    keywords: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Call:
    """A call that leaves the project. `?.name` is a method of an object that is not known."""

    name: str
    arguments: tuple[object, ...]
    keywords: dict[str, object]
    # Whether `*more` or `**more` may add to those.
    open: bool
    place: Place
    reach: Reach
    # The condition that turns it off, if it is off.
    guard: str = ""
    # What the program itself has put in RANK by then, and whether it has made a process group.
    own_rank: object = ABSENT
    joined: bool | None = False
    # The project's functions that it stands within, the outermost first.
    callers: tuple[Function, ...] = ()

    @property
    def last(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]

    def given(self, name: str, position: int | None = None, default: object = None) -> object:
        if name in self.keywords:
            return self.keywords[name]
        if position is not None and position < len(self.arguments):
            return self.arguments[position]
        return UNKNOWN if self.open else default


def is_constant(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def options_of(value: object) -> tuple[object, ...]:
    return value.options if isinstance(value, Either) else (value,)


def either(values: Iterable[object]) -> object:
    """One value for several paths through the program."""
    options = [option for value in values for option in options_of(value)]
    distinct: list[object] = []
    for option in options:
        if not any(type(option) is type(seen) and option == seen for seen in distinct):
            distinct.append(option)
        if len(distinct) > _MAX_OPTIONS:
            return derived(options)
    return Either(tuple(distinct)) if len(distinct) > 1 else next(iter(distinct), UNKNOWN)


def origins_of(value: object) -> frozenset[str]:
    found: frozenset[str] = frozenset()
    for option in options_of(value):
        if isinstance(option, Unknown | Foreign):
            found |= option.origins
    return found


def derived(values: Iterable[object], prefix: str = "") -> Unknown:
    origins = frozenset[str]().union(*map(origins_of, values))
    return Unknown(origins, prefix) if origins or prefix else UNKNOWN


def strings_in(value: object) -> Iterator[str]:
    """Each string that the value may be, or may start with."""
    for option in options_of(value):
        if isinstance(option, str):
            yield option
        elif isinstance(option, Unknown) and option.prefix:
            yield option.prefix


def agreed(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def truth(value: object) -> bool | None:
    if isinstance(value, Either):
        return agreed(map(truth, value.options))
    if is_constant(value):
        return bool(value)
    if isinstance(value, Function | Class | Module | Instance):
        return True
    if isinstance(value, Items | Table):
        held = value.values if isinstance(value, Items) else value.entries
        return True if held else None if value.open else False
    return None


def from_data(data: object, budget: list[int] | None = None) -> object:
    """JSON or YAML as values. The budget bounds what YAML's aliases can multiply."""
    budget = budget or [5000]
    budget[0] -= 1
    if budget[0] < 0:
        return UNKNOWN
    if isinstance(data, dict):
        return Table({key: from_data(each, budget) for key, each in data.items()}, open=True)
    if isinstance(data, list):
        return Items([from_data(each, budget) for each in data])
    unsettled = isinstance(data, str) and ("${" in data or data == "???")
    return data if is_constant(data) and not unsettled else UNKNOWN


def dig(value: object, *keys: str) -> object:
    """The value under nested keys; ABSENT where a table lists none."""
    for key in keys:
        tables = [each for each in options_of(value) if isinstance(each, Table)]
        if not tables:
            return ABSENT if value is ABSENT else UNKNOWN
        value = either(table.entries.get(key, ABSENT) for table in tables)
    return value
