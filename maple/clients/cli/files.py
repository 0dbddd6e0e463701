"""Reading users' files, and saving ours without losing theirs."""

import codecs
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from maple.clients.cli.terminal import confirm, tell
from maple.config import decode_leniently
from maple.errors import MapleError
from maple.shell.source import MAX_BYTES

# Standard input or output, in place of a file.
STANDARD = Path("-")
_DIRECTIVE = re.compile(r"(?m)^#(?:SBATCH|PBS)\b")

Source = Annotated[
    Path | None,
    typer.Option("--source", metavar="DIR", help="The training code's folder; read, never run."),
]


def read_bytes(path: Path, limit: int, if_larger: str) -> bytes:
    """A file's content, or standard input's for `-`. Raises MapleError."""
    try:
        if path == STANDARD:
            if sys.stdin.isatty():
                tell("input", "Paste the text, and end it with Ctrl-D on a line of its own.")
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with path.open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise MapleError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise MapleError(f"{path} is over {limit // 10**6} MB. {if_larger}")
    return data


def read_text(path: Path) -> str:
    """A file's text, or standard input's for `-`. Raises MapleError."""
    data = read_bytes(path, MAX_BYTES, "Pass the job script alone, without its data.")
    # The mark is kept, because the check warns of it. A binary file is refused there too.
    mark = "\ufeff" if data.startswith(codecs.BOM_UTF8) else ""
    return mark + decode_leniently(data)


def read_request(words: list[str]) -> str:
    return read_text(STANDARD) if words == ["-"] else " ".join(words)


def script_named(words: list[str]) -> str | None:
    """The text of the job script whose name is the whole request, if there is one."""
    if len(words) == 1 and os.path.isfile(words[0]):
        with suppress(MapleError):
            if _DIRECTIVE.search(text := read_text(Path(words[0]))):
                return text
    return None


class FilesBeside(Mapping[str, str]):
    """The files in a script's folder, each read only if the script refers to it."""

    def __init__(self, script: Path) -> None:
        self._folder = script.absolute().parent.resolve()
        self._read: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        if name not in self._read:
            try:
                path = (self._folder / name).resolve()
                if not path.is_relative_to(self._folder) or not path.is_file():
                    raise KeyError(name)
                self._read[name] = read_text(path)
            except (MapleError, OSError, ValueError):
                raise KeyError(name) from None
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read)

    def __len__(self) -> int:
        return len(self._read)

    def __bool__(self) -> bool:
        return True


def files_for(script: Path | None, source: Path | None) -> Mapping[str, str]:
    """The code in `--source`, then what lies beside the script. Raises MapleError."""
    beside: Mapping[str, str] = FilesBeside(script) if script else {}
    if source is None:
        return beside
    from maple.extract.source import SourceFolder
    from maple.shell.files import overlaid

    folder = SourceFolder(source)
    if next(iter(folder), None) is None:
        raise MapleError(f"{source} holds no Python file. Name the folder with your training code.")
    return overlaid(folder, beside)


def save(script: str, files: Mapping[str, str], output: Path, force: bool) -> None:
    """Write the script and its files, or nothing if one would replace different text unasked."""
    beside = {output.parent / name: text for name, text in files.items()}
    if output in beside:
        raise MapleError(f"The script needs a file of its own at {output}. Choose another name.")
    contents = {path: text.encode() for path, text in ({output: script} | beside).items()}
    path = output
    try:
        for path, data in contents.items():
            if not force and path.is_file() and path.read_bytes() not in (b"", data):
                _confirm_overwrite(path)
        for path, data in contents.items():
            if path != output:
                path.parent.mkdir(parents=True, exist_ok=True)
            _write(path, data)
            tell("saved", str(path), "green")
    except OSError as error:
        raise MapleError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def _write(path: Path, data: bytes) -> None:
    """A full quota must not cost the user the text that was there."""
    if path.is_file() and path.stat().st_size:
        from maple.store.atomic import replace_file

        replace_file(path, data)
    else:
        path.write_bytes(data)


def _confirm_overwrite(path: Path) -> None:
    if not confirm(f"Overwrite {path}?"):
        raise MapleError(f"{path} exists, so nothing was saved. Add --force to overwrite it.")
