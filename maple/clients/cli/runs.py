"""`maple runs`, `maple watch` and `maple cancel`"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from maple.clients.cli import options, startup
from maple.clients.cli.files import STANDARD, save
from maple.clients.cli.terminal import (
    NOT_DONE,
    confirm,
    print_file,
    print_table,
    printable,
    tell,
    tell_notes,
)
from maple.clients.cli.watching import Screen, picture_of
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.workflow.runs.shown import Run

INTERRUPTED = 130
# Enough for one query of the scheduler, and to read the output of a job that has ended.
_LOOK_SECONDS = 5

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, from `maple runs`.")]
AnyRun = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id.")]


def runs(
    run_id: AnyRun = None,
    tail: Annotated[int | None, typer.Option(min=1, help="Show the log's last lines.")] = None,
    search: Annotated[str | None, typer.Option(help="Show the log's lines with this text.")] = None,
    ticket: Annotated[
        bool, typer.Option("--ticket", help="Print a failed run as a request for the help desk.")
    ] = False,
    output: options.Output = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """List recent runs, or show one."""
    from maple.workflow.runs import calls

    if run_id and output:
        if tail or search or ticket or as_json:
            raise MapleError("--output saves the run's script, and takes only --force with it.")
        _save_script(calls.read_run(run_id), output, force)
    elif run_id and ticket:
        print(printable(calls.read_ticket(run_id)))
    elif run_id:
        show(calls.get_run(run_id, tail=tail, search=search, wait=_LOOK_SECONDS), as_json)
    elif tail or search or ticket or output:
        raise MapleError(
            "--tail, --search, --ticket and --output need a run. `maple runs` lists them."
        )
    elif as_json:
        options.print_json(calls.list_runs().model_dump(mode="json"))
    elif recent := calls.list_runs().runs:
        rows = [
            (r.run_id, r.created, r.cluster, r.what, r.state, r.progress.summary) for r in recent
        ]
        print_table(("run", "created", "cluster", "what", "state", "progress"), rows)
    else:
        tell("note", "No runs yet. Try: maple verify FILE --cluster local", "cyan")


def _save_script(run: "Run", output: Path, force: bool) -> None:
    if run.kind == "setup":
        raise MapleError(f"{run.run_id} sets a cluster up, and has no job script.")
    if not run.edited:
        tell("note", "This is the script as it was given, with no edit of Maple's.", "cyan")
    if output != STANDARD:
        save(run.script, run.files, output, force)
        return
    print_file(run.script)
    for name, text in run.files.items():
        tell("file", f"{name}:\n{text.rstrip()}", "green")


def watch(run_id: AnyRun = None, as_json: options.AsJson = False) -> None:
    """Follow a run to its end.

    By default that is the latest open one, and the others advance too.
    """
    from maple.workflow.runs import calls

    startup.settle()
    if run_id is None:
        recent = calls.list_runs().runs
        if not recent:
            raise MapleError(
                "There is no run to watch. Start one with `maple verify` or `maple submit`."
            )
        under_way = (run for run in recent if run.state in ("queued", "running", "unknown"))
        run_id = next(under_way, recent[0]).run_id
        calls.resume_runs()
    conclude(follow_on_screen(run_id, stops_on_interrupt=False), as_json)


def cancel(run_id: RunId, as_json: options.AsJson = False) -> None:
    """Cancel a run and its job."""
    from maple.workflow.runs import calls

    run = calls.cancel_run(run_id)
    show(run, as_json)
    if not run.ended:
        tell_how_to_resume(run.run_id)
        raise typer.Exit(NOT_DONE)


def follow_on_screen(run_id: str, *, stops_on_interrupt: bool) -> "Run":
    """Show each change, and return the run once it has ended or needs the user."""
    from maple.workflow.runs import calls

    try:
        with Screen() as screen:
            for run in calls.watch_run(run_id):
                if run.state in ("queued", "running", "unknown"):
                    screen.show(run)
    except KeyboardInterrupt:
        interrupted(run_id, stops=stops_on_interrupt)
    return run


def interrupted(run_id: str, *, stops: bool) -> NoReturn:
    """After Ctrl-C. A run that goes on may be costing, so it is always named."""
    from maple.workflow.runs import calls

    run = calls.read_run(run_id)
    with suppress(KeyboardInterrupt, typer.Abort):
        if stops and (run.cluster == "local" or not confirm("\nLeave it running?")):
            tell("interrupted", "Cancelling the run.", "yellow")
            run = calls.cancel_run(run_id)
            tell(run.state, run.progress.summary, "yellow")
    if not run.ended:
        tell_how_to_resume(run_id)
    raise typer.Exit(INTERRUPTED) from None


def conclude(run: "Run", as_json: bool) -> None:
    """Show the run. Exits with NOT_DONE unless it passed."""
    show(run, as_json)
    if run.state == "unknown":
        tell_how_to_resume(run.run_id)
    if run.state != "passed":
        raise typer.Exit(NOT_DONE)


def tell_how_to_resume(run_id: str) -> None:
    from maple.remote.invocation import command

    tell("follow", f"\n{command('watch', run_id)}", "cyan")
    tell("cancel", f"\n{command('cancel', run_id)}", "cyan")


def show(run: "Run", as_json: bool) -> None:
    from maple.remote.invocation import command
    from maple.workflow.prose import finding_text
    from maple.workflow.runs.text import attempts_text, details, rank_text

    if as_json:
        options.print_json(run.model_dump(mode="json"))
        return
    if run.output is not None:
        if run.output:
            print(printable("\n".join(run.output)))
        else:
            tell("note", f"Its log has no such line. The run is {run.state}.", "cyan")
        return
    for sentence, diff in attempts_text(run):
        tell("attempt", f"{sentence}\n{diff}".strip(), "magenta")
    if picture := picture_of(run):
        tell("training", "\n".join(["", *picture]), "cyan")
    for rank in run.ranks:
        tell("rank", rank_text(rank), "cyan")
    for label, text in details(run):
        tell(label, text, "cyan")
    tell_notes([*run.notes, *map(finding_text, run.findings)])
    for diagnosis in run.diagnoses:
        tell(diagnosis.code, diagnosis.cause, "red")
        if diagnosis.evidence:
            tell("log", "\n  ".join(["", *diagnosis.evidence]))
        tell("fix", diagnosis.fix, "green")
    for question in run.missing:
        tell("question", f"{question.question} Add --set {question.field}=VALUE.", "magenta")
    if run.ticket:
        tell("ticket", f"\n{command('runs', run.run_id, '--ticket')}", "cyan")
    if run.edited:
        for name, text in {"job script": run.script, **run.files}.items():
            tell("file", f"{name}:\n{text.rstrip()}", "green")
        saving = command("runs", run.run_id, "-o", "FILE")
        tell("save", f"Your own files are unchanged. To keep the edits:\n{saving}", "yellow")
    print(printable(f"{run.run_id} {run.state}: {run.progress.summary}"))
