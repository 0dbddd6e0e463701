"""Scheduler variables, scheduler commands and scratch paths in the user's own lines."""

import re
from collections.abc import Iterator

from maple.launch.script import JobScript
from maple.shell.predefined import VARIABLE_KINDS
from maple.shell.words import Kind
from maple.templates.plan import Plan
from maple.workflow.port.scratch import Scratch

_NAME = re.compile(r"(?<![A-Za-z0-9_])(?:SLURMD?|PBS|OMPI_COMM|PMIX?|PALS|MV2_COMM)_\w+")
_PAIRS = (
    ("SLURM_JOB_ID SLURM_JOBID", "PBS_JOBID"),
    ("SLURM_SUBMIT_DIR", "PBS_O_WORKDIR"),
    ("SLURM_SUBMIT_HOST", "PBS_O_HOST"),
    ("SLURM_JOB_NAME", "PBS_JOBNAME"),
    ("SLURM_JOB_PARTITION", "PBS_QUEUE"),
    ("SLURM_JOB_ACCOUNT", "PBS_ACCOUNT"),
    ("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX PBS_ARRAYID"),
)
# What the target may not set gets a variable of the script's own.
_OWN_NAMES = {
    "JOB_NODES": "SLURM_NNODES SLURM_JOB_NUM_NODES PBS_NUM_NODES",
    "JOB_TASKS": "SLURM_NTASKS SLURM_NPROCS PBS_NP OMPI_COMM_WORLD_SIZE PMI_SIZE",
    "JOB_TASKS_PER_NODE": "SLURM_NTASKS_PER_NODE SLURM_TASKS_PER_NODE PBS_NUM_PPN "
    "OMPI_COMM_WORLD_LOCAL_SIZE PMI_LOCAL_SIZE PALS_LOCAL_SIZE",
    "JOB_GPUS": "SLURM_GPUS PBS_NGPUS",
    "JOB_GPUS_PER_NODE": "SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE",
    "JOB_GPUS_PER_TASK": "SLURM_GPUS_PER_TASK",
    "JOB_CPUS_PER_TASK": "SLURM_CPUS_PER_TASK",
    "JOB_CPUS_PER_NODE": "SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE",
    "JOB_HOSTS": "SLURM_JOB_NODELIST SLURM_NODELIST",
    "JOB_NUMBER": "SLURM_ARRAY_JOB_ID",
    "JOB_NODEFILE": "PBS_NODEFILE",
    "JOB_TMPDIR": "SLURM_TMPDIR PBS_JOBFS",
    "HOSTNAME": "SLURMD_NODENAME",
}
_ALWAYS_SET = re.compile(
    r"SLURM(_(NNODES|JOB_NUM_NODES|(JOB_)?NODELIST|ARRAY_JOB_ID|CPUS_ON_NODE)|D_NODENAME)|PBS_NODEFILE"
)
_HOST_NAMES = (
    r"(?:/[\w/]{1,40}/)?(?:scontrol +show +hostnames?|nodeset +(?:-e|--expand)|hostlist +-e)"
    r"""(?:[ =]+(\\?"|)\\?\$(?:\w+|\{\w+(?::-)?\})\1)?"""
)
_FIRST_HOST = (
    r"scontrol +show +job\b[^|\n]{0,60}\| *(?:grep|awk|sed)[^|\n]{0,20}BatchHost"
    r"[^|)`\n]{0,60}(?:\| *(?:cut|awk|tr|sed) [^|)`\n]{0,60})*(?=[)`])"
)
_JOB_ID_AS_NUMBER = r"(?:\(\(|expr |tail -c).*SLURM_JOB_?ID|SLURM_JOB_?ID.*tail -c|JOB_?ID: +-"


class Translation:
    def __init__(self, script: JobScript, plan: Plan) -> None:
        self._script, self._plan = script, plan
        self._scheduler = plan.profile.scheduler
        self._names = self._own_names() | self._paired_names() | self._rank_names()
        self._scratch = Scratch(script, plan)

    def __call__(self, text: str) -> str:
        if self._scheduler != "slurm":
            hosts = "uniq $PBS_NODEFILE" if self._scheduler == "pbs" else "hostname"
            text = re.sub(_HOST_NAMES, hosts, text)
        if self._scheduler == "pbs":
            text = re.sub(r"\bscontrol +requeue\b", "qrerun", text)
            text = re.sub(r"""\bscancel(?= +"?\$\{?SLURM_JOB_?ID\b)""", "qdel", text)
            text = re.sub(r"""\bsbatch(?= +"?\$0\b)""", "qsub", text)
            text = re.sub(_FIRST_HOST, "head -n 1 $PBS_NODEFILE", text)
        text = self._scratch.moved(text)
        return _NAME.sub(lambda match: self._names.get(match[0], match[0]), text)

    def definitions(self, body: str) -> list[str]:
        """The lines that set the script's own variables, for those that `body` uses."""
        plan, job = self._plan, self._plan.placement
        pbs = self._scheduler == "pbs"
        values = {
            "JOB_NODES": job.nodes,
            "JOB_TASKS": job.nodes * plan.tasks_per_node,
            "JOB_TASKS_PER_NODE": plan.tasks_per_node,
            "JOB_GPUS": job.world_size,
            "JOB_GPUS_PER_NODE": job.gpus_per_node,
            "JOB_GPUS_PER_TASK": job.gpus_per_node // plan.tasks_per_node,
            "JOB_CPUS_PER_TASK": plan.cpus_per_task,
            "JOB_CPUS_PER_NODE": job.cpus_per_node,
            "JOB_HOSTS": '"$(uniq "$PBS_NODEFILE" | paste -sd,)"' if pbs else '"$HOSTNAME"',
            "JOB_TMPDIR": '"${TMPDIR:-/tmp}"',
            "JOB_NUMBER": f'"{plan.job_id}"',
            "JOB_NODEFILE": f'"$PWD/nodes-{plan.job_id}"',
        }
        used = [name for name in values if re.search(rf"\b{name}\b", body)]
        lines = [f"export {name}={values[name]}" for name in used]
        if "JOB_NODEFILE" in used:
            slurm = self._scheduler == "slurm"
            hosts = 'scontrol show hostnames "$SLURM_JOB_NODELIST"' if slurm else "hostname"
            if plan.is_direct and (self._script.allocation.tasks_per_node or 1) > 1:
                # The old file listed a node once for each of its ranks.
                hosts += f" | awk '{{for (i = 0; i < {plan.tasks_per_node}; i++) print}}'"
            lines.append(f'{hosts} > "$JOB_NODEFILE"')
        return lines

    def notes(self, body: str) -> Iterator[str]:
        code = re.sub(r"(?m)^[ \t]*#.*", "", body)
        name = self._plan.profile.name
        foreign = {
            "slurm": r"\b(?:PBS_\w+|qsub|qstat|qdel|qrerun|pbsdsh)\b",
            "pbs": r"\b(?:SLURM_\w+|srun|sbatch|scontrol|squeue|scancel|sacct|seff|ibrun)\b",
            "none": r"\b(?:(?:SLURM|PBS)_\w+|srun|sbatch|scontrol|qsub|ibrun)\b",
        }[self._scheduler]
        if self._plan.profile.launch.fan_out != "mpiexec":
            foreign += r"|\bmpi(?:run|exec)\b"
        if left := sorted(set(re.findall(foreign, code))):
            yield (
                f"Warning: your lines still use {', '.join(left[:10])}, for which Maple knows no "
                f"equivalent on {name}. Change them by hand."
            )
        if "qrerun" in code:
            yield "Warning: qrerun requeues the job, but many PBS sites keep it for operators."
        if self._scratch.is_used:
            yield f"Scratch paths lead to {self._scratch.target} on {name}. Copy your data there."
        if "JOB_TMPDIR" in code:
            yield (
                "Warning: the job's local folder is now $TMPDIR or /tmp, which may be small or "
                "held in memory."
            )
        before, now = self._script.allocation.cpus_per_task, self._plan.cpus_per_task
        if "JOB_CPUS_PER_TASK" in code and before != now:
            was = f", not {before}" if before else ""
            yield f"Your lines use the CPUs per task, which are now {now}{was}."

    def _own_names(self) -> dict[str, str]:
        names = {old: new for new, listed in _OWN_NAMES.items() for old in listed.split()}
        native = {"slurm": "SLURM", "pbs": "PBS_", "none": "-"}[self._scheduler]
        return {
            old: new
            for old, new in names.items()
            if not (old.startswith(native) and _ALWAYS_SET.fullmatch(old))
        }

    def _paired_names(self) -> dict[str, str]:
        if self._scheduler == "none":
            folders = dict.fromkeys(("SLURM_SUBMIT_DIR", "PBS_O_WORKDIR"), "PWD")
            return folders | dict.fromkeys(" ".join(_PAIRS[0]).split(), "JOB_NUMBER")
        side = int(self._scheduler == "pbs")
        names = {old: pair[side].split()[0] for pair in _PAIRS for old in " ".join(pair).split()}
        # A PBS id ends in the server's name, which arithmetic cannot take.
        if side and re.search(_JOB_ID_AS_NUMBER, self._script.source.text):
            names |= dict.fromkeys(_PAIRS[0][0].split(), "JOB_NUMBER")
        return names

    def _rank_names(self) -> dict[str, str]:
        launch = self._plan.profile.launch
        if launch.fan_out == "srun":
            new = {Kind.RANK: "SLURM_PROCID", Kind.NODE_RANK: "SLURM_NODEID"}
            new[Kind.LOCAL_RANK] = "SLURM_LOCALID"
        else:
            rank = next(iter(launch.rank_variables), "RANK")
            new = {Kind.RANK: rank, Kind.NODE_RANK: "NODE_RANK" if self._plan.is_direct else rank}
            new[Kind.LOCAL_RANK] = next(iter(launch.local_rank_variables), "LOCAL_RANK")
        native = {*launch.rank_variables, *launch.local_rank_variables}
        return {
            old: new[kind]
            for old, kind in VARIABLE_KINDS.items()
            if kind in new and old not in native
        }
