"""`maple history`"""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.files import read_request
from maple.clients.cli.terminal import NOT_DONE, confirm, print_table, printable, tell
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.store.past import PastJob

app = typer.Typer(help="List and import past jobs, to suggest time limits.", rich_markup_mode=None)

Named = Annotated[str, typer.Argument(metavar="CLUSTER", autocompletion=options.complete_cluster)]


@app.callback(invoke_without_command=True)
def list_jobs(
    context: typer.Context,
    cluster: options.Cluster = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 20,
    as_json: options.AsJson = False,
) -> None:
    if command := context.invoked_subcommand:
        if cluster or as_json:
            raise MapleError(f"Options before `{command}` are not read. Put them after it.")
        return
    from maple.store.past import PastJobs
    from maple.workflow.workspace import Workspace

    workspace = Workspace.current()
    jobs = PastJobs(workspace.home).recent(
        cluster and workspace.catalogue.require(cluster).id, limit
    )
    if as_json:
        options.print_json([job.model_dump(mode="json", exclude_none=True) for job in jobs])
    elif jobs:
        columns = (
            "job",
            "cluster",
            "submitted",
            "name",
            "nodes",
            "wait",
            "ran",
            "limit",
            "outcome",
        )
        print_table(columns, map(_row, jobs))
    else:
        tell("note", "No past jobs yet. Try `maple history import CLUSTER`.", "cyan")


@app.command("import")
def import_jobs(
    cluster: Named,
    days: Annotated[int, typer.Option(help="How far back to look.")] = 90,
) -> None:
    """Read your finished jobs from a cluster's sacct or qstat."""
    from maple.job import counted
    from maple.workflow.history.record import import_history

    found, new = import_history(cluster, days)
    since = f"the last {counted(days, 'day')}"
    tell("imported", f"{counted(found, 'finished job')} from {since}, {new} of them new.", "green")


@app.command()
def suggest(
    request: options.Request,
    cluster: options.Cluster = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Suggest a job's time limit, with the runs that it rests on."""
    from maple.job import clock
    from maple.workflow.describe import describe_job
    from maple.workflow.history.suggest import suggest_time_limit
    from maple.workflow.workspace import Workspace

    job = describe_job(read_request(request), options.overrides_from(assignments, cluster=cluster))
    if job.missing:
        raise MapleError(" ".join(question.question for question in job.missing))
    found = suggest_time_limit(job.spec, Workspace.current())
    if as_json:
        options.print_json(found.model_dump(mode="json"))
    else:
        print(printable(found.summary))
        rows = [
            (
                *(run.job_id, _day(run.submitted), run.outcome),
                *(clock(run.duration_seconds), clock(run.scaled_seconds), run.matched_by),
            )
            for run in (*found.runs, *found.timed_out)
        ]
        if rows:
            print_table(("job", "submitted", "outcome", "ran", "scaled", "matched by"), rows)
    if found.walltime_seconds is None:
        raise typer.Exit(NOT_DONE)


@app.command()
def forget(
    cluster: Named,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Remove a cluster's past jobs from Maple's history."""
    from maple.job import counted
    from maple.store.past import PastJobs
    from maple.workflow.workspace import Workspace

    workspace = Workspace.current()
    cluster = workspace.catalogue.require(cluster).id
    if not (yes or confirm(f"Forget every past job on {cluster}?")):
        tell("note", "Nothing was forgotten. Pass --yes to go ahead.", "cyan")
        raise typer.Exit(NOT_DONE)
    tell("forgotten", counted(PastJobs(workspace.home).forget(cluster), "job"), "green")


def _row(job: "PastJob") -> list[str]:
    from maple.job import clock

    times = (job.wait_seconds, job.duration_seconds, job.spec.walltime_seconds)
    return [
        job.job_id.partition(".")[0],
        f"{job.cluster}{' (stand-in)' if job.stand_in else ''}",
        _day(job.submitted),
        job.name[:40],
        str(job.spec.nodes or ""),
        *("" if seconds is None else clock(seconds) for seconds in times),
        job.outcome,
    ]


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))
