import json

import pytest

from maple.verify.judge import Expectation
from maple.verify.trial import judge_trial
from tests.verify.staging import read_back, run_here, staged, verdict_on

PROGRAM = """import sys, torch
if "--join" in sys.argv:
    torch.distributed.init_process_group("gloo")
optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)
for _ in range(3):
    optimizer.step()
if "--join" in sys.argv:
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


def sighting(number, **changes):
    facts = {"host": f"n{number}", "rank": number, "world": 2, "local_rank": 0, "on_gpu": True}
    return json.dumps(facts | {"steps": 9, "slowest_step": 1, "quiet_seconds": 1} | changes)


@pytest.mark.parametrize(
    ("second", "exit_code", "timed_out", "codes"),
    [
        (sighting(1), None, True, []),
        (sighting(1, quiet_seconds=90, slowest_step=60), None, True, []),
        (sighting(1, quiet_seconds=90), None, True, ["no-progress"]),
        (sighting(1, steps=0), 0, True, ["no-progress"]),
        ("damaged", None, True, ["no-progress"]),
        (sighting(1, rank=None, world=None), None, True, ["trained-apart"]),
        (sighting(1, host="n0"), 0, False, ["wrong-hosts"]),
        (sighting(1, on_gpu=False), 0, False, ["cpu-fallback"]),
        (sighting(1), 1, False, ["program-failed"]),
        (sighting(1), None, False, ["program-failed"]),
        ("", 0, False, []),
    ],
)
def test_verdicts(second, exit_code, timed_out, codes):
    expected = Expectation(processes=2, hosts=2)
    verdict = judge_trial(expected, [sighting(0), second], exit_code, timed_out)
    assert [problem.code for problem in verdict.problems] == codes
    assert verdict.passed == (not codes)


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "codes"), [("--join", []), ("", ["trained-apart"])])
def test_the_watcher_tells_a_group_from_lone_copies(flag, codes, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    script = f"torchrun --standalone --nproc_per_node 2 train.py {flag}\nrm train.py"
    run = staged(script, "local", "trial", folder=tmp_path / "run", workdir=tmp_path)
    ended = run_here(run, tmp_path / "run")
    verdict = verdict_on(run, tmp_path / "run", ended.stdout, ended.returncode)
    assert [problem.code for problem in verdict.problems] == codes, ended.stderr
    assert [rank.state for rank in verdict.ranks] == ["3 steps"] * 2
    assert (tmp_path / "train.py").exists()


def stepping(rank, host, world, first=1, **changes):
    times = {"first_step_at": first, "last_step_at": first + 5}
    return sighting(rank, host=host, world=world, **times, **changes)


@pytest.mark.parametrize(
    ("seen", "codes"),
    [
        ([stepping(rank, "ab"[rank // 2], 4) for rank in range(4)], []),
        # Each node numbers its own from 0, at whatever time.
        ([stepping(r, h, 2, first=ord(h) * 9) for r in (0, 1) for h in "ab"], ["trained-apart"]),
        ([stepping(r, "ab"[r], 2, first) for r in (0, 1) for first in (1, 2)], ["trained-apart"]),
        # An earlier fold fell quiet, and the next one trains.
        (
            [stepping(rank, "ab"[rank], 2, quiet_seconds=90) for rank in (0, 1)]
            + [stepping(rank, "ab"[rank], 2, first=100) for rank in (0, 1)],
            [],
        ),
        ([], ["no-progress"]),
    ],
)
def test_ranks_that_a_program_spawns_must_form_one_group(seen, codes):
    verdict = judge_trial(Expectation(processes=2, hosts=2), seen, None, timed_out=True)
    assert [problem.code for problem in verdict.problems] == codes


HEAD = "#!/bin/bash\n#SBATCH -A m1 -C gpu -N 2 --gpus-per-node=4 --ntasks-per-node=4\n"


@pytest.mark.parametrize("folder", ["/run/1", "/my runs/1"])
@pytest.mark.parametrize(
    ("launch", "ending"),
    [
        ("PYTHONPATH=src srun python train.py", ":src"),
        ("srun bash -c 'export PYTHONPATH=/a:/b; python train.py'", ":/a:/b"),
        ("mpirun -np 8 -x PYTHONPATH=src python train.py", ":src"),
    ],
)
def test_the_watcher_joins_a_path_that_the_launch_sets(launch, ending, folder):
    run = staged(HEAD + launch, "perlmutter", "trial", folder=folder)
    path = read_back(run, "perlmutter").launch.command.env["PYTHONPATH"]
    assert path.text == f"{folder}/watcher{ending}"
    assert not any("cannot see" in each for each in run.warnings)


def test_open_mpi_is_told_to_pass_the_watcher_on():
    run = staged(f"{HEAD}mpirun -np 8 -x PATH python train.py", "perlmutter", "trial")
    assert "mpirun -np 8 -x PYTHONPATH -x PATH python" in run.script


def test_a_launch_that_loses_the_watcher_is_warned_of_before_it_costs():
    run = staged(f"{HEAD}srun apptainer exec -e a.sif python train.py", "perlmutter", "trial")
    assert any("cannot see the ranks" in each for each in run.warnings)


# Stands in for Horovod: its calls for the rank, and an optimizer that is a subclass of the user's.
HOROVOD = """import os
known = {}
def init():
    known.update(os.environ)
def number(name):
    if not known:
        raise ValueError("not initialised")
    return int(known[name])
def rank():
    return number("HOROVOD_RANK")
def size():
    return number("HOROVOD_SIZE")
def DistributedOptimizer(inner):
    class Averaging(type(inner)):
        def step(self):
            return super().step()
    return Averaging(inner.param_groups)
"""
# Its ranks are forked, which also spares each the import of PyTorch.
FORKS_HOROVOD_RANKS = """import multiprocessing, os, torch, horovod.torch as hvd
plain = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)
def work(rank):
    os.environ.update(HOROVOD_RANK=str(rank), HOROVOD_SIZE="2")
    hvd.init()
    optimizer = hvd.DistributedOptimizer(plain)
    for _ in range(rank + 1):
        optimizer.step()
for rank in range(2):
    multiprocessing.get_context("fork").Process(target=work, args=[rank]).start()
"""


@pytest.mark.slow
@pytest.mark.thorough
def test_the_watcher_sees_horovods_group_and_forked_ranks(tmp_path):
    (tmp_path / "horovod").mkdir()
    (tmp_path / "horovod/torch.py").write_text(HOROVOD)
    (tmp_path / "train.py").write_text(FORKS_HOROVOD_RANKS)
    run = staged("python train.py", "local", "trial", folder=tmp_path / "run", workdir=tmp_path)
    ended = run_here(run, tmp_path / "run")
    reports = [path.read_text() for path in tmp_path.glob("run/reports/*")]
    verdict = judge_trial(Expectation(processes=2, hosts=1, cpu_may_pass=True), reports, 0, False)
    assert verdict.problems == [], ended.stderr
    assert [(each.rank, each.state) for each in verdict.ranks] == [(0, "1 step"), (1, "2 steps")]
