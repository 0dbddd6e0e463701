"""The kind of run that verifies a script, and repairs it if asked to."""

from contextlib import suppress

from maple.errors import MapleError
from maple.remote.files import remove_folder
from maple.remote.scheduler import Status
from maple.store.faults import StorageError
from maple.workflow.runs import holding, inspection, judging, repairs, staging, statuses
from maple.workflow.runs.record import Draft, Hold, Record, Result
from maple.workflow.runs.sites import Sites

result_of = judging.result_of


def stage(sites: Sites, record: Record) -> Result | None:
    attempt, folder = record.attempt, staging.run_folder(sites, record)
    if record.request.level == "scheduler":
        with sites.ledger.editing(record.run_id) as latest:
            latest.state, latest.progress = "running", "Checking from the login node."
        return inspection.inspect(sites, record, folder)
    job, staged = staging.upload(sites, record, folder)
    hold, connection = attempt.hold, sites.connection(record.request)
    held = holding.hand_over(connection, hold, folder) if hold else None
    if hold and not held:
        with suppress(MapleError):
            remove_folder(connection, hold.job.folder)
    with sites.ledger.editing(record.run_id) as latest:
        latest.attempt.job, latest.attempt.staged = held or job, staged
        if held:
            latest.state, latest.attempt.status = "running", Status("running")
        else:
            latest.attempt.hold = Hold(job=job) if attempt.draft.request else None
    return None


def observe(sites: Sites, record: Record) -> bool:
    attempt = record.attempt
    if attempt.hold:
        if ending := holding.ending_of(sites.connection(record.request), attempt):
            with sites.ledger.editing(record.run_id) as latest:
                latest.attempt.ending = ending
        return ending is not None
    # Their files show that the ranks are done sooner than the next query would.
    may_finish = sites.is_queued(record.request) and not attempt.ranks_finished
    if may_finish and judging.have_ranks_finished(sites, record):
        with sites.ledger.editing(record.run_id) as latest:
            latest.attempt.ranks_finished = True
        statuses.hasten(sites, record.request.cluster)
    return False


def review(sites: Sites, record: Record) -> Draft | None:
    result = record.attempt.result
    sequel: Draft | str | None = None
    assert result
    is_halted = sites.ledger.cluster(record.request.cluster).halted
    if record.request.repair and result.outcome == "failed" and not is_halted:
        try:
            sequel = repairs.next_draft(sites, record)
        except StorageError:
            # A full or busy home is no reason to give up; the step is taken again.
            raise
        except MapleError as error:
            sequel = str(error).rstrip(".")
    if isinstance(sequel, Draft):
        return sequel
    with sites.ledger.editing(record.run_id) as latest:
        repairs.stop(latest, result, sequel)
    return None
