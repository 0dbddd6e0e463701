"""Which tools a ticket calls for, and what they said."""

import json
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from mcp import Client, MCPError
from mcp.types import INVALID_PARAMS, TextContent, TextResourceContents

from maple.clients.ticket.split import Ticket
from maple.errors import MapleError

Result = dict[str, Any]

_QUESTION_CHARACTERS = 1900
_FAILED = re.compile(
    r"(?i)\b(?:fail|crash|die[sd]\b|dying|hang|hung|stuck|kill|error|broke|abort|reject"
    r"|time[sd] out|freez|froze|pending|stop(?:s|ped)\b|(?:n.t|not|never) (?:work|start|run))"
)
_PORT = re.compile(r"(?i)\b(?:port|mov(?:e|ing)|migrat\w+|convert|adapt|translate|switch\w*)\b")
_WRITE = re.compile(
    r"(?is)\b(?:write|need|want|like|send|give|create|make|have an?|example)\b.{0,50}\bscript\b"
)
_JOB_NUMBER = re.compile(r"(?i)\b(job)(?:[ _-]?id| number)?(?: is)?[ :=#]*\d\S*|\b\d{5,}\b")


@dataclass
class Answers:
    """Each result is empty unless its tool was called and answered."""

    cluster: str | None = None
    has_failed: bool = False
    troubleshooting: Result = field(default_factory=dict)
    check: Result = field(default_factory=dict)
    correction: Result = field(default_factory=dict)
    written: Result = field(default_factory=dict)
    # The centre's pages that a corrected script follows.
    guides: list[str] = field(default_factory=list)
    # Tools' errors, for whoever answers the ticket.
    errors: list[str] = field(default_factory=list)


async def enquire(client: Client, ticket: Ticket, cluster: str | None) -> Answers:
    """`cluster` wins over what the ticket says. Raises MapleError if the server has no such one."""
    return await _Enquiry(client, ticket).run(cluster)


class _Enquiry:
    def __init__(self, client: Client, ticket: Ticket) -> None:
        self._client, self._ticket = client, ticket
        # A forwarded ticket has its question in the earlier message.
        words = f"{ticket.question}\n{ticket.earlier}".strip()
        self._words = words[:_QUESTION_CHARACTERS]
        self._found = Answers(has_failed=bool(ticket.log or _FAILED.search(words)))

    async def run(self, cluster: str | None) -> Answers:
        ticket, found = self._ticket, self._found
        found.cluster = await self._cluster(cluster)
        overrides = {"cluster": found.cluster} if found.cluster else None
        if ticket.script and overrides and not ticket.log and _PORT.search(ticket.question):
            found.has_failed = False
            found.written = await self._call(
                "write_launch_script", text=ticket.script, overrides=overrides, files=ticket.files
            )
        elif not (ticket.script or found.has_failed) and _WRITE.search(self._words):
            found.written = await self._call(
                "write_launch_script", text=self._words, overrides=overrides, files=ticket.files
            )
        else:
            await self._diagnose()
        if found.cluster and found.correction.get("script"):
            profile = await self._resource(f"maple://clusters/{found.cluster}")
            found.guides = [each["url"] for each in profile.get("sources", [])[:2]]
        return found

    async def _diagnose(self) -> None:
        ticket, found = self._ticket, self._found
        given = {"cluster": found.cluster, "script": ticket.script}
        # An error is often quoted inside a sentence. A job's number would ask for a fetch.
        texts = [text for text in (ticket.log, _JOB_NUMBER.sub(r"\1", self._words)) if text]
        for text in texts:
            found.troubleshooting = await self._call("search_troubleshooting", text=text, **given)
            if found.troubleshooting.get("diagnoses"):
                break
        if ticket.script:
            found.check = await self._call("check_script", files=ticket.files, **given)
        if found.check:
            log = text if found.troubleshooting.get("diagnoses") else None
            found.correction = await self._call(
                "correct_script", log=log, files=ticket.files, **given
            )

    async def _cluster(self, asked: str | None) -> str | None:
        if asked:
            return str((await self._resource(f"maple://clusters/{quote(asked, safe='')}"))["id"])
        listed = await self._resource("maple://clusters")
        clusters = [each for each in listed if each["scheduler"] != "none"]
        ticket = self._ticket
        prompts = " ".join(re.findall(r"@[\w.-]+", (ticket.log or "")[:100_000]))
        for text in (ticket.question, ticket.earlier, prompts):
            named = [each["id"] for each in clusters if _names(text, each)]
            if len(named) == 1:
                return str(named[0])
            if named:
                # As in "it ran on Delta, but fails on Polaris".
                read = await self._call("extract_job_spec", text=text[:_QUESTION_CHARACTERS])
                meant = read.get("spec", {}).get("cluster")
                return meant if meant in named else None
        return None

    async def _resource(self, uri: str) -> Any:
        try:
            content = (await self._client.read_resource(uri)).contents[0]
        except MCPError as error:
            # The server's own errors name the resource; those of the transport do not.
            if error.code != INVALID_PARAMS and error.data != {"uri": uri}:
                raise
            raise MapleError(error.message) from None
        return json.loads(content.text) if isinstance(content, TextResourceContents) else None

    async def _call(self, tool: str, **arguments: Any) -> Result:
        given = {name: value for name, value in arguments.items() if value}
        reply = await self._client.call_tool(tool, given)
        if reply.is_error:
            said = " ".join(each.text for each in reply.content if isinstance(each, TextContent))
            self._found.errors.append(f"{tool}: {said}")
        return {} if reply.is_error else dict(reply.structured_content or {})


def _names(text: str, cluster: Result) -> bool:
    spellings = (re.findall(r"[^\W\d_]+|\d+", cluster[key]) for key in ("id", "name"))
    names = "|".join(r"[ _-]?".join(parts) for parts in spellings if parts)
    return bool(re.search(rf"(?i)\b(?:{names})\b", text))
