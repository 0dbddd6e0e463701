"""The commands of PBS Professional and OpenPBS, and reading what they print."""

import re
import shlex
from contextlib import suppress
from datetime import UTC, datetime
from shlex import quote

from maple.remote.batch import BatchScheduler, Outage, bears_tag
from maple.remote.scheduler import Allocation, Job, State, Status, seconds_in

Record = dict[str, str]

_STATES: dict[str, tuple[State, str]] = {
    "Q": ("queued", "It is waiting its turn."),
    "H": ("queued", "It is held."),
    "W": ("queued", "Its earliest start time has not come."),
    "T": ("queued", "It is being moved to another queue."),
    "R": ("running", ""),
    "B": ("running", ""),
    "E": ("running", "It is finishing."),
    "S": ("running", "It is suspended."),
    "U": ("running", "It is suspended."),
    "M": ("unknown", "It was moved to another PBS server, where Maple does not follow it."),
}
_FINISHED = ("F", "X")
# PBS also says "never" of a server's or queue's resource, such as a file system that is down today.
_NEVER_STARTS = re.compile(
    "can never run(?!.*(server|queue) resource)|too many failed attempts", re.IGNORECASE
)
_PAST_WALLTIME = -29
# Exit statuses of PBS's own (src/include/job.h), in Slurm's words where it has any.
_MISHAPS = {
    **dict.fromkeys((-4, -5, -6, -14, -20), "NODE_FAIL"),
    **dict.fromkeys((-3, -16, -18, -30), "LAUNCH_FAILED"),
    **dict.fromkeys((-26, -27), "OUT_OF_MEMORY"),
    **dict.fromkeys((-24, -25, -28), "CPU_LIMIT"),
}
_DELETED, _FAILED = "91", "93"
_ABSENT = re.compile("Unknown Job Id|has finished", re.IGNORECASE)
_NO_HISTORY = "not configured to maintain job history"


class Pbs(BatchScheduler):
    prelude = "unset PBS_DPREFIX"
    job_id_variable = "PBS_JOBID"
    submitted = re.compile(r"^(\d+(?:\[\])?(?:\.[\w.-]+)?)$", re.M)

    def submit_command(self, job: Job, script: str) -> str:
        # Without `-k doe` the output stays on the node until the job ends.
        flags = [] if job.as_written else ["-N", job.tag, "-j", "oe", "-k", "doe", "-o", job.output]
        flags += ["-W", f"depend=afterok:{job.after}"] if job.after else []
        return shlex.join(["command", "qsub", *flags, *job.options, script])

    def cancel_command(self, job_id: str) -> str:
        return f"command qdel {quote(job_id)}"

    def query(self, jobs: dict[str, Job]) -> dict[str, Status]:
        records = self._records(shlex.join(jobs))
        return {
            job_id: status_of(record)
            for job_id, job in jobs.items()
            if (record := records.get(_number(job_id))) and _is(record, job)
        }

    def look_up(self, job: Job) -> str | None:
        name = "" if job.as_written else f"-N {job.tag}"
        select = f'-u "$(id -un)" {name}'
        result = self.ask(f"command qselect -x {select} || command qselect {select}")
        if result.status:
            raise Outage(result)
        newest = self.submitted.findall(result.stdout)[-200:]
        records = self._records(shlex.join(newest)) if newest else {}
        return next((record["id"] for record in records.values() if _is(record, job)), None)

    def is_live(self, job: Job) -> bool:
        record = self._record(job.id)
        return _is(record, job) and record.get("job_state") not in _FINISHED

    def held(self, job_id: str) -> Allocation | None:
        record = self._record(job_id)
        owner = record.get("Job_Owner", "").partition("@")[0]
        if record.get("job_state") != "R" or owner != self.ask("id -un").stdout.strip():
            return None
        chunks = record.get("exec_host", "").split("+")
        hosts = tuple(dict.fromkeys(chunk.partition("/")[0] for chunk in chunks))
        limit = seconds_in(record.get("Resource_List.walltime", ""))
        used = seconds_in(record.get("resources_used.walltime", "")) or 0
        return Allocation(record["id"], hosts, None if limit is None else limit - used)

    def hop_command(self, allocation: Allocation, job: Job, script: str) -> str:
        command = shlex.join(["bash", "-l", script])
        return f"exec ssh -n -o BatchMode=yes -- {quote(allocation.hosts[0])} {quote(command)}"

    def job_environment(self, allocation: Allocation, job: Job) -> str:
        hosts = shlex.join(allocation.hosts[: job.nodes])
        # The job's own node file may name hosts by another network than qstat does.
        return f"""home=$(. "${{PBS_CONF_FILE:-/etc/pbs.conf}}" 2>/dev/null; echo "$PBS_HOME")
own=${{home:-/var/spool/pbs}}/aux/{quote(allocation.id)}
[ "$PBS_JOBID" = {quote(allocation.id)} ] && own=$PBS_NODEFILE
export PBS_JOBID={quote(allocation.id)} PBS_JOBNAME={job.tag} PBS_O_WORKDIR={quote(job.start_in)}
export PBS_NODEFILE={quote(job.receipt)}/nodes
{{ cat "$own" 2>/dev/null || printf '%s\\n' {hosts}; }} |
  awk '!seen[$0]++ && ++n <= {job.nodes or len(allocation.hosts):d} {{
    for (i = 0; i < {job.tasks_per_node or 1:d}; i++) print }}' >"$PBS_NODEFILE"
"""

    def _record(self, job_id: str | None) -> Record:
        return self._records(quote(job_id)).get(_number(job_id), {}) if job_id else {}

    def _records(self, ids: str) -> dict[str, Record]:
        # Not `-F json`, which is invalid whenever a job's environment holds certain characters.
        result = self.ask(f"TZ=UTC LC_ALL=C command qstat -x -f {ids}")
        if _NO_HISTORY in result.stderr:
            result = self.ask(f"TZ=UTC LC_ALL=C command qstat -f {ids}")
        complaints = result.stderr.strip().splitlines()
        if result.status and not (complaints and all(map(_ABSENT.search, complaints))):
            raise Outage(result)
        return read_records(result.data)


def read_records(printed: bytes) -> dict[str, Record]:
    """The attributes of each job in the output of `qstat -f`, by job number."""
    records = {}
    # A long value goes on after a newline and a tab, even in the middle of a character.
    text = printed.replace(b"\n\t", b"").decode(errors="replace")
    for block in re.split(r"^Job Id: ", text, flags=re.M)[1:]:
        job_id = block.partition("\n")[0].strip()
        attributes = dict(re.findall(r"^ +([\w.]+) = (.*)$", block, re.M))
        records[_number(job_id)] = attributes | {"id": job_id}
    return records


def status_of(record: Record) -> Status:
    native, comment = record.get("job_state", ""), record.get("comment", "")
    elapsed = seconds_in(record.get("resources_used.walltime", ""))
    if native in _FINISHED:
        return _ending(record, elapsed)
    unknown: tuple[State, str] = ("unknown", f"Maple does not know PBS's state {native}.")
    state, detail = _STATES.get(native, unknown)
    if state != "queued":
        return Status(state, native, detail, elapsed_seconds=elapsed)
    start = None
    with suppress(KeyError, ValueError):
        when = datetime.strptime(record["estimated.start_time"], "%a %b %d %H:%M:%S %Y")
        start = when.replace(tzinfo=UTC).timestamp()
    if never_starts := bool(_NEVER_STARTS.search(comment)):
        detail = "It cannot start as it is."
    if comment:
        detail += f" PBS says: {comment}"
    return Status(state, native, detail, never_starts=never_starts, expected_start=start)


def _ending(record: Record, elapsed: int | None) -> Status:
    def ended(state: State, detail: str, code: int | None = None, native: str = "F") -> Status:
        return Status(state, native, detail, code, elapsed_seconds=elapsed)

    comment, written = record.get("comment", ""), record.get("Exit_status", "")
    code = int(written) if re.fullmatch(r"-?\d+", written) else None
    limit = seconds_in(record.get("Resource_List.walltime", ""))
    # Older servers report the time limit as a plain kill: 256 and the signal's number.
    killed = code is not None and code > 256
    if code == _PAST_WALLTIME or (killed and limit and (elapsed or 0) >= limit):
        return ended("failed", "It reached its time limit.", native="TIMEOUT")
    if record.get("substate") == _DELETED or "terminated" in comment:
        return ended("cancelled", "It was deleted.")
    # The status would have come from the job's first node.
    if code is None and record.get("substate") == _FAILED:
        return ended("failed", "PBS gave it up when a node went down.", native="NODE_FAIL")
    if code is None and "stime" not in record:
        return ended("cancelled", f"It left the queue without running. {comment}".strip())
    if code is None:
        return ended("unknown", "PBS recorded no exit status.")
    if code < 0:
        detail = f"PBS could not run it, or ended it (status {code}). {comment}"
        return ended("failed", detail, native=_MISHAPS.get(code, "F"))
    return ended("failed", "The script failed.", code) if code else ended("completed", "", 0)


def _is(record: Record, job: Job) -> bool:
    return bears_tag(job, record.get("Job_Name", ""), record.get("Submit_arguments", ""))


def _number(job_id: str) -> str:
    """qsub and qstat may spell the server's name differently."""
    return job_id.partition(".")[0]
