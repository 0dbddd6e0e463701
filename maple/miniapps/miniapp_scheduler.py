"""Rank variables for a program that asks Slurm or MPI itself, rather than a launcher."""

from __future__ import annotations

import re
from typing import Mapping

# Slurm's come last: under mpiexec inside a Slurm job, SLURM_PROCID is the node's index.
# Horovod's are those of `horovodrun` where it runs without MPI.
_RANK = (
    "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "PMI_RANK", "HOROVOD_RANK",
    "SLURM_PROCID",
)  # fmt: skip
_LOCAL_RANK = (
    "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID",
    "MPI_LOCALRANKID", "PMI_LOCAL_RANK", "HOROVOD_LOCAL_RANK", "SLURM_LOCALID",
)  # fmt: skip
_WORLD = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "HOROVOD_SIZE", "SLURM_NTASKS")


def launcher_variables(env: Mapping[str, str]) -> dict[str, str]:
    """What torchrun would have set. A process that nothing has numbered is a world of one."""

    def first(names: tuple[str, ...], default: str) -> str:
        return next((env[name] for name in names if env.get(name)), default)

    hosts = _pbs_hosts(env)
    # Cray PALS may give only the number of ranks on this node.
    world = first(_WORLD, str(int(env.get("PALS_LOCAL_SIZE", "1")) * max(len(hosts), 1)))
    if not first(_RANK, ""):
        world = "1"
    nodes = first(("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"), "")
    head = _first_slurm_host(nodes) or (hosts[0] if hosts else "localhost")
    job = re.match(r"\d+", first(("SLURM_JOB_ID", "PBS_JOBID"), ""))
    # A lone process can take any free port.
    port = 0 if world == "1" else 20000 + (int(job.group()) % 10000 if job else 0)
    return {
        "RANK": first(_RANK, "0"),
        "LOCAL_RANK": first(_LOCAL_RANK, "0"),
        "WORLD_SIZE": world,
        "MASTER_ADDR": env.get("MASTER_ADDR") or head,
        "MASTER_PORT": env.get("MASTER_PORT") or str(port),
    }


def spawned_variables(env: Mapping[str, str], nodes: int, each: int) -> list[dict[str, str]]:
    """Those of each rank that a node's one Python starts. The script's own numbering holds."""
    own = launcher_variables(env)
    node = int(env.get("NODE_RANK") or env.get("RANK") or own["RANK"])
    return [
        dict(own, RANK=str(node * each + at), LOCAL_RANK=str(at), WORLD_SIZE=str(nodes * each))
        for at in range(each)
    ]


def _pbs_hosts(env: Mapping[str, str]) -> list[str]:
    if not env.get("PBS_NODEFILE"):
        return []
    try:
        with open(env["PBS_NODEFILE"], encoding="utf-8") as file:
            return list(dict.fromkeys(file.read().split()))
    except FileNotFoundError:
        # Some sites write the file on the first node only.
        return []


def _first_slurm_host(nodes: str) -> str:
    """nid[001-004,009],gpu7 gives nid001; scontrol is absent from containers."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]
