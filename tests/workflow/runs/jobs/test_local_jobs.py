"""Real jobs on this machine: their files, their logs and the command line."""

import json
from pathlib import Path

import pytest

from maple.store.faults import StorageError
from maple.workflow.runs import calls
from maple.workflow.runs.jobs import following
from maple.workflow.runs.jobs.intake import prepare_job
from tests.command import maple
from tests.remote.harness import eventually
from tests.workflow.runs.harness import ending

WAIT = "until [ -e go ]; do sleep 0.1; done"


def start(folder, body, **options):
    overrides = {"workdir": str(folder)}
    record = prepare_job(f"#!/bin/bash\n{body}\n", "local", overrides=overrides, **options)
    return calls.open_run(record, "flag", wait=0)


def at_step(run, step):
    return eventually(lambda: (now := calls.read_run(run.run_id)).progress.step == step and now, 90)


def test_progress_is_read_once_and_a_nan_is_warned_of(tmp_path, monkeypatch):
    read, read_file = [], following.read_file

    def counting(*arguments, **options):
        read.append(read_file(*arguments, **options))
        return read[-1]

    monkeypatch.setattr(following, "read_file", counting)
    run = start(tmp_path, f"echo step 1/3 loss 2.5; {WAIT}; echo step 2/3 loss nan")
    progress = at_step(run, 1).progress
    assert (progress.total_steps, progress.loss) == (3, 2.5) and "step 1/3" in progress.summary
    assert calls.get_run(run.run_id, tail=1).output == ["step 1/3 loss 2.5"]
    (tmp_path / "go").touch()
    run = ending(run)
    assert "NaN" in run.notes[0] and any("stops at step 2 of 3" in note for note in run.notes)
    assert b"".join(each.data for each in read) == Path(run.logs[0]).read_bytes()


def test_a_log_that_the_script_redirects_is_followed_to_its_end(tmp_path):
    (tmp_path / "train.py").write_text("print('noise\\n' * 200_000, 'step 7/7 loss 0.5', sep='')")
    run = ending(start(tmp_path, "mkdir logs; cd logs\npython3 ../train.py >train.log 2>&1"))
    assert (run.state, run.progress.step) == ("passed", 7)
    assert str(tmp_path / "logs/train.log") in run.logs


def test_a_busy_home_does_not_let_a_hidden_failure_pass(tmp_path, monkeypatch):
    faults, read_on = [StorageError("The database is busy.")], following.read_on

    def busy_at_the_end(sites, record):
        if faults and record.attempt.status.ended:
            raise faults.pop()
        return read_on(sites, record)

    monkeypatch.setattr(following, "read_on", busy_at_the_end)
    run = ending(start(tmp_path, "python3 -S -c 'import absent'; true"))
    assert (run.state, faults) == ("failed", [])


def test_files_are_supplied_and_the_users_own_are_never_replaced(tmp_path):
    for text in ("echo one\n", "echo two\n"):
        run = ending(start(tmp_path, "source conf/a.sh", files={"conf/a.sh": text}))
        assert calls.get_run(run.run_id, tail=1).output == [text.split()[1]]
    (tmp_path / "conf/a.sh").write_text("echo mine\n")
    run = ending(start(tmp_path, "touch marker; source conf/a.sh", files={"conf/a.sh": "true\n"}))
    assert run.state == "failed" and "conf/a.sh" in run.diagnoses[0].cause
    assert (tmp_path / "conf/a.sh").read_text() == "echo mine\n"
    assert not (tmp_path / "marker").exists()


@pytest.mark.slow
def test_the_command_asks_first_and_draws_the_loss(tmp_path):
    script = tmp_path / "job.sh"
    script.write_text(
        "#!/bin/bash\ntouch marker\nfor n in 1 2 3; do echo step $n/3 loss 0.$n; done\n"
    )
    words = ["submit", str(script), "-c", "local", "--workdir", str(tmp_path)]
    asked = maple(*words, "--json")
    assert json.loads(asked.stdout)["state"] == "needs_approval"
    assert not (tmp_path / "marker").exists()
    done = maple(*words, "--yes")
    assert done.returncode == 0 and "100% step 3/3" in done.stderr and "0.1" in done.stderr
