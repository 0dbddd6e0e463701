import json
import os
import signal
import subprocess
import sys

import pytest
from mcp.types import ElicitResult

from benchmarks.lab_client import call, finished, stdio_client
from maple.config import Home
from maple.store.database import Database
from maple.store.proofs import proof_of, record_proof
from maple.workflow.runs import calls
from maple.workflow.runs.local_python import python_folder
from tests import needs
from tests.command import maple, maple_at_a_terminal
from tests.remote.harness import eventually
from tests.workflow.runs.harness import codes, ending, is_gone, launcher_doing, start, written

pytestmark = pytest.mark.slow


async def agree(context, params):
    return ElicitResult(action="accept", content={"approve": True})


@pytest.mark.parametrize(
    ("mode", "framework", "strategy"),
    [
        ("auto", "pytorch", "ddp"),
        ("legacy", "pytorch", "fsdp"),
        ("auto", "deepspeed", "zero3"),
        ("legacy", "accelerate", "ddp"),
    ],
)
@pytest.mark.thorough
async def test_real_ranks_make_a_script_verified(maple_home, mode, framework, strategy):
    needs.packages("torch", *{framework} - {"pytorch"})
    sentence = f"{framework} {strategy} with 2 GPUs on local, train.py"
    async with stdio_client(maple_home, mode=mode, elicitation_callback=agree) as client:
        first = await call(client, "write_launch_script", text=sentence)
        assert not (maple_home / "runs.sqlite").exists()
        job = {"script": first["script"], "files": first["files"], "cluster": "local"}
        run = await finished(client, await call(client, "verify_on_cluster", **job))
        assert (run["state"], run["diagnoses"]) == ("passed", [])
        resource = await client.read_resource(f"maple://runs/{run['run_id']}")
        again = await call(client, "write_launch_script", text=sentence)
        other = await call(client, "write_launch_script", text=f"{sentence} --lr 1")
    assert run["miniapp"] == f"{framework}-{strategy}"
    assert [rank["rank"] for rank in run["ranks"]] == [0, 1] and run["bandwidth"] > 0
    assert json.loads(resource.contents[0].text) == run
    assert run["evidence"] == again["evidence"] == "verified"
    assert first["evidence"] == other["evidence"] == "inferred"
    assert again["evidence_detail"] == run["evidence_detail"]
    assert list((maple_home / "runs").iterdir()) == []


def test_exit_0_is_no_pass_and_the_log_outlives_the_folder(tmp_path):
    code = r"printf '\033[31mOSError: boom HF_TOKEN=abcdefgh123\n'; seq 100000; echo the end"
    run = ending(start(launcher_doing(tmp_path, code), "local"))
    assert (run.state, codes(run), run.evidence) == ("failed", ["unknown", "no-report"], None)
    assert run.diagnoses[0].evidence == ["OSError: boom HF_TOKEN=[redacted]"]
    assert calls.get_run(run.run_id, tail=2).output == ["100000", "the end"]
    assert calls.get_run(run.run_id, search="BOOM").output[0].startswith("1: OSError")
    flood = calls.get_run(run.run_id, tail=10**6)
    assert flood.output[-1] == "the end" and len(flood.model_dump_json()) < 10_000


def test_a_failure_withdraws_an_earlier_proof_and_a_broken_module_is_named(tmp_path):
    error = 'Lmod has detected the following error: The following module(s) are unknown: "x/1"'
    script = launcher_doing(tmp_path, f"echo '{error}'")
    database = Database(Home())
    record_proof(database, "local", script, {}, "passed")
    assert codes(ending(start(script, "local"))) == ["module-unknown", "no-report"]
    assert proof_of(database, "local", script, {}) is None


def test_a_trial_runs_the_users_own_program(tmp_path):
    needs.packages("torch")
    (tmp_path / "train.py").write_text("open('data.txt')\n")
    script, overrides = written("local").script, {"workdir": str(tmp_path)}
    record = calls.prepare(script, "local", "trial", overrides=overrides)
    assert "writes where the real job does" in calls.open_run(record).will_run
    run = ending(calls.open_run(record, "flag", wait=0))
    assert run.state == "failed" and "data.txt" in run.diagnoses[0].evidence[0]


def test_a_python_without_pytorch_is_named(tmp_path, maple_home, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (maple_home / "config.toml").write_text(f'[clusters.local]\nvenv = "{tmp_path}/bare"\n')
    script = "#!/bin/bash\npython -m torch.distributed.run --standalone --nproc_per_node=2 t.py\n"
    run = ending(start(script, "local"))
    assert codes(run) == ["no-pytorch", "no-report"]
    assert f"{tmp_path}/bare/bin/python" in run.diagnoses[0].evidence[0]


def test_the_users_pytorch_comes_before_maples(tmp_path, monkeypatch):
    launcher_doing(tmp_path, "")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    assert python_folder(None, None, "/") == f"{tmp_path}/bin"
    monkeypatch.setenv("PATH", "/nowhere")
    assert python_folder(None, None, "/") == os.path.dirname(sys.executable)
    assert python_folder(None, "envs/torch", "/work") == "/work/envs/torch/bin"


@pytest.fixture
def hanging(tmp_path):
    """A script whose one rank hangs, and a function that waits for that rank's process id."""
    noted = tmp_path / "pid"
    script = launcher_doing(tmp_path, f"echo started; echo $$ >{noted}; exec sleep 300")
    (tmp_path / "job.sh").write_text(script)
    return script, lambda: int(eventually(lambda: noted.exists() and noted.read_text()))


def test_cancelling_ends_the_ranks_and_is_safe_to_repeat(hanging):
    script, rank = hanging
    run = start(script, "local")
    pid = rank()
    assert start(script, "local").run_id == run.run_id
    assert calls.get_run(run.run_id, tail=1).output == ["started"]
    assert [calls.cancel_run(run.run_id).state for _ in range(2)] == ["cancelled"] * 2
    assert is_gone(pid)


@pytest.mark.parametrize(
    ("number", "status", "said"),
    [(signal.SIGINT, 130, "was cancelled"), (signal.SIGKILL, -9, "that started it ended")],
)
def test_ranks_end_with_their_owner(hanging, tmp_path, number, status, said):
    command = [sys.executable, "-m", "maple", "verify", tmp_path / "job.sh", "-c", "local", "-y"]

    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, preexec_fn=heed_interrupts) as owner:  # noqa: PLW1509
        pid = hanging[1]()
        owner.send_signal(number)
        assert owner.wait(60) == status
    eventually(lambda: is_gone(pid))
    run = json.loads(maple("watch", "--json").stdout)
    assert run["state"] == "cancelled" and said in run["progress"]["summary"]


@pytest.mark.parametrize(("typed", "state"), [("y", "failed"), ("", "cancelled")])
def test_the_terminal_asks_first_and_files_beside_the_script_go_along(tmp_path, typed, state):
    script = launcher_doing(tmp_path, 'echo "$WORD"').replace("export", "source env.sh\nexport")
    (tmp_path / "job.sh").write_text(script)
    (tmp_path / "env.sh").write_text("export WORD=sourced\n")
    status, stdout, screen = maple_at_a_terminal(
        "verify", "job.sh", "-c", "local", typing=[typed], cwd=tmp_path
    )
    run_id, shown, *_ = stdout.split()
    assert (status, shown) == (1, f"{state}:") and "Run it?" in screen
    assert ("sourced" in maple("runs", run_id, "--tail", "5").stdout) == bool(typed)
    assert run_id in maple("runs").stdout


def test_with_no_terminal_and_no_yes_nothing_runs(hanging, tmp_path):
    result = maple("verify", tmp_path / "job.sh", "-c", "local", "--json", stdin="y\n")
    run = json.loads(result.stdout)
    assert (result.returncode, run["state"]) == (1, "needs_approval")
    assert "cancelled" in maple("cancel", run["run_id"]).stdout
    assert "cannot start" in maple("approve", run["run_id"], "--yes").stderr
    assert run["run_id"] in maple("runs", "run-misspelt").stderr
    assert not (tmp_path / "pid").exists()


def test_level_scheduler_finds_a_missing_program_and_verifies_nothing(tmp_path):
    needs.packages("torch")
    options = {"overrides": {"workdir": str(tmp_path)}}
    run = ending(start(written("local").script, "local", "scheduler", **options))
    assert run.state == "failed" and "train.py" in run.diagnoses[0].cause
    (tmp_path / "train.py").write_text("")
    run = ending(start(written("local").script, "local", "scheduler", **options))
    assert (run.state, run.evidence) == ("passed", None)


@pytest.mark.parametrize(
    ("name", "is_missed"), [("no-such", True), ("./gone", True), ("./", False)]
)
def test_a_conda_environment_is_never_passed_over_in_silence(tmp_path, name, is_missed):
    overrides = {"conda_env": name, "workdir": str(tmp_path)}
    record = calls.prepare(launcher_doing(tmp_path, ""), "local", overrides=overrides)
    assert any("no conda environment" in note for note in record.notes) == is_missed
