"""What a port changes in the user's own lines, and what it says of them."""

import pytest

from maple.errors import MapleError
from maple.workflow.write import write_launch_script

HEADER = "#!/bin/bash\n#SBATCH -N 2 --ntasks-per-node=4 --gres=gpu:4 -c 8 -t 30\n"
ONE_NODE = "#!/bin/bash\n#SBATCH -N 1 --gres=gpu:4 -t 30\n"
TRAIN = "srun python train.py"


def port(body, cluster, header=HEADER):
    return write_launch_script(f"{header}{body}\n", {"cluster": cluster, "account": "abc"})


@pytest.mark.parametrize(
    ("body", "cluster", "wanted"),
    [
        (f"{TRAIN} --trainer.devices 4 --trainer.num_nodes=2", "lumi", "8 --trainer.num_nodes=1"),
        (f"{TRAIN} --gpus 4", "frontier", "--gpus 8"),
        (f"exec {TRAIN}", "polaris", "exec mpiexec"),
        ("srun --chdir=src python train.py", "perlmutter", "--chdir=src"),
        (f"srun -N 2 -n 2 ./stage\n{TRAIN}", "frontier", "\n./stage\n"),
        (f"mpirun -np 2 ./stage\n{TRAIN}", "perlmutter", "--export=ALL ./stage\n"),
        (f"{TRAIN}\nsbatch $0", "polaris", "qsub $0"),
        (f"{TRAIN} trainer.devices=4 --nodes 100", "frontier", "devices=8 --nodes 100"),
        (f"{TRAIN} --out /scratch/$USER/a", "polaris", "--out /eagle/abc/$USER/a"),
        (f"{TRAIN} --data $SLURM_TMPDIR", "polaris", "--data $JOB_TMPDIR"),
        (f"{TRAIN} || scancel $SLURM_JOB_ID", "polaris", "|| qdel $PBS_JOBID"),
        (f'L=$SLURM_NODELIST\n/bin/scontrol show hostnames "$L" > a\n{TRAIN}', "polaris",
         "\nuniq $PBS_NODEFILE > a"),
        (f"{TRAIN} --at $(scontrol show job $SLURM_JOB_ID | grep BatchHost | cut -d= -f2)",
         "polaris", "--at $(head -n 1 $PBS_NODEFILE)"),
        ("srun env A=1 RANK=$SLURM_PROCID python train.py", "polaris", "env A=1 \\\n"),
    ],
)  # fmt: skip
def test_the_users_lines_follow_the_target(body, cluster, wanted):
    assert wanted in port(body, cluster).script


@pytest.mark.parametrize(
    ("body", "cluster", "wanted"),
    [
        ("srun --gpus-per-task=1 python train.py", "polaris", "each task saw one GPU"),
        (f"{TRAIN} --device cuda", "aurora", "`--device cuda` names a device that Aurora lacks"),
        (f"{TRAIN} --workers $SLURM_CPUS_PER_TASK", "frontier", "are now 7, not 8"),
        (f'{TRAIN} "$@"', "lonestar6", "ibrun may split"),
        (f"{TRAIN} --data /data/$USER", "polaris", "exist on Polaris: /data/$USER"),
        (f"cd a &amp;&amp; {TRAIN}", "polaris", "Mended: the source had HTML escapes"),
        ("srun --chdir=src python train.py", "polaris", "srun's --chdir on line 3 is gone"),
        (f"mpirun -np 64 ./simulate\n{TRAIN}", "frontier", "still use mpirun"),
        (TRAIN, "frontier", "now run on 1 node x 8 GPUs, not 2 nodes x 4 GPUs"),
    ],
)
def test_what_the_user_must_know_is_said(body, cluster, wanted):
    assert wanted in "\n".join(port(body, cluster).notes)


@pytest.mark.parametrize("cluster", ["polaris", "lumi"])
def test_no_note_doubts_the_targets_own_paths_or_the_sources_size(cluster):
    notes = "\n".join(port(f"{TRAIN} --out $SCRATCH/a", cluster).notes)
    assert "these paths" not in notes
    assert "No node count" not in notes


def test_steps_that_now_run_on_every_node_are_named():
    body = "bash <<EOF\necho go\ntorchrun --nproc_per_node 8 train.py\nrm -r data\nEOF"
    header = "#!/bin/bash\n#SBATCH -N 1 --gres=gpu:8 -t 30\n"
    assert "each of 2, with rm on line 6" in "\n".join(port(body, "polaris", header).notes)
    assert "on each of" not in "\n".join(port(body, "aurora", header).notes)


def test_ibrun_is_given_no_quoted_variable_and_one_wrapper():
    script = port(f'N="a b"\n{TRAIN} --name "$N"', "lonestar6").script
    assert script.endswith('\nibrun bash "$wrapper"\n')
    assert port(f"{TRAIN} --stage 1\n{TRAIN} --stage 2", "lonestar6").script.count("<<") == 1


@pytest.mark.parametrize(
    "body",
    [
        "for i in 0 1 2 3; do\n  CUDA_VISIBLE_DEVICES=$i python train.py --seed $i &\ndone\nwait",
        "export CUDA_VISIBLE_DEVICES=0,1\ntorchrun --nproc_per_node 2 train.py &\n"
        "CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc_per_node 2 --master_port 1112 train.py &\nwait",
    ],
)
def test_trainings_side_by_side_keep_their_gpus_or_are_refused(body):
    result = port(body, "polaris", ONE_NODE)
    assert result.script.endswith(f"{body}\n")
    assert result.spec.gpus_per_node == 4
    with pytest.raises(MapleError, match="side by side"):
        port(body, "lonestar6", ONE_NODE)


def test_one_process_is_not_spread_over_smaller_nodes():
    spec = port("python train.py", "lonestar6", ONE_NODE).spec
    assert (spec.nodes, spec.gpus_per_node) == (1, 3)


def test_a_step_on_each_node_is_not_made_a_training():
    body = "srun python prepare.py\nsrun torchrun --nnodes 2 --nproc_per_node 4 train.py"
    script = port(body, "polaris", HEADER.replace("per-node=4", "per-node=1")).script
    assert "--ppn 1 --cpu-bind none python prepare.py\n" in script
    assert "WORLD_SIZE" not in script


def test_a_node_file_still_has_a_line_for_each_rank():
    header = "#!/bin/bash\n#PBS -l select=2:ngpus=4:mpiprocs=4,walltime=1:00:00\n"
    body = "N=$(wc -l < $PBS_NODEFILE)\nmpirun -np $N python train.py --world $N"
    assert "i < 4; i++) print" in port(body, "perlmutter", header).script


def test_a_configs_device_list_does_not_limit_larger_nodes():
    text = f"{ONE_NODE}accelerate launch --config_file a.yaml train.py\n"
    files = {"a.yaml": "distributed_type: MULTI_GPU\nnum_processes: 4\ngpu_ids: 0,1,2,3\n"}
    overrides = {"cluster": "aurora", "gpus_per_node": 12, "nodes": 1}
    assert "--gpu_ids=all" in write_launch_script(text, overrides, files).script


def test_trainings_in_turn_and_a_monitor_are_not_side_by_side():
    body = f"export CUDA_VISIBLE_DEVICES=0,1,2,3\npython watch.py &\n{TRAIN} &\nwait $!\n{TRAIN}"
    assert port(body, "polaris").script.count("mpiexec") == 2


def test_a_cut_time_comes_with_the_offer_of_a_chain():
    result = port(TRAIN, "perlmutter", HEADER.replace("-t 30", "-t 4-00:00:00"))
    assert "a chain of 2 jobs" in result.notes[0]


@pytest.mark.parametrize(
    ("path", "moved"),
    [
        ("/pscratch/sd/a/${USER}/x", "/eagle/abc/$USER/x"),
        ("/pscratch/sd/j/j-doe/x", "/eagle/abc/$USER/x"),
        ("${SCRATCH}_old", "/eagle/abc/${USER}_old"),
        ("/data/scratch/01234/x", "/data/scratch/01234/x"),
        ("'/pscratch/sd/a/ann/x y'", "\"/eagle/abc/$USER\"'/x y'"),
        ("'in=/pscratch/sd/a/ann/x'", """'in='"/eagle/abc/$USER"'/x'"""),
        ('"it\'s /pscratch/sd/a/ann/x"', '"it\'s /eagle/abc/$USER/x"'),
    ],
)
def test_a_scratch_path_is_replaced_whole_and_still_expands(path, moved):
    assert f"\nls {moved}\n" in port(f"ls {path}\n{TRAIN}", "polaris").script


def test_a_scratch_path_that_no_shell_reads_stays_with_a_warning():
    body = f"cat > c.yaml <<'EOF'\ndata: /pscratch/sd/a/ann/data\nEOF\n{TRAIN}"
    result = port(body, "delta", f"{HEADER}#SBATCH -o /pscratch/sd/a/ann/%j.out\n")
    assert "data: /pscratch/sd/a/ann/data\n" in result.script
    assert "exist on Delta: /pscratch/sd/a/ann/data" in " ".join(result.notes)
    assert "--output still names /pscratch/sd/a/ann/%j.out" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        (f"{HEADER}#SBATCH --chdir=/a/`b`\n", r'cd "/a/\`b\`" || exit'),
        (f"{HEADER}#SBATCH -D /pscratch/sd/a/ann/x\n", "cd /eagle/abc/$USER/x || exit"),
        ("#!/bin/bash\n#PBS -l nodes=2:ppn=4:gpus=4\n#PBS -d /a/b\n", "cd /a/b || exit"),
    ],
)
def test_a_folder_in_a_directive_is_entered(header, line):
    assert line in port("mpirun -np 8 python train.py", "polaris", header).script.splitlines()


@pytest.mark.parametrize(
    "line",
    [
        "ml-prepare --all",
        "while squeue -j 12 | grep -q 12; do sleep 10; done",
        "squeue -u me | grep -q other && touch busy",
        "if module is-loaded a; then rm x; fi",
    ],
)
def test_a_step_that_only_resembles_the_sites_stays(line):
    assert line in port(f"{line}\n{TRAIN}", "polaris").script.splitlines()


def test_a_quoted_colon_is_refused_too():
    with pytest.raises(MapleError, match="lone ':'"):
        port("torchrun --nproc_per_node 4 train.py --sep ':'", "vista", ONE_NODE)


def test_the_words_around_a_script_are_followed_or_answered():
    words = "Move this to Delta with FSDP. No conda."
    result = write_launch_script(f"{words}\n```bash\n{HEADER}conda activate a\n{TRAIN}\n```")
    assert "conda activate a" not in result.script
    assert "Read as ruled out: any conda_env." in result.notes
    assert any("name strategy fsdp" in note for note in result.notes)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--trainer.devices 4", "--trainer.devices 4 is now 8"),
        ("seed=1 trainer.devices=4", "trainer.devices=4 is now trainer.devices=8"),
        ("--fast --devices=4", "--devices=4 is now --devices=8"),
    ],
)
def test_a_changed_argument_is_named_with_its_own_option_alone(arguments, said):
    notes = port(f"{TRAIN} {arguments}", "frontier").notes
    assert f"Warning: these arguments follow the target: {said}." in notes
