"""`maple doctor`"""

from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.terminal import NOT_DONE, confirm, printable, tell

if TYPE_CHECKING:
    from maple.workflow.doctor.report import Report

_COLOURS = {"ok": "green", "warning": "yellow", "drift": "yellow", "failed": "red"}


def doctor(
    cluster: Annotated[
        str | None, typer.Argument(metavar="[CLUSTER]", autocompletion=options.complete_cluster)
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Save the overrides that mend drift, without asking.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Check the installation, and your set-up for a cluster.

    For a cluster, it logs in and compares your account and the profile with what is there.
    """
    from maple.config import Home
    from maple.workflow.doctor.examine import apply_overrides, examine, overrides_text

    report, home = examine(cluster), Home()
    if not as_json:
        _show(report)
        if report.overrides:
            print(f"\n{printable(overrides_text(report))}\n", flush=True)
            update = update or confirm(f"Add that to {home.config_file}?")
            if not update:
                tell("note", "Run again with --update to save that in config.toml.", "cyan")
    if update and (report := apply_overrides(report, home)).updated:
        tell("saved", str(home.config_file), "green")
    if as_json:
        options.print_json(report.model_dump(mode="json"))
    if not report.healthy:
        raise typer.Exit(NOT_DONE)


def _show(report: "Report") -> None:
    for check in report.checks:
        status = typer.style(f"{check.status:<8}", fg=_COLOURS.get(check.status))
        typer.echo(f"{status}{check.name:<10} {printable(check.detail)}")
        if check.cure:
            typer.echo(f"{'':<19}{printable(check.cure)}")
