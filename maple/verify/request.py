"""What a verification asks the scheduler for: its queue, its time and its directives."""

import re
from collections.abc import Iterator
from dataclasses import replace

from maple.clusters.placement import Placement
from maple.clusters.profile import Profile
from maple.errors import MapleError, suggest
from maple.job import JobSpec, clock
from maple.launch.script import JobScript
from maple.launch.site import node_type
from maple.shell.directives import Directive, slurm_name
from maple.shell.words import Span
from maple.verify.draft import Draft, Edit
from maple.verify.shrink import Measure, Scale

_LEFT_OUT = {
    "an array": "--array -J -t",
    "a dependency or delay": "--dependency --begin --deadline --hold --wait --time-min -a -h",
    "requeueing": "--requeue --signal -r",
    "mail": "--mail-type --mail-user -m -M",
    "a redirection": "--output --error --input --open-mode -o -e",
}
_REASONS = {name: reason for reason, listed in _LEFT_OUT.items() for name in listed.split()}
# An overridden directive comes into force once the later one is gone.
_READ = (None, "overridden")
_TASKS: dict[str, Measure] = {"--ntasks": "total", "--ntasks-per-node": "per_node"}
_GPUS: dict[str, Measure] = {
    "--gpus": "total",
    "-l ngpus": "total",
    "--gpus-per-node": "per_node",
    "--gpus-per-task": "per_node",
}


def place(
    job: JobScript, profile: Profile, scale: Scale, seconds: int, queue: str | None
) -> Placement:
    """In `queue` if given, else a debug queue, else the script's own. Raises MapleError."""
    if not profile.queues:
        return Placement(profile, next(iter(profile.node_types)), None, 1, scale.per_node, seconds)
    if queue and queue not in profile.queues:
        raise MapleError(f"{profile.name} has no queue {queue}. {suggest(queue, profile.queues)}")
    own = job.queue
    found = node_type(job.allocation, profile)
    kind = found[0] if found else (own.node_types if own else [*profile.node_types])[0]
    offered = {name: each for name, each in profile.queues.items() if kind in each.node_types}
    debug = [name for name, each in offered.items() if each.debug and each.takes_batch_jobs]
    general = [name for name, each in offered.items() if each.use == "general"]
    mine = [job.queue_name] if job.queue_name in offered else []
    # A queue that Maple does not know stays in the script, so only its price is taken from here.
    if job.queue_name and not own:
        debug = []
    # GPUs that only the script's own queue made it ask for would count against another's limits.
    if own and own.must_request_all_gpus and scale.old_per_node < profile.node_types[kind].gpus:
        debug = [name for name in debug if offered[name].must_request_all_gpus]
    options = [
        _timed(Placement(profile, kind, name, scale.nodes, scale.per_node, seconds))
        for name in ([queue] if queue else [*debug, *mine, *general])
        if name in offered
    ]
    if fitting := next((option for option in options if not option.broken_limit), None):
        return fitting
    reason = options[0].broken_limit if options else f"it has no such queue for {kind} nodes"
    raise MapleError(f"{profile.name} cannot run this verification: {reason}. Name another queue.")


def _timed(option: Placement) -> Placement:
    queue = option.queue
    seconds = max(option.walltime_seconds or 0, queue.min_minutes * 60)
    limit = queue.limit_minutes(option.nodes)
    return replace(option, walltime_seconds=min(seconds, limit * 60) if limit else seconds)


def with_directives(draft: Draft, placement: Placement, scale: Scale, overrides: JobSpec) -> Draft:
    job = draft.job
    if placement.queue_name is None:
        return draft
    settings = _settings(job, placement, scale, overrides)
    gone = left_out_directives(job, scale, overrides)
    edits = []
    for each in job.directives:
        if each.ignored in _READ and each not in gone and each.value_span:
            value = settings.get(each.name) or _scaled(each, placement, scale)
            edits += [Edit(each.value_span, value)] if value != each.value else []
    for each in gone:
        is_alone = all(other in gone for other in job.directives if other.line == each.line)
        line = each.line_span._replace(end=each.line_span.end + 1)
        edits.append(Edit(line if is_alone else each.span, ""))
    added = [name for name in settings if name not in job.allocation.directives]
    lines = "".join(_line(name, settings[name], placement.profile) for name in added)
    at = draft.text.find("\n") + 1 if draft.text.startswith("#!") else 0
    return draft.edited([*edits, Edit(Span(None, at, at, 1), lines)])


def left_out_directives(job: JobScript, scale: Scale, overrides: JobSpec) -> dict[Directive, str]:
    """Each with its reason."""
    read = [each for each in job.directives if each.ignored in _READ]
    return {each: reason for each in read if (reason := _reason(each, scale, overrides))}


def array_index(job: JobScript) -> Iterator[str]:
    """Lines that make the run the array's first task."""
    if first := re.match(r"\d+", job.allocation.array or ""):
        is_slurm = job.allocation.scheduler == "slurm"
        yield (
            f"export SLURM_ARRAY_TASK_ID={first[0]} SLURM_ARRAY_JOB_ID=$SLURM_JOB_ID"
            if is_slurm
            else f"export PBS_ARRAY_INDEX={first[0]} PBS_ARRAYID={first[0]}"
        )


def _settings(
    job: JobScript, placement: Placement, scale: Scale, overrides: JobSpec
) -> dict[str, str]:
    profile, is_slurm = placement.profile, placement.profile.scheduler == "slurm"
    settings = {"--time" if is_slurm else "-l walltime": clock(placement.walltime_seconds or 0)}
    if overrides.account:
        settings["--account" if is_slurm else "-A"] = overrides.account
    if overrides.queue or job.queue or not job.queue_name:
        default = "--partition" if is_slurm else "-q"
        pattern = placement.queue.directive or profile.queue_directive or default
        option = re.split(r"[= ]", pattern)[0]
        settings[slurm_name(option) if is_slurm else option] = placement.queue_name or ""
    # With no count among the directives, the user gives it on the command line.
    if not job.allocation.nodes_stated and (scale.nodes > 1 or job.allocation.nodes is None):
        settings["--nodes" if is_slurm else "-l select"] = str(scale.nodes)
    return settings


def _line(name: str, value: str, profile: Profile) -> str:
    prefix = "#SBATCH" if profile.scheduler == "slurm" else "#PBS"
    return f"{prefix} {name}{' ' if len(name) == 2 else '='}{value}\n"


def _reason(directive: Directive, scale: Scale, overrides: JobSpec) -> str | None:
    name = directive.name
    if name == "-W" and re.search(r"depend|stage(in|out)|block", directive.value or ""):
        return "a dependency or a transfer"
    if name in ("--nodelist", "--nodefile") and scale.nodes < scale.old_nodes:
        return "it names more nodes than the run has"
    if name in ("--chdir", "-d") and overrides.workdir:
        return "another workdir was given"
    return _REASONS.get(name)


def _scaled(directive: Directive, placement: Placement, scale: Scale) -> str:
    name, value = directive.name, directive.value or ""
    # Where whole nodes must be asked for, fewer ranks still ask for every GPU.
    whole = replace(scale, per_node=scale.old_per_node)
    gpus = whole if placement.queue.must_request_all_gpus else scale

    def numbers(text: str, pattern: str, measure: Measure, by: Scale) -> str:
        return re.sub(pattern, lambda found: str(by.apply(measure, int(found[0]))), text)

    if name == "--nodes":
        return str(scale.nodes) if re.fullmatch(r"[\d,:-]+", value) else value
    if name in _TASKS:
        return numbers(value, r"^\d{1,9}$", _TASKS[name], scale)
    if name in _GPUS:
        return numbers(value, r"(?<![^:])\d{1,9}$", _GPUS[name], gpus)
    if name == "--gres":
        return ",".join(
            numbers(each, r"(?<=:)\d{1,9}$", "per_node", gpus) if "gpu" in each else each
            for each in value.split(",")
        )
    if name in ("-l select", "-l nodes"):
        if "+" in value and scale.nodes < scale.old_nodes:
            value = re.sub(r"^(\d+:)?", f"{scale.old_nodes}:", value.partition("+")[0], count=1)
        value = numbers(value, r"^\d{1,9}", "nodes", scale)
        value = numbers(value, r"(?:(?<=mpiprocs=)|(?<=ppn=))\d{1,9}", "per_node", scale)
        return numbers(value, r"(?<=gpus=)\d{1,9}", "per_node", gpus)
    return value
