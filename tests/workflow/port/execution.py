"""Running a job script under bash, with recording stand-ins for the scheduler and launchers."""

import os
import subprocess
from typing import NamedTuple

_FAN_OUT = r"""
tasks=$TASKS
while [[ $1 == -* ]]; do
    case $1 in -n) tasks=$2; shift;; --ppn|--cpu-bind) shift;; esac
    shift
done
for ((task = 0; task < tasks; task++)); do
    env SLURM_PROCID=$task SLURM_NODEID=$task SLURM_LOCALID=0 PMI_RANK=$task PALS_RANKID=$task \
        "$@" || exit
done
"""
# In one write, since launches in the background record at the same time.
_RECORD = r"""
printf '%s\0' "${0##*/}" "$MARK" "$RANK" "$@" $'\2' >> "$RECORD"
exit "${STATUS:-0}"
"""
_STAND_INS = {
    **dict.fromkeys(("srun", "mpiexec", "ibrun"), _FAN_OUT),
    **dict.fromkeys(("torchrun", "python", "accelerate", "deepspeed"), _RECORD),
    **dict.fromkeys(("module", "conda"), ":"),
    "scontrol": 'cat "$PBS_NODEFILE"',
    "uv": 'shift; MARK=uv exec "$@"',
}


class Call(NamedTuple):
    program: str
    mark: str
    rank: str
    argv: list[str]

    def after(self, entry):
        return self.argv[self.argv.index(entry) + 1 :]


def run(script, folder, tasks, *arguments, files=None, recorded=(), **variables):
    """The exit status, and each call of Python, a launcher or a command in `recorded`."""
    tools, record = folder / "bin", folder / "record"
    tools.mkdir(exist_ok=True)
    for name, body in (_STAND_INS | dict.fromkeys(recorded, _RECORD)).items():
        (tools / name).write_text(f"#!/bin/bash\n{body}\n")
        (tools / name).chmod(0o755)
    for name, text in {
        "job.sh": script,
        "nodes": "n0\nn1\n",
        "record": "",
        **(files or {}),
    }.items():
        (folder / name).write_text(text)
    env = {"PATH": f"{tools}:{os.defpath}", "HOME": folder, "RECORD": record, "TASKS": str(tasks)}
    env |= {"PBS_NODEFILE": folder / "nodes", "PBS_O_WORKDIR": folder}
    env |= {"PBS_JOBID": "77.server"} if "#PBS" in script else {"SLURM_JOB_ID": "77"}
    done = subprocess.run(
        ["bash", "job.sh", *arguments], cwd=folder, env=env | variables, timeout=30, check=False
    )
    calls = [call.split("\0")[:-1] for call in record.read_text().split("\2\0")[:-1]]
    return done.returncode, [Call(*call[:3], call[3:]) for call in calls]
