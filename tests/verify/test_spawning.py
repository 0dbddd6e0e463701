"""Scripts for programs that start their own ranks."""

import pytest

from maple.check.examples import DDP, program
from maple.workflow.write import write_launch_script
from tests.verify.staging import run_here, staged, verdict_on
from tests.workflow.runs.harness import codes, ending, start

SPAWNS = program("def work(rank): dist.init_process_group(rank=rank)", "mp.spawn(work)", DDP)
BY_SLURM = program("dist.init_process_group(rank=int(os.environ['SLURM_PROCID']))", DDP)
HEAD = "#!/bin/bash\n#SBATCH -A m1 -C gpu --gpus-per-node=4 "
FOUR_NODES = f"{HEAD}-N 4 --ntasks-per-node=1\n"


def written(cluster, nodes, gpus, code=SPAWNS, **fields):
    size = {"cluster": cluster, "nodes": nodes, "gpus_per_node": gpus, "entrypoint": "train.py"}
    return write_launch_script("", size | fields, {"train.py": code}).script


@pytest.mark.parametrize("cluster", ["perlmutter", "polaris", "delta"])
def test_maples_own_script_is_proved_on_every_gpu(cluster):
    script = written(cluster, 2, 4, account="a")
    run = staged(script, cluster)
    assert (run.expectation.processes, run.expectation.hosts) == (8, 2)
    assert "--nodes 2 --ranks-per-node 4 --ranks-from spawn" in run.script
    assert ["mp.spawn" in each for each in run.warnings] == [True]
    assert staged(script, cluster, gpus_per_node=2).expectation.processes == 4
    assert staged(script, cluster, "trial").expectation.processes == 2


@pytest.mark.parametrize(
    ("script", "code", "processes"),
    [
        (f"{FOUR_NODES}srun python train.py", None, 8),
        (f"{FOUR_NODES}srun bash -c 'RANK=$SLURM_PROCID WORLD_SIZE=16 python train.py'", None, 8),
        (f"{FOUR_NODES}CUDA_VISIBLE_DEVICES=0,1 srun python train.py", None, 4),
        (f"{FOUR_NODES}srun python train.py", BY_SLURM, None),
        (f"{FOUR_NODES}srun bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=0 python train.py'", None, None),
        (f"{FOUR_NODES}python train.py", SPAWNS, None),
        (f"{HEAD}-N 1\npython train.py", None, 4),
        (f"{HEAD}-N 1 --ntasks-per-node=4\npython train.py", None, None),
        (f"{HEAD}-N 1 --ntasks-per-node=4\npython train.py", SPAWNS, 4),
        (f"{HEAD}-N 1 --ntasks-per-node=4\nsrun python train.py", SPAWNS, None),
    ],
)
def test_the_code_decides_and_otherwise_the_launch(script, code, processes):
    run = staged(script, "perlmutter", files={"train.py": code} if code else None)
    spawns = "--ranks-from spawn" in run.script
    assert (run.expectation.processes if spawns else None) == processes


def test_gpus_that_only_come_with_the_node_are_not_taken_for_wanted():
    script = "#!/bin/bash\n#PBS -A a -q debug -l select=1\npython train.py"
    assert staged(script, "polaris").expectation.processes == 1
    assert staged(script, "polaris", files={"train.py": SPAWNS}).expectation.processes == 4


@pytest.mark.slow
@pytest.mark.thorough
def test_the_mini_app_spawns_on_this_machine(tmp_path):
    run = staged("python train.py", "local", folder=tmp_path, gpus_per_node=2)
    ended = run_here(run, tmp_path)
    verdict = verdict_on(run, tmp_path, ended.stdout, ended.returncode)
    assert (verdict.problems, len(verdict.ranks)) == ([], 2), ended.stderr


REAL = """import os, sys, torch, torch.distributed as dist, torch.multiprocessing as mp
def work(index):
    if "--apart" in sys.argv:
        dist.init_process_group("gloo", "tcp://localhost:29517", rank=index, world_size=2)
    else:
        dist.init_process_group("gloo", rank=2 * int(os.environ["NODE_RANK"]) + index, world_size=4)
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1)
    for _ in range(3):
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()
if __name__ == "__main__":
    mp.spawn(work, nprocs=2)
"""


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("level", "arguments", "expected"),
    [("miniapp", [], []), ("trial", [], []), ("trial", ["--apart"], ["trained-apart"])],
)
def test_two_nodes_in_the_lab(lab, maple_home, level, arguments, expected):
    lab.pose("perlmutter")
    (maple_home / "config.toml").write_text(lab.maple_config())
    lab.write("train.py", REAL)
    script = written("perlmutter", 2, 2, arguments=arguments)
    run = ending(start(script, "perlmutter", level, overrides={"workdir": "~"}))
    assert (codes(run), len(run.ranks)) == (expected, 4)
    assert len({rank.host for rank in run.ranks}) == 2
