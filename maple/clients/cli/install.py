"""`maple install`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from maple.clients.cli.options import print_json
from maple.clients.cli.terminal import confirm, is_interactive, tell
from maple.clients.install.assistants import ASSISTANTS, Assistant, assistant_named
from maple.errors import MapleError


class Approval(StrEnum):
    PERSON = "person"
    CLIENT = "client"


def install(
    client: Annotated[
        str,
        typer.Argument(
            metavar="CLIENT", help=", ".join(ASSISTANTS), autocompletion=lambda: list(ASSISTANTS)
        ),
    ],
    only_print: Annotated[
        bool, typer.Option("--print", help="Print the entry, and change nothing.")
    ] = False,
    approval: Annotated[
        Approval | None,
        typer.Option(help="client: its confirmation of a tool call counts as your approval."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Edit this file, not the user-wide one.")
    ] = None,
    name: Annotated[str, typer.Option(help="The server's name in the client.")] = "maple",
) -> None:
    """Add Maple to a desktop or IDE assistant.

    The rest of the assistant's configuration is kept.
    """
    from maple.clients.install.entry import server_entry

    assistant = assistant_named(client)
    if not name.isascii() or not name.replace("-", "_").isidentifier():
        raise MapleError("--name must be a word of letters, digits, - and _, such as maple-hpc.")
    path = config.expanduser().absolute() if config else assistant.locate()
    snippet = {assistant.servers_key: {name: server_entry(assistant, approval or Approval.PERSON)}}
    if only_print:
        tell("note", f"This belongs in {path}.", "cyan")
        print_json(snippet)
        return
    try:
        _add(assistant, path, name, approval)
    except MapleError as error:
        print_json(snippet)
        raise MapleError(
            f"{error} The file is unchanged. Mend that and try again, or add this entry by hand."
        ) from None


def _add(assistant: Assistant, path: Path, name: str, approval: Approval | None) -> None:
    from maple.clients.install.entry import server_entry, warnings_about
    from maple.clients.install.server_list import ServerList

    earlier = ServerList(assistant, path, name).entry.get("env", {}).get("MAPLE_APPROVAL")
    approval = approval or _ask_about_approval(assistant, earlier)
    # Read again: the assistant may have saved the file while the question was open.
    servers = ServerList(assistant, path, name)
    entry = server_entry(assistant, approval)
    if servers.merged(entry) == servers.entry:
        tell("unchanged", f"{path} already starts this Maple.", "green")
    else:
        if backup := servers.save(entry):
            tell("backup", str(backup), "cyan")
        tell("saved", str(path), "green")
    for warning in warnings_about(assistant, servers.merged(entry)):
        tell("warning", warning, "yellow")
    if approval is Approval.CLIENT:
        tell("approval", f"Allowing the call in {assistant.name} starts a run.", "cyan")
    else:
        tell("approval", "Maple asks you before each run, in a dialogue or a terminal.", "cyan")
    tell("next", assistant.then, "cyan")


def _ask_about_approval(assistant: Assistant, earlier: object) -> Approval:
    if not is_interactive():
        return Approval.CLIENT if earlier == Approval.CLIENT else Approval.PERSON
    tell(
        "question",
        "A run spends your allocation, so Maple wants your approval first. "
        f"{assistant.name} can ask you before each tool call, but not once you always allow a "
        "tool or let it act alone: the model could then start runs unasked.",
        "magenta",
    )
    counts = confirm(f"Count {assistant.name}'s confirmation of a call as your approval?")
    return Approval.CLIENT if counts else Approval.PERSON
