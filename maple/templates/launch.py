"""The lines that start a job's tasks on its nodes."""

import re
import shlex
from collections.abc import Iterator

from maple.errors import MapleError
from maple.templates.containers import container_words, image_lines
from maple.templates.environment import WIDTH, activation
from maple.templates.launchers import Task, task_for
from maple.templates.plan import Plan
from maple.templates.program import Program

_FREE_PORT = (
    """$(python -c 'import socket; s = socket.socket(); s.bind(("localhost", 0)); """
    """print(s.getsockname()[1])')"""
)
_CPU_IF_NO_GPU = [
    "# With no GPU, Accelerate keeps its ranks in step only if it is told to use the CPU.",
    "python -c 'import torch, sys; sys.exit(not torch.cuda.is_available())' ||",
    "    export ACCELERATE_USE_CPU=1",
]
_MPIEXEC = {
    "pals": ("--ppn {}", "--cpu-bind none"),
    "openmpi": ("--map-by ppr:{}:node", "--bind-to none"),
    "hydra": ('-ppn {} -f "$PBS_NODEFILE"', "-bind-to none"),
}
_TORCHRUN_MACRO = re.compile(r"\\\$\\?\$")
_DEEPSPEED_OPTIONS = (
    "autotuning bind_core_list bind_cores_to_rank enable_each_rank_log exclude force_multi help "
    "hostfile include launcher launcher_args log_level master_addr master_port module "
    "no_local_rank no_python no_ssh no_ssh_check node_rank num_accelerators num_gpus num_nodes "
    "save_pid ssh_port"
)
_SURVIVES_RESPLITTING = re.compile(r'[\w@%+=:,./${}"-]+')
_NEEDS_BATCH_SHELL = re.compile(r"(?<!\\)\$(\{?[@*#0-9]|\(|\{\w+\[)|(?<!\\)`")


def launch_lines(
    plan: Plan, program: Program, *, in_allocation: bool = False, suffix: str = ""
) -> list[str]:
    """The rendezvous and the launch, whose command ends in `suffix`, such as " || exit".

    With `in_allocation`, the lines are for a shell in an interactive job and state every count.
    """
    task = task_for(plan, program)
    lines = [*image_lines(plan), *rendezvous_lines(plan, task), *task.preparation]
    if plan.template.framework == "accelerate" and plan.placement.node_type.vendor == "any":
        lines += _CPU_IF_NO_GPU
    fan_out = fan_out_words(plan, in_allocation)
    refuse_what_would_change(plan, program, fan_out)
    starter = [*fan_out, *container_words(plan)]
    if needs_wrapper(plan, next(iter(fan_out), None)):
        lines += wrapper_lines(plan, task, starter)
    else:
        lines += inline_lines(plan, task, starter)
    return [*lines[:-1], lines[-1] + suffix]


def needs_wrapper(plan: Plan, fan_out: str | None) -> bool:
    """Hydra, which ibrun may call, needs the wrapper's trap to end the job when one task fails."""
    return fan_out == "ibrun" or (fan_out == "mpiexec" and plan.profile.launch.mpiexec == "hydra")


def refuse_what_would_change(plan: Plan, program: Program, fan_out: list[str]) -> None:
    if fan_out and ":" in program.arguments:
        raise MapleError(
            f"{fan_out[0]} reads a lone ':' as the start of another program. "
            "Join it to its option, as in --separator=:"
        )
    macro = next(filter(_TORCHRUN_MACRO.search, program.arguments), None)
    if macro and plan.template.launcher in ("torchrun", "accelerate"):
        raise MapleError(
            f"torchrun, which Accelerate also uses, turns '$$' in {macro[:60]} into '$'. "
            "Pass that text in a file, or use launcher direct."
        )
    if plan.template.launcher == "deepspeed" and (word := _lost_to_deepspeed(program)):
        raise MapleError(
            f"The deepspeed launcher takes the argument {word} for its own. "
            "Use launcher torchrun, which runs DeepSpeed programs too."
        )


def _lost_to_deepspeed(program: Program) -> str | None:
    """Its argparse drops a leading `--`, and rejects what abbreviates two of its options."""
    options = [f"--{name}" for name in _DEEPSPEED_OPTIONS.split()]
    for index, word in enumerate(program.arguments):
        if word == "--":
            return None if index else word
        name = word.lstrip("'\"").partition("=")[0]
        is_abbreviation = name.startswith("--") and name not in options
        if is_abbreviation and sum(option.startswith(name) for option in options) > 1:
            return name
    return None


def rendezvous_lines(plan: Plan, task: Task) -> list[str]:
    scheduler = plan.profile.scheduler
    values = {}
    if task.needs_address and scheduler == "slurm":
        values["MASTER_ADDR"] = '$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'
    elif task.needs_address:
        values["MASTER_ADDR"] = '$(head -n 1 "$PBS_NODEFILE")'
    if task.needs_port:
        # From the job's id, so that two jobs on a node differ; below the kernel's own range.
        derived = f"$((20000 + {plan.job_id.replace('$SLURM', 'SLURM')} % 10000))"
        values["MASTER_PORT"] = str(
            plan.spec.port or (_FREE_PORT if scheduler == "none" else derived)
        )
    assignments = [f"{name}={value}" for name, value in values.items()]
    return [*assignments, f"export {' '.join(values)}"] if values else []


def fan_out_words(plan: Plan, in_allocation: bool) -> list[str]:
    job, kind = plan.placement, plan.profile.launch.fan_out
    # The shell of an salloc session may be on the login node, and Pyxis is part of srun.
    needs_srun = kind == "srun" and (in_allocation or plan.uses_pyxis)
    if not plan.spans_nodes and not plan.is_direct and not needs_srun:
        return []
    owns_nodes = job.fills_nodes and not job.queue.shared
    binding = job.node_type.rank_binding if plan.is_direct and owns_nodes else []
    if kind == "mpiexec":
        spread, unbound = _MPIEXEC[plan.profile.launch.mpiexec]
        placing = f"-n {job.nodes * plan.tasks_per_node} {spread.format(plan.tasks_per_node)}"
        return ["mpiexec", *placing.split(), *(binding or unbound.split())]
    if kind == "ibrun":
        return ["ibrun"]
    counts = [f"--nodes={job.nodes}", f"--ntasks-per-node={plan.tasks_per_node}"]
    return [
        "srun",
        *(counts if in_allocation else []),
        *([f"--gpus-per-node={job.gpus_per_node}"] if in_allocation else []),
        # Since Slurm 22.05 a step does not inherit the job's CPU count.
        f"--cpus-per-task={plan.cpus_per_task}",
        *binding,
        "--kill-on-bad-exit=1",
        "--export=ALL",
    ]


def _in_task(plan: Plan, task: Task) -> list[str]:
    """The commands that must run in each task before its program."""
    steps = [f"{step} || exit" for step in activation(plan)] if plan.image else []
    for name, value in task.variables.items():
        if steps and steps[-1].startswith("export ") and "((" not in value:
            steps[-1] += f" {name}={value}"
        else:
            steps.append(f"export {name}={value}")
    return steps


def inline_lines(plan: Plan, task: Task, starter: list[str]) -> list[str]:
    steps = _in_task(plan, task)
    if not steps and not task.rank_flag:
        return _wrapped(starter, [task.command, *task.flags], task.program)
    if task.rank_flag:
        body, rest = f'exec {task.command} {task.rank_flag} "$@"', [task.flags, task.program]
    else:
        body, rest = 'exec "$@"', [[task.command, *task.flags], task.program]
    shell = f"bash -c {shlex.quote('; '.join([*steps, body]))} bash"
    comment = (
        "# shellcheck disable=SC2016  # single quotes: this must expand in each task, not here"
    )
    return [comment, *_wrapped(starter, [shell], *rest)]


def wrapper_lines(plan: Plan, task: Task, starter: list[str]) -> list[str]:
    """ibrun may split its arguments again, so it is given a file and only plain words."""
    head = [task.command, *filter(None, [task.rank_flag]), *task.flags]
    program = " ".join(task.program)
    is_plain = all(map(_SURVIVES_RESPLITTING.fullmatch, task.program))
    passed = is_plain or _NEEDS_BATCH_SHELL.search(re.sub(r"'[^']*'", "", program))
    body = [
        "# An MPI launcher waits for the other tasks unless the one that failed aborts them.",
        """trap 'code=$?; echo "cmd=abort exitcode=$code" >&"${PMI_FD:-2}"; exit $code' ERR""",
        *_in_task(plan, task),
        *_wrapped(head, ['"$@"'] if passed else task.program),
    ]
    names = [] if passed else sorted(set(re.findall(r"(?<!\\)\$\{?([A-Za-z_]\w*)", program)))
    end = "EOF"
    while end in program.splitlines():
        end += "_"
    return [
        *([f"export {' '.join(names)}"] if names else []),
        f'wrapper="launch-{plan.job_id}.sh"',
        f"cat > \"$wrapper\" <<'{end}'",
        *body,
        end,
        *_wrapped([*starter, 'bash "$wrapper"'], task.program if passed else []),
    ]


def _wrapped(*groups: list[str]) -> list[str]:
    """One command. If it is long, each group starts a line unless it fits on the last."""
    lines: list[str] = []
    for group in filter(None, groups):
        if lines and len(" ".join([lines[-1], *group])) > WIDTH - 2:
            lines.append("   ")
        for chunk in _options_with_values(group):
            if not lines:
                lines.append(chunk)
            elif lines[-1].strip() and len(lines[-1]) + len(chunk) > WIDTH - 3:
                lines.append(f"    {chunk}")
            else:
                lines[-1] += f" {chunk}"
    return [f"{line} \\" for line in lines[:-1]] + lines[-1:]


def _options_with_values(words: list[str]) -> Iterator[str]:
    pending = ""
    for word in words:
        if pending and not word.startswith("-"):
            yield f"{pending} {word}"
            pending = ""
            continue
        if pending:
            yield pending
        pending = word if word.startswith("-") and "=" not in word else ""
        if not pending:
            yield word
    if pending:
        yield pending
