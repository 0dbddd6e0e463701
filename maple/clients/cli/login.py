"""`maple login`"""

from typing import Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.terminal import tell


def login(
    cluster: Annotated[
        str, typer.Argument(metavar="CLUSTER", autocompletion=options.complete_cluster)
    ],
    close: Annotated[bool, typer.Option("--close", help="End the login; jobs go on.")] = False,
) -> None:
    """Log in once with a password or one-time code.

    ssh does the asking, and Maple shares that login.
    """
    from maple.remote.connect import runs_here
    from maple.remote.shared import close_login, open_login
    from maple.workflow.workspace import Workspace

    workspace = Workspace.current()
    profile = workspace.catalogue.require(cluster)
    settings = workspace.config.for_cluster(profile.id).connection
    if runs_here(profile, settings):
        said = f"Maple runs on {profile.id} itself, and needs no login."
    elif close:
        was_open = close_login(profile, settings)
        said = f"Logged out of {profile.id}." if was_open else "There was no login to close."
    elif open_login(profile, settings):
        said = f"Logged in to {profile.id}, until you close it or leave it idle for 12 hours."
    else:
        said = f"You are already logged in to {profile.id}."
    tell("login", said, "green")
    if settings.via == "ssh" and not close:
        table = f"[clusters.{profile.id}.connection]"
        tell("warning", f'To use this login, remove via = "ssh" from {table}.', "yellow")
