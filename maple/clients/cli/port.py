"""`maple port`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.files import Source, files_for, read_text
from maple.clients.cli.questions import until_complete
from maple.clients.cli.script import deliver
from maple.clients.cli.terminal import printable

if TYPE_CHECKING:
    from maple.workflow.results import Written


def port(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The job script; - for stdin.")],
    target: Annotated[
        str | None,
        typer.Option(
            "--to",
            "--cluster",
            "-c",
            metavar="CLUSTER",
            autocompletion=options.complete_cluster,
            help="The target; the script's own cluster repairs its launch.",
        ),
    ] = None,
    output: options.Output = None,
    as_json: options.AsJson = False,
    account: options.Account = None,
    assignments: options.Assignments = None,
    force: options.Force = False,
    source: Source = None,
) -> None:
    """Move a job script to another cluster, or mend its launch.

    Example: maple port train.sbatch --to polaris -A MyProject -o train.pbs
    """
    from maple.workflow.write import port_launch_script

    text, files = read_text(file), files_for(file, source)
    result = until_complete(
        lambda overrides: port_launch_script(text, overrides, files),
        options.overrides_from(assignments, cluster=target, account=account),
        may_ask=not as_json,
    )
    if result.script and not as_json:
        _show_diff(text, result)
    deliver(result, output, as_json, force)


def _show_diff(text: str, result: "Written") -> None:
    """Each run of source lines that changed, under its reason, and then the lines that are new."""
    from maple.shell.source import normalise
    from maple.workflow.port.script import source_text

    old = normalise(source_text(text)).text.split("\n")
    fates = {number: change for change in result.changes for number in change.numbers()}
    last = None
    for number, line in enumerate(old, 1):
        change = fates.get(number)
        if change and change.action != "kept" and line.strip():
            if change is not last:
                typer.secho(printable(f"{change.action}: {change.reason}"), bold=True, err=True)
            typer.secho(printable(f"{number:4} - {line}"), fg="red", err=True)
            last = change
    typer.secho("new:", bold=True, err=True)
    unchanged = set(old)
    for number, line in enumerate((result.script or "").split("\n"), 1):
        if line.strip() and line not in unchanged:
            typer.secho(printable(f"{number:4} + {line}"), fg="green", err=True)
