"""Paths meant for a cluster whose ~ or $HOME the user's own shell has already expanded."""

import os
from collections.abc import Mapping
from typing import Any

_PATH_FIELDS = ("venv", "conda_env", "container", "workdir", "entrypoint")


def home_warnings(cluster: str, fields: Mapping[str, Any]) -> list[str]:
    """`fields` are those of a job spec. Raises MapleError for an unknown cluster."""
    home = os.path.expanduser("~") + os.sep
    paths = (*map(fields.get, _PATH_FIELDS), *fields.get("mounts", ()))
    if not (own := [path for path in paths if path and path.startswith(home)]):
        return []
    from maple.remote.connect import runs_here
    from maple.workflow.workspace import Workspace

    workspace = Workspace.current()
    profile = workspace.catalogue.require(cluster)
    if runs_here(profile, workspace.config.for_cluster(profile.id).connection):
        return []
    return [
        f"Warning: {path} is in your home on this machine. For your home on {profile.name}, "
        f"write '~/{path.removeprefix(home)}', in single quotes."
        for path in own
    ]
