"""Checks of this machine: Maple itself, its folders, its index and the language model."""

import importlib.metadata
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from maple import __version__
from maple.config import Home, ModelSettings, SearchSettings
from maple.index import Document, SearchIndex
from maple.libraries import SEARCH_LIBRARIES
from maple.llm import ModelError, ask
from maple.remote.invocation import command
from maple.workflow.doctor.report import Check

_SAMPLES = [Document("memory", "CUDA out of memory"), Document("queue", "The queue is closed")]


class _Reply(BaseModel):
    ready: bool


def check_install() -> Check:
    about = f"Maple {__version__} on Python {platform.python_version()}"
    if absent := [name for name in _dependencies() if not _is_installed(name)]:
        return Check(
            name="install",
            status="failed",
            detail=f"{about} lacks {', '.join(absent)}.",
            cure=f"Run {sys.executable} -m pip install {' '.join(absent)}",
        )
    found = shutil.which("maple")
    if found and not _is_ours(Path(found)):
        return Check(
            name="install",
            status="warning",
            detail=f"{about}, but `maple` on your PATH is another program: {found}.",
            cure="Use the command maple-hpc, which is the same as ours.",
        )
    return Check(name="install", status="ok", detail=f"{about}.")


def _dependencies() -> list[str]:
    if not _is_installed("maple-hpc"):
        return []
    requirements = importlib.metadata.requires("maple-hpc") or []
    names = (re.split(r"[^\w.-]", each)[0] for each in requirements if ";" not in each)
    # The check of the index reports those.
    return [name for name in names if name not in SEARCH_LIBRARIES]


def _is_installed(distribution: str) -> bool:
    try:
        importlib.metadata.distribution(distribution)
    except importlib.metadata.PackageNotFoundError:
        return False
    return True


def _is_ours(program: Path) -> bool:
    return any(program.with_name(f"maple-hpc{suffix}").exists() for suffix in ("", ".exe"))


def check_folders(home: Home) -> Check:
    for folder in dict.fromkeys((home.settings, home.data, home.cache)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                file.write(b"A full quota shows only when something is written.")
        except OSError as error:
            return Check(
                name="folders",
                status="failed",
                detail=f"Cannot write in {folder}: {error.strerror}.",
                cure="Check its permissions and your quota, or set MAPLE_HOME to another folder.",
            )
    return Check(name="folders", status="ok", detail=f"Maple can write in {home.data}.")


def check_index(home: Home, settings: SearchSettings) -> Check:
    """Runs a real search, with the embedding model only if that is already on this machine."""
    index = SearchIndex(home.cache, settings.model_copy(update={"download": False}))
    ranking = index.search("doctor", _SAMPLES, "out of memory", limit=1)
    if ranking.ids != ["memory"]:
        detail, cure = "A trial search went wrong.", f"Delete {home.cache}; it is rebuilt."
        return Check(name="index", status="failed", detail=detail, cure=cure)
    if not ranking.notes:
        return Check(name="index", status="ok", detail="LanceDB and the embedding model work.")
    detail, is_absent, _ = ranking.notes[0].partition(", and config.toml has download")
    if is_absent and settings.download:
        cure = f"With the network up, run {command('templates', '-q', 'fsdp')} to fetch it."
    elif is_absent:
        cure = (
            "Remove download = false under [search], or copy the model into Hugging Face's cache."
        )
    else:
        cure = "Mend that, or go on: everything works, but searches match only words."
    return Check(name="index", status="warning", detail=f"{detail.rstrip('.')}.", cure=cure)


def check_models(settings: ModelSettings | None) -> Iterator[Check]:
    if settings is None:
        yield Check(
            name="model", status="skipped", detail="None is configured, and none is needed."
        )
        return
    for model in dict.fromkeys((settings.extract, settings.debug, settings.chat)):
        try:
            ask(settings, model, 'Answer with {"ready": true}.', "Ready?", _Reply, answer_tokens=32)
        except ModelError as error:
            yield failure("model", error)
            if model not in str(error):
                # The fault is the server's, and would only repeat.
                return
        else:
            yield Check(name="model", status="ok", detail=f"{model} answers.")


def failure(name: str, error: Exception) -> Check:
    """Maple's errors give the cause in their first sentence, and then the next step."""
    cause, *cure = re.split(r"(?<=[.?])\s+(?=[A-Z])", str(error), maxsplit=1)
    return Check(name=name, status="failed", detail=cause, cure="".join(cure) or "Mend that.")
