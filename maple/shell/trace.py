"""What the evaluator finds: the commands that a script would run, and its statements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from maple.shell.options import Options
from maple.shell.words import Span, Word

Role = Literal["fan_out", "container", "prefix"]


@dataclass(frozen=True, eq=False)
class Wrapper:
    """A program that starts the words after it, such as srun, apptainer or `uv run`."""

    name: str
    role: Role
    # From its name up to the command that it starts.
    words: tuple[Word, ...]
    options: Options = field(default_factory=Options)
    # A container's image, ssh's host or `conda run`'s environment.
    target: Word | None = None
    # What it adds to the command's environment.
    env: Mapping[str, Word] = field(default_factory=dict)
    # False if the command gets none of the script's exported variables.
    forwards_env: bool = True
    # Whether the command's words are joined and read again by a shell, as ssh does.
    reparses: bool = False


class Loop(NamedTuple):
    span: Span | None
    # This pass, from 0. Only the first passes of a long loop are evaluated.
    turn: int
    turns: int | None
    over_hosts: bool


class Context(NamedTuple):
    """How a command is reached. A nested shell's commands inherit that shell's context."""

    background: bool = False
    # Its output feeds another command, whose status hides its own unless `pipefail`.
    piped: bool = False
    # Under a condition that cannot be settled here.
    conditional: bool = False
    # Its status is tested, by `if`, `while`, `&&` or `||`.
    tested: bool = False
    # A failure leads to `exit`, as in `|| exit 1`.
    or_exit: bool = False
    # Inside `$( )`.
    substituted: bool = False
    loops: tuple[Loop, ...] = ()
    functions: tuple[str, ...] = ()
    wrappers: tuple[Wrapper, ...] = ()
    # The `bash -c`, `source`, `eval` or script whose code holds the command.
    parent: "Command | None" = None


class Redirect(NamedTuple):
    operator: str
    target: Word


@dataclass(eq=False, slots=True)
class Command:
    """One simple command, less its wrappers: the `words` of `srun python x.py` are the last two."""

    words: tuple[Word, ...]
    # Exported variables as the program gets them; only those that the script or a wrapper sets.
    env: Mapping[str, Word]
    context: Context
    # The whole command, wrappers included; in a nested shell, as near as one span can be.
    span: Span | None
    # The index of the top-level statement that runs it.
    statement: int
    # In the script itself, even if the command is in another file.
    line: int
    redirects: tuple[Redirect, ...] = ()
    errexit: bool = False
    pipefail: bool = False
    # Whether `exec` replaces its shell with it.
    replaces_shell: bool = False
    # The last `cd`, joined to those before it where it is relative.
    folder: Word | None = None
    # What it is fed by a pipe, a heredoc or a file, where that is known.
    stdin: Word | None = None

    @property
    def name(self) -> str:
        return self.words[0].basename if self.words else ""

    @property
    def wrappers(self) -> tuple[Wrapper, ...]:
        """Outermost first, through every nested shell."""
        return self.context.wrappers

    @property
    def in_task(self) -> bool:
        return any(wrapper.role == "fan_out" for wrapper in self.wrappers)


class Assignment(NamedTuple):
    name: str
    value: Word
    span: Span | None
    statement: int
    context: Context
    exported: bool


@dataclass(slots=True)
class Names:
    variables: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    # As `file_key` spells them.
    files: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Statement:
    """A top-level statement. Its names cover every branch, and the functions and files it runs."""

    index: int
    # With the bodies of its heredocs, without a trailing comment.
    span: Span
    end_line: int
    # A `syntax.Form`: "simple", "list", "pipeline", "if", "for", "function", ...
    form: str
    defines: Names = field(default_factory=Names)
    uses: Names = field(default_factory=Names)
    # The variables that it exports.
    exports: set[str] = field(default_factory=set)


class UnreadFile(NamedTuple):
    name: str
    role: Literal["sourced", "script", "config"]
    line: int


@dataclass
class Trace:
    commands: list[Command] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    # Where each top-level statement is.
    spans: list[Span] = field(default_factory=list)
    # What the script writes, by `file_key`, as of its last write.
    written: dict[str, Word] = field(default_factory=dict)
    # The caller's files that were read, by name; spans refer to these texts.
    read: dict[str, str] = field(default_factory=dict)
    unread: list[UnreadFile] = field(default_factory=list)
    syntax_errors: list[Span] = field(default_factory=list)
    # Whether evaluation stopped at its limit, so that later commands are missing.
    truncated: bool = False
    describe: Callable[[], list[Statement]] = list

    @cached_property
    def statements(self) -> list[Statement]:
        """Worked out on demand, since a check needs none of their names."""
        return self.describe()
