"""The texts of a chat, each under a short handle, so that no model has to retype one."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from maple.clients.cli.files import FilesBeside, read_text
from maple.errors import MapleError
from maple.job import counted
from maple.shell.source import MAX_BYTES, looks_like_script, normalise

Kind = Literal["message", "script", "log", "file"]

_LOG_LINE = re.compile(
    r"""^[ \t]*(?:\d+:[ ])?(?:
        Traceback[ ]\(most | \[rank\d+\]: | (?:srun|sbatch|slurmstepd|qsub)[\w-]*:[ ]
      | [\w.]+(?:Error|Exception):[ ] | =>>[ ]PBS: | \S+:[ ]line[ ]\d+:[ ]
      | \S+[ ]\[\d+\][ ].{0,80}NCCL[ ](?:WARN|INFO) | \[?[WEF]\d{3,4}[ ]\d\d:\d\d
    )""",
    re.MULTILINE | re.VERBOSE,
)
_LOG_NAME = re.compile(r"\.(?:out|err|log|[oe]\d+|OU|ER)$")
# Their text can mislead: a docstring's "ValueError: ..." reads as a log, and a shebang as a script.
_FILE_NAME = re.compile(r"\.(?:py|json|ya?ml|toml|cfg|ini)$")
_SCRIPT_NAME = re.compile(r"\.(?:sh|bash|sbatch|slurm|sl|pbs)$")
_LONGEST_MESSAGE = 2000
_MOST_LINES = 15
_GLIMPSE = 200


@dataclass
class Item:
    handle: str
    kind: Kind
    text: str
    # The file that it was loaded from.
    name: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    from_maple: bool = False
    cluster: str | None = None

    @property
    def words(self) -> str:
        """What the person said, as opposed to what they pasted."""
        if self.kind == "script" and not self.from_maple:
            return normalise(self.text).prose
        return self.text if self.kind == "message" else ""

    @property
    def summary(self) -> str:
        origin = "written by Maple" if self.from_maple else self.name or "from the user"
        cluster = f", for {self.cluster}" if self.cluster else ""
        lines = counted(len(self.text.splitlines()), "line")
        return f"{self.handle} ({origin}{cluster}, {lines})"

    @property
    def for_model(self) -> str:
        if self.kind == "message":
            return f"[{self.handle}] {self.text}"
        if self.kind == "script":
            return f"[{self.summary}] {self.words[:_LONGEST_MESSAGE]}".strip()
        # A question about a log comes before or after it.
        lines = self.text.strip().splitlines()
        return f"[{self.summary}] {lines[0][:_GLIMPSE]}\n[...]\n{lines[-1][:_GLIMPSE]}"


class Shelf:
    def __init__(self) -> None:
        self.items: list[Item] = []

    def find(self, handle: str) -> Item | None:
        name = handle.strip(" []<>{}$@'\"`")
        named = (
            item for item in self.items[::-1] if name.lower() == item.handle or name == item.name
        )
        return next(named, None)

    def latest(self, kind: Kind) -> Item | None:
        return next((item for item in self.items[::-1] if item.kind == kind), None)

    def typed(self, text: str) -> Item:
        """Raises MapleError for a script that cannot be read."""
        is_long = len(text) > _LONGEST_MESSAGE or text.count("\n") >= _MOST_LINES
        return self._add(_kind_of(text) or ("log" if is_long else "message"), text)

    def written(self, script: str, files: Mapping[str, str], cluster: str | None) -> Item:
        item = self._add("script", script)
        item.files, item.cluster, item.from_maple = files, cluster, True
        return item

    def load(self, path: Path) -> Item:
        """Raises MapleError if the file is unreadable, empty, binary, or too large and no log."""
        is_named_code = _FILE_NAME.search(path.name) or _SCRIPT_NAME.search(path.name)
        sifted = None if is_named_code else _sifted(path)
        text = read_text(path.absolute()) if sifted is None else sifted
        if not text.strip() or "\x00" in text[:8192]:
            raise MapleError(f"{path} is empty or binary. Load a script, a log or a config file.")
        item = self._add(_kind_of_file(path.name, text) if sifted is None else "log", text)
        item.name = path.name
        if item.kind == "script":
            item.files = _files_read_by(text, path)
        return item

    def files_of(self, script: Item) -> dict[str, str]:
        """Its own files, and the loaded ones that it names."""
        loaded = {
            item.name: item.text
            for item in self.items
            if item.name and item.kind != "log" and item.text != script.text
        }
        return {name: text for name, text in loaded.items() if name in script.text} | {
            **script.files
        }

    def _add(self, kind: Kind, text: str) -> Item:
        if kind == "script":
            normalise(text)
        number = 1 + sum(item.kind == kind for item in self.items)
        self.items.append(Item(f"{kind}{number}", kind, text))
        return self.items[-1]


def _kind_of(text: str) -> Kind | None:
    if _LOG_LINE.search(text):
        return "log"
    return "script" if looks_like_script(text) else None


def _kind_of_file(name: str, text: str) -> Kind:
    if _LOG_NAME.search(name):
        return "log"
    if _FILE_NAME.search(name):
        return "file"
    if _SCRIPT_NAME.search(name) and looks_like_script(text):
        return "script"
    return _kind_of(text) or "file"


def _sifted(path: Path) -> str | None:
    """Of a file that is too large to send, the lines that a diagnosis reads; else None."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            from maple.debug.catalogue import built_in
            from maple.debug.sift import sift

            with path.open("rb") as file:
                return "\n".join(sift(iter(partial(file.read, MAX_BYTES), b""), built_in()))
    return None


def _files_read_by(script: str, path: Path) -> dict[str, str]:
    from maple.workflow.check import check

    beside = FilesBeside(path)
    with suppress(MapleError):
        check(script, files=beside)
    return dict(beside)
