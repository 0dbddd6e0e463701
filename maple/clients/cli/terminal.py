"""Talking to the person at the terminal. Results go to stdout, and everything else to stderr."""

import io
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer

NOT_DONE = 1
BAD_INPUT = 2

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BARE_COMMAND = re.compile(r"(?:^|[ /])maple(?:-hpc)?'? [a-z-]")


def prepare_streams() -> None:
    """Redirected output is bound for a cluster, so it is UTF-8 with LF line ends on any system."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if sys.stdout.isatty():
        sys.stdout.reconfigure(errors="backslashreplace")
    else:
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")


def printable(text: str) -> str:
    """Text from users and logs must not drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_file(text: str) -> None:
    """A script or the like: exact when it is redirected, and harmless on a screen."""
    print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def wrapped(text: str, margin: int) -> list[str]:
    """Lines that fit the screen. A command is never broken, so that it can be copied."""
    parts = text.split("`")
    if "\n" in text or any(map(_BARE_COMMAND.search, parts[::2])):
        return [text]
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    width = max(min(shutil.get_terminal_size().columns, 110) - margin, 30)
    lines = textwrap.wrap("`".join(parts), width, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def tell(label: str, text: str, colour: str | None = None) -> None:
    label, text = printable(label), printable(text)
    if sys.stderr.isatty():
        margin = len(label) + 2
        text = f"\n{' ' * margin}".join(wrapped(text, margin))
    typer.echo(f"{typer.style(f'{label}:', fg=colour, bold=True)} {text}", err=True)


def complain(text: str) -> None:
    tell("error", text, "red")


def tell_notes(notes: Iterable[str]) -> None:
    for note in notes:
        if note.startswith("Warning: "):
            tell("warning", note.removeprefix("Warning: "), "yellow")
        else:
            tell("note", note, "cyan")


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask(prompt: str) -> str:
    """One line from the keyboard. Typer's own prompt would write a space to stdout."""
    typer.echo(f"{printable(prompt)} ", nl=False, err=True)
    if not (line := sys.stdin.readline()):
        raise typer.Abort
    return line.strip()


def confirm(question: str) -> bool:
    return is_interactive() and ask(f"{question} [y/N]").lower() in ("y", "yes")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Redirected, each row is one line, for grep and the like."""
    if not sys.stdout.isatty():
        lines = [[printable(cell).replace("\n", " ") for cell in row] for row in (columns, *rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())
        sys.stdout.flush()
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    first, *others = (Text(printable(name)) for name in columns)
    folding = (Column(name, overflow="fold") for name in others)
    table = Table(Column(first, no_wrap=True), *folding, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)
