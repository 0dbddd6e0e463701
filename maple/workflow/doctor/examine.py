"""Running the doctor's checks, and saving the overrides that it offers."""

import shlex
from collections.abc import Iterator

import tomlkit

from maple.clusters.profile import Profile
from maple.config import ClusterSettings, Home
from maple.errors import MapleError
from maple.remote.connect import connect, runs_here
from maple.remote.connection import Connection
from maple.shell.quoting import quote_path
from maple.store.config_file import edit_config
from maple.workflow.discover.inventory import Hints, Inventory
from maple.workflow.discover.login_node import look_around, scheduler_on, take_inventory
from maple.workflow.discover.survey import survey
from maple.workflow.doctor import drift, installation
from maple.workflow.doctor.installation import failure
from maple.workflow.doctor.report import Check, Report
from maple.workflow.runs.local_python import python_folder
from maple.workflow.site import check_site
from maple.workflow.workspace import Workspace

_NO_TORCH = 44
_HAS_TORCH = f"import importlib.util as u, sys; u.find_spec('torch') or sys.exit({_NO_TORCH})"


def examine(cluster: str | None = None) -> Report:
    """Dials only that cluster and a configured model. Raises MapleError for an unknown cluster."""
    checks = [installation.check_install(), installation.check_folders(Home())]
    try:
        workspace = Workspace.current()
        check_site()
    except MapleError as error:
        return Report(cluster=cluster, checks=[*checks, failure("config", error)])
    profile = workspace.catalogue.require(cluster) if cluster else None
    config = workspace.config
    detail = f"The settings and all {len(workspace.catalogue)} profiles are valid."
    checks.append(Check(name="config", status="ok", detail=detail))
    checks.append(installation.check_index(workspace.home, config.search))
    checks += installation.check_models(config.model)
    if profile:
        checks += _check_cluster(profile, config.for_cluster(profile.id))
    else:
        yours = f" Yours: {', '.join(config.clusters)}." if config.clusters else ""
        detail = f"Name a cluster to check its login, account and profile.{yours}"
        checks.append(Check(name="login", status="skipped", detail=detail))
    return Report(cluster=profile.id if profile else None, checks=checks)


def _check_cluster(profile: Profile, settings: ClusterSettings) -> Iterator[Check]:
    stage = "login"
    try:
        with connect(profile, settings.connection) as connection:
            if profile.scheduler == "none":
                stage = "python"
                yield _check_local_python(connection, settings)
                return
            node = look_around(connection)
            here = runs_here(profile, settings.connection)
            where = "this machine" if here else settings.connection.host or profile.access.host
            yield Check(name="login", status="ok", detail=f"Commands run on {where}.")
            stage = "scheduler"
            if (found := scheduler_on(node)) != profile.scheduler:
                raise MapleError(
                    f"That machine runs {found}, and the profile is for {profile.scheduler}. "
                    f"Check `host`, or run maple clusters add {profile.id} --force"
                )
            live = take_inventory(connection, found, Hints(account=settings.account))
            yield check_account(profile, settings.account, live)
            yield from drift.check_queues(profile, live)
            stage = "modules"
            yield from drift.check_modules(connection, profile, settings)
            yield from _check_paths(connection, profile, settings)
    except MapleError as error:
        yield failure(stage, error)


def _check_local_python(connection: Connection, settings: ClusterSettings) -> Check:
    folder = python_folder(settings.venv, settings.conda_env, ".")
    result = connection.run(shlex.join([f"{folder}/python", "-c", _HAS_TORCH]))
    if result.status == 0:
        return Check(name="python", status="ok", detail=f"The Python in {folder} has PyTorch.")
    if result.status != _NO_TORCH:
        detail = f"The Python in {folder} does not start: {result.words or 'it said nothing'}."
        cure = "Rebuild it, or mend `venv` or `conda_env` under [clusters.local] in config.toml."
        return Check(name="python", status="failed", detail=detail, cure=cure)
    cure = "Install torch there, or set `venv` under [clusters.local] in config.toml."
    detail = f"The Python in {folder} has no PyTorch."
    return Check(name="python", status="failed", detail=detail, cure=cure)


def check_account(profile: Profile, account: str | None, live: Inventory) -> Check:
    cure = f"Set `account` under [clusters.{profile.id}] in config.toml"
    cure += f", to one of: {', '.join(live.accounts[:20])}." if live.accounts else "."
    if not account:
        detail = "No account is saved, so each run will ask for one."
        return Check(name="account", status="warning", detail=detail, cure=cure)
    if live.accounts is None:
        detail = f"The scheduler lists no accounts, so {account} was not checked."
        return Check(name="account", status="skipped", detail=detail)
    if account.lower() in live.accounts:
        return Check(name="account", status="ok", detail=f"{account} is one of your accounts.")
    # Some centres add a suffix for GPU jobs when they are submitted.
    is_stem = any(each.startswith(f"{account.lower()}_") for each in live.accounts)
    detail = f"{account} is not among the accounts that the scheduler lists for you."
    return Check(
        name="account", status="warning" if is_stem else "failed", detail=detail, cure=cure
    )


def _check_paths(
    connection: Connection, profile: Profile, settings: ClusterSettings
) -> Iterator[Check]:
    # A bare name is conda's or a registry's, and a relative path depends on the job's folder.
    paths = {
        key: path
        for key in ("venv", "conda_env", "container", "workdir")
        if (path := getattr(settings, key)) and path.startswith(("/", "~", "$"))
    }
    if not paths:
        return
    answers = survey(
        connection, {key: f"test -e {quote_path(path)}" for key, path in paths.items()}
    )
    for key, path in paths.items():
        if key in answers.output:
            yield Check(name=key, status="ok", detail=f"{path} exists.")
        else:
            cure = f"Create it, or mend `{key}` under [clusters.{profile.id}] in config.toml."
            yield Check(name=key, status="failed", detail=f"{path} does not exist.", cure=cure)


def overrides_text(report: Report) -> str:
    """The offered overrides, as they would stand in config.toml."""
    lines = (
        f"{tomlkit.key(list(each.key)).as_string()} = {tomlkit.item(each.value).as_string()}"
        for each in report.overrides
    )
    return "\n".join([f"[clusters.{report.cluster}]", *lines])


def apply_overrides(report: Report, home: Home) -> Report:
    """Write them to config.toml. Raises MapleError."""
    if not report.cluster or not report.overrides:
        return report
    table = ("clusters", report.cluster)
    edit_config(home.config_file, {(*table, *each.key): each.value for each in report.overrides})
    return report.model_copy(update={"updated": True})
