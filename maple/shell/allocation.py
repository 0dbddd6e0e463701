"""What a script's directives ask the scheduler for."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from maple.shell.directives import BatchSystem, Directive

# What a part of a heterogeneous job takes over from those before it.
_PROPAGATED = ("--account", "--chdir", "--job-name", "--qos", "--time")


class Allocation(NamedTuple):
    """None means that the directives do not settle it."""

    scheduler: BatchSystem | None = None
    nodes: int | None = None
    # False where `nodes` is only the scheduler's default, which the command line may override.
    nodes_stated: bool = False
    # As stated, or as they follow from one another. Under PBS, the lines of the node file.
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    cpus_per_node: int | None = None
    gpus: int | None = None
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    gpu_type: str | None = None
    walltime_seconds: int | None = None
    account: str | None = None
    # Slurm's partition or the PBS queue.
    partition: str | None = None
    qos: str | None = None
    constraint: str | None = None
    job_name: str | None = None
    workdir: str | None = None
    array: str | None = None
    # The directives in force, by canonical name.
    directives: Mapping[str, Directive] = {}
    # The resources of the first PBS chunk, such as {"ncpus": "32", "system": "polaris"}.
    chunk: Mapping[str, str] = {}
    # The parts of a heterogeneous Slurm job; all else here describes the first that has GPUs.
    components: int = 1

    def value(self, name: str) -> str | None:
        directive = self.directives.get(name)
        return directive.value if directive else None


def summarise(directives: Sequence[Directive]) -> Allocation:
    live = [each for each in directives if each.name and not each.ignored]
    if not live:
        return Allocation()
    with_gpus = [
        each
        for each in live
        if "--gpus" in each.name or (gres_gpus(each.value)[1] and each.name == "--gres")
    ]
    chosen = (with_gpus or live)[0].component
    in_force = {
        each.name: each
        for each in live
        if each.component == chosen or (each.component < chosen and each.name in _PROPAGATED)
    }
    given = Allocation(live[0].scheduler, directives=in_force, components=live[-1].component + 1)
    return _slurm(given) if given.scheduler == "slurm" else _pbs(given)


def count(text: str | None) -> int | None:
    """A positive whole number, or None."""
    return int(text) or None if text and re.fullmatch(r"[0-9]{1,9}", text) else None


def least(text: str | None) -> int | None:
    """The lower end of a count that may be a range, such as `2-4`."""
    return count(re.split(r"[-,:]", text)[0]) if text else None


def times(left: int | None, right: int | None) -> int | None:
    return left * right if left and right else None


def share(total: int | None, among: int | None) -> int | None:
    """The most that one gets when `total` is spread evenly."""
    return -(-total // among) if total and among else None


def slurm_seconds(text: str) -> int | None:
    """From minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not re.fullmatch(r"([0-9]{1,6}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2}", text):
        return None
    days, _, clock = text.rpartition("-")
    fields = [int(number) for number in clock.split(":")]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(map(int.__mul__, fields, units)) or None


def pbs_seconds(text: str) -> int | None:
    """From [[[D:]H:]M:]S[.ms]."""
    if not re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){0,3}(\.[0-9]+)?", text):
        return None
    fields = [int(number) for number in reversed(text.partition(".")[0].split(":"))]
    return sum(map(int.__mul__, fields, (1, 60, 3600, 86400))) or None


def typed_count(text: str | None) -> tuple[str | None, int | None]:
    """From `[type:]number`, or a list of those."""
    entries = [entry.rpartition(":") for entry in (text or "").split(",")]
    return entries[0][0] or None, sum(count(entry[2]) or 0 for entry in entries) or None


def gres_gpus(text: str | None) -> tuple[str | None, int | None]:
    """The GPUs in a list of generic resources such as `gpu:a100:4,nvme:200`."""
    gpu_type, total = None, 0
    for entry in (text or "").split(","):
        name, *rest = re.split(r"[:=]", re.sub(r"^gres[:/]", "", entry))
        if name in ("gpu", "dcu"):
            if rest and not rest[0].isdigit() and re.fullmatch(r"[\w.-]+", rest[0]):
                gpu_type, rest = gpu_type or rest[0], rest[1:]
            total += (count(rest[0]) or 0) if rest else 1
    return gpu_type, total or None


def _slurm(given: Allocation) -> Allocation:
    value = given.value
    nodes, tasks = least(value("--nodes")), count(value("--ntasks"))
    per_node = count(value("--ntasks-per-node"))
    gres_type, gres = gres_gpus(value("--gres"))
    node_type, gpus_per_node = typed_count(value("--gpus-per-node"))
    task_type, gpus_per_task = typed_count(value("--gpus-per-task"))
    job_type, gpus = typed_count(value("--gpus"))
    gpus_per_node = gpus_per_node or gres
    gpus_per_task = gpus_per_task or gres_gpus(value("--tres-per-task"))[1]
    nodes = nodes or share(tasks, per_node) or share(gpus, gpus_per_node)
    stated = nodes is not None
    if not stated and "--nodes" not in given.directives:
        fits_one = (tasks or 1) == 1 or (gpus_per_node is not None and tasks == gpus_per_node)
        nodes = 1 if fits_one and (gpus or 0) <= 8 else None
    per_gpu = count(value("--ntasks-per-gpu"))
    tasks = tasks or times(nodes, per_node) or times(gpus or times(nodes, gpus_per_node), per_gpu)
    if not tasks and gpus and gpus_per_task:
        tasks = share(gpus, gpus_per_task)
    per_node = share(tasks, nodes) or per_node
    gpus_per_node = gpus_per_node or share(gpus, nodes)
    gpus_per_node = gpus_per_node or times(gpus_per_task, per_node or (None if tasks else 1))
    cpus_per_task = count(value("--cpus-per-task"))
    return given._replace(
        nodes=nodes,
        nodes_stated=stated,
        tasks=tasks,
        tasks_per_node=per_node,
        cpus_per_task=cpus_per_task,
        cpus_per_node=times(cpus_per_task, per_node or (None if tasks else 1))
        or times(count(value("--cpus-per-gpu")), gpus_per_node),
        gpus=gpus or times(tasks, gpus_per_task) or times(nodes, gpus_per_node),
        gpus_per_node=gpus_per_node,
        gpus_per_task=gpus_per_task,
        gpu_type=gres_type or node_type or task_type or job_type,
        walltime_seconds=slurm_seconds(value("--time") or ""),
        account=value("--account"),
        partition=value("--partition"),
        qos=value("--qos"),
        constraint=value("--constraint"),
        job_name=value("--job-name"),
        workdir=value("--chdir"),
        array=value("--array"),
    )


def _chunks(text: str, torque: bool) -> list[tuple[int | None, dict[str, str]]]:
    chunks = []
    for chunk in text.split("+"):
        fields = chunk.split(":")
        resources = {key: value for key, _, value in (each.partition("=") for each in fields)}
        resources.pop(fields[0], None)
        # A chunk without a number is one chunk; in Torque, one named host.
        lone = "=" in fields[0] or (torque and re.fullmatch(r"[a-z][\w.-]*", fields[0]))
        chunks.append((1 if lone else count(fields[0]), resources))
    return chunks


def _pbs(given: Allocation) -> Allocation:
    value = given.value
    request = value("-l select") or value("-l nodes")
    chunks = _chunks(request or "1", torque=not value("-l select"))
    sizes = [size for size, _ in chunks if size]
    nodes = sum(sizes) if len(sizes) == len(chunks) else None
    chunk = chunks[0][1]
    per_node = count(chunk.get("mpiprocs") or chunk.get("ppn")) or 1
    gpus_per_node = count(chunk.get("ngpus") or chunk.get("gpus"))
    gpus = count(value("-l ngpus") or value("-l gpus"))
    if not request and (gpus or 0) > 8:
        nodes = None
    gpus_per_node = gpus_per_node or share(gpus, nodes)
    type_keys = ("gpu_type", "gpu_model", "gputype", "gpumodel")
    types = (chunk.get(key) or value(f"-l {key}") for key in type_keys)
    return given._replace(
        nodes=nodes,
        nodes_stated=bool(request and nodes),
        tasks=times(nodes, per_node),
        tasks_per_node=per_node,
        cpus_per_task=count(chunk.get("ompthreads")),
        cpus_per_node=count(chunk.get("ncpus") or chunk.get("ppn"))
        or share(count(value("-l ncpus")), nodes),
        gpus=gpus or times(nodes, gpus_per_node),
        gpus_per_node=gpus_per_node,
        gpu_type=next(filter(None, types), None),
        walltime_seconds=pbs_seconds(value("-l walltime") or ""),
        account=value("-A") or value("-P"),
        partition=value("-q"),
        job_name=value("-N"),
        workdir=value("-d"),
        array=value("-J") or value("-t"),
        chunk=chunk,
    )
