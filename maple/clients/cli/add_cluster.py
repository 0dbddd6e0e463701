"""`maple clusters add`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.terminal import confirm, is_interactive, print_file, tell, tell_notes
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.config import ClusterSettings
    from maple.workflow.discover.add import Discovery
    from maple.workflow.discover.example import Example


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What you will call the cluster.")],
    *,
    host: Annotated[str | None, typer.Option(help="Its login node, or an ssh alias.")] = None,
    here: Annotated[bool, typer.Option("--here", help="This machine is its login node.")] = False,
    script: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A job script that works there.")
    ] = None,
    account: options.Account = None,
    user: Annotated[str | None, typer.Option(help="Your user name there.")] = None,
    port: Annotated[int | None, typer.Option(min=1, help="Its SSH port.")] = None,
    ssh_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another ssh config file.")
    ] = None,
    login: Annotated[
        bool, typer.Option("--login", help="Log in with a password or one-time code.")
    ] = False,
    stand_in: Annotated[
        bool, typer.Option("--stand-in", help="A test cluster, where a pass verifies nothing.")
    ] = False,
    only_print: Annotated[
        bool, typer.Option("--print", help="Print the profile, and save nothing.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a profile of that name.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Discover a cluster's profile, and save it.

    The commands that it runs there submit nothing.
    """
    from maple.clients.cli.files import FilesBeside, read_text
    from maple.config import Home
    from maple.workflow.discover import add as adding
    from maple.workflow.discover.example import learn_from

    cluster, home = adding.cluster_id(name), Home()
    if here and (host or login):
        raise MapleError("--here dials nothing, so leave out --host and --login.")
    if host and "@" in host:
        named, _, host = host.rpartition("@")
        if user and user != named:
            raise MapleError(f"--host names the user {named}, and --user {user}. Leave one out.")
        user = named
    way = {"host": host, "user": user, "port": port, "stand_in": stand_in}
    way["via"] = "here" if here else "shared" if login else None
    way["ssh_config"] = str(ssh_config.expanduser().absolute()) if ssh_config else None
    settings = adding.settings_for(cluster, way, account)
    example = learn_from(read_text(script), FilesBeside(script)) if script else None
    old = None if only_print or force else adding.what_it_replaces(cluster, home)
    if old and not confirm(f"Replace {old}?"):
        raise MapleError(f"That would replace {old}. Choose another name, or add --force.")
    found = _discover(cluster, settings, example)
    notes = [] if only_print else adding.save(found, home, overwrite=force or bool(old))
    path = None if only_print else adding.profile_path(cluster, home)
    _report(found, [*found.notes, *notes], path, as_json)


def _discover(cluster: str, settings: "ClusterSettings", example: "Example | None") -> "Discovery":
    """`maple login` needs a profile, so the first login with a code is opened here."""
    from maple.remote.errors import HostKeyUnknown, LoginNeeded
    from maple.remote.shared import open_login
    from maple.workflow.discover.add import discover, unknown_cluster

    def attempt(settings: "ClusterSettings") -> "Discovery":
        return discover(cluster, settings, example, lambda step: tell("reading", step))

    way = settings.connection
    try:
        return attempt(settings)
    except (LoginNeeded, HostKeyUnknown) as error:
        if not is_interactive():
            raise _without_login_command(error, cluster) from None
        if isinstance(error, LoginNeeded):
            way = way.model_copy(update={"via": "shared"})
    tell("login", f"ssh will now ask you for what {way.host} needs.")
    try:
        open_login(unknown_cluster(cluster), way)
    except LoginNeeded as error:
        raise _without_login_command(error, cluster) from None
    return attempt(settings.model_copy(update={"connection": way}))


def _without_login_command(error: MapleError, cluster: str) -> MapleError:
    from maple.remote.invocation import command

    text = str(error)
    for spelling in (command("login", cluster), f"maple login {cluster}"):
        text = text.replace(spelling, "this command again")
    return MapleError(text)


def _report(found: "Discovery", notes: list[str], path: Path | None, as_json: bool) -> None:
    from maple.clients.cli.clusters import show_profile

    cluster = found.profile.id
    if as_json:
        facts = {"settings": found.settings, "accounts": found.accounts, "notes": notes}
        profile = found.profile.model_dump(mode="json")
        whole = {"file": path and str(path), "profile": profile, "not_found": found.not_found}
        options.print_json(whole | facts)
        return
    if path:
        show_profile(found.profile)
    else:
        print_file(found.text)
    print(end="", flush=True)
    for gap in found.not_found:
        tell("not found", gap, "yellow")
    tell_notes(notes)
    if path:
        saved = "".join(f", {key} {value}" for key, value in found.settings.items())
        tell("saved", f"{path}; and in config.toml, the connection{saved}", "green")
        write = f'maple script "train.py on 2 GPUs" -c {cluster} -o job.sh'
        tell("next", f"{write} && maple verify job.sh -c {cluster}")
