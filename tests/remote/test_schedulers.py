"""One contract for real Slurm and for the PBS stand-in, over SSH to the lab."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import pytest

from maple.errors import MapleError
from maple.remote.connect import connect, scheduler_for
from maple.remote.errors import OutcomeUnknown, Refused
from maple.remote.files import read_file
from maple.remote.scheduler import new_tag
from tests.remote.harness import (
    Prefixed,
    ending,
    eventually,
    lab_settings,
    profile,
    stage,
    status,
    with_commands,
)

pytestmark = pytest.mark.slow


class Site(NamedTuple):
    pose: str
    scheduler: str
    submit: str
    header: str
    name: str
    hold: str
    bad_queue: str
    each_node: str


SLURM = Site(
    pose="delta",
    scheduler="slurm",
    submit="sbatch",
    header="#SBATCH -A {account} -p gpuA100x4 -t 5 -N {nodes} --gpus-per-node=4",
    name="#SBATCH -J mine -o mine.log",
    hold="#SBATCH --hold",
    bad_queue="#SBATCH -p nope",
    each_node="srun hostname -s",
)
PBS = Site(
    pose="polaris",
    scheduler="pbs",
    submit="qsub",
    header="#PBS -A {account} -q debug -l select={nodes},walltime=00:10:00,filesystems=home",
    name="#PBS -N mine -o mine.log",
    hold="#PBS -h",
    bad_queue="#PBS -q nope",
    each_node='mpiexec -n "$(wc -l <"$PBS_NODEFILE")" --ppn 1 hostname -s',
)
slurm_only = pytest.mark.parametrize("site", [SLURM], ids=["slurm"], indirect=True)


@pytest.fixture(scope="module", params=[SLURM, PBS], ids=["slurm", "pbs"])
def site(request):
    return request.param


@pytest.fixture
def link(lab, site):
    lab.pose(site.pose).be_chatty()
    with connect(profile(), lab_settings(lab)) as connection:
        yield connection


@pytest.fixture
def batch(site, link):
    return scheduler_for(profile(site.scheduler), link)


@pytest.fixture
def job_of(lab, site, link):
    def make(*lines, size=1, **fields):
        header = site.header.format(account=lab.account, nodes=size)
        return stage(link, "\n".join(["#!/bin/bash -l", header, *lines, ""]), **fields)

    return make


def test_output_and_exit_status(lab, batch, job_of):
    good = job_of("pwd; echo err >&2", under="~/my runs %j")
    good = batch.submit(good)
    assert ending(batch, good).state == "completed"
    assert lab.path(good.output).read_text().endswith("err\n")
    bad = batch.submit(job_of("exit 3"))
    eventually(lambda: status(batch, bad).exit_code == 3)
    states = [now.state for now in batch.statuses([good, bad]).values()]
    assert states == ["completed", "failed"]


def test_a_job_is_submitted_once_and_cancelled_twice(lab, site, batch, job_of):
    job = job_of(site.hold, "true")
    assert batch.find(job) is None
    with ThreadPoolExecutor(4) as pool:
        (submitted,) = set(pool.map(batch.submit, [job] * 4))
    assert batch.find(job) == submitted
    assert status(batch, submitted).state == "queued"
    batch.cancel(job)
    batch.cancel(submitted)
    assert ending(batch, submitted).state == "cancelled"
    assert [seen.name for seen in lab.jobs()] == [job.tag]


def test_a_job_cancelled_first_is_never_submitted(lab, batch, job_of):
    job = job_of("true")
    batch.cancel(job)
    with pytest.raises(Refused, match="cancelled before"):
        batch.submit(job)
    assert lab.jobs() == []


def test_a_link_cut_in_mid_submit_leaves_one_job(lab, site, link, job_of):
    job = job_of(site.hold, "true")
    gated = (
        f'until [ -e go ]; do touch began; sleep 0.1; done; PATH=${{PATH#*:}} {site.submit} "$@"'
    )
    slow = with_commands(job.folder, link, **{site.submit: gated})
    batch = scheduler_for(profile(site.scheduler), slow)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(batch.submit, job)
        eventually(lab.path(f"{job.folder}/began").exists)
        lab.cut_ssh()
        with pytest.raises(OutcomeUnknown):
            call.result()
    lab.write(f"{job.folder}/go", "")
    lab.restore_ssh()
    assert status(batch, batch.submit(job)).state == "queued"
    assert len(lab.jobs()) == 1


@pytest.mark.parametrize("as_written", [False, True])
def test_a_lost_reply_is_looked_up_by_tag(lab, site, link, job_of, as_written):
    job = job_of(site.name, site.hold, "true", as_written=as_written)
    lossy = f'PATH=${{PATH#*:}} {site.submit} "$@" >/dev/null; echo Socket timed out >&2; exit 1'
    wrapped = with_commands(job.folder, link, **{site.submit: lossy})
    batch = scheduler_for(profile(site.scheduler), wrapped)
    submitted = batch.submit(job)
    assert batch.submit(job) == submitted
    assert [seen.name for seen in lab.jobs()] == ["mine" if as_written else job.tag]
    batch.cancel(submitted)
    assert ending(batch, submitted).state == "cancelled"


def test_only_a_job_with_the_tag_is_cancelled(lab, site, batch, job_of):
    job = batch.submit(job_of(site.hold, "true"))
    batch.cancel(replace(job, tag=new_tag()))
    assert lab.jobs()[0].active
    absent = status(batch, replace(job, id="999999"))
    assert (absent.state, absent.forgotten) == ("unknown", True)


def test_a_refusal_is_in_the_schedulers_words(lab, site, batch, job_of):
    job = job_of(site.bad_queue, "true")
    for ask in (batch.submit, batch.find):
        with pytest.raises(Refused, match=r"invalid partition specified|Unknown queue"):
            ask(job)
    assert lab.jobs() == []


@pytest.mark.thorough
def test_jobs_run_inside_an_allocation_and_leave_it_standing(lab, site, link, batch, job_of):
    held = batch.submit(job_of("sleep 300", size=2))
    eventually(lambda: status(batch, held).state == "running")
    allocation = batch.allocation(held.id)
    hosts = [host.partition(".")[0] for host in allocation.hosts]
    assert len(hosts) == 2
    assert 0 < allocation.seconds_left <= 600
    inherited = Prefixed(link, f"export SLURM_JOB_ID={held.id} PBS_JOBID={held.id}")
    assert scheduler_for(profile(site.scheduler), inherited).allocation().hosts == allocation.hosts

    inside = scheduler_for(profile(site.scheduler), link, held.id)
    script = f"{{ hostname -s; {site.each_node} | sort; }} >>hosts; exit 4"
    for nodes in (2, 1):
        job = job_of(script, nodes=nodes, tasks_per_node=1)
        assert inside.submit(job) == inside.submit(job)
        assert ending(inside, job).exit_code == 4
        seen = read_file(link, f"{job.folder}/hosts").text.split()
        assert seen == [hosts[0], *sorted(hosts[:nodes])]
    endless = inside.submit(job_of("sleep 297"))
    capped = inside.submit(job_of("sleep 297", seconds=1))
    assert ending(inside, capped).native == "TIMEOUT"
    assert status(inside, endless).state == "running"
    inside.cancel(endless)
    assert ending(inside, endless).state == "cancelled"
    assert lab.run("pgrep -fx 'sleep 297'").returncode == 1
    with pytest.raises(Refused, match="needs 3 nodes"):
        inside.submit(job_of("true", nodes=3))
    assert [seen.state for seen in lab.jobs()] == ["RUNNING"]

    orphan = inside.submit(job_of("touch began; sleep 297"))
    eventually(lab.path(f"{orphan.folder}/began").exists)
    batch.cancel(held)
    if site is SLURM:
        assert ending(inside, orphan).state == "failed"
    inside.cancel(orphan)
    ending(batch, held)
    with pytest.raises(MapleError, match="no running job"):
        inside.submit(job_of("true"))


@slurm_only
def test_a_dry_run_submits_nothing(lab, site, batch, job_of):
    assert batch.dry_run(job_of("true")).expected_start > 1e9
    with pytest.raises(Refused, match="invalid partition specified: nope"):
        batch.dry_run(job_of(site.bad_queue, "true"))
    assert lab.jobs() == []
    assert lab.account in batch.accounts()


@slurm_only
def test_pending_jobs_are_explained_by_one_query_whatever_the_user_has_set(lab, link, job_of):
    habits = """export SQUEUE_FORMAT=%u SQUEUE_FORMAT2=name SQUEUE_STATES=R SQUEUE_PARTITION=x
export SACCT_FORMAT=user SLURM_TIME_FORMAT=relative SBATCH_WAIT=1 SCANCEL_STATE=RUNNING"""
    watched = Prefixed(link, habits)
    batch = scheduler_for(profile(), watched)
    later = batch.submit(job_of("#SBATCH --begin=now+1hour --array=1-2", "true"))
    doomed = batch.submit(job_of(f"#SBATCH --dependency=afterok:{later.id}", "true"))
    eventually(lambda: "another job" in status(batch, doomed).detail)
    eventually(lambda: status(batch, later).expected_start)
    watched.scripts.clear()
    assert not any(now.never_starts for now in batch.statuses([later, doomed]).values())
    assert len(watched.scripts) == 1
    batch.cancel(later)
    assert ending(batch, later).state == "cancelled"
    eventually(lambda: status(batch, doomed).never_starts)
