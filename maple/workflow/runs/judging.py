"""The result of a job that has ended, from its output and its ranks' reports."""

from shlex import quote

from maple.job import counted
from maple.launch.script import read_job_script
from maple.remote.scheduler import Status
from maple.verify.judge import Verdict
from maple.verify.miniapp import REPORT_FOLDER
from maple.verify.report import parse_reports
from maple.verify.staged import judge_staged
from maple.workflow.runs import diagnoses, holding, logs
from maple.workflow.runs.record import Record, Result
from maple.workflow.runs.shown import Rank
from maple.workflow.runs.sites import Sites

_REPORT_BYTES = 64_000
_ALL_REPORT_BYTES = 8_000_000


def result_of(sites: Sites, record: Record) -> Result:
    """Also keeps the log, since the folder is about to go."""
    attempt = record.attempt
    connection, status = sites.connection(record.request), attempt.ending or attempt.status
    assert status and attempt.staged
    if attempt.hold and not attempt.ending:
        # The job may have reached its time limit while it waited for another round.
        status = holding.ending_of(connection, attempt) or status
    raw = output_of(sites, record)
    log = logs.readable(raw)
    sites.ledger.keep_log(attempt.tag, log)
    if status.state == "cancelled":
        return attempt.stop or cancelled_elsewhere(status)
    # A scheduler without accounts knows that a job failed, but not its exit code.
    timed_out = status.native == "TIMEOUT"
    code = status.exit_code or (
        1 if status.state == "failed" and not timed_out else status.exit_code
    )
    verdict = judge_staged(attempt.staged, raw, _reports(sites, record), code, timed_out)
    if verdict.passed:
        result = Result(outcome="passed", summary=_success(record, verdict))
    elif attempt.stop and attempt.stop_sent:
        return attempt.stop
    else:
        ranks_ran = any(row.state not in ("started", "failed") for row in verdict.ranks)
        draft = attempt.draft
        job = read_job_script(draft.script, draft.files, sites.profile(record.request))
        result = diagnoses.of_job(verdict.problems, log, status, job, ranks_ran=ranks_ran)
    facts = verdict.model_dump(include={"bandwidth", "network", "software", "warnings", "untested"})
    ranks = [Rank(**row.model_dump()) for row in verdict.ranks]
    return result.model_copy(update=facts | {"ranks": ranks})


def output_of(sites: Sites, record: Record) -> str:
    connection = sites.connection(record.request)
    paths = holding.log_paths(record.attempt)
    return "".join(logs.fetch_log(connection, path) or "" for path in paths)


def have_ranks_finished(sites: Sites, record: Record) -> bool:
    """Whether every rank of a mini-app is done, or one has failed."""
    staged = record.attempt.staged
    if not (staged and staged.miniapp):
        return False
    reports = parse_reports(*_reports(sites, record))
    done = sum(report.phase == "done" for report in reports)
    return done >= staged.expectation.processes or any(report.error_type for report in reports)


def _reports(sites: Sites, record: Record) -> list[str]:
    folder = quote(f"{record.attempt.folder}/{REPORT_FOLDER}")
    script = f"""for file in {folder}/*; do
  [ -f "$file" ] && tail -c {_REPORT_BYTES} "$file" && printf '\\0'
done | head -c {_ALL_REPORT_BYTES}"""
    return [
        text for text in sites.connection(record.request).run(script).stdout.split("\0") if text
    ]


def cancelled_elsewhere(status: Status) -> Result:
    why = "The job was cancelled outside Maple, by you or by the centre."
    if status.native == "ORPHANED":
        why = f"The job did not finish. {status.detail}"
    return Result(outcome="cancelled", summary=why)


def _success(record: Record, verdict: Verdict) -> str:
    draft = record.attempt.draft
    what = f"The mini-app {draft.miniapp}" if draft.miniapp else "The trial"
    if not verdict.ranks:
        return f"{what} ended without an error, but no rank was seen to train."
    hosts = counted(len({row.host for row in verdict.ranks}), "host")
    where = " of a stand-in" if record.stand_in else ""
    return f"{what} passed, with {counted(len(verdict.ranks), 'rank')} on {hosts}{where}."
