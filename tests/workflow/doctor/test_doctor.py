import json
import sys

import pytest

from maple.config import Home, ModelSettings
from maple.errors import MapleError
from maple.workflow.doctor import installation
from maple.workflow.doctor.drift import check_queues
from maple.workflow.doctor.examine import apply_overrides, check_account, examine, overrides_text
from maple.workflow.doctor.report import Check, Report
from maple.workflow.workspace import Workspace
from tests.command import maple
from tests.scripted_server import chat_reply, scripted_server
from tests.workflow.discover.samples import A100S, profile_of, slurm, text_of

BEFORE = {"nodes": f"{A100S}\nold.q|2|8|64000|gpu:1|t4", "partitions": {"gpu": {"MaxNodes": 4}}}


def test_drift_becomes_overrides_that_end_it():
    home = Home()
    home.profiles.mkdir()
    (home.profiles / "uni.toml").write_text(text_of(slurm(**BEFORE)))
    home.config_file.write_text("[clusters.uni.profile]\nqueues.gpu.rate = 2 # dear\nname = 'U'\n")
    live = slurm(partitions={"gpu": {"MaxNodes": 8, "MaxTime": "12:00:00"}})

    def examined():
        profile = Workspace.current().catalogue["uni"]
        return Report(cluster="uni", checks=list(check_queues(profile, live)))

    report = examined()
    assert not report.healthy
    assert overrides_text(report).splitlines() == [
        "[clusters.uni]",
        "profile.queues.gpu.max_nodes = 8",
        "profile.queues.gpu.max_minutes = 720",
        'profile.queues."old.q" = false',
    ]
    assert apply_overrides(report, home).healthy
    assert [check.status for check in examined().checks] == ["ok"]
    assert "# dear" in home.config_file.read_text()


@pytest.mark.parametrize(
    ("now", "statuses"),
    [
        # A submit filter may still hold a limit that the scheduler no longer shows.
        ({"partitions": {}}, ["ok"]),
        ({"qos": "||||gres/gpu=16|||normal|"}, ["ok"]),
        ({"qos": "||||gres/gpu=8|||normal|"}, ["drift"]),
        ({"nodes": BEFORE["nodes"].replace("a100:4", "h100:8")}, ["drift"]),
        ({"nodes": BEFORE["nodes"] + "\nnew|1|8|64000|gpu:1|t4"}, ["ok", "warning"]),
        ({"partitions": {"gpu": {"AllowAccounts": "other"}}}, ["ok", "skipped"]),
    ],
)
def test_what_counts_as_drift(now, statuses):
    checks = check_queues(profile_of(slurm(**BEFORE)), slurm(**BEFORE | now))
    assert [check.status for check in checks] == statuses


@pytest.mark.parametrize(
    ("account", "status"), [("LAB_g", "ok"), ("lab", "warning"), (None, "warning"), ("x", "failed")]
)
def test_the_account(account, status):
    live = slurm(associations="||||uni|lab_g||normal|")
    check = check_account(profile_of(live), account, live)
    assert check.status == status and (status == "ok" or "one of: lab_g" in check.cure)


def test_each_model_is_asked_and_a_missing_one_has_its_cure():
    replies = (200, chat_reply('{"ready": true}')), (404, '{"error": "model not found"}')
    with scripted_server(*replies) as server:
        settings = ModelSettings(url=server.url, extract="small", debug="big", chat="big")
        small, big = installation.check_models(settings)
    assert (small.status, big.status) == ("ok", "failed") and "ollama pull big" in big.cure
    assert [request.path for request in server.requests] == ["/api/chat"] * 2


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert installation.check_folders(Home(tmp_path / "file/home")).status == "failed"


def test_a_missing_embedding_model_is_not_downloaded(tmp_path, monkeypatch):
    with scripted_server((404, "")) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        result = maple("doctor", "local", "--json")
    checks = {each["name"]: each for each in json.loads(result.stdout)["checks"]}
    assert checks["index"]["status"] == "warning" and "to fetch it" in checks["index"]["cure"]
    assert (result.returncode, checks["python"]["status"], hub.requests) == (0, "ok", [])


def test_an_unknown_cluster_and_a_broken_config():
    with pytest.raises(MapleError, match="No cluster is named"):
        examine("nowhere")
    Home().config_file.write_text("aproval = 'client'\n")
    result = maple("doctor")
    assert result.returncode == 1 and "Did you mean 'approval'?" in result.stdout


@pytest.mark.parametrize(
    ("python", "said"), [("/gone/python", "does not start"), (sys.executable, "has no PyTorch")]
)
def test_a_broken_python_is_told_from_one_without_pytorch(
    maple_home, tmp_path, monkeypatch, python, said
):
    skipped = Check(name="index", status="skipped", detail="")
    monkeypatch.setattr(installation, "check_index", lambda *_: skipped)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text(f'#!/bin/sh\nexec {python} -IS "$@"\n')
    (tmp_path / "bin/python").chmod(0o700)
    (maple_home / "config.toml").write_text(f'[clusters.local]\nvenv = "{tmp_path}"\n')
    last = examine("local").checks[-1]
    assert last.status == "failed" and said in last.detail
