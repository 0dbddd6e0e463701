"""Slurm's commands, and reading what they print."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from shlex import quote

from maple.remote.batch import BatchScheduler, Outage, bears_tag
from maple.remote.errors import Refused
from maple.remote.scheduler import Allocation, DryRun, Job, Status, seconds_in
from maple.remote.slurm_states import status_of

_ME = '--user="$(id -un)"'
# The rest describe the allocation that Maple was started in, and would leak into the new job.
_FORGET_JOB = """for name in ${!SLURM_@} ${!SRUN_@}; do
  case $name in SLURM_CONF*|SLURM_JWT|SLURM_CLUSTER*|SLURM_*_ON_NODE|SLURM_MPI_TYPE) ;;
    *) unset "$name" ;;
  esac
done"""
_LEAVE_JOB = f'if [ -n "$SLURM_JOB_ID" ]; then {_FORGET_JOB}; unset SLURM_GPUS_ON_NODE; fi'
# Among the tasks of an array, the first of these speaks for the job.
_PRECEDENCE = ("running", "queued", "unknown", "failed", "cancelled", "completed")


@dataclass(frozen=True)
class _Row:
    id: str
    status: Status
    name: str
    command: str


class Slurm(BatchScheduler):
    prelude = "unset ${!SQUEUE_@} ${!SACCT_@} ${!SCANCEL_@} ${!SCONTROL_@} SBATCH_WAIT"
    job_id_variable = "SLURM_JOB_ID"
    submitted = re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?$", re.M)

    def submit_command(self, job: Job, script: str) -> str:
        return f"{{ {_LEAVE_JOB}; command sbatch {_flags(job)} {quote(script)}; }}"

    def cancel_command(self, job_id: str) -> str:
        return f"command scancel {quote(job_id)}"

    def dry_run(self, job: Job) -> DryRun:
        return self.try_out(
            f"cd -- {quote(job.start_in)}", f"{_flags(job)} {quote(job.script_path)}"
        )

    def try_out(self, first: str, arguments: str) -> DryRun:
        """`sbatch --test-only`, if the shell code `first` succeeds. Raises Refused."""
        result = self.ask(
            f"{_LEAVE_JOB}\n{first} && SLURM_TIME_FORMAT=%s command sbatch --test-only {arguments}"
        )
        if result.status and re.search("Unable to contact|timed out", result.words):
            raise Outage(result)
        if result.status:
            raise Refused(result.words)
        start = re.search(r"to start at (\d{9,})", result.words)
        return DryRun(result.words, float(start[1]) if start else None)

    def query(self, jobs: dict[str, Job]) -> dict[str, Status]:
        queue = [
            row
            for row in self._queue()
            if row.id in jobs and bears_tag(jobs[row.id], row.name, row.command)
        ]
        known = _by_job(queue)
        # Only the accounts have exit codes, and they may lag behind the queue or be switched off.
        if over := [job_id for job_id in jobs if job_id not in known or known[job_id].ended]:
            try:
                history = _by_job(self._history(f"--jobs={quote(','.join(over))}"))
            except Outage as outage:
                return dict.fromkeys(over, Status("unknown", detail=str(outage))) | known
            known |= {job_id: status for job_id, status in history.items() if status.ended}
        return known

    def look_up(self, job: Job) -> str | None:
        def among(rows: list[_Row]) -> str | None:
            return next((row.id for row in rows if bears_tag(job, row.name, row.command)), None)

        # SubmitLine is new in Slurm 21.08, so it is asked for only where the name will not do.
        last = "SubmitLine" if job.as_written else "JobName"
        return among(self._queue()) or among(self._history("--starttime=now-7days", last))

    def is_live(self, job: Job) -> bool:
        return any(
            row.id == job.id and not row.status.ended and bears_tag(job, row.name, row.command)
            for row in self._queue()
        )

    def nodes_down(self, job: Job) -> list[str]:
        result = self.ask(f"""nodes=$(command sacct -nXP --jobs={quote(job.id or "0")} -o NodeList)
[ -n "$nodes" ] && command sinfo --all --noheader --Node --nodes="$nodes" --format='%N %T'""")
        down = re.findall(r"^([\w.-]+) (?:(?:down|fail)\S*|\S+\*)$", result.stdout, re.M)
        return [*dict.fromkeys(down)]

    def accounts(self) -> list[str] | None:
        result = self.ask('command sacctmgr -nP show assoc user="$(id -un)" format=account,user')
        names = re.findall(r"^([^|\s]+)\|\S+$", result.stdout, re.M)
        return sorted(set(names)) if names and not result.status else None

    def held(self, job_id: str) -> Allocation | None:
        result = self.ask(f"""jobs=$(command squeue -ah {_ME} -t R -o '%A %L %N') || exit
while read -r id left nodes; do
  if [ "$id" = {quote(job_id)} ]; then echo "$left" $(command scontrol show hostnames "$nodes"); fi
done <<<"$jobs"
""")
        if result.status:
            raise Outage(result)
        words = result.stdout.split()
        return Allocation(job_id, tuple(words[1:]), seconds_in(words[0])) if words[1:] else None

    def hop_command(self, allocation: Allocation, job: Job, script: str) -> str:
        step = [
            *("srun", f"--jobid={allocation.id}", f"--nodelist={allocation.hosts[0]}"),
            *("--nodes=1", "--ntasks=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none"),
            *("--export=ALL", f"--job-name={job.tag}", "bash", script),
        ]
        return f"{_FORGET_JOB}\nexec {shlex.join(step)}"

    def job_environment(self, allocation: Allocation, job: Job) -> str:
        hosts = allocation.hosts[: job.nodes]
        tasks = len(hosts) * job.tasks_per_node if job.tasks_per_node else None
        values = {
            **dict.fromkeys(("JOB_ID", "JOBID"), allocation.id),
            **dict.fromkeys(("JOB_NODELIST", "NODELIST"), ",".join(hosts)),
            **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(hosts)),
            **dict.fromkeys(("NTASKS", "NPROCS"), tasks),
            **dict.fromkeys(("NODEID", "PROCID", "LOCALID"), 0),
            "TASKS_PER_NODE": f"{job.tasks_per_node or 1}(x{len(hosts)})",
            "NTASKS_PER_NODE": job.tasks_per_node,
            "CPUS_PER_TASK": job.cpus_per_task,
            "GPUS_PER_NODE": job.gpus_per_node,
            "JOB_NAME": job.tag,
            "SUBMIT_DIR": job.start_in,
            "OVERLAP": 1,
        }
        lines = [_FORGET_JOB]
        lines += [f"export SLURM_{k}={quote(str(v))}" for k, v in values.items() if v is not None]
        if spare := ",".join(allocation.hosts[len(hosts) :]):
            # Left alone, srun prefers idle nodes, and so leaves out the rendezvous host.
            lines.append(
                f'srun() {{ command srun --exclude={quote(spare)} "$@"; }}; export -f srun'
            )
        return "\n".join(lines)

    def _queue(self) -> list[_Row]:
        result = self.ask(
            f"SLURM_TIME_FORMAT=%s command squeue --all --noheader {_ME} --states=all "
            "--format='%i|%T|%S|%M|%r|%j|%o'"
        )
        if result.status:
            raise Outage(result)
        return [
            _Row(job_id, status_of(state, elapsed, reason=reason, start=start), name, command)
            for job_id, state, start, elapsed, reason, name, command in _table(result.stdout, 7)
        ]

    def _history(self, selection: str, last: str = "JobName") -> list[_Row]:
        result = self.ask(
            f"command sacct --allocations --noheader --parsable2 {_ME} {selection} "
            f"--format=JobID,State,Elapsed,ExitCode,{last}"
        )
        if result.status and not re.search("storage is disabled|not found", result.words):
            raise Outage(result)
        return [
            _Row(job_id, status_of(state, elapsed, exit_code=code), text, text)
            for job_id, state, elapsed, code, text in _table(result.stdout, 5)
        ]


def _flags(job: Job) -> str:
    if job.as_written:
        waits = [f"--dependency=afterok:{job.after}", "--kill-on-invalid-dep=yes"]
        return shlex.join([*job.options, *(waits if job.after else [])])
    # In a file name, sbatch reads % as a pattern, unless there is a backslash, which it drops.
    path = job.output
    literal = path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
    return shlex.join([f"--job-name={job.tag}", f"--output={literal}", f"--error={literal}"])


def _table(text: str, columns: int) -> list[list[str]]:
    """The lines that start with a job id, which is cut short of any array or component index."""
    rows = []
    for line in text.splitlines():
        cells = line.split("|", columns - 1)
        if len(cells) == columns and (job_id := re.fullmatch(r"(\d+)([_+]\S*)?", cells[0])):
            rows.append([job_id[1], *cells[1:]])
    return rows


def _by_job(rows: list[_Row]) -> dict[str, Status]:
    parts = defaultdict(list)
    for row in rows:
        parts[row.id].append(row.status)
    return {
        job_id: min(statuses, key=lambda status: _PRECEDENCE.index(status.state))
        for job_id, statuses in parts.items()
    }
