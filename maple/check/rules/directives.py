"""Will the scheduler read the directives as they were meant?"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from maple.check.examples import ALONE, ONE_NODE, SOUND, pbs, slurm
from maple.check.rule import Edit, Hit, rule
from maple.check.rules.text import PASTED, has_placeholder
from maple.check.subject import QUOTED, Subject
from maple.shell.allocation import count
from maple.shell.directives import SLURM_LONG_OPTIONS, Directive
from maple.shell.words import Kind

PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS"}
SCHEDULERS = {"slurm": "Slurm", "pbs": "PBS"}

_SHAPES_JOB = re.compile(
    r"--(nodes|ntasks.*|gpus.*|gres|time|partition|account|qos|constraint)$"
    r"|-l (select|nodes|ngpus|walltime)|-[qA]$"
)
_NUMBER = r"[0-9]+"
_VALUES = {
    "--nodes": (r"[0-9]+[kKmM]?([-,:][0-9]+)*", "a number"),
    "--ntasks": (_NUMBER, "a number"),
    "--ntasks-per-node": (_NUMBER, "a number"),
    "--cpus-per-task": (_NUMBER, "a number"),
    "--time": (r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}|(?i:infinite|unlimited)|-1", "[D-]HH:MM:SS"),
    "--mem": (r"(?i)[0-9]+([kmgt]i?b?)?", "a whole number with a unit, such as 64G"),
    "-l walltime": (r"[0-9]+(:[0-9]+){0,3}(\.[0-9]+)?", "HH:MM:SS"),
}


def written(job: Subject, directive: Directive) -> str:
    text = job.script.text_at(directive.span)
    return f"-l {text}" if directive.name.startswith("-l ") else text


def _begins_option(name: str) -> bool:
    """A beginning that is ambiguous today, such as `--res`, is not so in every version."""
    known = SLURM_LONG_OPTIONS
    return name in known or any(option.startswith(name) for option in known)


def _left_over(job: Subject, each: Directive) -> Iterator[Hit]:
    """Torque, which asks for `-l nodes`, takes comments. PBS Professional and OpenPBS do not."""
    if job.allocation.value("-l nodes") and not job.profile:
        return
    if not each.name:
        message = f"`{each.value}` belongs to no option, and qsub refuses the line."
        yield Hit(each.line, message, "Remove the space before it, or quote the whole value.")
    elif re.match(r"""["']?[ \t]+#""", job.text[each.span.end : each.line_span.end]):
        message = "qsub refuses a #PBS line that ends in a comment."
        yield Hit(each.line, message, "Move the comment below the directives.")


@rule(
    "error",
    fires=[
        slurm(f"module load cuda\n#SBATCH --time=60\n{SOUND}"),
        slurm(f"# SBATCH --time=60\n{SOUND}"),
        slurm(f"  #SBATCH --time=60\n{SOUND}"),
        slurm(f"#SBACTH --time=60\n{SOUND}"),
        slurm(f"#PBS -l walltime=1:00:00\n#SBATCH -t 60\n{SOUND}"),
    ],
    silent=[
        slurm(f"##SBATCH --time=60\n{SOUND}"),
        slurm(f"# SBATCH --nodes=8\n{SOUND}"),
        slurm(f"{SOUND}\nsbatch <<EOF\n#!/bin/bash\n#SBATCH --time=60\nEOF"),
    ],
)
def ignored_directive(job: Subject) -> Iterator[Hit]:
    """A directive is misplaced or misspelt, so the scheduler takes it for a comment."""
    for each in job.script.directives:
        if not each.name or each.ignored in (None, "disabled", "overridden"):
            continue
        live, prefix = job.allocation.directives.get(each.name), PREFIXES[each.scheduler]
        start = each.line_span.start
        if job.code[start] == QUOTED or (live and live.value == each.value):
            continue
        if live and each.ignored == "spaced":
            continue
        reason, fix = {
            "after_command": ("comes after the first command", "Move it above the first command."),
            "indented": ("is indented", f"Start the line with {prefix}."),
            "spaced": ("has a space after the #", f"Write {prefix}, or #{prefix} to turn it off."),
            "misspelt": (f"does not start with {prefix}", f"Write {prefix}."),
        }.get(each.ignored or "", ("is for the other scheduler", "Translate it or remove it."))
        head = re.compile(r"[ \t]*#\w+").match(job.text, start)
        mechanical = head and each.ignored in ("indented", "misspelt") and not live
        # A space after the hash is also how people switch a directive off.
        meant = each.ignored not in ("spaced", "other_scheduler")
        yield Hit(
            each.line,
            f"The directive `{written(job, each)}` {reason}, so it is ignored.",
            fix,
            meant and not live and bool(_SHAPES_JOB.match(each.name)),
            (Edit(start, head.end(), prefix),) if head and mechanical else (),
        )


@rule(
    "warning",
    fires=[slurm(SOUND, "--nodes=4\n#SBATCH -N 2")],
    silent=[slurm(SOUND, "--nodes=2\n#SBATCH -N 2")],
)
def repeated_directive(job: Subject) -> Iterator[Hit]:
    """A directive that sizes the job is given twice, with different values."""
    for each in job.script.directives:
        last = job.allocation.directives.get(each.name)
        if each.ignored != "overridden" or not last or last.value == each.value:
            continue
        if _SHAPES_JOB.match(each.name):
            message = f"`{written(job, each)}` is overridden by `{written(job, last)}`"
            yield Hit(each.line, f"{message} on line {last.line}.", "Remove one of the two.")


@rule(
    "error",
    fires=[slurm(SOUND, "--nodes=$NODES"), slurm(SOUND, "--output=$SCRATCH/%j.out")],
    silent=[slurm(SOUND, "--nodes=2  # not $NODES"), pbs(ALONE, "-o out.$PBS_JOBID")],
)
def variable_in_directive(job: Subject) -> Iterator[Hit]:
    """A directive holds a shell variable or command, which the scheduler does not expand."""
    for each in job.allocation.directives.values():
        if re.search(r"\$(?!\{?PBS_)[\w{(]|`", each.value or ""):
            command = "sbatch" if each.scheduler == "slurm" else "qsub"
            yield Hit(
                each.line,
                f"Directives are not expanded by the shell, so `{written(job, each)}` is taken "
                "literally.",
                f"Write the value out, or pass the option to {command} on its command line.",
                bool(_SHAPES_JOB.match(each.name)) or each.name in _VALUES,
            )


@rule(
    "error",
    fires=[
        slurm(SOUND, "--gpu-per-node=4"),
        slurm(SOUND, "--nodes = 2"),
        slurm(SOUND, "--time=2h"),
        slurm(SOUND, "--nodes=2 --ntasks=16 --ntasks-per-node=4"),
        pbs(ALONE, "-l select=1 -r y  # again"),
        pbs(ALONE, "-l select=1:mem=8 GB"),
    ],
    silent=[
        slurm(SOUND, "-N2 --time 1-12 --mem=64GB  # two nodes"),
        slurm(SOUND, "--image=a:b --cluster=gpu"),
        slurm(SOUND, r"--nodes=2#two --job-name=my\ job --container-id=a"),
        pbs(ALONE, "-l select=1 -v 'NOTE=run #2'"),
        pbs(ALONE, "-l select=1 \\\n  -l walltime=1:00:00"),
    ],
)
def invalid_directive(job: Subject) -> Iterator[Hit]:
    """The scheduler will refuse a directive's name or value."""
    for each in job.script.directives:
        line, value = job.script.text_at(each.line_span), each.value or ""
        if each.ignored or "$" in line or has_placeholder(line) or PASTED.search(line):
            continue
        pattern, wanted = _VALUES.get(each.name, (".*", ""))
        if not re.fullmatch(pattern, value):
            message = f"`{written(job, each)}` is not a valid value for {each.name}."
            yield Hit(each.line, message, f"Write {wanted}, with no space around the =.")
        elif each.scheduler == "pbs":
            yield from _left_over(job, each)
        elif value in ("hetjob", "packjob"):
            continue
        elif not each.name:
            message = f"`{value}` belongs to no option, and sbatch refuses the line."
            yield Hit(each.line, message, "Quote a value with spaces; start a comment with #.")
        elif each.name.startswith("--") and not _begins_option(each.name):
            # Sites add options of their own, so only a near miss is a mistake.
            for name in get_close_matches(each.name[:60], SLURM_LONG_OPTIONS, 1, 0.88):
                edit = Edit(each.span.start, each.span.start + len(each.name), name)
                message = f"sbatch has no option {each.name}."
                yield Hit(each.line, message, f"Write {name}.", edits=(edit,))
    value_of, nodes = job.allocation.value, count(job.allocation.value("--nodes"))
    tasks, per_node = count(value_of("--ntasks")), count(value_of("--ntasks-per-node"))
    if nodes and tasks and per_node and tasks > nodes * per_node:
        message = f"--ntasks={tasks} does not fit --nodes={nodes} x --ntasks-per-node={per_node}."
        yield Hit(job.directive_line("--ntasks"), message, "Remove --ntasks.")


@rule(
    "error",
    fires=[f"# Licence\n{slurm(SOUND)}", f"#SBATCH --nodes=2\n{SOUND}"],
    silent=[slurm(SOUND), SOUND, f"#PBS -l select=1\n{ALONE}"],
)
def missing_shebang(job: Subject) -> Iterator[Hit]:
    """sbatch refuses a script whose first line does not start with `#!`."""
    if job.allocation.scheduler == "slurm" and not job.text.startswith("#!"):
        lower = re.search(r"(?m)^#![ \t]*/", job.text)
        yield Hit(
            1,
            "The first line is not a shebang, so sbatch says 'This does not look like a batch "
            "script'.",
            "Make `#!/bin/bash` the very first line.",
            # An excerpt has none, and pasting often adds blank lines.
            bool(lower and job.text[: lower.start()].strip()),
            () if lower else (Edit(0, 0, "#!/bin/bash\n"),),
        )


@rule(
    "error",
    fires=[
        pbs(SOUND),
        pbs("torchrun --nnodes=$SLURM_NNODES train.py"),
        slurm(f"cd $PBS_O_WORKDIR\n{SOUND}"),
    ],
    silent=[slurm(SOUND), slurm(f"cd ${{PBS_O_WORKDIR:-.}}\n{ALONE}", ONE_NODE)],
)
def other_scheduler(job: Subject) -> Iterator[Hit]:
    """A Slurm job uses PBS's variables, or a PBS job Slurm's variables or commands."""
    scheduler, launch = job.allocation.scheduler, job.launch
    if not scheduler or len({each.scheduler for each in job.script.directives}) > 1:
        return
    foreign = re.compile(r"\$\{?(PBS_\w+)" if scheduler == "slurm" else r"\$\{?(SLURM\w+)")
    fix = f"Use {SCHEDULERS[scheduler]}'s own, or have Maple port the whole script."
    options = launch.options.all if launch else ()
    vital = {part.text for each in options if each.value for part in each.value.parts}
    commands = [each for each in job.trace.commands if not each.context.conditional]
    seen: set[str] = set()
    texts = (job.text, *job.trace.read.values())
    if scheduler == "slurm" and not any("PBS_" in text for text in texts):
        return
    for command in commands:
        names = {command.name, *(wrapper.name for wrapper in command.wrappers)}
        for name in sorted(names & {"srun", "scontrol"} - seen) if scheduler == "pbs" else ():
            seen.add(name)
            yield Hit(command.line, f"{name} is Slurm's command, but this is a PBS job.", fix)
        if command.name in ("echo", "printf", "[", "test"):
            continue
        for part in (part for word in command.words for part in word.parts):
            if part.kind is Kind.EXTERNAL and part.text not in seen and foreign.match(part.text):
                seen.add(part.text)
                message = f"{part.text} is empty in a {SCHEDULERS[scheduler]} job."
                sure = part.text in vital and not part.assumed and not job.may_miss_settings
                yield Hit(command.line, message, fix, sure)
