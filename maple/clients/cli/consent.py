"""Asking at the terminal before a command starts a run."""

from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli.runs import conclude, follow_on_screen
from maple.clients.cli.terminal import confirm, is_interactive, tell, tell_notes

if TYPE_CHECKING:
    from maple.workflow.runs.record import Record
    from maple.workflow.runs.shown import Run

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Approve the run without being asked.")]


def carry_out(record: "Record", yes: bool, as_json: bool) -> None:
    """Ask, follow the run and show it. Exits with NOT_DONE unless it passed."""
    run = settle_consent(record, yes)
    conclude(follow_on_screen(run.run_id, stops_on_interrupt=True), as_json)


def settle_consent(record: "Record", yes: bool) -> "Run":
    from maple.workflow.runs import approval, calls

    if record.state != "needs_approval":
        if record.consent and not record.ended:
            tell("note", f"That is already under way as {record.run_id}; none is added.", "cyan")
        return calls.open_run(record, wait=0)
    if record.shown_script and not yes:
        tell("script", f"\n{record.shown_script.rstrip()}", "green")
    if not yes and is_interactive():
        _tell_remarks(record)
    tell("plan", approval.proposal(record), "magenta")
    if yes or confirm("Run it?"):
        return calls.open_run(record, "flag" if yes else "terminal", wait=0)
    run = calls.open_run(record, wait=0)
    return calls.cancel_run(run.run_id, approval.DECLINED, wait=0) if is_interactive() else run


def _tell_remarks(record: "Record") -> None:
    """They may change the answer, so they come before the question."""
    from maple.workflow.prose import finding_text
    from maple.workflow.runs.view import view_of

    run = view_of(record)
    tell_notes([*run.notes, *map(finding_text, run.findings)])
