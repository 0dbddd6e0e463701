"""Making a run's job, and putting it on the cluster."""

from collections.abc import Mapping
from shlex import quote

from maple.errors import MapleError
from maple.job import JobSpec, counted
from maple.launch.script import JobScript, read_job_script
from maple.remote.files import make_folder, write_files
from maple.remote.scheduler import Job
from maple.shell.quoting import quote_path
from maple.verify.stage import stage
from maple.verify.staged import Staged
from maple.workflow.runs import holding
from maple.workflow.runs.logs import visible
from maple.workflow.runs.record import Draft, Record, Request
from maple.workflow.runs.sites import Sites

# Stands for the run's folder until the run is approved, since finding it takes a login.
FOLDER_TO_COME = "/RUN_FOLDER"
_SHOWN_CHARACTERS = 4000


def account_of(sites: Sites, request: Request, job: JobScript) -> str | None:
    saved = sites.workspace.config.for_cluster(request.cluster).account
    return request.overrides.get("account") or job.allocation.account or saved


def overrides_of(sites: Sites, request: Request, job: JobScript) -> JobSpec:
    """The caller's, with the config's account if nothing else names one."""
    overrides = JobSpec.parse(request.overrides)
    if job.allocation.account or sites.is_local(request):
        return overrides
    return overrides.replace(account=account_of(sites, request, job))


def draft_of(sites: Sites, record: Record, script: str, files: Mapping[str, str]) -> Draft:
    """Raises MapleError if no small, safe run can be made of the script."""
    request = record.request
    staged = _staged(sites, record, script, files, FOLDER_TO_COME, request.workdir)
    size, expected, spends = staged.placement, staged.expectation, sites.is_queued(request)
    queue = f" in {size.queue}" if size.queue and spends else ""
    staged_job = read_job_script(staged.script, staged.files, sites.profile(request))
    ranks = counted(expected.processes, "rank")
    if staged.level == "trial" and expected.processes == expected.hosts and size.gpus_per_node > 1:
        # The program may start more.
        ranks = f"at least {ranks}"
    return Draft(
        script=script,
        files=dict(files),
        request=holding.request_of(staged_job) if request.repair and spends else None,
        staged_script=shown(staged.script, files),
        miniapp=staged.miniapp,
        size=f"{ranks} on {counted(expected.hosts, 'node')}{queue}",
        seconds=size.seconds,
        node_hours=size.nodes * size.seconds / 3600 if spends else 0,
        cost=size.cost if spends else size.cost.model_copy(update={"amount": 0}),
        left_out=staged.left_out,
        shrunk=staged.shrunk,
        warnings=staged.warnings,
    )


def shown(script: str, files: Mapping[str, str]) -> str:
    """For the person who approves it. The caller's files may be code too."""
    for name, text in files.items():
        more = len(text) - _SHOWN_CHARACTERS
        rest = f"\n# ...and {more:,} more characters\n" if more > 0 else ""
        script += f"\n# The file {name}, as given:\n{text[:_SHOWN_CHARACTERS]}{rest}"
    return visible(script)


def run_folder(sites: Sites, record: Record) -> str:
    """A folder that the compute nodes see. Safe to repeat."""
    request = record.request
    if record.attempt.folder:
        return record.attempt.folder
    settings = sites.workspace.config.for_cluster(request.cluster)
    if settings.connection.stand_in != record.stand_in:
        raise MapleError("The connection's `stand_in` has changed since the run was proposed.")
    parent = settings.runs_folder
    if parent is None:
        own = sites.workspace.home.data / "runs"
        parent = str(own) if sites.is_local(request) else f"{_roomy(sites, request)}/.maple/runs"
    folder = make_folder(sites.connection(request), f"{parent}/{record.attempt.tag}")
    with sites.ledger.editing(record.run_id) as latest:
        latest.attempt.folder = folder
    return folder


def upload(sites: Sites, record: Record, folder: str) -> tuple[Job, Staged]:
    """Raises MapleError if the job would now cost more than was approved."""
    request, attempt = record.request, record.attempt
    draft, needs_workdir = attempt.draft, request.workdir or request.level == "trial"
    workdir = find_workdir(sites, request) if needs_workdir else None
    staged = _staged(sites, record, draft.script, draft.files, folder, workdir)
    size = staged.placement
    if sites.is_queued(request) and size.cost.amount > draft.cost.amount:
        raise MapleError(f"The cluster's settings changed, and the run would now cost {size.cost}.")
    job = Job(
        attempt.tag,
        folder,
        script=f"{attempt.tag}.sh",
        workdir=staged.start_in,
        seconds=size.seconds,
        nodes=size.nodes,
        tasks_per_node=size.tasks_per_node,
        cpus_per_task=size.cpus_per_task,
        gpus_per_node=size.gpus_per_node,
        python_folder=request.python_folder,
    )
    scripts = {job.script: staged.script}
    if draft.request:
        scripts = {job.script: holding.driver(draft.request, folder), holding.SCRIPT: staged.script}
    write_files(sites.connection(request), folder, staged.files | scripts)
    return job, staged.model_copy(update={"files": {}})


def find_workdir(sites: Sites, request: Request) -> str:
    """Where the real job would be submitted from. Raises MapleError if there is no such folder."""
    script = f'set -u; cd -- {quote_path(request.workdir or "~")} && printf %s "$PWD"'
    result = sites.connection(request).run(script)
    if result.status:
        raise MapleError(
            f"The folder {request.workdir} cannot be entered on {request.cluster}: "
            f"{result.words}. Create it, or change `workdir`."
        )
    return result.stdout


def _staged(
    sites: Sites,
    record: Record,
    script: str,
    files: Mapping[str, str],
    folder: str,
    workdir: str | None,
) -> Staged:
    request, profile = record.request, sites.profile(record.request)
    assert request.level in ("miniapp", "trial")
    job = read_job_script(script, files, profile)
    return stage(
        job,
        profile,
        request.level,
        folder=folder,
        workdir=workdir,
        files=files,
        overrides=overrides_of(sites, request, job),
        stand_in=record.stand_in,
    )


def _roomy(sites: Sites, request: Request) -> str:
    """The profile's scratch if the user can write there, and otherwise their home."""
    profile = sites.profile(request)
    if profile.scratch is None:
        return "~"
    job = read_job_script(request.script, request.files, profile)
    scratch = profile.scratch.replace("{account}", "${SLURM_JOB_ACCOUNT}")
    result = sites.connection(request).run(
        f"set -u; SLURM_JOB_ACCOUNT={quote(account_of(sites, request, job) or '')}\n"
        f'cd -- "{scratch}" && [ -w . ] && printf %s "$PWD"'
    )
    return "~" if result.status else result.stdout
