"""What the cluster's profile and the job's script add to a diagnosis."""

from maple.clusters.profile import NodeType, Profile, Software
from maple.job import spoken
from maple.launch.script import JobScript
from maple.launch.site import node_type

# Each may be unknown. docs/failures.md says what they hold.
FACT_NAMES = frozenset(
    {
        "account", "account_example", "arch", "backend", "cluster", "cpus", "fabric_setup",
        "fan_out", "filesystems", "gpu", "gpu_request", "gpus_per_node", "interface", "launcher",
        "multi_node", "node", "nodes", "proxy", "queue", "queue_limit", "queues", "scheduler",
        "scratch", "script", "software", "tasks_per_node", "vendor", "walltime",
        "loads_pytorch",
    }
)  # fmt: skip
Facts = dict[str, object]


def facts_of(profile: Profile | None, job: JobScript | None) -> dict[str, str]:
    facts = _of_cluster(profile, job) if profile else {}
    if job:
        facts |= {name: value for name, value in _of_job(job).items() if value}
    return {name: str(value) for name, value in facts.items() if value}


def _of_job(job: JobScript) -> Facts:
    allocation = job.allocation
    return {
        "script": "yes",
        "scheduler": allocation.scheduler,
        "account": allocation.account,
        "queue": job.queue_name,
        "nodes": allocation.nodes,
        "multi_node": allocation.nodes and ("yes" if allocation.nodes > 1 else "no"),
        "gpus_per_node": job.gpus_per_node,
        "tasks_per_node": job.layout.tasks_per_node,
        "walltime": allocation.walltime_seconds and spoken(allocation.walltime_seconds),
        "launcher": job.launch and job.launch.launcher,
    }


def _of_cluster(profile: Profile, job: JobScript | None) -> Facts:
    node = likely_node_type(profile, job)
    software, fabric = profile.software_for(node), profile.fabric
    loads = [f"module load {' '.join(software.modules)}"] if software.modules else []
    account = (job and job.allocation.account) or "PROJECT"
    limit = job and job.queue and job.queue.limit_minutes(job.allocation.nodes or 1)
    lists = [each.partition("filesystems=")[2] for each in profile.directives]
    return {
        "cluster": profile.name,
        "loads_pytorch": job and _loads_pytorch(software, job) and "yes",
        "scheduler": profile.scheduler,
        "fan_out": profile.launch.fan_out != "none" and profile.launch.fan_out,
        "account_example": profile.account_example,
        "queues": _queues(profile),
        "queue_limit": limit and spoken(limit * 60),
        "vendor": node.vendor,
        "arch": node.arch,
        "gpu": node.vendor != "any" and node.gpu,
        "gpus_per_node": node.vendor != "any" and node.gpus,
        "cpus": node.vendor != "any" and node.cpus,
        "gpu_request": _gpu_request(profile, node, job),
        "backend": node.backend,
        "interface": fabric.env.get("NCCL_SOCKET_IFNAME"),
        "fabric_setup": fabric.modules and f"module load {' '.join(fabric.modules)}",
        "software": loads and "; ".join([*software.prelude, *loads, *software.activate]),
        "scratch": profile.scratch and profile.scratch.replace("{account}", account),
        "proxy": profile.proxy,
        "filesystems": max(lists, default=None),
    }


def _loads_pytorch(software: Software, job: JobScript) -> bool:
    """Whether the script loads the centre's PyTorch modules, in any version, and keeps them."""
    loaded = set[str]()
    for command in job.trace.commands:
        verb, *names = [word.text for word in command.words[1:]] or [""]
        if command.name == "module" and not command.context.conditional:
            if verb in ("load", "add"):
                loaded.update(name.rsplit("/", 1)[0] for name in names)
            elif verb not in ("list", "use", "avail"):
                loaded.clear()
    wanted = {name.rsplit("/", 1)[0] for name in software.modules}
    is_ready = "pytorch" in software.provides and not software.activate
    return is_ready and bool(wanted) and wanted <= loaded


def likely_node_type(profile: Profile, job: JobScript | None) -> NodeType:
    """The one that the directives ask for, or else the first of the queue or the cluster."""
    if asked := job and node_type(job.allocation, profile):
        return asked[1]
    names = job.queue.node_types if job and job.queue else list(profile.node_types)
    return profile.node_types[names[0]]


def _queues(profile: Profile) -> str:
    """The queues open to all, with their limits."""
    described = []
    for name, queue in profile.queues.items():
        if queue.use == "on_request":
            continue
        minutes = max((tier.max_minutes for tier in queue.tiers), default=queue.max_minutes)
        limits = [f"{queue.min_nodes}-{queue.max_nodes} nodes"] if queue.max_nodes else []
        limits += [f"up to {spoken(minutes * 60)}"] if minutes else []
        described.append(f"{name} ({', '.join(limits)})" if limits else name)
    return ", ".join(described)


def _gpu_request(profile: Profile, node: NodeType, job: JobScript | None) -> str:
    """The site's directives that name GPUs, as far as they can be filled in."""
    own = job.queue.directives if job and job.queue else None
    count = min((job and job.gpus_per_node) or node.gpus, node.gpus)
    total = count * ((job and job.allocation.nodes) or 1)
    lines = [
        line.replace("{label}", node.label)
        .replace("{gpus_per_node}", str(count))
        .replace("{total_gpus}", str(total))
        for line in (profile.directives if own is None else own)
        if "gpu" in line or "{label}" in line
    ]
    return " ".join(line for line in lines if "{" not in line)
