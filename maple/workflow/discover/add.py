"""Adding a cluster: discover its profile, and save that with the way to reach it."""

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from maple.clusters.catalogue import built_in, load_catalogue
from maple.clusters.profile import Access, Launch, NodeType, Profile
from maple.config import ClusterSettings, ConnectionSettings, Home, load_config
from maple.errors import MapleError, explain
from maple.remote.connect import connect
from maple.remote.connection import Connection
from maple.store.atomic import replace_file
from maple.store.config_file import edit_config
from maple.workflow.discover.draft import Findings, draft_profile, largest_first, ranked_offers
from maple.workflow.discover.example import Example
from maple.workflow.discover.login_node import look_around, scheduler_on, take_inventory
from maple.workflow.discover.profile_file import profile_text
from maple.workflow.discover.software import find_stack

# It names a file and a table, and enters scripts.
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
_PYTHONS = ("venv", "conda_env", "container")
_RESERVED = ("add", "show", "local")


@dataclass(frozen=True)
class Discovery:
    profile: Profile
    # The profile as its file holds it.
    text: str
    connection: ConnectionSettings
    # The rest of the cluster's table in config.toml.
    settings: dict[str, str]
    # None if the scheduler does not list them.
    accounts: list[str] | None
    not_found: list[str]
    notes: list[str]


def cluster_id(name: str) -> str:
    """Raises MapleError."""
    if not _NAME.fullmatch(name.lower()) or name.lower() in _RESERVED:
        raise MapleError(
            f"{name[:60]!r} cannot name a cluster. Use a short word of letters, digits, - and _ "
            f"that starts with a letter, other than {', '.join(_RESERVED)}."
        )
    return name.lower()


def profile_path(cluster: str, home: Home) -> Path:
    return home.profiles / f"{cluster}.toml"


def what_it_replaces(cluster: str, home: Home) -> str | None:
    if (path := profile_path(cluster, home)).exists():
        return str(path)
    if (folder := home.in_site("clusters")) and (folder / path.name).exists():
        return f"your centre's profile, {folder / path.name}"
    known = built_in().find(cluster)
    return f"the built-in profile of {known.name}" if known else None


def settings_for(cluster: str, given: Mapping[str, Any], account: str | None) -> ClusterSettings:
    """What config.toml has for the cluster, under what is given. Raises MapleError."""
    saved = load_config(Home()).for_cluster(cluster)
    stated = {key: value for key, value in given.items() if value}
    before = saved.connection.model_dump(exclude_defaults=True)
    is_elsewhere = "host" in stated and stated["host"] != before.get("host", stated["host"])
    if is_elsewhere or "here" in (stated.get("via"), "host" in stated and before.get("via")):
        before = {}
    try:
        settings = ClusterSettings.model_validate(
            {"account": account, "connection": before | stated}
        )
    except ValidationError as error:
        raise MapleError(explain(error).replace("connection.", "--")) from None
    if not settings.connection.host and settings.connection.via != "here":
        raise MapleError(
            "Say where the cluster is: --host with its login node or ssh alias, "
            "or --here if this machine is one."
        )
    return saved.model_copy(
        update={"account": account or saved.account, "connection": settings.connection}
    )


def unknown_cluster(cluster: str) -> Profile:
    """As much of a profile as it takes to log in."""
    anything = NodeType(gpu="GPU", vendor="any", gpus=1, cpus=1)
    return Profile.model_construct(
        id=cluster,
        name=cluster,
        scheduler="slurm",
        node_types={"any": anything},
        launch=Launch(fan_out="srun"),
    )


def discover(
    cluster: str,
    settings: ClusterSettings,
    example: Example | None = None,
    on_step: Callable[[str], object] = lambda _: None,
) -> Discovery:
    """Look at the cluster, changing nothing there or here. Raises MapleError."""
    example = example or Example()
    if settings.account:
        example = replace(example, hints=replace(example.hints, account=settings.account))
    way = settings.connection
    with connect(unknown_cluster(cluster), way) as connection:
        findings = _find(connection, example, on_step)
    profile = draft_profile(
        cluster, findings, Access(host=way.host, one_time_code=way.via == "shared")
    )
    text = profile_text(profile, findings)
    try:
        profile = Profile.model_validate(tomllib.loads(text) | {"id": cluster})
    except ValidationError as error:
        raise MapleError(f"What was found makes no valid profile: {explain(error)}") from None
    inventory = findings.inventory
    own = example.own_environment | ({"account": inventory.account} if inventory.account else {})
    notes = [f"Left out of the profile: {each}." for each in example.left_out]
    listed = inventory.accounts or []
    if listed and (inventory.account or "").lower() not in listed:
        notes.append(f"Warning: {inventory.account} is not one of yours: {', '.join(listed[:20])}.")
    elif listed[1:] and not example.hints.account:
        notes.append(
            f"Your accounts are {', '.join(listed[:20])}. Jobs are charged to "
            f"{inventory.account}; --account chooses another."
        )
    return Discovery(profile, text, way, own, inventory.accounts, findings.not_found, notes)


def _find(connection: Connection, example: Example, on_step: Callable[[str], object]) -> Findings:
    on_step("the login node")
    node = look_around(connection)
    scheduler = scheduler_on(node)
    if example.scheduler not in (None, scheduler):
        raise MapleError(
            f"The script is for {example.scheduler}, and this cluster runs {scheduler}. "
            "Give --script one that works here."
        )
    on_step("the queues")
    inventory = take_inventory(connection, scheduler, example.hints)
    best = next(iter(ranked_offers(inventory, example.hints.queue).values()))
    on_step("the modules")
    stack = find_stack(connection, node, largest_first(best)[0].vendor, example)
    return Findings(node, inventory, stack, example)


def save(discovery: Discovery, home: Home, *, overwrite: bool = False) -> list[str]:
    """Write the profile and the settings, and return notes. Raises MapleError."""
    cluster = discovery.profile.id
    if not overwrite and (old := what_it_replaces(cluster, home)):
        raise MapleError(f"That would replace {old}. Choose another name, or add --force.")
    config, path = load_config(home), profile_path(cluster, home)
    saved = config.for_cluster(cluster)
    before = path.read_bytes() if path.is_file() else None
    notes = []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if before not in (None, discovery.text.encode()):
            replace_file(backup := path.with_suffix(".toml.old"), before or b"")
            notes.append(f"The earlier profile is kept as {backup}.")
        replace_file(path, discovery.text.encode())
        try:
            load_catalogue(config, home.in_site("clusters"), home.profiles)
            edit_config(home.config_file, _changes(discovery, saved))
        except MapleError:
            # Every command reads every profile, so one that does not load must not stay.
            if before is None:
                path.unlink()
            else:
                replace_file(path, before)
            raise
    except OSError as error:
        raise MapleError(f"Cannot write {path}: {error.strerror}. Check its permissions.") from None
    for key in _PYTHONS if discovery.settings.keys() - {"account"} else ():
        if (own := getattr(saved, key)) and own != discovery.settings.get(key):
            notes.append(f"Your script's environment replaces the {key} that was saved, {own}.")
    if saved.profile:
        notes.append(f"[clusters.{cluster}.profile] of config.toml still overrides the profile.")
    return notes


def _changes(discovery: Discovery, saved: ClusterSettings) -> dict[tuple[str, ...], object]:
    table = ("clusters", discovery.profile.id)
    way, old_way = (
        each.model_dump(exclude_defaults=True) for each in (discovery.connection, saved.connection)
    )
    settings: dict[str, str | None] = dict(discovery.settings)
    if settings.keys() - {"account"}:
        settings = {key: None for key in _PYTHONS if getattr(saved, key)} | settings
    return {
        **{(*table, key): value for key, value in settings.items()},
        **{(*table, "connection", key): way.get(key) for key in old_way | way},
    }
