"""What the user must know of a port: what was mended, what differs and what cannot move."""

import re
from collections.abc import Collection, Iterator, Sequence

from maple.check.finding import Finding
from maple.clusters.catalogue import Catalogue
from maple.job import SIZE_FIELDS, JobSpec
from maple.launch.containers import RUNTIMES
from maple.launch.images import Image
from maple.launch.layout import visible_gpus
from maple.launch.script import JobScript
from maple.templates.plan import Plan
from maple.templates.pulls import needs_converting

_ABSOLUTE = re.compile(r"""(?<![\w$}.:/~*)'"-])['"]?(/[A-Za-z][\w.+-]*/[\w./+${}-]+)""")
_EVERYWHERE = ("/dev/", "/tmp/", "/bin/", "/usr/bin/", "/proc/", "/etc/")
_CUDA_ONLY = re.compile(
    r"nvidia-smi|\bnsys\b|\bncu\b|\bnvcc\b|flash.att\w*|bitsandbytes|\bapex\b|CUDA_HOME|\bnccl\b"
)
_MAX_LISTED = 6
# Words around a script more often describe these than ask for them.
_ONLY_BY_OVERRIDE = ("strategy", "launcher", "container_runtime", "backend", "workdir")


def of_the_words(
    prose: str, spec: JobSpec, overridden: Collection[str], catalogue: Catalogue
) -> Iterator[str]:
    """How the sentences around the script were read, and what of them the port did not follow."""
    if not prose:
        return
    from maple.extract.sentence import read_sentence

    read = read_sentence(prose, catalogue)
    # A ticket's own numbers and file names would each get such a note.
    yield from (note for note in read.notes if not note.startswith("Did not use '"))
    for open_one in read.missing:
        answers = SIZE_FIELDS if open_one.field == "nodes" else (open_one.field,)
        if open_one.field != "entrypoint" and not set(answers) & set(overridden):
            yield f"Warning: unclear words around the script were not used. {open_one.question}"
    for name in (each for each in _ONLY_BY_OVERRIDE if each not in overridden):
        said, kept = getattr(read.spec, name), getattr(spec, name)
        if said and said != kept:
            yield f"The words around the script name {name} {said}. To port to that, set `{name}`."
        elif kept in read.refused.get(name, ()):
            yield f"Warning: the port keeps {name} {kept}. To change that, set `{name}`."


def mended(before: Sequence[Finding], after: Sequence[Finding]) -> Iterator[str]:
    # Idle GPUs are not mended by a port, which keeps the number of ranks.
    left = {"idle-gpus", *(finding.code for finding in after)}
    errors = [each for each in before if each.severity == "error" and each.code not in left]
    for finding in errors[:_MAX_LISTED]:
        yield f"Mended, from line {finding.line} of the source: {finding.message}"


def changed_arguments(source: JobScript, ported: JobScript) -> Iterator[str]:
    """Arguments that follow from the layout may come out differently."""
    if not (source.launch and ported.launch):
        return
    old, new = source.launch.program.arguments, ported.launch.program.arguments
    if len(old) != len(new):
        yield f"Warning: the program had {len(old)} arguments and now has {len(new)}. Compare them."
        return
    changes = []
    for at, (was, now) in enumerate(zip(old, new, strict=True)):
        if was.known and now.known and was.text != now.text:
            option = old[at - 1].text[:40] if at and "=" not in was.text else ""
            changes.append(f"{option} {was.text[:60]} is now {now.text[:60]}".strip())
    if changes:
        yield f"Warning: these arguments follow the target: {'; '.join(changes[:_MAX_LISTED])}."


def cannot_move(script: JobScript, source: JobSpec, plan: Plan, body: str) -> Iterator[str]:
    code = re.sub(r"(?m)^[ \t]*#.*", "", body)
    yield from _left_behind(script, source, plan, code)
    yield from _other_runtimes(plan, code)
    yield from _other_hardware(plan, code)
    yield from _other_tasks(script, plan)
    yield from _other_files(script)


def _left_behind(script: JobScript, source: JobSpec, plan: Plan, code: str) -> Iterator[str]:
    name, node = plan.profile.name, plan.placement.node_type
    paths = [
        path[:100]
        for path in dict.fromkeys(_ABSOLUTE.findall(code))
        if not path.startswith(_EVERYWHERE) and path in script.source.text
    ]
    paths += dict.fromkeys(re.findall(r"\$\{?(?:WORK|CFS|PROJECT|STORE)\b\}?", code))
    if paths:
        yield f"Warning: check that these paths exist on {name}: {', '.join(paths[:_MAX_LISTED])}."
    kinds = {"conda environment": source.conda_env, "venv": source.venv}
    image = Image(source.container or "")
    if image.form in ("sif", "squashfs") and not needs_converting(plan.containers, image):
        kinds["image"] = source.container
    for kind, own in kinds.items():
        if own and own in (plan.spec.conda_env, plan.spec.venv, plan.spec.container):
            where = f"{name} or in the image" if plan.spec.container and kind != "image" else name
            yield (
                f"Warning: the {kind} {own[:100]} must exist on {where}, built "
                f"for {node.arch} and {node.gpu} GPUs."
            )
    if source.modules:
        yield (
            f"The old modules are gone: {', '.join(source.modules[:12])[:400]}. If your code needs "
            f"one, find its name on {name} and set `modules`."
        )


def _other_runtimes(plan: Plan, code: str) -> Iterator[str]:
    offered = {each.family for each in plan.profile.containers.offered}
    used = re.findall(r"(?<![^\s;&|(])([a-z-]+) +(?=[a-z-])", code)
    if left := sorted({name for name in used if RUNTIMES.get(name, "") not in ("", *offered)}):
        yield (
            f"Warning: your lines still use {', '.join(left)}, which Maple does not know on "
            f"{plan.profile.name}. Change them by hand."
        )


def _other_hardware(plan: Plan, code: str) -> Iterator[str]:
    name, node = plan.profile.name, plan.placement.node_type
    if node.vendor in ("intel", "amd"):
        found = set(_CUDA_ONLY.findall(code)) - ({"nccl"} if node.vendor == "amd" else set())
        if found:
            used = ", ".join(sorted(found))
            yield f"Warning: {node.gpu} GPUs have no CUDA, and the script uses {used}."
    wrong = "cuda" if node.vendor == "intel" else "xpu"
    if named := re.search(rf"(?i)[\w.-]*(?:device|accelerator)[ =]+[\"']?{wrong}\b", code):
        yield f"Warning: `{named[0][-60:]}` names a device that {name} lacks. Use {node.device}."
    if "affinity" in code:
        yield "Warning: a script that binds ranks to GPUs or cores fits the old nodes. Check it."


def _other_tasks(script: JobScript, plan: Plan) -> Iterator[str]:
    launch, starter = script.launch, plan.profile.launch.fan_out
    if launch and launch.launcher == "direct" and launch.fan_out and launch.fan_out.name != starter:
        yield (
            f"Warning: {starter} now starts the tasks, not {launch.fan_out.name}. A program that "
            "reads SLURM_PROCID or an MPI launcher's variables itself must read the ones that "
            "this script exports; Horovod and mpi4py must be built for this MPI."
        )
    if (
        launch
        and launch.launcher == "direct"
        and launch.fan_out
        and plan.placement.gpus_per_node > 1
    ):
        seen = visible_gpus(launch, script.allocation, script.gpus_per_node)
        if seen == 1:
            yield (
                "Warning: each task saw one GPU, and now sees all of its node's. The program "
                "must pick its own by LOCAL_RANK, not take device 0."
            )


def _other_files(script: JobScript) -> Iterator[str]:
    unread = [each.name[:80] for each in script.trace.unread if each.role != "config"]
    scripts = [
        each
        for each in dict.fromkeys([*unread, *script.trace.read])
        if not re.search(r"activate$|conda\.sh$|\.(json|ya?ml)$", each)
    ]
    if scripts:
        yield f"Warning: look for the old site's settings in {', '.join(scripts[:_MAX_LISTED])}."
