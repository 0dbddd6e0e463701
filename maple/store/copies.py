"""What Maple has copied to and from clusters, by which it tells its own writes from others'."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from maple.config import Home
from maple.errors import MapleError
from maple.locks import Busy, locked
from maple.store.faults import StorageError, unwritable
from maple.store.json_file import read_json, write_json


class Project(BaseModel):
    """A local folder that was pushed to a cluster."""

    version: Literal[1] = 1
    cluster: str
    source: str
    # As it was asked for, such as $SCRATCH/app, and as it is on the cluster.
    asked: str
    workdir: str
    # When a push last began.
    pushed: float


class Copy(BaseModel):
    """One file, as it was on both sides when they were last the same."""

    # A file's SHA-256, or a link's target after `->`.
    content: str
    executable: bool = False
    local_stamp: str = ""
    remote_stamp: str = ""
    # Contents that were on their way when a push stopped, and may have arrived.
    sent: list[str] = []


class Copies(BaseModel):
    version: Literal[1] = 1
    files: dict[str, Copy] = {}


def projects(home: Home, cluster: str) -> list[Project]:
    """The latest first. Raises MapleError rather than overlook where a project went."""
    own = []
    for path in (home.data / "projects").glob("*.json"):
        if project := read_json(path, Project):
            own += [project] if project.cluster == cluster else []
        elif path.exists():
            raise StorageError(
                f"{path} is damaged, so Maple cannot tell where a project was pushed. "
                "Delete it, and push that project again."
            )
    return sorted(own, key=lambda project: -project.pushed)


def save_project(home: Home, project: Project) -> None:
    write_json(home.data / "projects" / _file_name(project.cluster, project.source), project)


class Journal:
    """The copies between one local and one remote folder. Losing it costs only questions."""

    def __init__(self, home: Home, cluster: str, local: Path, remote: str) -> None:
        self._path = home.data / "copies" / _file_name(cluster, str(local), remote)
        self._local = local
        self.files: dict[str, Copy] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        """Read it, and save it however the block ends. Raises MapleError if it is in use."""
        with ExitStack() as held:
            try:
                held.enter_context(locked(self._path.with_suffix(".lock"), 2))
            except Busy:
                raise MapleError(f"Another Maple is copying {self._local}. Let it end.") from None
            except OSError as error:
                raise unwritable(self._path, error) from None
            self.files = (read_json(self._path, Copies) or Copies()).files
            held.callback(self.save)
            yield

    def save(self) -> None:
        write_json(self._path, Copies(files=self.files))


def _file_name(*keys: str) -> str:
    return f"{hashlib.sha256(ascii(keys).encode()).hexdigest()[:24]}.json"
