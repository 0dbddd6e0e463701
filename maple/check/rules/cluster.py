"""What a cluster's profile requires, refuses and limits."""

import re
from collections.abc import Iterator

from maple.check.examples import ALONE, RANKED, SOUND, TASK_PER_GPU, TASK_PER_NODE, pbs, slurm
from maple.check.rule import Edit, Example, Hit, rule
from maple.check.rules.directives import PREFIXES, SCHEDULERS, written
from maple.check.rules.text import has_placeholder
from maple.check.subject import Subject
from maple.clusters.placement import Placement
from maple.clusters.profile import NodeType, Profile
from maple.errors import suggest
from maple.job import counted, spoken
from maple.launch import site
from maple.launch.images import VENDORS

_ACCOUNT = ("--account", "-A")
_GPU_REQUESTS = ("--gpus-per-node", "--gres", "--gpus", "--gpus-per-task", "-l select")
_QUEUE = ("--partition", "--qos", "-q")


def _on(cluster: str, options: str, body: str = SOUND) -> Example:
    return Example(slurm(body, options), cluster)


def _scheduled(job: Subject) -> Profile | None:
    """The profile, if the script has directives for its scheduler."""
    profile = job.profile
    return profile if profile and profile.scheduler == job.allocation.scheduler else None


def node_types_of(job: Subject, profile: Profile) -> dict[str, NodeType]:
    """The kinds of node that the job may get."""
    if chosen := site.node_type(job.allocation, profile):
        return dict([chosen])
    names = job.script.queue.node_types if job.script.queue else profile.node_types
    return {name: profile.node_types[name] for name in names}


def _example_of(job: Subject, profile: Profile, name: str) -> str:
    node = next(iter(node_types_of(job, profile).values()))
    known = (each for each in profile.directives if each.startswith(name))
    text = next(known, f"{name}{'=' if len(name) > 2 else ' '}VALUE").replace("{label}", node.label)
    return f"`{PREFIXES[profile.scheduler]} {re.sub(r'{.*?}', 'N', text)}`"


@rule("info", fires=[slurm(f"cd /pscratch/sd/a\n{SOUND}")], silent=[_on("delta", TASK_PER_NODE)])
def cluster_recognised(job: Subject) -> Iterator[Hit]:
    """No cluster was named, so the rules of the one that the script shows give warnings only."""
    if job.guessed and job.profile:
        message = f"This looks like a script for {job.profile.name}, whose rules were applied"
        fix = f"Name the cluster (--cluster {job.profile.id}) to get its errors as errors."
        yield Hit(1, f"{message} as warnings.", fix)


@rule(
    "error",
    fires=[_on("polaris", TASK_PER_NODE), Example(pbs(ALONE), "delta"), Example(SOUND, "polaris")],
    silent=[Example(pbs(ALONE), "polaris"), Example(ALONE, "delta")],
)
def wrong_scheduler(job: Subject) -> Iterator[Hit]:
    """The script is written for a scheduler that the cluster does not run."""
    profile, used = job.profile, job.allocation.scheduler
    if not used and job.launch and job.launch.fan_out and job.launch.fan_out.name == "srun":
        used = "slurm"
    if not profile or not used or profile.scheduler in (used, "none"):
        return
    if not any(each.scheduler == profile.scheduler for each in job.script.directives):
        yield Hit(
            job.directive_line(),
            f"The script is for {SCHEDULERS[used]}, but {profile.name} runs "
            f"{SCHEDULERS[profile.scheduler]}.",
            f"Have Maple port it to {profile.id}.",
        )


@rule(
    "warning",
    fires=[_on("perlmutter", TASK_PER_NODE)],
    silent=[_on("perlmutter", f"{TASK_PER_NODE} -A m1"), Example(SOUND, "perlmutter")],
)
def missing_account(job: Subject) -> Iterator[Hit]:
    """The cluster needs an account, and the script names none."""
    profile = _scheduled(job)
    if profile and not job.allocation.account:
        for name in set(_ACCOUNT) & set(profile.required_directives):
            yield Hit(
                job.directive_line(),
                f"The script names no account, which {profile.name} needs.",
                f"Add {_example_of(job, profile, name)}, or give it when you submit.",
            )


@rule(
    "error",
    fires=[_on("perlmutter", TASK_PER_NODE), Example(pbs(ALONE, "-l walltime=60"), "polaris")],
    silent=[_on("perlmutter", f"{TASK_PER_NODE} -C gpu"), _on("perlmutter", "--gres=gpu:4 -C gpu")],
)
def required_directive(job: Subject) -> Iterator[Hit]:
    """A directive that the cluster requires is missing."""
    if not (profile := _scheduled(job)):
        return
    for required in profile.required_directives:
        names = required.split("|")
        asks_otherwise = "--gpus" in names and job.allocation.gpus_per_node
        if required in _ACCOUNT or asks_otherwise or job.allocation.directives.keys() & names:
            continue
        shown = next((name for name in names if name.endswith("-per-node")), names[0])
        yield Hit(
            job.directive_line(),
            f"{profile.name} requires {' or '.join(names)}, which the script does not give.",
            f"Add {_example_of(job, profile, shown)}.",
        )


@rule(
    "error",
    fires=[_on("lonestar6", "-N 2 --gres=gpu:3"), Example(pbs(ALONE, "-V"), "aurora")],
    silent=[_on("delta", "-N 2 --gres=gpu:3"), Example(pbs(ALONE, "-k doe"), "aurora")],
)
def refused_directive(job: Subject) -> Iterator[Hit]:
    """The cluster rejects a directive, or advises against it."""
    if not (profile := _scheduled(job)):
        return
    for refusal in profile.refused_directives:
        each = job.allocation.directives.get(refusal.directive)
        if not each or each.value in refusal.except_values:
            continue
        rejects = refusal.severity == "error"
        alone = sum(other.line == each.line for other in job.script.directives) == 1
        removal = Edit(each.line_span.start, each.line_span.end + 1, "")
        yield Hit(
            each.line,
            f"{profile.name} {'refuses' if rejects else 'advises against'} "
            f"`{written(job, each)}`: {refusal.reason}.",
            "Remove it.",
            rejects,
            (removal,) if rejects and alone else (),
        )


@rule(
    "error",
    fires=[_on("delta", "-p gpuA100"), _on("perlmutter", "-q interactive")],
    silent=[_on("delta", "-p gpuA100x4,gpuA40x4"), _on("perlmutter", "-q realtime")],
)
def unknown_queue(job: Subject) -> Iterator[Hit]:
    """The cluster has no such queue, or it takes no batch jobs."""
    profile, asked = _scheduled(job), job.script.queue_name
    if not profile or not asked or "$" in asked or has_placeholder(asked):
        return
    line = job.directive_line(*_QUEUE)
    for name in asked.split(","):
        queue = profile.queues.get(name.partition("@")[0])
        if queue and not queue.takes_batch_jobs:
            batch = [key for key, each in profile.queues.items() if each.takes_batch_jobs]
            message = f"{profile.name}'s {name} queue is for interactive jobs only."
            yield Hit(line, message, f"Choose from: {', '.join(batch)}.")
        elif not queue and name not in profile.other_queues:
            dated = f" as of {profile.checked}" if profile.checked else ""
            message = f"{profile.name} has no queue named {name}{dated}."
            yield Hit(line, message, suggest(name[:60], profile.queues))


@rule(
    "error",
    fires=[
        _on("perlmutter", "-q debug -N 2 -t 2:00:00"),
        _on("perlmutter", "-q regular --gpus-per-node=8"),
        _on("perlmutter", "-N 2 --gpus-per-node=8"),
    ],
    silent=[_on("perlmutter", f"-q debug {TASK_PER_NODE} -t 30"), _on("perlmutter", "-q xfer")],
)
def queue_limit(job: Subject) -> Iterator[Hit]:
    """The job asks for more nodes, GPUs or time than its queue allows."""
    profile, asked, name = _scheduled(job), job.allocation, job.script.queue_name
    # A constraint that names none of the GPU node types may select other hardware.
    elsewhere = profile and asked.constraint and not site.node_type(asked, profile)
    if not profile or (name and not job.script.queue) or (elsewhere and not asked.gpus_per_node):
        return
    kinds, gpus, queue = node_types_of(job, profile), asked.gpus_per_node or 1, job.script.queue
    if not queue:
        if gpus > (most := max(kind.gpus for kind in kinds.values())) and job.stated_nodes:
            message = f"No node of {profile.name} has {gpus} GPUs."
            yield Hit(job.directive_line(*_GPU_REQUESTS), message, f"Ask for {most} per node.")
        return
    nodes, seconds = job.stated_nodes or queue.min_nodes, asked.walltime_seconds
    limits = [Placement(profile, kind, name, nodes, gpus, seconds).broken_limit for kind in kinds]
    if all(limits):
        about = ("--time", "-l walltime") if "allows" in str(limits[0]) else _QUEUE
        time = f" for {spoken(seconds)}" if seconds else ""
        size = f" x {counted(gpus, 'GPU')}" if asked.gpus_per_node else ""
        yield Hit(
            job.directive_line(*about),
            f"{counted(nodes, 'node')}{size}{time} does not fit {profile.name}: {limits[0]}.",
            f"Change the request or the queue; Maple's profile of {profile.id} lists the limits.",
            # Without a node count, a total of GPUs may be spread over several nodes.
            bool(job.stated_nodes) or "--gpus" not in asked.directives,
        )


@rule(
    "error",
    fires=[_on("perlmutter", "-q regular -C gpu -N 2 --ntasks-per-node=4 -c 128")],
    silent=[_on("perlmutter", "-q regular -C gpu -N 2 --ntasks-per-node=4 -c 32")],
)
def too_many_cpus(job: Subject) -> Iterator[Hit]:
    """The job asks for more CPUs than a node offers."""
    profile, cpus = _scheduled(job), job.allocation.cpus_per_node
    if profile and cpus and job.script.queue and job.stated_nodes:
        most = max(kind.cpus for kind in node_types_of(job, profile).values())
        if cpus > most:
            yield Hit(
                job.directive_line("--cpus-per-task", "-l select"),
                f"The job asks for {cpus} CPUs per node, and {profile.name}'s nodes offer {most}.",
                f"Ask for at most {most // (job.allocation.tasks_per_node or 1)} per task.",
                # With hardware threads switched on, a node offers twice its cores.
                cpus > 2 * most,
            )


@rule(
    "error",
    fires=[_on("bridges2", "-p GPU -N 1 --gpus=v100-32:4"), _on("delta", "-p gpuA100x4 -N 2")],
    silent=[_on("bridges2", "-p GPU -N 1 --gpus=v100-32:8"), _on("vista", "-p gh -N 2")],
)
def gpu_request(job: Subject) -> Iterator[Hit]:
    """The queue needs GPUs to be asked for, or asked for by whole nodes."""
    profile, queue, gpus = _scheduled(job), job.script.queue, job.allocation.gpus_per_node
    if not profile or not queue:
        return
    line, name = job.directive_line(*_GPU_REQUESTS), job.script.queue_name
    must_ask = any("gpus" in each for each in queue.directives or profile.directives)
    whole = sorted({kind.gpus for kind in node_types_of(job, profile).values()})
    if gpus and queue.must_request_all_gpus and job.stated_nodes and gpus < whole[0]:
        message = f"{profile.name}'s {name} queue gives whole nodes, and the job asks for {gpus}"
        fix = f"Ask for {whole[0]} GPUs per node, or use a shared queue."
        yield Hit(line, f"{message} of a node's {whole[0]} GPUs.", fix)
    elif queue.shared and must_ask and job.launch and not (gpus or job.allocation.gpus):
        yield Hit(
            line,
            f"The job asks for no GPUs, and {profile.name}'s {name} queue gives only those that "
            "are asked for.",
            "Add a GPU request, such as --gpus-per-node or ngpus.",
            not job.allocation.directives.keys() & {"--exclusive", *_GPU_REQUESTS[:-1]},
        )


@rule(
    "warning",
    fires=[_on("frontier", TASK_PER_NODE)],
    silent=[_on("frontier", TASK_PER_GPU, RANKED), _on("delta", TASK_PER_NODE)],
)
def discouraged_launcher(job: Subject) -> Iterator[Hit]:
    """The centre advises against this launcher."""
    launch, profile = job.launch, job.profile
    if not launch or not profile or job.script.comment.get("cluster") == profile.id:
        # Maple's own script says so in its notes.
        return
    if reason := profile.launch.discouraged.get(launch.launcher):
        yield Hit(
            launch.command.line,
            f"{launch.launcher} is discouraged on {profile.name}: {reason.rstrip('.')}.",
            f"Have Maple port it to {profile.id}, for the launch that the centre recommends.",
        )


@rule(
    "error",
    fires=[
        Example(f"{ALONE} --backend nccl", "aurora"),
        Example(f"{ALONE} --dist-backend=xccl", "polaris"),
        Example(f"apptainer exec --nv a.sif {ALONE}", "frontier"),
        Example(f"CUDA_VISIBLE_DEVICES=0,1,2,3 {ALONE}", "aurora"),
    ],
    silent=[Example(f"{ALONE} --backend nccl", "frontier"), f"{ALONE} --backend nccl"],
)
def wrong_gpu_vendor(job: Subject) -> Iterator[Hit]:
    """The backend, container flag or device variable is for another maker's GPUs."""
    launch, profile = job.launch, job.profile
    if not launch or not profile:
        return
    kinds = list(node_types_of(job, profile).values())
    if len({kind.vendor for kind in kinds}) > 1 or kinds[0].vendor == "any":
        return
    node, env = kinds[0], launch.command.env
    has = f"{profile.name} has {VENDORS[node.vendor]} GPUs"
    foreign = ("nccl",) if node.vendor == "intel" else ("xccl", "ccl")
    names = ("--backend", "--dist-backend", "--distributed-backend", "--ddp-backend")
    option = launch.program.option(*names)
    settings = [option and option.value, *(env[name] for name in env if name.endswith("BACKEND"))]
    for word in settings:
        if word and word.shape.lower() in foreign:
            message = f"The backend is {word.text}, but {has}, which need {node.backend}."
            yield Hit(job.line_of(word), message, f"Use {node.backend}.", not word.assumed)
    flags = {"nvidia": "--nv", "amd": "--rocm"}
    options, right = launch.container and launch.container.options, flags.get(node.vendor)
    for flag in flags.values():
        if options and flag != right and options.has(flag) and not options.has(right or ""):
            message = f"The container is started with {flag}, but {has}."
            fix = f"Use {right}." if right else "Remove it."
            yield Hit(launch.command.line, message, fix, node.vendor == "nvidia")
    if node.vendor == "intel" and (word := env.get("CUDA_VISIBLE_DEVICES")):
        message = f"CUDA_VISIBLE_DEVICES has no effect, since {has}."
        yield Hit(job.line_of(word), message, "Use ZE_AFFINITY_MASK, or remove it.", sure=False)
