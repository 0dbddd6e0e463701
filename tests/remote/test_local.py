import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

import psutil
import pytest

from maple.config import ConnectionSettings
from maple.errors import MapleError
from maple.remote.connect import connect, scheduler_for
from tests.remote.harness import ending, eventually, profile, stage, status

pytestmark = pytest.mark.slow

# Like a torchrun worker at its worst: in its own session, orphaned, and deaf to SIGTERM.
STUBBORN = f"""({sys.executable} -c '
import os, signal, time
os.setsid()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), flush=True)
time.sleep(100)' &)
sleep 100
"""
OWNER = """import sys
from maple.remote.here import Here
from maple.remote.local import Local
from maple.remote.scheduler import Job
Local(Here("local")).submit(Job(*{}))
sys.stdin.read()
"""


@pytest.fixture
def local():
    site = profile("none")
    return scheduler_for(site, connect(site, ConnectionSettings()))


@pytest.fixture
def job_of(local, tmp_path):
    return lambda text, **fields: stage(local.connection, text, tmp_path, **fields)


def worker_of(job):
    output = Path(job.output)
    return psutil.Process(int(eventually(lambda: output.exists() and output.read_text())))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def owner_of(job):
    command = [sys.executable, "-c", OWNER.format(astuple(job))]
    return subprocess.Popen(command, stdin=subprocess.PIPE)


@pytest.mark.parametrize(
    ("last", "state", "code"),
    [("true", "completed", 0), ("exit 3", "failed", 3), ("kill -9 $$", "failed", 137)],
)
def test_output_and_exit_status(local, job_of, tmp_path, last, state, code):
    job = local.submit(job_of(f"cat; pwd; echo err >&2; {last}", workdir=str(tmp_path)))
    ended = ending(local, job)
    assert (ended.state, ended.exit_code) == (state, code)
    assert Path(job.output).read_text() == f"{tmp_path}\nerr\n"


def test_a_job_starts_once_however_often_it_is_submitted(local, job_of):
    job = job_of("echo ran >>count")
    assert local.find(job) is None
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(local.submit, [job] * 8)) == {local.find(job)}
    ending(local, job)
    assert Path(job.folder, "count").read_text() == "ran\n"


def test_the_time_limit(local, job_of):
    assert ending(local, local.submit(job_of("sleep 100", seconds=1))).native == "TIMEOUT"


def test_ranks_end_when_their_owner_is_killed(local, job_of):
    job = job_of(STUBBORN)
    with owner_of(job) as owner:
        worker = worker_of(job)
        assert status(local, job).state == "running"
        owner.kill()
    assert ending(local, job).native == "ORPHANED"
    assert is_gone(worker)


def test_another_process_cancels_one_job_and_spares_the_next(local, job_of):
    job, other = job_of(STUBBORN), local.submit(job_of("sleep 100"))
    with owner_of(job):
        worker = worker_of(job)
        local.cancel(job)
        local.cancel(job)
        assert ending(local, job).native == "CANCELLED"
    assert is_gone(worker)
    assert status(local, other).state == "running"
    local.cancel(other)


def test_a_killed_supervisor_is_no_success_and_its_job_can_be_cancelled(local, job_of):
    job = local.submit(job_of("echo $$; sleep 100"))
    shell = worker_of(job)
    shell.parent().kill()
    assert ending(local, job).native == "LOST"
    local.cancel(job)
    assert is_gone(shell)


def test_a_job_cancelled_first_never_starts(local, job_of):
    job = job_of("touch ran")
    local.cancel(job)
    assert status(local, local.submit(job)).state == "cancelled"
    assert not Path(job.output).exists()


def test_a_job_that_filled_the_disk_can_be_cancelled(local, job_of, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    running, unsubmitted = local.submit(job_of("sleep 60")), job_of("true")
    monkeypatch.setattr(os, "mkdir", no_room)
    local.cancel(running)
    assert ending(local, running).state == "cancelled"
    with pytest.raises(MapleError, match="not cancelled: No space"):
        local.cancel(unsubmitted)
