"""Does the training run, from the right folder, and does its failure show?"""

import re
from collections.abc import Iterator

from maple.check.examples import ALONE, SOUND, pbs, slurm
from maple.check.rule import Edit, Example, Hit, rule
from maple.check.subject import Subject, lineage
from maple.shell.trace import Command

_BRIEF = ("echo", "printf", "date", "exit", "conda", "deactivate", "cd", "export", "disown")


def _commands_after(job: Subject, command: Command) -> list[Command]:
    return [
        each
        for each in job.trace.commands
        if each.statement > command.statement and not each.context.substituted
    ]


@rule(
    "warning",
    fires=[slurm("module load cuda"), slurm("srun ./run.sh")],
    silent=[slurm(SOUND), Example(slurm("srun ./run.sh"), files={"run.sh": ALONE})],
)
def no_training_command(job: Subject) -> Iterator[Hit]:
    """No Python program or launcher was found, so the launch was not checked."""
    if not job.launch:
        yield Hit(
            1,
            "No training command was found, so only the directives and the text were checked.",
            "Add the command that trains, or pass the file that holds it along with the script.",
        )


@rule(
    "info",
    fires=[slurm(f"source setup.sh\n{SOUND}"), slurm(f"{SOUND} --deepspeed ds.json")],
    silent=[
        slurm(f"source venv/bin/activate\n{SOUND}"),
        Example(slurm(f"source setup.sh\n{SOUND}"), files={"setup.sh": "module load cuda"}),
    ],
)
def file_not_read(job: Subject) -> Iterator[Hit]:
    """A sourced file, wrapper or config was not available, so it was not checked."""
    for each in job.unread:
        message = f"{each.name} was not read, so what it sets or starts was not checked."
        yield Hit(each.line, message, "Put it beside the script, or pass it in `files`.")


@rule(
    "warning",
    fires=[slurm(SOUND, "--nodes=1\n#SBATCH hetjob\n#SBATCH --nodes=2"), "x='eval $x'; eval $x"],
    silent=[slurm(SOUND)],
)
def partly_read(job: Subject) -> Iterator[Hit]:
    """The job is heterogeneous, or too long or deeply nested to follow to its end."""
    if job.allocation.components > 1:
        message = "This is a heterogeneous job, so its launch was not checked against its size."
        yield Hit(job.directive_line(), message, "Check each component as a job of its own.")
    if job.trace.truncated:
        line = job.trace.commands[-1].line if job.trace.commands else 1
        message = "Maple reached its limit of evaluation, so part of the script was not checked."
        yield Hit(line, message, "Check the launch in a shorter script.")


@rule(
    "warning",
    fires=[slurm(f"{SOUND}\necho done"), slurm(f"set -e\n{SOUND} | tee log")],
    silent=[
        slurm(f"set -e\n{SOUND}\necho done"),
        slurm(f"{SOUND} || exit\necho done"),
        slurm(f"{SOUND}\ncode=$?\necho done\nexit $code"),
        slurm(f"set -o pipefail\n{SOUND} | tee log"),
    ],
)
def failure_masked(job: Subject) -> Iterator[Hit]:
    """A later command or a pipe hides the training's exit status."""
    if not job.launch or not job.allocation.scheduler:
        return
    command = list(lineage(job.launch))[-1]
    context, later = command.context, _commands_after(job, command)
    rest = job.text[job.trace.spans[command.statement].start :]
    if context.background or re.search(r"\$\?|PIPESTATUS", rest):
        return
    stops = command.errexit or context.tested or command.replaces_shell
    outcome = "so a failed run is recorded as a success."
    if context.piped and not command.pipefail:
        message = f"The pipe's exit status is that of its last command, {outcome}"
        yield Hit(command.line, message, "Add `set -o pipefail` before it.")
    elif later and not stops and [word.shape for word in later[0].words] != ["exit"]:
        message = f"The job's exit status is that of `{later[-1].name}`, {outcome}"
        fix = f"End the training command on line {command.line} with `|| exit`."
        yield Hit(later[-1].line, message, fix)


@rule(
    "error",
    fires=[slurm(f"{SOUND} &"), slurm(f"nohup {SOUND} > log &\necho started")],
    silent=[slurm(f"{SOUND} &\nwait"), f"{ALONE} &"],
)
def background_not_awaited(job: Subject) -> Iterator[Hit]:
    """The training runs in the background, and the job ends without waiting for it."""
    copies = job.script.copies
    if not job.allocation.scheduler or not copies or job.trace.truncated:
        return
    if not all(each.command.context.background for each in copies):
        return
    commands = job.trace.commands
    later = commands[commands.index(copies[-1].command) + 1 :]
    if re.search(r"\bwait\b", job.code) or any(each.name == "wait" for each in later):
        return
    lasting = [each for each in later if not each.context.background and each.name not in _BRIEF]
    if not any(each.command in lasting for each in job.script.launches):
        yield Hit(
            copies[-1].command.line,
            "The training is started in the background with &, and nothing waits for it. The job "
            "ends with the script, which kills it.",
            'Remove the &, or end the script with `wait "$!"`.',
            job.settled and not lasting,
        )


@rule(
    "warning",
    fires=[pbs(ALONE)],
    silent=[pbs(f"cd $PBS_O_WORKDIR\n{ALONE}"), pbs("python /work/train.py"), slurm(SOUND)],
)
def pbs_starts_at_home(job: Subject) -> Iterator[Hit]:
    """A PBS job names its program by a relative path without changing folder."""
    launch, given = job.launch, job.allocation.directives
    if not launch or job.allocation.scheduler != "pbs" or job.may_miss_settings:
        return
    if launch.command.folder or launch.program.is_module or given.keys() & {"-d", "-l wd"}:
        return
    if re.match(r"[\w.]", launch.program.entry.shape) and launch.program.entry.shape.endswith("py"):
        start = job.text.rfind("\n", 0, job.trace.spans[0].start) + 1
        yield Hit(
            launch.command.line,
            f"PBS starts a job in your home folder, so {launch.program.entry.text} is looked for "
            "there and not where you submit.",
            'Add `cd "$PBS_O_WORKDIR" || exit` after the directives.',
            edits=(Edit(start, start, 'cd "$PBS_O_WORKDIR" || exit\n'),),
        )
