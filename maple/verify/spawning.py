"""Telling a launch whose program starts its own ranks, as with `mp.spawn`."""

from collections.abc import Mapping

from maple.extract.source import read_launched
from maple.job import Framework, JobSpec
from maple.launch.layout import visible_gpus
from maple.launch.script import JobScript


def spawned_ranks(
    job: JobScript,
    spec: JobSpec,
    framework: Framework,
    files: Mapping[str, str],
    overrides: JobSpec,
) -> int | None:
    """The GPUs over which each node's one Python is to spread itself, if there are several.

    The program's code decides if it was given, and otherwise the shape of the launch.
    """
    launch = job.copies[0]
    reaches_all = launch.fan_out or (len(job.copies) == 1 and (spec.nodes or 1) == 1)
    is_once_per_node = launch.launcher == "direct" and job.layout.tasks_per_node == 1
    # Lightning starts its ranks too, and its mini-app leaves that to it.
    if not (is_once_per_node and reaches_all) or framework == "lightning":
        return None
    gpus = visible_gpus(launch, job.allocation, job.gpus_per_node) or overrides.gpus_per_node or 1
    code, env = read_launched(job, files), launch.command.env
    if code and code.rank_sources is not None:
        spawns = code.starts_own_ranks or "spawn" in code.rank_sources
    else:
        # Several tasks that are asked for and never started suggest a forgotten srun instead.
        has_idle_tasks = not launch.fan_out and (job.allocation.tasks or 1) > 1
        spawns = framework == "pytorch" and "LOCAL_RANK" not in env and not has_idle_tasks
        if job.gpus_per_node and "NODE_RANK" not in env:
            # GPUs that merely come with a whole node show no wish to use them.
            gpus = min(gpus, spec.gpus_per_node or 1)
    return gpus if spawns and gpus > 1 else None
