"""`maple push` and `maple pull`"""

import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.home_paths import home_warnings
from maple.clients.cli.runs import INTERRUPTED, RunId
from maple.clients.cli.terminal import NOT_DONE, ask, is_interactive, printable, tell, tell_notes
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.workflow.projects.pace import Progress
    from maple.workflow.projects.push import Conflict

_SECONDS_BETWEEN_LINES = 5
_GOES_ON = "Run the same command to go on from here; nothing is lost."

Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that changed there, without asking.")
]


def push(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="The project.")] = Path(),
    cluster: options.Cluster = None,
    workdir: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Where it goes. Default: as before, or the scratch."),
    ] = None,
    account: options.Account = None,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Also send this ignored path or likely secret."),
    ] = None,
    overwrite: Overwrite = False,
    only_list: Annotated[
        bool, typer.Option("--list", help="List the project's files, and send nothing.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Copy what changed in a project to a cluster, never deleting.

    Example: maple push . --cluster perlmutter
    """
    from dataclasses import asdict

    from maple.job import JobSpec
    from maple.remote.connect import connect
    from maple.workflow.projects.listing import list_project, project_folder
    from maple.workflow.projects.push import pushing
    from maple.workflow.projects.pushes import Destination, destination_of
    from maple.workflow.projects.wording import shown
    from maple.workflow.workspace import Workspace

    if not cluster:
        raise MapleError("Say where it goes, as in --cluster perlmutter. See `maple clusters`.")
    workspace, source = Workspace.current(), project_folder(directory)
    profile = workspace.catalogue.require(cluster)
    overrides = JobSpec.parse(options.overrides_from(None, workdir=workdir, account=account))
    try:
        destination = destination_of(workspace, profile, source, overrides)
    except MapleError as error:
        if not only_list:
            raise
        # What belongs to the project does not depend on where it would go.
        destination = Destination("", f"It has no destination yet. {error}")
    listing = list_project(source, include or ())
    notes = [*home_warnings(cluster, dict(overrides)), destination.note, *listing.notes]
    tell("project", f"{listing.summary} in {source}", "cyan")
    tell_notes(notes)
    facts = {"secrets": listing.secrets, "ignored": listing.ignored}
    if only_list:
        if as_json:
            options.print_json(facts | {"files": list(listing.files), "notes": notes})
        else:
            print("\n".join(map(shown, listing.files)))
        return
    settings = workspace.config.for_cluster(profile.id).connection
    with (
        connect(profile, settings) as connection,
        pushing(workspace.home, connection, listing, destination.path) as copying,
    ):
        _show_progress(copying.compare())
        _show_progress(
            copying.send(_to_overwrite(copying.conflicts, overwrite, f"on {profile.id}"))
        )
    outcome = copying.outcome
    facts |= asdict(outcome) | {"notes": [*notes, *outcome.notes]}
    _conclude(outcome.summary, outcome.notes, facts if as_json else None, outcome.is_whole)


def pull(
    run_id: RunId,
    outputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OUTPUT]...", help="Files, folders or globs in the run's workdir."),
    ] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where they go. Default: ./RUN.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that changed here, without asking.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Bring back a run's logs, and the outputs that you name.

    Example: maple pull run-0123456789 checkpoints/last.pt 'results/*.json'
    """
    from dataclasses import asdict

    from maple.workflow.projects.pull import pulling

    with pulling(run_id, outputs or (), to) as copying:
        _show_progress(copying.compare())
        _show_progress(copying.receive(_to_overwrite(copying.conflicts, overwrite, "here")))
    outcome = copying.outcome
    facts = asdict(outcome) | {"folder": str(outcome.folder), "notes": outcome.notes}
    _conclude(outcome.summary, outcome.notes, facts if as_json else None, outcome.is_whole)


def _conclude(summary: str, notes: list[str], facts: object, is_whole: bool) -> None:
    tell_notes(notes)
    if facts:
        options.print_json(facts)
    else:
        print(printable(summary))
    if not is_whole:
        raise typer.Exit(NOT_DONE)


def _to_overwrite(conflicts: Sequence["Conflict"], all_: bool, where: str) -> list["Conflict"]:
    from maple.workflow.projects.wording import shown

    if all_ or not is_interactive():
        return list(conflicts) if all_ else []
    chosen = list["Conflict"]()
    for at, conflict in enumerate(conflicts):
        rest = f", all {len(conflicts) - at}, or none" if at + 1 < len(conflicts) else ""
        question = f"{shown(conflict.name)} {conflict.why}. Overwrite it {where}? [y/N{rest}]"
        match ask(question).lower():
            case "y" | "yes":
                chosen.append(conflict)
            case "a" | "all":
                return [*chosen, *conflicts[at:]]
            case "none":
                break
    return chosen


def _show_progress(steps: Iterable["Progress"]) -> None:
    from maple.remote.errors import NotRun, OutcomeUnknown

    try:
        (_draw_bar if sys.stderr.isatty() else _print_lines)(steps)
    except KeyboardInterrupt:
        tell("interrupted", _GOES_ON, "yellow")
        raise typer.Exit(INTERRUPTED) from None
    except OutcomeUnknown:
        raise MapleError(f"The connection broke or stalled. {_GOES_ON}") from None
    except NotRun as error:
        raise MapleError(f"{error} {_GOES_ON}") from None


def _draw_bar(steps: Iterable["Progress"]) -> None:
    from rich import progress
    from rich.console import Console

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Working", total=None)
        for step in steps:
            bar.update(task, description=step.doing, completed=step.done, total=step.total)


def _print_lines(steps: Iterable["Progress"]) -> None:
    said_at = time.monotonic()
    for step in steps:
        is_last = step.moves and step.done == step.total
        if is_last or time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            tell("progress", str(step), "cyan")
            said_at = time.monotonic()
