"""The edits that change a few words or lines of a script and leave the rest as it is."""

import re
from collections.abc import Callable

from maple.check import check_job_script
from maple.debug import edits as typed
from maple.shell.quoting import quote
from maple.shell.words import Span
from maple.verify.draft import Draft, Edit
from maple.workflow.repair import launch
from maple.workflow.repair.edits import AnyEdit, SwapModule
from maple.workflow.repair.modules import family_of, load_commands, loaded_by
from maple.workflow.repair.variables import (
    before_launch,
    once_before_launch,
    place_of,
    runs,
    value_of,
    with_variables,
    without_variables,
)

INTERFACES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")
_SET = r"(?m)^[ \t]*set(?: +(?:-[a-zA-Z]+|nounset|pipefail|errexit|xtrace))+(?= *(?:[#;]|$))"
_CONDA_HOOK = 'eval "$(conda shell.bash hook)"'


def edited_in_place(draft: Draft, edit: AnyEdit) -> Draft:
    """The same text if the edit is of another sort, has nothing to change or is already made.

    A module's name is taken as it stands. Raises MapleError if the script has no launch.
    """
    match edit:
        case typed.SetVariables():
            return with_variables(draft, edit.values)
        case typed.UnsetVariables():
            return without_variables(draft, edit.names)
        case typed.ChangeInterface():
            return _with_interface(draft, edit.interface)
        case typed.LoadModule():
            return with_module(draft, edit.name)
        case SwapModule():
            return _with_module_swapped(draft, edit.name, edit.to)
        case typed.SetDirective():
            return with_directive(draft, edit.name, edit.value)
        case typed.RemoveDirective():
            return _without_directive(draft, edit.name)
        case typed.ChangeBackend():
            return launch.with_backend(draft, edit.backend)
        case typed.RenameArgument():
            return launch.with_argument_renamed(draft, edit.name, edit.to)
        case typed.ChangeTasks(one_per="node"):
            return _with_task_per_node(draft)
        case typed.ChangeMaster(by="address"):
            return launch.with_numeric_master(draft)
    return _ADJUSTMENTS[edit.kind](draft) if edit.kind in _ADJUSTMENTS else draft


def with_directive(draft: Draft, name: str, value: str | None) -> Draft:
    is_slurm = draft.profile.scheduler == "slurm"
    if draft.profile.scheduler == "none" or is_slurm != name.startswith("--"):
        return draft
    if old := draft.job.allocation.directives.get(name):
        if name == "--exclude" and old.value and value:
            # The nodes that were shunned before are no better now.
            value = old.value if value in old.value.split(",") else f"{old.value},{value}"
        return draft.edited([Edit(old.value_span, value)] if old.value_span and value else [])
    setting = name if value is None else f"{name}{' ' if len(name) == 2 else '='}{value}"
    ends = [each.line_span.end for each in draft.job.directives if not each.ignored]
    at = max(ends, default=draft.text.find("\n") if draft.text.startswith("#!") else -1) + 1
    return draft.edited([Edit(_at(at), f"{'#SBATCH' if is_slurm else '#PBS'} {setting}\n")])


def _without_directive(draft: Draft, name: str) -> Draft:
    edits = []
    for each in draft.job.directives:
        if each.name == name and each.ignored in (None, "overridden"):
            is_alone = sum(other.line == each.line for other in draft.job.directives) == 1
            line = each.line_span._replace(end=each.line_span.end + 1)
            edits.append(Edit(line if is_alone else each.span, ""))
    return draft.edited(edits)


def _with_task_per_node(draft: Draft) -> Draft:
    """Where only Slurm's directives count the tasks."""
    launch, nodes = draft.launch, draft.job.allocation.nodes
    fan_out = launch.fan_out
    if launch.launcher == "direct" or not nodes or not fan_out or fan_out.name != "srun":
        return draft
    is_bound = draft.job.allocation.gpus_per_task or draft.job.allocation.cpus_per_task
    if is_bound or fan_out.options.has("--ntasks", "--ntasks-per-node"):
        return draft
    if draft.job.allocation.value("--ntasks"):
        draft = with_directive(draft, "--ntasks", str(nodes))
    return with_directive(draft, "--ntasks-per-node", "1")


def _with_interface(draft: Draft, interface: str | None) -> Draft:
    if interface is None:
        return without_variables(draft, INTERFACES[:2])
    # NCCL takes a prefix such as `hsn`, but the others need a device's whole name.
    device = interface if interface[-1].isdigit() else f"{interface}0"
    others = {name: device for name in INTERFACES[1:] if value_of(draft, name) is not None}
    return with_variables(draft, {INTERFACES[0]: interface} | others)


def with_module(draft: Draft, name: str) -> Draft:
    loaded = [word.text for word in loaded_by(draft.job)]
    if same := [each for each in loaded if family_of(each) == family_of(name)]:
        return _with_module_swapped(draft, same[-1], name)
    # After the script's own modules, so that no `module purge` undoes it.
    last = max((command.statement for command, _ in load_commands(draft.job)), default=None)
    lines = [f"module load {quote(name)} || exit"]
    if last is None or last >= draft.launch.command.statement:
        return before_launch(draft, lines)
    return draft.with_lines(last + 1, lines)


def _with_module_swapped(draft: Draft, name: str, to: str) -> Draft:
    spans = (place_of(word) for word in loaded_by(draft.job) if word.text == name)
    return draft.edited(Edit(span, quote(to)) for span in spans if span)


def _with_check_fixes(draft: Draft) -> Draft:
    return Draft(check_job_script(draft.job, draft.files).fixed(), draft.files, draft.profile)


def _in_login_shell(draft: Draft) -> Draft:
    first = draft.text.partition("\n")[0]
    if not first.startswith("#!"):
        return draft.edited([Edit(_at(0), "#!/bin/bash -l\n")])
    if not (plain := re.fullmatch(r"#! ?(?:\S*/env |\S*/)(?:ba)?sh(?: -([a-km-z]+))? *", first)):
        return draft
    return draft.edited([Edit(Span(None, 0, len(first), 1), f"#!/bin/bash -l{plain[1] or ''}")])


def _with_conda_hook(draft: Draft) -> Draft:
    for command in draft.job.trace.commands:
        activates = [word.text for word in command.words[:2]] == ["conda", "activate"]
        if activates and not runs(draft, _CONDA_HOOK, command.statement):
            return draft.with_lines(command.statement, [_CONDA_HOOK])
    return draft


def _allowing_unset(draft: Draft) -> Draft:
    edits = []
    for span in draft.find(_SET):
        line = re.sub(r" -o +nounset| -u\b", "", old := draft.job.text_at(span))
        line = re.sub(r"(?<= -)([a-z]*)u", r"\1", re.sub(r"o +nounset", "", line))
        edits += [Edit(span, re.sub(r"set *$", "set +u", line))] if line != old else []
    return draft.edited(edits)


def _in_workdir(draft: Draft) -> Draft:
    name = {"slurm": "SLURM_SUBMIT_DIR", "pbs": "PBS_O_WORKDIR"}.get(draft.profile.scheduler)
    # Slurm starts a job there unless it is told otherwise.
    is_there = draft.profile.scheduler == "slurm" and not draft.job.allocation.workdir
    if name is None or is_there or draft.launch.command.folder is not None:
        return draft
    return draft.with_lines(0, [f'cd "${name}" || exit'])


def _with_memory_unlocked(draft: Draft) -> Draft:
    return once_before_launch(draft, "ulimit -l unlimited")


def _at(position: int) -> Span:
    return Span(None, position, position, 1)


_ADJUSTMENTS: dict[str, Callable[[Draft], Draft]] = {
    "change_port": launch.with_other_port,
    "match_counts": launch.with_counts_matched,
    "pass_environment": launch.with_environment_passed,
    "login_shell": _in_login_shell,
    "initialise_conda": _with_conda_hook,
    "allow_unset": _allowing_unset,
    "enter_workdir": _in_workdir,
    "unlock_memory": _with_memory_unlocked,
    "check_fixes": _with_check_fixes,
}
