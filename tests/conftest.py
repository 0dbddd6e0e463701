import gc
import os
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.lab.fixtures import lab, running_lab  # noqa: F401

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Thousands of collected tests make each search for garbage slow.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def built_in_profiles_parsed_once():
    """Each test's new home would parse them again."""
    from maple.clusters import catalogue

    read, parsed = catalogue.read_toml, cache(catalogue.read_toml)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            catalogue,
            "read_toml",
            lambda path: parsed(path) if path.parent == catalogue.BUILT_IN else read(path),
        )
        yield


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """Apart from pytest's numbered folders, which it lists whenever it adds one."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def maple_home(homes, monkeypatch):
    """An empty home, so that no test reads or writes the developer's own."""
    home = Path(tempfile.mkdtemp(dir=homes))
    monkeypatch.setenv("MAPLE_HOME", str(home))
    monkeypatch.delenv("MAPLE_APPROVAL", raising=False)
    monkeypatch.delenv("MAPLE_SITE", raising=False)
    return home


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI installs everything, so nothing may be skipped: {report.longrepr}"
    return report
