"""`maple submit`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.consent import Yes, settle_consent
from maple.clients.cli.files import FilesBeside, read_text
from maple.clients.cli.home_paths import home_warnings
from maple.clients.cli.runs import conclude, follow_on_screen, interrupted, show, tell_how_to_resume
from maple.clients.cli.terminal import tell, tell_notes

if TYPE_CHECKING:
    from maple.workflow.runs.record import Record

_SUBMIT_SECONDS = 600


def submit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The job script; - for stdin.")],
    cluster: options.Cluster = None,
    account: options.Account = None,
    workdir: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The folder on the cluster to submit from.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="The time to ask for in place of the script's, such as 48h.")
    ] = None,
    assignments: options.Assignments = None,
    resubmit: Annotated[
        int,
        typer.Option(
            metavar="N", help="Resubmit after a fault of the cluster or a preemption, N times."
        ),
    ] = 0,
    max_cost: Annotated[
        float | None, typer.Option(help="The most for all jobs together, in the centre's unit.")
    ] = None,
    chain: Annotated[
        bool, typer.Option("--chain", help="Split a time that is over the queue's limit.")
    ] = False,
    resume_with: Annotated[
        str | None,
        typer.Option(
            metavar="WORDS", help="Arguments that make the program resume; '' if it needs none."
        ),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow it to its end.")] = False,
    yes: Yes = False,
    as_json: options.AsJson = False,
) -> None:
    """Check a job script and submit it as it is.

    Example: maple submit job.sh --cluster perlmutter --resubmit 2 --watch
    """
    from maple.workflow.runs.jobs.intake import prepare_job

    text = read_text(file)
    cluster = options.cluster_to_run(text, cluster)
    overrides = options.overrides_from(assignments, account=account, workdir=workdir)
    tell_notes(home_warnings(cluster, overrides))
    record = prepare_job(
        text,
        cluster,
        files=FilesBeside(file),
        overrides=overrides | ({"walltime_seconds": options.seconds_in(time)} if time else {}),
        resubmit=resubmit,
        max_cost=max_cost,
        chain=chain,
        resume=None if resume_with is None else options.words_of(resume_with),
    )
    run = settle_consent(record, yes)
    if watch or run.cluster == "local":
        run = follow_on_screen(run.run_id, stops_on_interrupt=run.cluster == "local")
        conclude(run, as_json)
    else:
        _see_submitted(record, run.run_id, as_json)


def _see_submitted(record: "Record", run_id: str, as_json: bool) -> None:
    from maple.workflow.runs import calls

    try:
        run = calls.open_run(record, wait=_SUBMIT_SECONDS)
    except KeyboardInterrupt:
        interrupted(run_id, stops=False)
    if run.state not in ("queued", "running") or not run.is_handed_over:
        conclude(run, as_json)
        return
    show(run, as_json)
    if record.request.recovery.resubmit:
        tell("note", "It is resubmitted only while `maple watch` or a Maple server runs.", "cyan")
    tell_how_to_resume(run.run_id)
