"""Asking the person before a tool starts a run. verify_on_cluster shows how the parts fit."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcp.server.mcpserver import Context, Elicit, ElicitationResult
from mcp.types import CallToolResult
from pydantic import BaseModel, Field

from maple.tools.common import reply
from maple.workflow.prose import fenced
from maple.workflow.runs.text import run_text
from maple.workflow.workspace import Workspace

if TYPE_CHECKING:
    from maple.workflow.runs.record import Consent, Record

# Told the id of the run that the current call opens, which the client learns only from the reply.
run_listener: ContextVar[Callable[[str], None]] = ContextVar("run_listener", default=lambda _: None)


class Answer(BaseModel):
    approve: bool = Field(default=True, title="Run it")


@dataclass(frozen=True)
class Call:
    record: "Record"
    asks_the_person: bool
    client_confirms: bool
    began: float


def call_for(ctx: Context, prepare: Callable[[], "Record"]) -> Call:
    """The SDK runs this again when the person's answer arrives, so `prepare` changes nothing."""
    began = time.monotonic()
    record = prepare()
    client_confirms = Workspace.current().config.approval == "client"
    offered = ctx.client_capabilities and ctx.client_capabilities.elicitation
    has_forms = bool(offered and (offered.form is not None or offered.url is None))
    asks = record.state == "needs_approval" and has_forms and not client_confirms
    return Call(record, asks, client_confirms, began)


def question(call: Call) -> Answer | Elicit[Answer]:
    from maple.workflow.runs.approval import proposal
    from maple.workflow.runs.logs import harmless

    if not call.asks_the_person:
        return Answer(approve=False)
    script = harmless(call.record.shown_script)
    paragraphs = [proposal(call.record), *([fenced(script, "bash")] if script else [])]
    return Elicit("\n\n".join(paragraphs), Answer)


def proceed(call: Call, answer: ElicitationResult[Answer], approval: str | None) -> CallToolResult:
    """Store the run, start it if the person agreed, and reply with it."""
    from maple.workflow.runs import calls
    from maple.workflow.runs.approval import DECLINED

    consent: Consent | None = "client" if call.client_confirms and approval else None
    declined = False
    if call.asks_the_person:
        agreed = answer.action == "accept" and answer.data.approve
        consent, declined = "elicitation" if agreed else None, not agreed
    wait = max(0, calls.WAIT_SECONDS - (time.monotonic() - call.began))
    run_listener.get()(call.record.run_id)
    run = calls.open_run(call.record, consent, wait=wait)
    # A dialogue that was only dismissed leaves the question open.
    if declined and answer.action != "cancel":
        run = calls.cancel_run(run.run_id, DECLINED, wait=0)
    calls.resume_runs()
    return reply(run, run_text(run))
