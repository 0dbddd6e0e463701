"""Telling a client how a run is doing while its call waits."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mcp.server.mcpserver import Context

from maple.errors import MapleError
from maple.tools.consent import run_listener
from maple.workflow.runs.shown import Run

_WAITING_TOOLS = ("verify_on_cluster", "submit_job", "prepare_cluster", "get_run", "cancel_run")
_GLANCE_SECONDS = 0.5
# Some clients restart their time limit at each notification.
_REPEAT_SECONDS = 5


@contextmanager
def reporting(tool: str, arguments: Mapping[str, Any], context: Context | None) -> Iterator[None]:
    """Send the run's `progress.summary` at each change, until the block ends."""
    if context is None or tool not in _WAITING_TOOLS:
        yield
        return
    run_ids = [str(run_id)] if (run_id := arguments.get("run_id")) else []
    listening = run_listener.set(run_ids.append)
    reporter = asyncio.create_task(_report(run_ids, context))
    try:
        yield
    finally:
        run_listener.reset(listening)
        reporter.cancel()


async def _report(run_ids: list[str], context: Context) -> None:
    """`run_ids` stays empty until the call has a run."""
    began = said_at = time.monotonic()
    said = None
    while True:
        await asyncio.sleep(_GLANCE_SECONDS)
        try:
            run = await asyncio.to_thread(_read, run_ids[-1]) if run_ids else None
        except MapleError:
            continue  # It is not stored yet, or the call itself reports the fault.
        now = time.monotonic()
        if run and (run.progress.summary != said or now - said_at >= _REPEAT_SECONDS):
            # Nobody knows how long a queue takes, so this is seconds waited, out of no total.
            await context.report_progress(round(now - began, 1), message=run.progress.summary)
            said, said_at = run.progress.summary, now


def _read(run_id: str) -> Run:
    from maple.workflow.runs.calls import read_run

    return read_run(run_id)
