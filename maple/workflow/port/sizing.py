"""The job that a script becomes on its target, and what that changes for the training."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from maple.clusters.chain import chain_offer
from maple.clusters.fit import Misfit, size_problem
from maple.clusters.placement import Placement
from maple.clusters.profile import Profile
from maple.job import JobSpec, Refusals, counted
from maple.launch.launchers import Launch
from maple.launch.layout import VISIBILITY_VARIABLES
from maple.launch.script import JobScript
from maple.workflow.avoid import fit_avoiding, is_ruled_out


def runs_side_by_side(script: JobScript) -> bool:
    """Whether separate trainings run at once, each on some of the job's GPUs."""
    if len(script.copies) != 1:
        return False
    launches = {each.command: each for each in script.launches}
    running = None
    for command in script.trace.commands:
        if command.name == "wait":
            running = None
        elif launch := launches.get(command):
            if running and _are_rivals(running, launch):
                return True
            over_hosts = any(loop.over_hosts for loop in command.context.loops)
            running = launch if command.context.background and not over_hosts else None
    return False


def _are_rivals(first: Launch, second: Launch) -> bool:
    for name in VISIBILITY_VARIABLES:
        one, other = first.command.env.get(name), second.command.env.get(name)
        if one and other and one.text != other.text:
            return True
    are_branches = first.command.context.conditional and second.command.context.conditional
    is_same = first.program.entry.text == second.program.entry.text
    return bool(first.fan_out and second.fan_out) and is_same and not are_branches


def spawns_own_ranks(script: JobScript, source: JobSpec) -> bool:
    """Whether one Python process has all of a node's GPUs, so that the shape must not change."""
    launch = script.launch
    if runs_side_by_side(script):
        return True
    if launch is None or launch.launcher != "direct":
        return False
    if launch.fan_out is None:
        return (source.nodes or 1) == 1
    return script.layout.tasks_per_node == 1 and (source.gpus_per_node or 0) > 1


def world_size(script: JobScript, source: JobSpec) -> int | None:
    """The ranks that the source starts or, where its launch is at fault, means to start."""
    if not (source.nodes and source.gpus_per_node):
        return source.total_gpus
    gpus, layout = source.nodes * source.gpus_per_node, script.layout
    if layout.processes and layout.nodes == source.nodes and not spawns_own_ranks(script, source):
        return min(gpus, layout.processes)
    return gpus


def carried_over(script: JobScript, source: JobSpec, target: str | None) -> JobSpec:
    """What of the source's job holds on the target. Its own lines carry the rest."""
    spec = source.replace(cluster=target, env={}, modules=[], mounts=[], workdir=None)
    world, spawns = world_size(script, source), spawns_own_ranks(script, source)
    if spawns:
        # Such a program needs the directives that a launcher does: one task on each node.
        spec = spec.replace(launcher="torchrun", nodes=source.nodes or 1)
    if target and target == source.cluster:
        fits = world and source.nodes and world % source.nodes == 0
        return (
            spec.replace(gpus_per_node=world // source.nodes)
            if fits and world and source.nodes
            else spec
        )
    spec = spec.replace(account=None, queue=None, gpu_type=None, backend=None)
    if spawns:
        return spec
    return spec.replace(nodes=None, gpus_per_node=None, total_gpus=world)


def nearest_fit(
    spec: JobSpec, profile: Profile, given: Mapping[str, Any], refused: Refusals, one_process: bool
) -> tuple[JobSpec, list[str]]:
    """The job itself if a queue takes it; otherwise the nearest that one does, with a warning."""
    if size_problem(spec) or given.keys() & {"queue", "gpu_type"}:
        return spec, []
    fit = fit_avoiding(spec, profile, refused)
    if not isinstance(fit, Misfit) or is_ruled_out(fit.nearest, refused):
        return spec, []
    near = fit.nearest
    if one_process and spec.nodes == 1 and near.nodes > 1:
        # On a second node, such a program would only run a second time.
        alone = fit_avoiding(spec.replace(gpus_per_node=near.node_type.gpus), profile, refused)
        near = alone.nearest if isinstance(alone, Misfit) else alone
    advice = ""
    if (near.walltime_seconds or 0) < (spec.walltime_seconds or 0):
        offer = chain_offer(near, spec.walltime_seconds or 0)
        advice = f" The time is cut. {offer or 'Write checkpoints and resume in a further job.'}"
    fitted = spec.replace(
        nodes=near.nodes,
        gpus_per_node=near.gpus_per_node,
        total_gpus=None,
        walltime_seconds=near.walltime_seconds,
        queue=near.queue_name,
        gpu_type=near.node_type_name if near.queue_name else None,
    )
    return fitted, [f"Warning: {fit.reason} This script is the nearest that fits: {near}.{advice}"]


def world_size_notes(before: int | None, job: Placement) -> Iterator[str]:
    if before and before != job.world_size:
        yield (
            f"Warning: the world size changes from {before} to {job.world_size}. "
            f"{_effect(before, job.world_size)}"
        )


def shape_notes(source: JobSpec, world: int | None, job: Placement) -> Iterator[str]:
    if not (source.nodes and source.gpus_per_node and world == job.world_size):
        return
    if world < (held := source.nodes * source.gpus_per_node):
        yield (
            f"Warning: the source asks for {held} GPUs but starts {counted(world, 'rank')}, and "
            "this script has one GPU for each rank. Set `gpus_per_node` for more."
        )
    elif source.nodes != job.nodes:
        was = f"{counted(source.nodes, 'node')} x {counted(source.gpus_per_node, 'GPU')}"
        yield f"The {world} ranks now run on {_shape(job)}, not {was}."


def layout_notes(job: Placement) -> Iterator[str]:
    """Both layouts, where the world size leaves GPUs idle."""
    each = job.held_gpus_per_node
    if job.queue_name is None or each == job.gpus_per_node:
        return
    nodes = -(-job.world_size // each)
    full = replace(job, nodes=nodes, gpus_per_node=each)
    if full.broken_limit:
        return
    yield (
        f"{counted(job.world_size, 'rank')} on {_shape(job)} leave GPUs idle, and cost {job.cost}. "
        f"Full nodes would be {_shape(full)} = {counted(full.world_size, 'rank')}, at {full.cost}: "
        f"set nodes={nodes} and gpus_per_node={each}. {_effect(job.world_size, full.world_size)}"
    )


def _shape(job: Placement) -> str:
    return f"{counted(job.nodes, 'node')} x {counted(job.gpus_per_node, 'GPU')}"


def _effect(before: int, after: int) -> str:
    if before == after:
        return "The global batch and checkpoints stay as they are."
    return (
        f"That makes the global batch {after / before:.3g} times its size, unless you change the "
        "batch per GPU or the accumulation steps, and checkpoints sharded by rank (ZeRO, FSDP) "
        "may need converting."
    )
