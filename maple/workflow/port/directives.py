"""Carrying the user's own directives over: arrays, mail, signals, output names and requeue."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from maple.launch.script import JobScript
from maple.shell.directives import Directive
from maple.shell.quoting import quote_path
from maple.templates.directives import directive_lines
from maple.templates.plan import Plan
from maple.workflow.port.edits import Edits

_OWN = {
    "slurm": "--array --mail-user --mail-type --output --error --signal --requeue --no-requeue "
    "--open-mode --comment --dependency --begin --hold --chdir --export --input --time-min",
    "pbs": "-J -t -M -m -o -e -r -v -h -a -W -d",
}
_MAIL = {"BEGIN": "b", "END": "e", "FAIL": "a"}
_SAME_VALUE = {"--mail-user": "-M", "--output": "-o", "--error": "-e"}
_SWITCHES = {"--requeue": "-r y", "--no-requeue": "-r n", "--hold": "-h"}
_REPLACED = "replaced by the target's directives"
_SITE_BOUND = re.compile(
    r"--(reservation|nodelist|exclude|licenses|mem.*|tmp|nice|deadline|prefer|switches)|-l p?v?mem"
)
_FILES = ("--output", "--error", "--input", "-o", "-e")


@dataclass
class Header:
    lines: list[str]
    notes: list[str] = field(default_factory=list)
    # Commands that do what a directive did.
    commands: list[str] = field(default_factory=list)


def port_directives(script: JobScript, plan: Plan, edits: Edits) -> Header:
    header = Header(directive_lines(plan))
    left = []
    if shebang := re.match(r"\s*#!.*\n?", edits.source):
        edits.replace(0, shebang.end(), "", _REPLACED)
    for directive in script.directives:
        reason = _REPLACED
        if directive.ignored:
            reason = "a directive that the scheduler ignored"
        elif directive.name in _OWN[directive.scheduler].split():
            reason = _carry(directive, plan, header)
            header.notes += _folder_notes(directive, script, plan)
        elif _SITE_BOUND.fullmatch(directive.name):
            left.append(directive.name)
        edits.replace(directive.line_span.start, directive.line_span.end + 1, "", reason)
    if any(line.startswith("#PBS -e ") for line in header.lines):
        header.lines.remove("#PBS -j oe")
    if left and not script.comment:
        header.notes.append(f"These requests were the old site's, and are gone: {', '.join(left)}.")
    return header


def _folder_notes(directive: Directive, script: JobScript, plan: Plan) -> Iterator[str]:
    """A directive expands no variable, so its path cannot follow the target's scratch."""
    path, name = directive.value or "", plan.profile.name
    if directive.name not in _FILES or "/" not in path or path.startswith(("/dev/", "/tmp/")):
        return
    is_moving = not script.profile or script.profile.id != plan.profile.id
    if plan.profile.scheduler != "none" and path.startswith("/") and is_moving:
        yield f"Warning: {directive.name} still names {path[:100]}. Its folder must be on {name}."
    elif script.allocation.workdir and not path.startswith("/"):
        yield (
            f"Warning: {directive.name} {path[:100]} is now relative to the folder that you submit "
            "from, and its own folder must exist there."
        )


def _carry(directive: Directive, plan: Plan, header: Header) -> str:
    scheduler, name, value = plan.profile.scheduler, directive.name, directive.value or ""
    refused = {
        each.directive for each in plan.profile.refused_directives if each.severity == "error"
    }
    if name in ("--chdir", "-d"):
        header.commands.append(f"cd {quote_path(value)} || exit")
        return "replaced by a cd command"
    if name == "--export" and "=" not in value:
        return "the target's launch passes the environment on"
    if value != "singleton" and (name == "--dependency" or value.startswith("depend=")):
        header.notes.append(
            f"Warning: {name} {value[:80]} is gone, since it names earlier jobs. Give it again "
            "when you submit, or this job does not wait."
        )
        return "a dependency on earlier jobs"
    if scheduler == "none" or name == "-W":
        option = None
    elif scheduler == directive.scheduler and name != "-t":
        joint = "=" if scheduler == "slurm" else " "
        option = f"{name}{joint}{value}" if value else name
    else:
        option = (_to_pbs if scheduler == "pbs" else _to_slurm)(name, value, header)
    if option is None or re.split("[= ]", option)[0] in refused:
        written = f"{name} {value}".strip()[:80]
        effect = " No signal comes before the time limit, so save on a timer." * (
            name == "--signal"
        )
        header.notes.append(
            f"Warning: {written} has no equivalent on {plan.profile.name}, and is gone.{effect}"
        )
        return "a directive with no equivalent on the target"
    option = re.sub(r"^([\w-]+[= ])(.*\s.*)", r'\1"\2"', option)
    header.lines.append(f"#{'PBS' if scheduler == 'pbs' else 'SBATCH'} {option}")
    # PBS refuses an array that may not be run again.
    if option.startswith("-J ") and "#PBS -r y" not in header.lines:
        header.lines.append("#PBS -r y")
    header.lines[:] = dict.fromkeys(header.lines)
    return "replaced by the same setting in the target's directives"


def _to_pbs(name: str, value: str, header: Header) -> str | None:
    if name in ("--array", "-t"):
        return _pbs_array(value, header)
    if name == "--mail-type":
        kinds = value.upper().split(",")
        letters = [letter for kind, letter in _MAIL.items() if {kind, "ALL"} & set(kinds)]
        return (
            f"-m {''.join(sorted(letters))}" if letters else "-m n" if kinds == ["NONE"] else None
        )
    if name in ("--output", "--error") and "%" in value:
        folder = value.partition("%")[0].rpartition("/")[0] or "."
        header.notes.append(
            f"PBS has no patterns such as {value[:80]}, so it names the log in {folder}/ after the "
            "job and its id."
        )
        value = f"{folder}/"
    if name == "--export":
        return "-v " + ",".join(each for each in value.split(",") if "=" in each)
    return f"{_SAME_VALUE[name]} {value}" if name in _SAME_VALUE else _SWITCHES.get(name)


def _pbs_array(value: str, header: Header) -> str | None:
    indices, percent, limit = value.partition("%")
    if re.fullmatch(r"\d+(,\d+)+", indices):
        numbers = sorted(map(int, indices.split(",")))
        steps = {after - before for before, after in pairwise(numbers)}
        indices = f"{numbers[0]}-{numbers[-1]}:{steps.pop()}" if len(steps) == 1 else indices
    if (match := re.fullmatch(r"(\d+)-(\d+)(:\d+)?", indices)) and match[1] != match[2]:
        return f"-J {indices}{percent}{limit}"
    header.commands.append(': "${PBS_ARRAY_INDEX:?submit with qsub -v PBS_ARRAY_INDEX=N}"')
    return None


def _to_slurm(name: str, value: str, header: Header) -> str | None:
    if name in ("-J", "-t"):
        return f"--array={value}"
    if name == "-m":
        kinds = [kind for kind, letter in _MAIL.items() if letter in value]
        return f"--mail-type={','.join(kinds) or 'NONE'}"
    if name == "-v":
        return f"--export=ALL,{value}"
    if name in ("-o", "-e"):
        value = re.sub(r"\$\{?PBS_JOBID\}?", "%j", value.rpartition(":")[2])
        value = re.sub(r"\$\{?PBS_JOBNAME\}?", "%x", value).replace("^array_index^", "%a")
        value += f"%x.{name[1]}%j" if value.endswith("/") else ""
    same = {pbs: f"{slurm}={value}" for slurm, pbs in _SAME_VALUE.items()}
    switches = {pbs: slurm for slurm, pbs in _SWITCHES.items()}
    return same.get(name) or switches.get(f"{name} {value}".strip())
