"""The job description that sentences and scripts are read into and scripts are written from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from maple.errors import MapleError, explain, pasted_mark

Framework = Literal["pytorch", "deepspeed", "accelerate", "lightning", "megatron"]
Strategy = Literal["ddp", "fsdp", "zero1", "zero2", "zero3", "3d"]
Launcher = Literal["torchrun", "deepspeed", "accelerate", "direct"]
Backend = Literal["nccl", "xccl", "gloo"]
# `apptainer` stands for Singularity too.
Runtime = Literal["apptainer", "shifter", "podman-hpc", "pyxis"]
# Any two settle the third.
SIZE_FIELDS = ("nodes", "gpus_per_node", "total_gpus")
# As a job's `container`, this leaves a script's own behind.
NO_CONTAINER = "none"
# The values that a request rules out, by field. `ANY` among them stands for all.
Refusals = Mapping[str, tuple[str, ...]]
ANY = "*"


def _shaped(pattern: str, wanted: str) -> AfterValidator:
    shape = re.compile(pattern, re.DOTALL)

    def validate(value: str) -> str:
        if not shape.fullmatch(value):
            raise ValueError(f"{value[:60]!r} must be {wanted}. {pasted_mark(value)}".rstrip())
        return value

    return AfterValidator(validate)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1, le=10**9)]
# Directives have no portable quoting, so what enters one is held to a safe alphabet.
Name = Annotated[
    str, _shaped(r"[\w@][\w.@+:,/-]{0,127}", "one word of letters, digits and . _ - @ + : , /")
]
Line = Annotated[str, _shaped(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,4096}", "one line of text")]
Location = Annotated[Line, _shaped(r"[^-].*", "a name or path that does not start with a dash")]
Text = Annotated[str, _shaped(r"[^\x00\r\ud800-\udfff]*", "text without NUL or carriage returns")]
MountPoint = Annotated[
    Location, _shaped(r"[^:,;]+(:[/$][^:,;]*(:r[ow])?)?", "one mount, as FOLDER[:/TARGET[:ro]]")
]
VariableName = Annotated[str, _shaped(r"[A-Za-z_][A-Za-z0-9_]*", "a shell variable name")]


class JobSpec(BaseModel):
    """A training job. None means that the field is not stated, or not yet filled in.

    In `arguments`, `env` values and paths, `$NAME` and `${NAME}` expand on the cluster and all
    else is literal. Only `before` and `after` are shell code.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    cluster: Line | None = None
    framework: Framework | None = None
    strategy: Strategy | None = None
    launcher: Launcher | None = None
    nodes: Count | None = None
    gpus_per_node: Count | None = None
    total_gpus: Count | None = None
    walltime_seconds: Count | None = None
    entrypoint: Location | None = None
    arguments: list[Text] = []
    account: Name | None = None
    queue: Name | None = None
    job_name: Line | None = None
    gpu_type: Line | None = None
    workdir: Location | None = None
    env: dict[VariableName, Text] = {}
    modules: list[Location] = []
    conda_env: Location | None = None
    venv: Location | None = None
    container: Location | None = None
    container_runtime: Runtime | None = None
    mounts: list[MountPoint] = []
    before: list[Text] = []
    after: list[Text] = []
    tensor_parallel: Count | None = None
    pipeline_parallel: Count | None = None
    backend: Backend | None = None
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "JobSpec":
        """Validate a caller's fields. Raises MapleError naming each bad one."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise MapleError(f"Bad job field. {explain(error, cls)}") from None

    def stated(self) -> dict[str, Any]:
        """The fields that hold a value."""
        return self.model_dump(exclude_defaults=True)

    def replace(self, **changes: Any) -> "JobSpec":
        """A copy with trusted changes; use `parse` for values from outside."""
        return self.model_copy(update=changes)

    @property
    def runs_module(self) -> bool:
        """Whether the entry point is a dotted module, for `python -m`, rather than a file."""
        return bool(
            self.entrypoint
            and re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", self.entrypoint)
            and not self.entrypoint.lower().endswith((".py", ".sh", ".ipynb"))
        )


class Question(BaseModel):
    """Something that only the user can settle."""

    model_config = ConfigDict(frozen=True)

    field: str
    question: str
    # The `overrides` that accept what the question proposes, if it proposes anything.
    proposal: dict[str, int | str] | None = None


@dataclass(frozen=True)
class Extraction:
    """What a text states about a job, before any default is filled in."""

    spec: JobSpec
    missing: tuple[Question, ...] = ()
    notes: tuple[str, ...] = ()
    refused: Refusals = field(default_factory=dict)


def clock(seconds: int) -> str:
    """A duration as HH:MM:SS, which both Slurm and PBS read alike."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def spoken(seconds: int) -> str:
    """A duration for a sentence, such as "1 h 30 min"."""
    parts = ((seconds // 3600, "h"), (seconds // 60 % 60, "min"), (seconds % 60, "s"))
    return " ".join(f"{amount} {unit}" for amount, unit in parts if amount) or "0 s"


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 node" or "4 processes"."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{'' if number == 1 else plural}"
