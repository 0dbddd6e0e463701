"""Jobs on this machine, with no scheduler. They end when the process that submitted them does."""

import fcntl
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from maple.errors import MapleError
from maple.libraries import users_environment
from maple.remote import supervisor
from maple.remote.deadline import deadline, seconds_left
from maple.remote.scheduler import Job, Scheduler, Status
from maple.remote.supervised import CANCEL, END, LOST, UNSUBMITTED, WITHDRAWN, read_ending

# Held for as long as the supervisor lives.
_LOCK = "lock"


class Local(Scheduler):
    def submit(self, job: Job) -> Job:
        for path, exists in ((job.script_path, Path.is_file), (job.start_in, Path.is_dir)):
            if not exists(Path(path)) and not self.find(job):
                raise MapleError(f"There is no {path}. Check the job's script and workdir.")
        try:
            if lock := _claim(job):
                with lock:
                    _start(job, lock)
        except OSError as error:
            raise MapleError(
                f"Cannot start the job: {error}. {job.folder} needs room and working file locks; "
                "set `runs_folder` under [clusters.local] in config.toml to a local disk."
            ) from None
        return _numbered(job)

    def find(self, job: Job) -> Job | None:
        return _numbered(job) if Path(job.receipt).is_dir() else None

    def statuses(self, jobs: Sequence[Job]) -> dict[str, Status]:
        return {job.tag: _status(job) for job in jobs}

    def cancel(self, job: Job) -> None:
        if not Path(job.folder).is_dir():
            return
        try:
            # A claim takes room on the disk, which a running job may have filled.
            if not self.find(job) and (lock := _claim(job)):
                with lock:
                    Path(job.receipt, END).write_text(WITHDRAWN, encoding="ascii")
            Path(job.receipt, CANCEL).touch()
        except OSError as error:
            raise MapleError(
                f"The job was not cancelled: {error.strerror}. Check the room and the permissions "
                f"in {job.folder}, and try again."
            ) from None
        with deadline(supervisor.GRACE_SECONDS + 3):
            while _is_watched(job) and seconds_left():
                time.sleep(0.05)
        if _status(job) is LOST:
            supervisor.end_processes(job.receipt)


def _numbered(job: Job) -> Job:
    """The tag is all that names a local job."""
    return replace(job, id="0")


def _claim(job: Job) -> IO[bytes] | None:
    """The receipt's lock, if this call made the receipt. It appears already locked."""
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        draft = Path(scratch, "receipt")
        draft.mkdir()
        lock = (draft / _LOCK).open("wb")
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            draft.rename(job.receipt)
        except OSError:
            lock.close()
            if Path(job.receipt).is_dir():
                return None
            raise
        return lock


def _start(job: Job, lock: IO[bytes]) -> None:
    arguments = [job.receipt, job.script_path, str(job.seconds)]
    path = os.pathsep.join(filter(None, [job.python_folder, *os.get_exec_path()]))
    with open(job.output, "wb") as output:
        process = subprocess.Popen(
            # -P keeps the files of the job's workdir from posing as modules.
            [sys.executable, "-P", "-m", supervisor.__name__, *arguments],
            cwd=job.start_in,
            env=users_environment() | {"PATH": path},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )

    def hold_pipe() -> None:
        process.wait()
        process.communicate()

    threading.Thread(target=hold_pipe, name=job.tag, daemon=True).start()


def _is_watched(job: Job) -> bool:
    with suppress(FileNotFoundError), Path(job.receipt, _LOCK).open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _status(job: Job) -> Status:
    if not Path(job.receipt).is_dir():
        return UNSUBMITTED
    if _is_watched(job):
        return Status("running")
    try:
        return read_ending(Path(job.receipt, END).read_text(encoding="ascii")) or LOST
    except FileNotFoundError:
        return LOST
