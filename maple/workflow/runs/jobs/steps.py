"""The steps in which a real job differs from other kinds of run."""

import re
from contextlib import suppress
from dataclasses import replace

from maple.errors import MapleError
from maple.launch.script import JobScript
from maple.remote.files import write_files
from maple.remote.scheduler import Job, Status, new_tag
from maple.store.faults import StorageError
from maple.verify.draft import Draft as Text
from maple.workflow.history.record import record_job
from maple.workflow.runs import diagnoses, judging, logs, staging, statuses
from maple.workflow.runs.jobs import chain, following, options, recovery
from maple.workflow.runs.jobs.resuming import resumption_of
from maple.workflow.runs.jobs.workdir import supply_files
from maple.workflow.runs.record import Draft, Record, Result, Resumption
from maple.workflow.runs.shown import Diagnosis
from maple.workflow.runs.sites import Sites

_FAILED_NODE = re.compile(r"Node failure on ([A-Za-z][\w.-]*)")


def stage(sites: Sites, record: Record) -> Result | None:
    request, attempt, draft = record.request, record.attempt, record.attempt.draft
    folder, workdir = staging.run_folder(sites, record), staging.find_workdir(sites, request)
    found = record.resumption
    if found is None and (draft.jobs > 1 or request.recovery.resubmit):
        found = resumption_of(sites, record, workdir)
        if draft.jobs > 1 and not found.script:
            return _cannot_chain(found)
        with sites.ledger.editing(record.run_id) as latest:
            latest.resumption = found
            latest.notes.append(
                f"A later job runs {found.how}."
                if found.script
                else f"Warning: {found.how}, so a resubmitted job may start afresh."
            )
    supply_files(sites, record, workdir)
    first = Job(
        attempt.tag, folder, f"{attempt.tag}/job.sh", workdir, as_written=True,
        options=tuple(options.words(draft.options)), seconds=draft.seconds,
        python_folder=request.python_folder,
    )  # fmt: skip
    tags = [new_tag() for _ in range(draft.jobs - 1)]
    later = [replace(first, tag=tag, script=f"{tag}/job.sh") for tag in tags]
    files = {first.script: draft.script}
    if later and found and found.script:
        scripts = [draft.script, *[found.script] * len(later)]
        files = chain.files_for([first, *later], scripts, _script(sites, record))
    write_files(sites.connection(request), folder, files)
    with sites.ledger.editing(record.run_id) as latest:
        latest.attempt.job, latest.attempt.later = first, later
    return None


def _cannot_chain(found: Resumption) -> Result:
    diagnosis = Diagnosis(
        code="cannot-resume",
        cause=f"Nothing was submitted. {found.how}, so each job of a chain might start afresh.",
        fix="Give the arguments that make the program go on from its last checkpoint as `resume` "
        "(--resume-with), or an empty list if it does so by itself.",
        fault="user",
    )
    return diagnoses.failure(diagnosis)


def observe(sites: Sites, record: Record) -> bool:
    if not record.attempt.is_between_looks(sites.clock()):
        # Output that cannot be read is no reason to lose sight of the job.
        try:
            following.read_on(sites, record)
        except MapleError as error:
            if diagnoses.needs_the_user(error):
                raise
            with sites.ledger.editing(record.run_id) as latest:
                latest.attempt.next_look = sites.clock() + sites.workspace.config.runs.poll_seconds
    return False


def result_of(sites: Sites, record: Record) -> Result:
    status, log = record.attempt.status, ""
    assert status
    if status.state != "cancelled" or status.elapsed_seconds or record.attempt.started:
        try:
            record = following.read_on(sites, record)
            log = logs.readable(judging.output_of(sites, record))
        except StorageError:
            # Judged without its log, a job that hid its failure would pass.
            raise
        except MapleError as error:
            if diagnoses.may_pass(error) or diagnoses.needs_the_user(error):
                raise
            with sites.ledger.editing(record.run_id) as latest:
                latest.notes.append(f"Warning: the job's output was not read. {error}")
    sites.ledger.keep_log(record.attempt.tag, log)
    result = _judge(sites, record, status, log)
    if result.diagnoses and result.outcome == "failed":
        result.summary = f"{result.summary} {recovery.whose_fault(result.diagnoses[0])}."
    return result


def _judge(sites: Sites, record: Record, status: Status, log: str) -> Result:
    attempt, name = record.attempt, statuses.job_name(record)
    assert attempt.job
    if status.state == "cancelled" or (attempt.stop_sent and status.state != "completed"):
        return attempt.stop or judging.cancelled_elsewhere(status)
    is_finished = bool(record.training and record.training.finished)
    if attempt.draft.jobs > 1 and (
        status.native == "TIMEOUT"
        or chain.ran_out_of_time(sites.connection(record.request), attempt.job)
    ):
        with sites.ledger.editing(record.run_id) as latest:
            latest.attempt.out_of_time = True
        return Result(outcome="passed", summary=f"{name} has used its time.")
    job = _script(sites, record)
    if status.state == "completed" or status.forgotten:
        if not is_finished and (hidden := diagnoses.of_hidden_failure(log, job)):
            return hidden
        if is_finished or not status.forgotten:
            return _success(record, name)
        return diagnoses.failure(diagnoses.lost(status))
    return _failure(sites, record, status, log, job)


def _success(record: Record, name: str) -> Result:
    result, seen = Result(outcome="passed", summary=f"{name} has finished."), record.training
    # A program that logs every so many steps may never print its last.
    if seen and not seen.finished and (seen.step or 0) < 0.9 * (seen.total_steps or 0):
        result.warnings.append(
            f"Warning: the script ended without an error, but its log stops at step {seen.step} "
            f"of {seen.total_steps}."
        )
    return result


def _failure(sites: Sites, record: Record, status: Status, log: str, job: JobScript) -> Result:
    result = diagnoses.of_script(log, status, job)
    root, down = result.diagnoses[0], list[str]()
    if root.fault == "infrastructure" or diagnoses.is_fallout(root):
        with suppress(MapleError):
            assert record.attempt.job
            down = sites.scheduler(record).nodes_down(record.attempt.job)
    # The other ranks may notice a dead node, and exit, before the scheduler does.
    if down and root.fault != "infrastructure":
        result = diagnoses.failure(diagnoses.node_down(down), *result.diagnoses)
    blamed = [edit["value"] for edit in root.edits if edit.get("name") == "--exclude"]
    nodes = [name.partition(".")[0] for name in (*down, *_FAILED_NODE.findall(log), *blamed)]
    with sites.ledger.editing(record.run_id) as latest:
        latest.attempt.bad_nodes = [*dict.fromkeys(nodes)][:20]
    return result


def review(sites: Sites, record: Record) -> Draft | None:
    attempt, result = record.attempt, record.attempt.result
    assert result
    if not (attempt.job and attempt.job.id and attempt.status):
        return None
    record_job(
        sites.workspace, run_id=record.run_id, cluster=record.request.cluster,
        script=options.as_scheduled(_text(sites, record), attempt.draft.options).source.text,
        files=attempt.draft.files,
        job_id=attempt.tag if attempt.job.id == "0" else attempt.job.id, status=_meant(record),
        submitted=attempt.submitted or record.created, started=attempt.started,
        progress=record.training,
    )  # fmt: skip
    if attempt.out_of_time:
        return recovery.next_link(record)
    if result.outcome != "failed" or attempt.stop or not record.request.recovery.resubmit:
        return None
    sequel = recovery.resubmission(sites, record, result.diagnoses[0])
    if isinstance(sequel, Draft):
        return sequel
    with sites.ledger.editing(record.run_id) as latest:
        latest.notes.append(f"The job was not resubmitted: {sequel}.")
    return None


def _meant(record: Record) -> Status:
    """Exit status 0 may hide a failure, or the end of a link of a chain."""
    attempt = record.attempt
    assert attempt.status and attempt.result
    if attempt.out_of_time:
        return replace(attempt.status, state="failed", native="TIMEOUT")
    if attempt.status.state == "completed" and attempt.result.outcome == "failed":
        return replace(attempt.status, state="failed", native="FAILED")
    return attempt.status


def _text(sites: Sites, record: Record) -> Text:
    draft = record.attempt.draft
    return Text(draft.script, draft.files, sites.profile(record.request))


def _script(sites: Sites, record: Record) -> JobScript:
    return _text(sites, record).job
