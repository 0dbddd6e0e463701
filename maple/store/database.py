"""The SQLite file of runs: its format, and transactions that several processes can share."""

import os
import re
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import ClassVar

from maple.config import Home
from maple.locks import Busy, across_nodes, system_locks_work
from maple.store.faults import StorageError, too_new, unwritable

# The format's version is the number of these that were applied. Append; never edit.
_MIGRATIONS = (
    (
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, token TEXT NOT NULL UNIQUE, binding TEXT NOT NULL,
            cluster TEXT NOT NULL, ended INTEGER NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX open_runs ON runs (ended, cluster)",
        """CREATE TABLE leases (
            run TEXT PRIMARY KEY, host TEXT NOT NULL, pid INTEGER NOT NULL, until REAL NOT NULL)""",
        "CREATE TABLE logs (tag TEXT PRIMARY KEY, text TEXT NOT NULL)",
        "CREATE TABLE clusters (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
        """CREATE TABLE proofs (
            cluster TEXT, digest TEXT, files TEXT NOT NULL, detail TEXT NOT NULL,
            PRIMARY KEY (cluster, digest))""",
    ),
    (
        """CREATE TABLE sightings (
            run TEXT, host TEXT, lease REAL NOT NULL, seen REAL NOT NULL,
            PRIMARY KEY (run, host))""",
    ),
)
_BUSY_SECONDS = 4
_TRIAL_BYTES = 1 << 16


class _Transactions(threading.local):
    def __init__(self) -> None:
        self.open: dict[Path, sqlite3.Connection] = {}


_this_thread = _Transactions()


class Database:
    """No file is made until something is written.

    Each transaction opens the file anew and uses the rollback journal, since NFS shows other
    machines' writes only on opening, and cannot share the memory that WAL needs.
    """

    name: ClassVar[str] = "runs"
    migrations: ClassVar[Sequence[Sequence[str]]] = _MIGRATIONS

    def __init__(self, home: Home) -> None:
        self.path: Path = home.data / f"{self.name}.sqlite"
        self._lock = self.path.with_suffix(".lock")

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        """Needs no room on the disk, nor the right to write. Raises StorageError."""
        if connection := _this_thread.open.get(self.path):
            return connection.execute(query, values).fetchall()
        with self._explained(), ExitStack() as held:
            if not self.path.exists():
                return []
            try:
                held.enter_context(self._guarded())
                mode = "rw"
            except OSError:
                # Unguarded, it must not undo a write that only seems to have been cut off.
                mode = "ro"
            connection = held.enter_context(self._connected(mode))
            try:
                self._migrate(connection)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
                connection = held.enter_context(self._migrated_copy(connection))
            return connection.execute(query, values).fetchall()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One writer at a time; an exception undoes the block. Raises StorageError."""
        with self._explained():
            if not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                # Scripts and tokens are the user's alone.
                self.path.touch(mode=0o600)
            with self._guarded() as confirm, self._connected("rw") as connection:
                self._migrate(connection)
                connection.execute("BEGIN IMMEDIATE")
                _this_thread.open[self.path] = connection
                try:
                    yield connection
                finally:
                    del _this_thread.open[self.path]
                confirm()
                connection.execute("COMMIT")

    def _guarded(self) -> AbstractContextManager[Callable[[], None]]:
        return across_nodes(self._lock, _BUSY_SECONDS)

    def _connected(self, mode: str) -> closing[sqlite3.Connection]:
        unlocked = not system_locks_work(self._lock)
        # SQLite takes no host in a URI, so a Windows share goes in the path.
        address = re.sub("^file://(?!/)", "file:////", self.path.absolute().as_uri())
        connection = sqlite3.connect(
            f"{address}?mode={mode}&nolock={unlocked:d}",
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            uri=True,
        )
        connection.row_factory = sqlite3.Row
        return closing(connection)

    @contextmanager
    def _migrated_copy(self, stored: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
        """For reading an earlier format where it cannot be rewritten."""
        stored.rollback()
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
            # A backup would wait for a lock without limit, so it gets one that is already held.
            stored.execute("BEGIN")
            self._version(stored)
            stored.backup(copy)
            copy.row_factory = sqlite3.Row
            self._migrate(copy)
            yield copy

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Busy as holder:
            raise self._in_use(str(holder)) from None
        except OSError as error:
            raise unwritable(self.path, error) from None
        except sqlite3.Error as error:
            raise self._fault(error) from None

    def _fault(self, error: sqlite3.Error) -> StorageError:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return self._in_use("another process")
        if type(error) is sqlite3.DatabaseError:
            return StorageError(
                f"{self.path} is damaged: {error}. Move the file away to start a new one; "
                "`sqlite3 OLD .recover | sqlite3 NEW` saves what is left. Jobs go on meanwhile."
            )
        # To SQLite, a quota is a "disk I/O error" and a read-only folder "unable to open".
        try:
            with tempfile.TemporaryFile(dir=self.path.parent) as trial:
                trial.seek(self.path.stat().st_size)
                trial.write(os.urandom(_TRIAL_BYTES))
                trial.flush()
                os.fsync(trial.fileno())
        except OSError as cause:
            return unwritable(self.path, cause)
        return StorageError(
            f"Cannot use {self.path}: {error}. Check its permissions and your quota, and try again."
        )

    def _in_use(self, holder: str) -> StorageError:
        return StorageError(
            f"{self.path} is held by {holder}. Try again; if it lasts, resume or end a Maple that "
            "was suspended."
        )

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if self._version(connection) == len(self.migrations):
            return
        connection.execute("BEGIN IMMEDIATE")
        for statements in self.migrations[self._version(connection) :]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(self.migrations):d}")
        connection.execute("COMMIT")

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(self.migrations):
            raise too_new(self.path, version)
        return version
