"""Options that several commands share."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from maple.errors import MapleError


def complete_cluster(incomplete: str) -> list[str]:
    from maple.workflow.workspace import Workspace

    try:
        return [name for name in Workspace.current().catalogue if name.startswith(incomplete)]
    except MapleError:
        return []


AsJson = Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite files that exist.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Save the script, with its files beside it."
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster", "-c", metavar="ID", autocompletion=complete_cluster, help="The cluster."
    ),
]
Account = Annotated[str | None, typer.Option("--account", "-A", help="The account to charge.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="Set a spec field, such as queue=debug."),
]
Request = Annotated[
    list[str],
    typer.Argument(metavar="REQUEST", help="The job in your own words, in quotes; - for stdin."),
]
Site = Annotated[
    Path | None,
    typer.Option("--site", metavar="FOLDER", help="A centre's own folder, as with MAPLE_SITE."),
]


def use_site(folder: Path | None) -> None:
    """Through the environment, so that servers and workers that we start have it too."""
    if folder:
        os.environ["MAPLE_SITE"] = str(folder.expanduser().absolute())


def overrides_from(assignments: list[str] | None, **named: str | None) -> dict[str, Any]:
    """Spec fields from `--set`. A list or `env` grows with each use."""
    overrides: dict[str, Any] = {field: value for field, value in named.items() if value}
    for assignment in assignments or []:
        field, equals, value = assignment.partition("=")
        if not equals or (field == "env" and "=" not in value):
            raise MapleError(
                f"--set {assignment} lacks a value. Write it as nodes=2 or env=NAME=VALUE."
            )
        if field == "env":
            overrides.setdefault(field, {}).update([value.split("=", 1)])
        elif field in ("arguments", "modules"):
            overrides.setdefault(field, []).extend(words_of(value))
        elif field in ("before", "after", "mounts"):
            overrides.setdefault(field, []).append(value)
        elif field == "walltime_seconds" and not value.isdecimal():
            overrides[field] = seconds_in(value)
        else:
            overrides[field] = value
    return overrides


def seconds_in(text: str) -> int:
    """A bare number is refused: Slurm reads it as minutes, and PBS as seconds."""
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    if found := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6}):(\d\d):(\d\d)", text):
        return sum(
            int(n or 0) * unit for n, unit in zip(found.groups(), units.values(), strict=True)
        )
    part = r"(\d{1,9}(?:\.\d+)?) ?(days?|d|hours?|h|minutes?|min|m|seconds?|s) ?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise MapleError(f"{text[:60]!r} is not a time. Write it as 48h, 1h30m or 48:00:00.")
    return round(sum(float(n) * units[unit[0]] for n, unit in re.findall(part, text)))


def cluster_to_run(script: str, cluster: str | None) -> str:
    """Running costs, so even the cluster that a script was written for is only suggested."""
    if cluster:
        return cluster
    from maple.launch.site import maple_comment

    if written_for := maple_comment(script).get("cluster"):
        raise MapleError(f"Say where to run it. It was written for --cluster {written_for[:60]}.")
    raise MapleError("Say where to run it, with --cluster ID. `maple clusters` lists them.")


def words_of(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise MapleError(f"A quote is left open in {text!r}. Close it.") from None


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
