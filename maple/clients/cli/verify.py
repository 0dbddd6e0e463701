"""`maple verify` and `maple approve`"""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from maple.clients.cli import options
from maple.clients.cli.consent import Yes, carry_out, settle_consent
from maple.clients.cli.files import FilesBeside, read_text
from maple.clients.cli.home_paths import home_warnings
from maple.clients.cli.runs import RunId, conclude, follow_on_screen
from maple.clients.cli.terminal import is_interactive, tell_notes
from maple.errors import MapleError


def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The job script; - for stdin.")],
    cluster: options.Cluster = None,
    level: Annotated[
        Literal["scheduler", "miniapp", "trial"],
        typer.Option(help="A free preflight, a mini-app for minutes, or your program briefly."),
    ] = "miniapp",
    yes: Yes = False,
    as_json: options.AsJson = False,
    account: options.Account = None,
    assignments: options.Assignments = None,
    repair: Annotated[
        bool,
        typer.Option(
            "--repair", help="If it fails, edit the script and try again, up to five rounds."
        ),
    ] = False,
    allocation: Annotated[
        str | None,
        typer.Option(
            metavar="JOB", help="Run in this allocation. Default: this shell's; `none` to queue."
        ),
    ] = None,
) -> None:
    """Prove that a job script launches on a cluster.

    Example: maple verify job.sh --cluster local
    """
    from maple.workflow.runs import calls

    text = read_text(file)
    cluster = options.cluster_to_run(text, cluster)
    overrides = options.overrides_from(assignments, account=account)
    tell_notes(home_warnings(cluster, overrides))
    record = calls.prepare(
        text,
        cluster,
        level,
        repair=repair,
        files=FilesBeside(file),
        overrides=overrides,
        allocation=None if allocation == "none" else allocation or _held_allocation(cluster),
    )
    carry_out(record, yes, as_json)


def approve(run_id: RunId, yes: Yes = False, as_json: options.AsJson = False) -> None:
    """Approve a run that an assistant proposed, and follow it."""
    from maple.remote.invocation import command
    from maple.workflow.runs import approval
    from maple.workflow.runs.follow import sites_of

    record = approval.approvable(sites_of(None), run_id)
    if record.state == "needs_approval" and not yes and not is_interactive():
        raise MapleError(
            "Approval is a person's to give, and this is no terminal. In one, run: "
            + command("approve", record.run_id)
        )
    run = settle_consent(record, yes)
    conclude(follow_on_screen(run.run_id, stops_on_interrupt=run.cluster == "local"), as_json)


def _held_allocation(cluster: str) -> str | None:
    """The job of the salloc, idev or qsub -I shell that we are in, if it is on that cluster."""
    from maple.remote.connect import runs_here
    from maple.workflow.workspace import Workspace

    workspace = Workspace.current()
    profile = workspace.catalogue.require(cluster)
    variable = {"slurm": "SLURM_JOB_ID", "pbs": "PBS_JOBID"}.get(profile.scheduler, "")
    job_id = os.environ.get(variable)
    settings = workspace.config.for_cluster(profile.id).connection
    return job_id if job_id and runs_here(profile, settings) else None
