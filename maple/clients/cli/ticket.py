"""`maple ticket`"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.files import read_bytes, read_text
from maple.clients.cli.terminal import printable, tell_notes
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.clients.ticket.reply import Draft
    from maple.clients.ticket.split import Ticket


def ticket(
    file: Annotated[
        Path, typer.Argument(readable=False, help="An .eml file or pasted text; - for stdin.")
    ],
    url: Annotated[
        str | None, typer.Option(help="A help desk's endpoint; without it, one is started here.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds its token; or set MAPLE_TOKEN.")
    ] = None,
    cluster: options.Cluster = None,
    site: options.Site = None,
    as_json: options.AsJson = False,
) -> None:
    """Draft the reply to a user's e-mail.

    It has the cause, a corrected script, or what to ask for.
    Nothing is sent to the user. Exits with 2 if the ticket or the server cannot be used.
    """
    import asyncio

    from maple.clients.ticket.mail import MAX_BYTES, read_mail
    from maple.clients.ticket.split import split

    if url and site:
        raise MapleError("A server at --url has its own site folder. Leave out --site.")
    options.use_site(site)
    parts = split(read_mail(read_bytes(file, MAX_BYTES, "Remove its largest attachment.")))
    draft = asyncio.run(_draft(parts, url, _token(token_file) if url else None, cluster))
    if as_json:
        options.print_json(draft.model_dump(mode="json"))
    else:
        print(printable(draft.reply), end="", flush=True)
        tell_notes(draft.notes)


async def _draft(
    parts: "Ticket", url: str | None, token: str | None, cluster: str | None
) -> "Draft":
    from maple.clients.ticket.desk import connected
    from maple.clients.ticket.enquire import enquire
    from maple.clients.ticket.reply import draft_reply

    async with connected(url, token) as client:
        answers = await enquire(client, parts, cluster)
    return draft_reply(parts, answers)


def _token(file: Path | None) -> str | None:
    text = read_text(file).removeprefix("\ufeff") if file else os.environ.get("MAPLE_TOKEN", "")
    if not (found := re.fullmatch(r"\s*(?:\S+[ \t]+)??([!-~]*)\s*", text)):
        raise MapleError(f"{file or 'MAPLE_TOKEN'} must hold one token. Remove all else from it.")
    return found[1] or None
