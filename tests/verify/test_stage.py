import subprocess

import pytest

from maple.errors import MapleError
from maple.verify.staged import Staged
from tests.jobs import script_for
from tests.labels import load
from tests.verify.staging import PAPERS_LINE, read_back, run_here, staged, verdict_on

CASES = {case["id"]: case for case in load("scripts.jsonl")}
BUGS = {
    "plasma-lstm": "export MASTER_ADDR=localhost",
    "music-codec": "\naccelerate launch",
    "cell-vae": "\n    --kl-warmup",
    "llama-peft": "srun torchrun --nproc_per_node 2 --rdzv",
    "depth-mono": "export NODE_RANK=$SLURM_NODEID",
    "crystal-gnn": "#SBATCH -n 4\n",
}
# The two whose bug is in the number of processes.
PROCESSES = {"music-codec": 2, "crystal-gnn": 8}
HEAD = "#!/bin/bash\n#SBATCH -A m1 -C gpu -q regular -N 8 --gpus-per-node=4 --ntasks-per-node=1\n"
LAUNCH = "srun torchrun --nnodes 8 --nproc_per_node 4 train.py"


@pytest.mark.parametrize("folder", ["/run/1", "/my runs/1"])
@pytest.mark.parametrize("name", CASES)
def test_a_case_shrinks_and_keeps_its_bug(name, folder):
    case = CASES[name]
    cluster = "polaris" if "#PBS" in case["text"] else "frontier"
    run = staged(case["text"], cluster, folder=folder, gpus_per_node=2)
    job, nodes = read_back(run, cluster), min(case["expect"].get("nodes", 2), 2)
    subprocess.run(["bash", "-n"], input=run.script, text=True, check=True)
    assert job.launch.program.entry.text == f"{folder}/miniapp.py"
    assert (job.allocation.nodes, run.expectation.processes) == (nodes, 2 * nodes)
    assert job.layout.processes == PROCESSES.get(name, 2 * nodes)
    assert job.allocation.walltime_seconds <= 600
    assert BUGS[name] in run.script if case.get("bug") else name not in BUGS
    assert Staged.model_validate_json(run.model_dump_json()) == run


def test_the_debug_queue_is_used_and_priced():
    run = staged(
        HEAD + "#SBATCH --array=3-9 --mail-type=END\n" + LAUNCH, "perlmutter", account="m2"
    )
    job = read_back(run, "perlmutter")
    assert (job.queue_name, job.allocation.account, job.allocation.array) == ("debug", "m2", None)
    assert job.launch.command.env["SLURM_ARRAY_TASK_ID"].text == "3"
    assert (run.placement.cost.amount, len(run.left_out)) == (0.167, 2)


def test_a_wrong_node_count_stays_wrong():
    run = staged(HEAD + LAUNCH.replace("nnodes 8", "nnodes 7"), "perlmutter")
    assert "--nnodes 1 " in run.script


def test_an_ignored_directive_stays_ignored():
    run = staged(HEAD + "date\n#SBATCH -N 3\n" + LAUNCH, "perlmutter")
    assert read_back(run, "perlmutter").allocation.nodes == 2
    assert "#SBATCH -N 3" in run.script


def test_a_given_accelerate_config_shrinks_in_the_runs_folder():
    files = {"a.yaml": "distributed_type: FSDP\nnum_machines: 8\nnum_processes: 32\n"}
    run = staged(
        HEAD + "srun accelerate launch --config_file a.yaml t.py", "perlmutter", files=files
    )
    assert run.files["a.yaml"] == "distributed_type: FSDP\nnum_machines: 2\nnum_processes: 8\n"
    assert "--config_file /run/1/a.yaml" in run.script
    assert run.miniapp == "accelerate-fsdp"


@pytest.mark.parametrize(
    ("arguments", "nodes"),
    [
        ("--global-batch-size 64 --micro-batch-size 2", 2),
        ("--tensor-model-parallel-size 4 --pipeline-model-parallel-size 4", 8),
        ("--deepspeed fixed.json", 8),
        ("--deepspeed free.json", 2),
        ("--deepspeed unseen.json", 8),
    ],
)
def test_a_trial_shrinks_only_where_its_arithmetic_holds(arguments, nodes):
    batch = '{"train_batch_size": 64, "train_micro_batch_size_per_gpu": 2'
    files = {"free.json": batch + "}", "fixed.json": batch + ', "gradient_accumulation_steps": 1}'}
    run = staged(
        f"{HEAD}./fetch\n{LAUNCH} {arguments}\n./upload", "perlmutter", "trial", files=files
    )
    assert read_back(run, "perlmutter").layout.processes == 4 * nodes
    assert ("./fetch" in run.script, "./upload" in run.script) == (True, False)
    assert any("keeps the job's size" in each for each in run.warnings) == (nodes == 8)


@pytest.mark.parametrize(
    ("text", "cluster", "message"),
    [
        (HEAD + LAUNCH, "local", "Port it first"),
        (HEAD + LAUNCH, "polaris", "Port it first"),
        (HEAD + "echo hello", "perlmutter", "no training command"),
        (HEAD + "bash run.sh", "perlmutter", "Pass run.sh in `files`"),
    ],
)
def test_refusals(text, cluster, message):
    with pytest.raises(MapleError, match=message):
        staged(text, cluster)


@pytest.mark.slow
def test_maples_own_script_passes_on_this_machine(tmp_path):
    folder = tmp_path / "my run"
    run = staged(script_for("local", nodes=1, gpus_per_node=2), "local", folder=folder)
    ended = run_here(run, folder)
    verdict = verdict_on(run, folder, ended.stdout, ended.returncode)
    assert verdict.problems == [], ended.stderr
    assert any("Mixed precision" in each for each in verdict.untested)


def run_in_lab(lab, text, cluster, submit):
    folder = f"{lab.workdir}/staged-{abs(hash(text))}"
    run = staged(text, cluster, folder=folder, gpus_per_node=2, account=lab.account)
    for name, content in {**run.files, "job.sh": run.script}.items():
        lab.write(f"{folder}/{name}", content)
    submitted = lab.run(f"cd {folder} && {submit} job.sh")
    assert submitted.returncode == 0, submitted.stderr
    exit_code = 0 if lab.wait_for_jobs()[-1].state == "COMPLETED" else 1
    return verdict_on(run, lab.path(folder), "", exit_code)


@pytest.mark.slow
def test_the_papers_line_fails_because_its_ranks_share_a_host(lab):
    lab.pose("perlmutter")
    verdict = run_in_lab(lab, PAPERS_LINE, "perlmutter", "sbatch")
    assert "wrong-hosts" in [problem.code for problem in verdict.problems]


@pytest.mark.slow
@pytest.mark.thorough
def test_a_large_pbs_job_passes_on_two_nodes(lab):
    lab.pose("aurora")
    verdict = run_in_lab(lab, script_for("aurora", nodes=16, account="x"), "aurora", "qsub")
    assert verdict.problems == []
    assert len({rank.host for rank in verdict.ranks}) == 2


def test_a_mini_app_keeps_the_pull_of_its_image_and_no_other():
    before = ["apptainer pull other.sif docker://other"]
    script = script_for("anvil", nodes=1, container="lab/torch:1", account="a", before=before)
    run = staged(script, "anvil")
    assert 'mkdir -p "$SCRATCH/containers"' in run.script
    assert 'apptainer pull "$container_image" docker://lab/torch:1 || exit' in run.script
    assert "other.sif" not in run.script


@pytest.mark.parametrize(("gpus", "overrides"), [(1, {}), (2, {"gpus_per_node": 1})])
def test_a_forced_request_for_whole_nodes_stays_out_of_a_smaller_debug_queue(gpus, overrides):
    script = script_for("expanse", nodes=2, gpus_per_node=gpus)
    run = staged(script, "expanse", **overrides)
    # gpu-debug takes two GPUs at most.
    assert (run.placement.queue, read_back(run, "expanse").allocation.gpus) == ("gpu", 8)
