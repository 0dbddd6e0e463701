"""What every scheduler offers, and the plain data that passes through it."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import join
from typing import Literal

from maple.errors import MapleError
from maple.remote.connection import Connection

State = Literal["queued", "running", "completed", "failed", "cancelled", "unknown"]
# The seconds of a job on this machine that names no time limit.
NO_LIMIT = 365 * 86400


def new_tag() -> str:
    return f"maple-{secrets.token_hex(6)}"


@dataclass(frozen=True)
class Job:
    """One submission of a script that is already in `folder`. Store it before submitting it."""

    tag: str
    # Absolute, as `make_folder` returns it.
    folder: str
    script: str = "job.sh"
    # Where the job is submitted from; None is `folder`.
    workdir: str | None = None
    # Keep the script's own job name and output file, where a batch scheduler reads them.
    as_written: bool = False
    # More words for sbatch or qsub.
    options: tuple[str, ...] = ()
    # The id of a job that must first exit with 0. If it does not, the scheduler drops this one.
    after: str | None = None
    # On `local` and in an allocation nothing reads the script's directives; these stand for them.
    seconds: int = 600
    nodes: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    gpus_per_node: int | None = None
    # On `local`, a folder that goes first on PATH.
    python_folder: str | None = None
    # Filled in by `submit` and `find`.
    id: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"maple-[\w-]{1,64}", self.tag, re.ASCII):
            raise MapleError(f"{self.tag[:60]!r} is not a tag of Maple's. Use `new_tag`.")
        if not all(path.startswith("/") for path in (self.folder, self.start_in)):
            raise MapleError("A job's folder and workdir must be absolute paths.")
        for job_id in (self.id, self.after):
            if job_id is not None:
                check_job_id(job_id)

    @property
    def start_in(self) -> str:
        return self.workdir or self.folder

    @property
    def script_path(self) -> str:
        return join(self.folder, self.script)

    @property
    def receipt(self) -> str:
        """A folder that only one process can make, which gives it the right to submit."""
        return join(self.folder, f".{self.tag}")

    @property
    def output(self) -> str:
        """Takes stdout and stderr, unless the job is submitted as written."""
        return join(self.folder, f"{self.tag}.out")


@dataclass(frozen=True)
class Status:
    """`completed` says only that the script exited with 0."""

    state: State
    # The scheduler's own word. TIMEOUT always means the time limit.
    native: str = ""
    # In plain words: why it waits, how it ended, or why that is not known.
    detail: str = ""
    exit_code: int | None = None
    never_starts: bool = False
    # Seconds since the epoch.
    expected_start: float | None = None
    elapsed_seconds: int | None = None
    # With `unknown`: the scheduler answered and has no record, as against an outage.
    forgotten: bool = False

    @property
    def ended(self) -> bool:
        return self.state in ("completed", "failed", "cancelled")


@dataclass(frozen=True)
class DryRun:
    words: str
    expected_start: float | None = None


@dataclass(frozen=True)
class Allocation:
    """Nodes that the user holds now."""

    id: str
    hosts: tuple[str, ...]
    seconds_left: int | None


class Scheduler(ABC):
    """Each call ends within 20 s, and may raise what `Connection.run` does."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @abstractmethod
    def submit(self, job: Job) -> Job:
        """The job with its id. Raises Refused.

        A tag is submitted at most once: after a lost reply or a crash, call again with the same
        job, and get the same id or the same refusal.
        """

    @abstractmethod
    def find(self, job: Job) -> Job | None:
        """As a repeated `submit`, but submits nothing; None if the job has not been submitted."""

    @abstractmethod
    def statuses(self, jobs: Sequence[Job]) -> dict[str, Status]:
        """The status of each submitted job, by tag, from one query."""

    @abstractmethod
    def cancel(self, job: Job) -> None:
        """Stop the job, or keep it from being submitted. Safe to repeat, and needs no id."""

    def dry_run(self, job: Job) -> DryRun | None:
        """Ask whether the job would be accepted; None if there is no way to. Raises Refused."""
        return None

    def nodes_down(self, job: Job) -> list[str]:
        """Those of a job's nodes that no longer answer, as far as the scheduler tells."""
        return []

    def accounts(self) -> list[str] | None:
        """The accounts that the user may charge; None if the scheduler cannot tell."""
        return None

    def allocation(self, job_id: str | None = None) -> Allocation:
        """The user's running job with this id, or else the one whose shell started Maple."""
        raise MapleError(f"{self.connection.cluster} has no allocations. Leave that option out.")


def check_job_id(job_id: str) -> str:
    if not re.fullmatch(r"\d+(\[\])?(\.[\w.-]+)?", job_id, re.ASCII):
        raise MapleError(f"{job_id[:60]!r} is not a job id. Copy it from squeue or qstat.")
    return job_id


def seconds_in(duration: str) -> int | None:
    """Reads [[days-]hours:]minutes:seconds; None for UNLIMITED and the like."""
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", duration.strip())):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
