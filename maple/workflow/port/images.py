"""Which image a ported job runs in, if any, and what becomes of the lines that pulled it."""

from collections.abc import Iterator, Mapping
from typing import Any

from maple.clusters.fit import Misfit, size_problem
from maple.clusters.profile import NodeType, Profile
from maple.job import NO_CONTAINER, JobSpec, Refusals
from maple.launch import site
from maple.launch.containers import Container, pulled_from, pullings, read_container
from maple.launch.images import VENDORS, Image
from maple.launch.script import JobScript
from maple.templates.container_advice import NATIVE_OFFER
from maple.templates.plan import Plan
from maple.templates.pulls import IMAGE_VARIABLE, can_take, needs_converting, runtime_for
from maple.workflow.avoid import fit_avoiding
from maple.workflow.port.edits import Edits

_OLD_PULL = "replaced: the notes say how the target gets the image"


def with_usable_image(
    script: JobScript, spec: JobSpec, profile: Profile, given: Mapping[str, Any], refused: Refusals
) -> tuple[JobSpec, list[str]]:
    """The job with the form of its image that the target can run, or with none if there is none."""
    if not spec.container and "container_runtime" not in given:
        return spec.replace(container_runtime=None), []
    fit = None if size_problem(spec) else fit_avoiding(spec, profile, refused)
    is_moving = not script.profile or script.profile.id != profile.id
    if not (spec.container and fit and is_moving) or "container" in given:
        return spec, []
    node = (fit.nearest if isinstance(fit, Misfit) else fit).node_type
    image, notes = Image(spec.container), []
    old = read_container(script, script.launch.command) if script.launch else None
    pulled = old and old.image and pulled_from(script, old.image)
    origin = pulled.text if pulled else image.origin
    ran_on = _old_nodes(script) if image.form != "registry" else None
    containers = runtime_for(profile, image, spec.container_runtime)
    opens = can_take(containers, image) and not needs_converting(containers, image)
    is_whole = image.form == "sif" or containers.family == "pyxis"
    if origin and not (opens and is_whole and (ran_on or node).arch == node.arch):
        told = "The script makes it from" if pulled else "By its name, it is a copy of"
        notes.append(
            f"Warning: {image.text[:150]} does not suit {profile.name}. {told} {origin[:150]}, so "
            "this script uses that. Anything that you added to the file is not in it."
        )
        spec, image, ran_on = spec.replace(container=origin), Image(origin), None
    why = Image(origin or image.text).misfit(node)
    if not why and ran_on and ran_on.arch != node.arch and node.vendor != "any":
        why = f"it ran on {ran_on.arch} CPUs, and the nodes are {node.arch}"
    if not why and not can_take(runtime_for(profile, image), image):
        why = "Shifter takes images only from a registry"
    if why:
        native = spec.replace(container=None, container_runtime=None, venv=None, conda_env=None)
        return native, [
            f"Warning: {image.text[:150]} cannot run on {profile.name}: {why}. This script uses "
            f"the cluster's own Python instead. {NATIVE_OFFER}; then port again. Or set "
            "`container` to an image that fits."
        ]
    return spec, [*notes, *_other_gpus(script, old, image, node, profile)]


def _old_nodes(script: JobScript) -> NodeType | None:
    profile = script.profile
    if not profile or profile.scheduler == "none":
        return None
    if found := site.node_type(script.allocation, profile):
        return found[1]
    kinds = list(profile.node_types.values())
    return kinds[0] if len({(each.vendor, each.arch) for each in kinds}) == 1 else None


def _other_gpus(
    script: JobScript, old: Container | None, image: Image, node: NodeType, profile: Profile
) -> Iterator[str]:
    flags = {each.name for each in old.others} if old else set()
    by_flag = "amd" if "--rocm" in flags else "nvidia" if flags & {"--nv", "--gpu"} else None
    ran_on = _old_nodes(script)
    vendor = by_flag or (ran_on.vendor if ran_on else None)
    if vendor in VENDORS and node.vendor not in (vendor, "any") and not image.vendor:
        yield (
            f"Warning: {image.text[:150]} ran on {VENDORS[vendor]} GPUs, so it most likely cannot "
            f"run on {profile.name}'s, which are {VENDORS[node.vendor]}'s. "
            f"{NATIVE_OFFER}; then port with container={NO_CONTAINER}."
        )


def drop_old_pulls(script: JobScript, source: JobSpec, plan: Plan, edits: Edits) -> None:
    """A pull stays only where the same program makes the file that the job still runs."""
    for each in pullings(script):
        stays = plan.image == source.container and each.command.name == plan.containers.runtime
        span = each.command.span
        if not span or span.file or (stays and not script.comment):
            continue
        statement = script.trace.statements[each.command.statement]
        fellows = {c.name for c in script.trace.commands if c.statement == statement.index}
        if fellows <= {each.command.name, "[", "[[", "test", "mkdir", "echo", "exit"}:
            edits.drop(statement.span.start, statement.span.end, _OLD_PULL)
        elif plan.image == source.container and plan.containers.family == "apptainer":
            name = each.command.words[0].span
            if name and each.command.name in ("apptainer", "singularity"):
                edits.replace(name.start, name.end, plan.containers.runtime, _OLD_PULL)
        else:
            edits.replace(span.start, span.end, ":", _OLD_PULL)
    for each_set in script.trace.assignments if script.comment else ():
        if each_set.name == IMAGE_VARIABLE and each_set.span and not each_set.span.file:
            edits.drop(each_set.span.start, each_set.span.end, _OLD_PULL)
