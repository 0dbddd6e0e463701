"""The changes that a diagnosis may propose. None of them can hold a command."""

from functools import cache
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, TypeAdapter

from maple.config import Settings
from maple.job import Backend, Launcher, Name, VariableName

# Plain text in which only `$NAME` and `${NAME}` expand, as in a JobSpec's `env`.
Value = Annotated[
    str,
    StringConstraints(
        max_length=300, pattern=r"^(?:[A-Za-z0-9_ .,:/@+=^-]|\$[A-Za-z_]|\$\{[A-Za-z0-9_]+\})*$"
    ),
]
Flag = Annotated[str, StringConstraints(max_length=80, pattern=r"^--?[A-Za-z][A-Za-z0-9_.-]*$")]
# As `Directive.name` spells it: `--mem`, `-V` or `-l filesystems`.
DirectiveName = Annotated[str, StringConstraints(pattern=r"^(?:--[a-z-]+|-[A-Za-z]|-l [a-z_]+)$")]


class SetVariables(Settings):
    kind: Literal["set_variables"] = "set_variables"
    values: dict[VariableName, Value] = Field(min_length=1)


class UnsetVariables(Settings):
    kind: Literal["unset_variables"] = "unset_variables"
    names: list[VariableName] = Field(min_length=1)


class LoadModule(Settings):
    """Load the module that the cluster lists nearest to `name`, such as `gcc` or `cuda/12.1`."""

    kind: Literal["load_module"] = "load_module"
    name: Name


class ReplaceModule(Settings):
    """Put the nearest module that the cluster lists in place of `name`, which failed to load."""

    kind: Literal["replace_module"] = "replace_module"
    name: Name


class SetDirective(Settings):
    """With no value, the directive is a switch."""

    kind: Literal["set_directive"] = "set_directive"
    name: DirectiveName
    value: Name | None = None


class RemoveDirective(Settings):
    kind: Literal["remove_directive"] = "remove_directive"
    name: DirectiveName


class ChangePort(Settings):
    """Move the rendezvous to another port than `busy`."""

    kind: Literal["change_port"] = "change_port"
    busy: int | None = Field(default=None, ge=0, le=65535)


class ChangeMaster(Settings):
    """Point every node at the job's first node, by its name or by its IP address."""

    kind: Literal["change_master"] = "change_master"
    by: Literal["name", "address"] = "name"


class ChangeInterface(Settings):
    """Set the NCCL and Gloo interface variables; None unsets them, so that each library picks."""

    kind: Literal["change_interface"] = "change_interface"
    interface: Name | None = None


class ChangeBackend(Settings):
    kind: Literal["change_backend"] = "change_backend"
    backend: Backend


class ChangeLauncher(Settings):
    """Write the launch afresh with this launcher, started on every node, ranks numbered."""

    kind: Literal["change_launcher"] = "change_launcher"
    launcher: Launcher


class ChangeTasks(Settings):
    """Start one task for each node, or for each GPU, in the directives and the launch alike."""

    kind: Literal["change_tasks"] = "change_tasks"
    one_per: Literal["node", "gpu"]


class AddArgument(Settings):
    """The value is the user's to give: the diagnosis carries the question."""

    kind: Literal["add_argument"] = "add_argument"
    name: Flag


class RenameArgument(Settings):
    kind: Literal["rename_argument"] = "rename_argument"
    name: Flag
    to: Flag


class Adjust(Settings):
    """A change whose details follow from the script and the cluster's profile."""

    kind: Literal[
        "pass_environment",  # Let the tasks inherit the script's variables.
        "login_shell",  # Start with `#!/bin/bash -l`, so that `module` exists.
        "load_software",  # Add the profile's own PyTorch set-up.
        "initialise_conda",  # Load conda's shell hook before `conda activate`.
        "allow_unset",  # Drop `set -u`, which module and activation scripts trip over.
        "enter_workdir",  # Change to the folder that the job was submitted from.
        "fit_queue",  # Take the queue, time limit and site directives from the profile.
        "match_counts",  # Make the launch's nodes and workers those of the allocation.
        "unlock_memory",  # Add `ulimit -l unlimited`.
        "unix_line_ends",
        "resubmit",  # The script is not at fault; run it again as it is.
    ]


Edit = Annotated[
    SetVariables
    | UnsetVariables
    | LoadModule
    | ReplaceModule
    | SetDirective
    | RemoveDirective
    | ChangePort
    | ChangeMaster
    | ChangeInterface
    | ChangeBackend
    | ChangeLauncher
    | ChangeTasks
    | AddArgument
    | RenameArgument
    | Adjust,
    Field(discriminator="kind"),
]


@cache
def edit_type() -> TypeAdapter[Edit]:
    return TypeAdapter(Edit)
