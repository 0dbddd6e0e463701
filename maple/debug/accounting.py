"""What the scheduler's record alone says of a job's fate."""

from maple.debug.diagnosis import Diagnosis
from maple.debug.signature import Fault
from maple.remote.history import JobHistory

# By code: whose fault, the cause, and the fix.
FATES: dict[str, tuple[Fault, str, str]] = {
    "job-timed-out": (
        "user",
        "The scheduler ended the job at its time limit.",
        "If the output stops long before the limit, the job hung: check the rendezvous and the "
        "rank count, and run with PYTHONUNBUFFERED=1 and NCCL_DEBUG=INFO. If it was still "
        "training, ask for more time, or save checkpoints and resume.",
    ),
    "job-out-of-memory": (
        "user",
        "The job was killed for using more host memory than it had.",
        "Ask for more memory (--mem, or the whole node), or use less: fewer DataLoader workers, "
        "no copy of the data set in each rank, and checkpoints loaded on one rank per node.",
    ),
    "job-over-cpu-limit": (
        "user",
        "PBS killed the job for using more CPU than it asked for.",
        "Raise ncpus in -l select, or lower OMP_NUM_THREADS and the DataLoader's num_workers.",
    ),
    "job-node-failed": (
        "infrastructure",
        "A node failed under the job, or the scheduler could not start the job on it.",
        "Submit it again. If it happens twice, send the centre the job's id and nodes.",
    ),
    "job-preempted": (
        "infrastructure",
        "A job of higher priority took its nodes.",
        "Save checkpoints and let the job be requeued, or use a queue without preemption.",
    ),
    "job-missed-deadline": (
        "user",
        "The job could not finish before the deadline that it set.",
        "Drop --deadline, or set it later.",
    ),
    "job-cancelled": (
        "user",
        "Someone cancelled the job.",
        "If it was not its owner, ask the centre why: user 0 is an administrator or the scheduler.",
    ),
    "job-never-starts": (
        "user",
        "The job cannot start as it is.",
        "Cancel it, and submit it with a size, time, queue and account that go together; "
        "checking the script with Maple names the limits.",
    ),
    "job-waiting": (
        "infrastructure",
        "The job has not failed: it is still in the queue.",
        "Release it if it is held. Otherwise wait; a shorter or smaller job often starts sooner.",
    ),
    "job-command-not-found": (
        "environment",
        "Exit status 127: the shell did not find a command or a shared library.",
        "Load the module or environment that provides the launcher before the launch line, and "
        "start the script with `#!/bin/bash -l` so that `module` exists.",
    ),
    "job-not-executable": (
        "user",
        "Exit status 126: a file that the script runs is not executable.",
        "Run `chmod +x` on the wrapper or program, or start it through bash or python.",
    ),
    "job-killed": (
        "environment",
        "The job's process was killed by SIGKILL, most often for running out of host memory.",
        "Compare its peak memory with the node's, and use fewer DataLoader workers or ask for "
        "more memory. If memory was ample, ask the centre what killed it.",
    ),
    "job-terminated": (
        "environment",
        "The job's process was told to stop by a signal, and had not failed by itself.",
        "Look for a cancellation, a `timeout` or --signal in the script, or a task that failed "
        "first on another node.",
    ),
    "job-crashed": (
        "framework",
        "Native code crashed: an abort, a segmentation fault, a bus error or a bad instruction.",
        "Run with PYTHONFAULTHANDLER=1 to see where. Check that PyTorch, its extensions and the "
        "loaded modules were built for each other and for these nodes, and that /dev/shm has room.",
    ),
    "job-wrote-no-output": (
        "user",
        "The job failed and left no output file, as when the file cannot be created.",
        "Create the output file's folder before submitting, since the scheduler does not, and "
        "check the path, its permissions and your quota.",
    ),
    "job-failed": (
        "user",
        "The script ended with an error status, and its output does not say why.",
        "Look in any file that the script redirects to. Add `set -x` to see the last command, and "
        "export PYTHONUNBUFFERED=1.",
    ),
}
# The scheduler saw these itself; the others are read from an exit status.
WITNESSED = {
    "OUT_OF_MEMORY": "job-out-of-memory",
    "CPU_LIMIT": "job-over-cpu-limit",
    "NODE_FAIL": "job-node-failed",
    "BOOT_FAIL": "job-node-failed",
    "LAUNCH_FAILED": "job-node-failed",
    "TIMEOUT": "job-timed-out",
    "PREEMPTED": "job-preempted",
    "DEADLINE": "job-missed-deadline",
}
_BY_STATUS = {126: "job-not-executable", 127: "job-command-not-found"}
# sacct shows a status of 137 as 9, and few programs exit with these of their own accord.
_LIKELY_SIGNALS = (6, 9, 11, 15)
_BY_SIGNAL = {
    9: "job-killed",
    **dict.fromkeys((1, 2, 10, 12, 15), "job-terminated"),
    **dict.fromkeys((4, 6, 7, 8, 11), "job-crashed"),
}


def fates_of(job: JobHistory) -> list[Diagnosis]:
    """A step's fate comes before the job's. Empty for a job that runs, or that ended well."""
    codes = [
        WITNESSED[state] for state in job.step_states if state in ("OUT_OF_MEMORY", "NODE_FAIL")
    ]
    if (own := _code(job)) and (not codes or own in WITNESSED.values()):
        codes.append(own)
    return [_diagnosis(code, job) for code in dict.fromkeys(codes)]


def _code(job: JobHistory) -> str | None:
    status = job.status
    if status.native in WITNESSED:
        return WITNESSED[status.native]
    if status.state == "queued":
        return "job-never-starts" if status.never_starts else "job-waiting"
    if status.state != "failed":
        return "job-cancelled" if status.state == "cancelled" else None
    if (code := status.exit_code) is None:
        # PBS gives a negative status where its own machinery failed.
        return "job-node-failed" if status.native == "F" else "job-failed"
    if job.log_is_absent and (status.elapsed_seconds or 0) < 10:
        return "job-wrote-no-output"
    # A shell adds 128 to the signal's number, and PBS 256.
    signal = _BY_SIGNAL.get(code % 128) if code > 128 or code in _LIKELY_SIGNALS else None
    return _BY_STATUS.get(code) or signal or "job-failed"


def _diagnosis(code: str, job: JobHistory) -> Diagnosis:
    fault, cause, fix = FATES[code]
    details = {
        "job-timed-out": job.time_limit and f"The limit was {job.time_limit}.",
        "job-node-failed": job.nodes and f"Its nodes were {job.nodes[:200]}.",
        "job-never-starts": job.status.detail,
        "job-waiting": job.status.detail,
        "job-wrote-no-output": f"It should be {' and '.join(dict.fromkeys(job.log_paths))}.",
        "job-failed": f"The status was {job.status.exit_code}." if job.status.exit_code else "",
    }
    if (status := job.status.exit_code) in _LIKELY_SIGNALS and code in _BY_SIGNAL.values():
        cause += f" That is unless the program itself exits with {status}, which looks the same."
    cause = f"{cause} {details.get(code, '')}".strip()
    return Diagnosis(code=code, cause=cause, fix=fix, evidence=[job.summary], fault=fault)
