"""Choosing the mini-app that stands in for a job's program."""

from dataclasses import dataclass
from importlib.resources import files

from maple.errors import MapleError
from maple.job import Backend, Framework, Strategy

ENTRY = "miniapp.py"
# Each rank writes a file to this folder, beside the entry file.
REPORT_FOLDER = "reports"

_ZERO = ("zero1", "zero2", "zero3")
_COMMON = ("report", "scheduler", "spawn", "devices", "model", "group")
_MODULES = {
    "pytorch": ("pytorch",),
    "deepspeed": ("deepspeed", "ops"),
    "accelerate": ("accelerate", "deepspeed", "ops"),
    "lightning": ("lightning", "pytorch", "deepspeed", "ops"),
    "3d": ("3d",),
}


@dataclass(frozen=True)
class MiniApp:
    name: str
    # To be written side by side into one folder.
    files: dict[str, str]
    entry: str
    arguments: tuple[str, ...]
    # The tensor and pipeline degrees that it will use.
    tensor_parallel: int = 1
    pipeline_parallel: int = 1


def choose(
    framework: Framework,
    strategy: Strategy,
    *,
    nodes: int,
    ranks_per_node: int,
    tensor_parallel: int | None = None,
    pipeline_parallel: int | None = None,
    backend: Backend | None = None,
    ranks_from_scheduler: bool = False,
    spawns: bool = False,
    stand_in: bool = False,
    deepspeed_config: str | None = None,
    timeout_seconds: int | None = None,
) -> MiniApp:
    """The mini-app for a run of this size. 3D degrees that are not given are chosen to fit it.

    `ranks_from_scheduler` is for a job whose own program reads Slurm's or MPI's rank variables.
    `spawns` is for one whose program starts each node's ranks itself.
    `stand_in` is for a script written for GPUs that runs on a test cluster without any.
    `deepspeed_config` is a path on the cluster. Raises MapleError if the degrees do not fit.
    """
    app = _app(framework, strategy)
    options: dict[str, object] = {"--backend": backend, "--timeout": timeout_seconds}
    degrees = (1, 1)
    if app == "3d":
        degrees = _degrees(nodes, ranks_per_node, tensor_parallel, pipeline_parallel)
        options["--tensor"], options["--pipeline"] = degrees
    if app == "lightning" or spawns:
        options |= {"--nodes": nodes, "--ranks-per-node": ranks_per_node}
    if app != "lightning" and (spawns or ranks_from_scheduler):
        options["--ranks-from"] = "spawn" if spawns else "scheduler"
    if "deepspeed" in _MODULES[app]:
        options["--deepspeed-config"] = deepspeed_config
    words = [word for flag, value in options.items() if value for word in (flag, str(value))]
    if stand_in and app == "accelerate":
        words.append("--stand-in")
    names = [ENTRY, *(f"miniapp_{module}.py" for module in (*_COMMON, *_MODULES[app]))]
    source = files("maple.miniapps")
    return MiniApp(
        "3d" if app == "3d" else f"{app}-{strategy}",
        {name: source.joinpath(name).read_text(encoding="utf-8") for name in names},
        ENTRY,
        (app, strategy, *words),
        *degrees,
    )


def _app(framework: Framework, strategy: Strategy) -> str:
    if strategy == "3d":
        return "3d"
    if framework in ("accelerate", "lightning"):
        return framework
    if strategy in _ZERO or (framework, strategy) == ("deepspeed", "ddp"):
        return "deepspeed"
    return "pytorch"


def _degrees(
    nodes: int, per_node: int, tensor: int | None, pipeline: int | None
) -> tuple[int, int]:
    ranks = nodes * per_node
    if tensor is None:
        tensor = 2 if per_node % 2 == 0 and ranks % (2 * (pipeline or 1)) == 0 else 1
    if pipeline is None:
        pipeline = 2 if ranks % (2 * tensor) == 0 else 1
    if ranks % (tensor * pipeline):
        raise MapleError(
            f"Tensor parallelism {tensor} x pipeline parallelism {pipeline} does not divide "
            f"{ranks} ranks. Change the degrees, or use a multiple of {tensor * pipeline} GPUs."
        )
    return tensor, pipeline
