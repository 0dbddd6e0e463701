"""The list of commands. Only the one that runs is imported and has its options built."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from maple.errors import MapleError

# In the order of the help, each with its module. That has a function of the command's name, or
# else a group of commands named `app`.
COMMANDS = {
    "script": "script",
    "check": "check",
    "port": "port",
    "compare": "compare",
    "push": "transfer",
    "pull": "transfer",
    "env": "environment",
    "download": "environment",
    "verify": "verify",
    "submit": "submit",
    "approve": "verify",
    "diagnose": "diagnose",
    "chat": "chat",
    "runs": "runs",
    "watch": "runs",
    "cancel": "runs",
    "history": "history",
    "learnt": "learnt",
    "login": "login",
    "install": "install",
    "clusters": "clusters",
    "doctor": "doctor",
    "templates": "clusters",
    "docs": "docs",
    "serve": "serve",
    "ticket": "ticket",
}


class Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _OnDemand()  # type: ignore[assignment]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [*args[1:], "--help"] if args[:1] == ["help"] else args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # By its name, since Typer's versions keep that class in different places.
            if type(error).__name__ == "NoSuchOption" and ctx.invoked_subcommand == "script":
                raise MapleError(
                    f"`maple script` has no option {vars(error)['option_name']}. If it is your "
                    "program's, put the whole request in quotes. `maple script -h` lists Maple's."
                ) from None
            raise


class _OnDemand(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _built(name, COMMANDS[name])

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


@cache
def _built(name: str, module_name: str) -> Any:
    module = import_module(f"{__package__}.{module_name}")
    holder = typer.Typer(rich_markup_mode=None)
    if function := getattr(module, name, None):
        holder.command(name)(function)
    else:
        holder.add_typer(module.app, name=name)
    return typer.main.get_group(holder).commands[name]
