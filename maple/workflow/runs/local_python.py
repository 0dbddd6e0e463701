"""Which Python a job on this machine gets, when its script does not activate one."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from maple.errors import MapleError


def python_folder(venv: str | None, conda_env: str | None, workdir: str) -> str:
    """The folder to put first on PATH. Raises MapleError if the named venv does not exist.

    Desktop clients start Maple with a bare PATH, so its own environment is the last resort.
    """
    if venv:
        folder = _expanded(venv.removesuffix("/bin/activate"), workdir) / "bin"
        if not folder.is_dir():
            raise MapleError(f"There is no venv at {folder.parent}. Mend `venv`, or create it.")
        return str(folder)
    if conda_env and (prefix := _conda_prefix(conda_env, workdir)):
        return str(prefix / "bin")
    if torchrun := shutil.which("torchrun"):
        return str(Path(torchrun).absolute().parent)
    own = Path(sys.executable).parent
    # Without PyTorch anywhere, the user's Python makes for the more useful diagnosis.
    theirs = None if (own / "torchrun").exists() else shutil.which("python")
    return str(Path(theirs).absolute().parent if theirs else own)


def conda_notes(conda_env: str | None, folder: str, workdir: str) -> list[str]:
    """Only a warning, since a script that activates the environment may still find it."""
    if not conda_env or ((prefix := _conda_prefix(conda_env, workdir)) and prefix.is_dir()):
        return []
    instead = "the first on PATH" if prefix else f"that in {folder}"
    return [
        f"Warning: Maple finds no conda environment {conda_env} here. Unless the script activates "
        f"it, the job's Python is {instead}."
    ]


def _expanded(path: str, workdir: str) -> Path:
    return Path(*(os.path.expanduser(os.path.expandvars(part)) for part in (workdir, path)))


def _conda_prefix(name: str, workdir: str) -> Path | None:
    if "/" in name:
        return _expanded(name, workdir)
    with suppress(OSError, RuntimeError):
        listed = Path("~/.conda/environments.txt").expanduser().read_text("utf-8", "replace")
        return next((path for path in map(Path, listed.splitlines()) if path.name == name), None)
    return None
