"""`maple script`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.files import STANDARD, Source, files_for, read_request, save, script_named
from maple.clients.cli.home_paths import home_warnings
from maple.clients.cli.questions import until_complete
from maple.clients.cli.terminal import NOT_DONE, print_file, tell, tell_notes

if TYPE_CHECKING:
    from maple.workflow.results import Written


def script(
    request: options.Request,
    output: options.Output = None,
    as_json: options.AsJson = False,
    launch_only: Annotated[
        bool, typer.Option("--launch-only", help="Only the lines to run inside an allocation.")
    ] = False,
    cluster: options.Cluster = None,
    account: options.Account = None,
    assignments: options.Assignments = None,
    force: options.Force = False,
    source: Source = None,
) -> None:
    """Write a launch script from a sentence.

    Example: maple script "FSDP on 2 Perlmutter nodes for 3 hours, train.py --lr 3e-4"
    """
    from maple.workflow.write import write_launch_script

    text, files = read_request(request), files_for(None, source)
    if script_named(request):
        advice = f"To move or mend it, use `maple port {request[0]} --to CLUSTER`."
        tell("warning", f"{request[0]} is a job script, and is not read here. {advice}", "yellow")
    result = until_complete(
        lambda overrides: write_launch_script(text, overrides, files, launch_only=launch_only),
        options.overrides_from(assignments, cluster=cluster, account=account),
        may_ask=not as_json,
    )
    deliver(result, output, as_json, force)


def deliver(result: "Written", output: Path | None, as_json: bool, force: bool) -> None:
    """Print or save a written script. Exits with NOT_DONE if there is none, or it has an error."""
    output = None if output == STANDARD else output
    if result.script and output:
        save(result.script, result.files, output, force)
    if as_json:
        options.print_json(result.model_dump(mode="json"))
    else:
        _show(result, saved=output is not None)
    if not result.script or any(finding.severity == "error" for finding in result.findings):
        raise typer.Exit(NOT_DONE)


def _show(result: "Written", saved: bool) -> None:
    if result.script and not saved:
        print_file(result.script)
        for name, text in result.files.items():
            tell("file", f"{name}, which -o saves beside the script:\n{text.rstrip()}", "green")
    if result.script and result.spec.cluster:
        tell_notes(home_warnings(result.spec.cluster, dict(result.spec)))
    tell_notes(result.notes)
    for finding in result.findings:
        # The notes have said so, with where to save one.
        if finding.code == "missing-account" and not result.spec.account:
            continue
        text = f"line {finding.line}: {finding.message} {finding.fix} [{finding.code}]"
        tell(finding.severity, text, "red" if finding.severity == "error" else "yellow")
    for question in result.missing:
        tell("question", question.question, "magenta")
    if result.evidence and result.evidence_detail:
        summary = result.evidence_detail.partition(" Sources:")[0]
        tell("evidence", f"{result.evidence}. {summary}", "cyan")
