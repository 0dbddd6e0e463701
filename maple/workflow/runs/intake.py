"""From a request to a run that awaits approval, or that has failed at no cost."""

import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from maple.check import check_job_script
from maple.check.finding import Finding
from maple.clusters.placement import Cost
from maple.config import ClusterSettings
from maple.errors import MapleError
from maple.extract.script.reader import extract_from
from maple.job import JobSpec, Question
from maple.launch.script import JobScript, read_job_script
from maple.remote.connect import runs_here
from maple.remote.scheduler import check_job_id, new_tag
from maple.shell.source import MAX_BYTES, unix_text
from maple.workflow.projects.pushes import pushed_notes, pushed_workdir
from maple.workflow.repair.editor import ANSWERS, Revision
from maple.workflow.runs import diagnoses, repairs, staging
from maple.workflow.runs.local_python import conda_notes, python_folder
from maple.workflow.runs.record import Attempt, Draft, Record, Request, Result
from maple.workflow.runs.shown import Diagnosis, Level
from maple.workflow.runs.sites import Sites
from maple.workflow.workspace import Workspace

_MAX_FILES = 100
_MAX_FILE_BYTES = 4 * MAX_BYTES


def read_request(
    workspace: Workspace,
    script: str,
    cluster: str,
    level: Level | None,
    repair: bool,
    files: Mapping[str, str],
    overrides: Mapping[str, Any],
    allocation: str | None,
) -> Request:
    """Raises MapleError for anything that the caller must mend."""
    profile = workspace.catalogue.require(cluster)
    settings = workspace.config.for_cluster(profile.id)
    spec = JobSpec.parse(overrides)
    if spec.cluster and workspace.catalogue.require(spec.cluster) is not profile:
        raise MapleError(f"`overrides` names {spec.cluster}, not {profile.id}. Leave it out.")
    is_local = profile.scheduler == "none"
    if allocation and is_local:
        raise MapleError(f"{profile.id} has no scheduler, so leave the allocation out.")
    # Reading comes first, since a folder's files are listed only once the script has named them.
    job = read_job_script(_text(script), files, profile)
    program = extract_from(job).spec.entrypoint
    workdir = spec.workdir or pushed_workdir(workspace, profile.id, program) or settings.workdir
    if runs_here(profile, settings.connection) and not (workdir or "").startswith(("~", "$")):
        workdir = str(Path(workdir or "").absolute())
    own = _python_of(spec, settings)
    return Request(
        script=job.source.text,
        cluster=profile.id,
        level=level,
        repair=repair,
        files=_checked(files),
        overrides=spec.replace(cluster=None).stated(),
        workdir=workdir,
        allocation=check_job_id(allocation) if allocation else None,
        python_folder=python_folder(own.venv, own.conda_env, workdir or "") if is_local else None,
    )


def _python_of(spec: JobSpec, settings: ClusterSettings) -> JobSpec | ClusterSettings:
    return spec if spec.venv or spec.conda_env else settings


def blank_record(sites: Sites, request: Request) -> Record:
    """A run that awaits approval, with nothing planned yet."""
    config, profile, now = sites.workspace.config, sites.profile(request), sites.clock()
    is_unstated = not request.steps and "workdir" not in request.overrides
    progress = "Nothing runs without the user's approval."
    if config.approval == "client":
        progress += " If they agree, repeat the call with `approval` set to the token."
    notes = pushed_notes(sites.workspace, profile.id, request.workdir if is_unstated else None)
    if request.python_folder:
        own = _python_of(JobSpec.parse(request.overrides), config.for_cluster(profile.id))
        conda_env = None if own.venv else own.conda_env
        notes += conda_notes(conda_env, request.python_folder, request.workdir or "")
    return Record(
        run_id=f"run-{secrets.token_hex(5)}",
        token=secrets.token_hex(16),
        created=now,
        expires=now + config.runs.approval_minutes * 60,
        request=request,
        stand_in=config.for_cluster(profile.id).connection.stand_in,
        state="needs_approval",
        progress=progress,
        ceiling=Cost(amount=0, unit=profile.charge_unit),
        notes=notes,
    )


def new_record(sites: Sites, request: Request) -> Record:
    """Raises MapleError if the script has nothing that can be verified."""
    record = blank_record(sites, request)
    if unused := _unused_overrides(request):
        record.notes.append(unused_note(unused))
    checked = _check(sites, record)
    if refusal := checked if isinstance(checked, Result) else _plan(sites, record, checked):
        record.end(refusal)
    elif not record.drafts[0].staged_script:
        # It spends nothing and runs none of the caller's code.
        record.begin(record.drafts[0], "Connecting.")
    return record


def unused_note(overrides: list[str]) -> str:
    return (
        f"Warning: in this run these overrides have no effect: {', '.join(overrides)}. "
        "Write the script again with them."
    )


def _unused_overrides(request: Request) -> list[str]:
    used = {"account", "workdir", "framework"}
    if request.level != "scheduler":
        used |= {"strategy", "nodes", "gpus_per_node", "walltime_seconds", "queue"}
    if request.repair:
        used |= ANSWERS
    if request.python_folder:
        used |= {"venv", "conda_env"}
    return sorted(request.overrides.keys() - used)


def _check(sites: Sites, record: Record) -> Revision | Result:
    """The script to start with, mended if that is asked for, or why there is none."""
    request, revision = record.request, Revision(repairs.with_answers(sites, record))
    rejected = rejection(revision.errors, revision.draft.text)
    if rejected and request.repair:
        draft = Draft(script=request.script, cost=record.ceiling.model_copy())
        record.rejected = Attempt(draft=draft, tag=new_tag(), result=rejected)
        if sound := repairs.mended(sites, record, revision.draft):
            revision, rejected = sound, None
        else:
            repairs.stop(record, rejected, "no edit mends all of the static check's errors")
    text = revision.draft
    findings = check_job_script(text.job, text.files, ignore=["missing-account"]).findings
    record.findings = [finding for finding in findings if finding.severity != "error"]
    unpaid = lacks_account(sites, record, text.job)
    return rejected or unpaid or revision


def lacks_account(sites: Sites, record: Record, job: JobScript) -> Result | None:
    request = record.request
    if not sites.is_queued(request) or staging.account_of(sites, request, job):
        return None
    question = f"Which account should {sites.profile(request).name} charge?"
    record.missing = [Question(field="account", question=question)]
    return Result(outcome="failed", summary="There is no account, so nothing was submitted.")


def rejection(errors: Sequence[Finding], script: str) -> Result | None:
    if not errors:
        return None
    return Result(
        outcome="failed",
        summary="The static check found errors, so nothing was run. A comment "
        "`# maple: disable=CODE` silences one that is wrong.",
        diagnoses=[diagnoses.of_finding(finding, script) for finding in errors],
    )


def _plan(sites: Sites, record: Record, revision: Revision) -> Result | None:
    """A repair's ceiling is as many jobs as it has rounds, or as fit under the cap."""
    request = record.request
    draft = repairs.draft_of(sites, record, revision, None)
    if breach := _over_cap(sites, request, [draft]):
        return diagnoses.failure(breach)
    wanted = range(repairs.ROUNDS if request.repair else 1, 0, -1)
    jobs = next(count for count in wanted if not _over_cap(sites, request, [draft] * count))
    record.drafts, record.node_hours = [draft], jobs * draft.node_hours
    record.ceiling.amount = round(jobs * draft.cost.amount, 3)
    return None


def _over_cap(sites: Sites, request: Request, drafts: list[Draft]) -> Diagnosis | None:
    config, table = sites.workspace.config, f"clusters.{request.cluster}"
    own_cap = config.for_cluster(request.cluster).max_verification_cost
    cost = sum(draft.cost.amount for draft in drafts)
    if own_cap is not None:
        spent, cap, unit, key = cost, own_cap, drafts[0].cost.unit, "max_verification_cost"
    else:
        spent, cap = sum(draft.node_hours for draft in drafts), config.runs.max_node_hours
        unit, key, table = "node-hours", "max_node_hours", "runs"
    if round(spent, 3) <= cap:
        return None
    return Diagnosis(
        code="over-cap",
        cause=f"This would use up to {spent:.3g} {unit}, over your cap of {cap:g}.",
        fix=f"Use level scheduler, which is free, or raise `{key}` under [{table}] in "
        f"{sites.workspace.home.config_file}.",
        fault="user",
    )


def _checked(files: Mapping[str, str]) -> dict[str, str]:
    if len(files) > _MAX_FILES or sum(map(len, files.values())) > _MAX_FILE_BYTES:
        raise MapleError(
            f"`files` may hold {_MAX_FILES} files and 4 MB. Pass only what the script reads."
        )
    checked = {}
    for name, text in files.items():
        path = PurePosixPath(name)
        escapes = path.is_absolute() or ".." in path.parts or name.startswith("~")
        if (
            escapes
            or not path.name
            or not re.fullmatch(r"[^\\]{1,200}", name)
            or not name.isprintable()
        ):
            raise MapleError(
                f"{name[:60]!r} in `files` is not a file under the job's folder. "
                "Use a relative name without `..`, such as configs/ds.json."
            )
        checked[str(path)] = unix_text(_text(text))
    return checked


def _text(text: str) -> str:
    """JSON can carry half a surrogate pair, which no file or database can."""
    return text.encode(errors="replace").decode()
