"""The state of one evaluation: the current shell, its streams, and what is found so far."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from maple.shell.files import file_key, find_file
from maple.shell.predefined import Surroundings
from maple.shell.state import Shell, Value, unknown
from maple.shell.syntax import Node
from maple.shell.trace import Assignment, Context, Statement, Trace, Wrapper
from maple.shell.words import Code, Kind, Span, Word, join

# Success, failure, or not known.
Status = bool | None
# Splits a command into its outermost wrapper and the rest, given the environment.
Peel = Callable[[Sequence[Word], Mapping[str, Word]], tuple[Wrapper, tuple[Word, ...]] | None]

# In units of about one word handled; a long real script needs a few thousand.
_BUDGET = 60_000
_MAX_VALUE = 200_000
UNKNOWN_OUTPUT = Word.of("", Kind.UNKNOWN)


class Exhausted(Exception):
    """The evaluation has reached its limit."""


class Machine(ABC):
    statement: Statement

    def __init__(self, files: Mapping[str, str], surroundings: Surroundings, peel: Peel) -> None:
        self.files, self.surroundings, self.peel = files, surroundings, peel
        self.trace = Trace()
        self.shell = Shell()
        self.context = Context()
        # None where the input is unknown, or where nothing reads the output.
        self.stdin: Word | None = None
        self.stdout: list[Word] | None = None
        self.line = 1
        self._left = _BUDGET

    @abstractmethod
    def run_code(self, code: Code) -> Status: ...

    @abstractmethod
    def run_node(self, code: Code, node: Node) -> Status: ...

    @property
    def in_task(self) -> bool:
        return any(wrapper.role == "fan_out" for wrapper in self.context.wrappers)

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0:
            raise Exhausted

    def spend_on(self, word: Word) -> None:
        size = 64
        for part in word.parts:
            size += len(part.text) + 32
        self.spend(size // 64)

    def spend_on_splitting(self, word: Word) -> None:
        self.spend_on(word)
        self.spend(len(word.shape) // 4 + word.shape.count("\n"))

    def read(self, name: str) -> Value | None:
        """None if the variable is not set here, though the user's environment may set it."""
        self.statement.uses.variables.add(name)
        if (value := self.shell.variables.get(name)) is not None:
            return value or None
        word = self.surroundings.variable(name, self.in_task)
        return None if word is None else (word,)

    def write(self, name: str, value: Value, span: Span | None = None) -> None:
        size = 0
        for word in value:
            for part in word.parts:
                size += len(part.text) + 16
        self.spend(1 + size // 256)
        self.shell.variables[name] = value = value if size < _MAX_VALUE else unknown(name)
        self.statement.defines.variables.add(name)
        if "allexport" in self.shell.options:
            self.export(name)
        if span and value:
            exported, index = name in self.shell.exported, self.statement.index
            assignment = Assignment(name, join(value), span, index, self.context, exported)
            self.trace.assignments.append(assignment)

    def export(self, name: str) -> None:
        self.shell.exported.add(name)
        self.statement.exports.add(name)

    def emit(self, output: Word) -> None:
        if self.stdout is not None:
            self.spend_on(output)
            self.stdout.append(output)

    def read_file(self, path: Word) -> Word | None:
        self.statement.uses.files.add(file_key(path))
        if path.find(Kind.NODE_FILE):
            repeats = self.surroundings.allocation.tasks_per_node or 1
            content: Word | None = self.surroundings.hosts("$(cat $PBS_NODEFILE)", repeats)
        else:
            content = find_file(path, self.trace, self.files)
        self.spend_on(content or path)
        return content

    def write_file(self, path: Word, content: Word, append: bool) -> None:
        key = file_key(path)
        if key.startswith("/dev/"):
            return
        self.statement.defines.files.add(key)
        if append and key in self.trace.written:
            self.statement.uses.files.add(key)
            content = join([self.trace.written[key], content], "")
        self.spend(1 + len(content.parts) // 16)
        self.trace.written[key] = content

    def fork(self) -> Shell:
        self.spend(1 + len(self.shell.variables) // 16)
        return self.shell.fork()

    def capture(self, code: Code) -> Word:
        """What code prints, run in a subshell."""
        output: list[Word] = []
        outer = self.stdout, self.shell, self.context
        self.stdout, self.shell = output, self.fork()
        self.context = self.context._replace(substituted=True)
        self.run_code(code)
        self.stdout, self.shell, self.context = outer
        return join(output, "")

    @contextmanager
    def collecting(self) -> Iterator[list[Word]]:
        outer = self.stdout
        output: list[Word] = []
        self.stdout = output
        yield output
        self.stdout = outer

    @contextmanager
    def using(self, shell: Shell) -> Iterator[None]:
        outer, self.shell = self.shell, shell
        yield
        self.shell = outer

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        outer, self.context = self.context, self.context._replace(**changes)
        yield
        self.context = outer
