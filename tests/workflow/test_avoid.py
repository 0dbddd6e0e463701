"""What a request rules out comes back neither as a default, nor from the config or a script."""

import pytest

from maple.job import JobSpec
from maple.workflow.compare import compare_clusters
from maple.workflow.retrieve import choose_templates
from maple.workflow.workspace import Workspace
from maple.workflow.write import write_launch_script

SCRIPT = """#!/bin/bash
#SBATCH -N 1 -C gpu -q debug -t 20 --gpus-per-node=4 -A m1
module load pytorch
cd /pscratch/sd/a/ann
shifter --image=nersc/pytorch:25.06.01 torchrun --standalone --nproc_per_node=4 train.py
"""


@pytest.mark.parametrize(
    ("job", "wish", "field", "instead"),
    [
        ("2 nodes on Polaris", "Don't use the debug queue", "queue", "capacity"),
        ("2 nodes on Delta", "anything but A100s", "gpu_type", "a40"),
        ("2 nodes on Delta", "not the gpuA100x4 partition", "queue", "gpuA100x4-preempt"),
        ("2 nodes on Perlmutter", "not the 40GB A100s", "gpu_type", "a100-80gb"),
        ("2 nodes on Delta", "don't use torchrun", "launcher", "direct"),
        ("2 nodes on Perlmutter, image a/b:1.0", "no Shifter", "container_runtime", "podman-hpc"),
    ],
)
def test_a_default_gives_way(job, wish, field, instead):
    usual = write_launch_script(f"{job}, train.py")
    result = write_launch_script(f"{job}, train.py. {wish}")
    assert getattr(usual.spec, field) != instead == getattr(result.spec, field)
    assert result.missing == []
    assert result.script == write_launch_script("", result.spec.model_dump()).script


@pytest.mark.parametrize(
    ("job", "waiver"),
    [
        ("2 nodes on Delta", "Any GPU is fine, not just A100s"),
        ("2 nodes on Delta", "Not only A40s"),
        ("2 nodes on Delta", "It doesn't have to be an A100"),
        ("2 nodes on Delta", "Not necessarily on A40"),
        ("2 nodes on Polaris", "It need not be the debug queue"),
        ("2 nodes on Polaris", "It does not need to be in the preemptable queue"),
    ],
)
def test_what_is_waived_is_neither_chosen_nor_ruled_out(job, waiver):
    result = write_launch_script(f"{job}, train.py. {waiver}")
    assert result.script == write_launch_script(f"{job}, train.py").script
    assert not any("ruled out" in note for note in result.notes)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("8 nodes on Polaris for 20 hours, not on the preempt queue", "Without preempt: "),
        ("2 nodes on Delta, gpuA100x4 partition, no A100", "all that gpuA100x4 has"),
        ("2 nodes on Frontier, no AMD GPUs", "Frontier has nothing else"),
    ],
)
def test_with_no_other_way_the_user_is_asked(text, said):
    result = write_launch_script(f"train.py, {text}")
    (question,) = result.missing
    assert said in question.question
    accepted = write_launch_script(f"train.py, {text}", question.proposal)
    assert accepted.script
    assert "preemptable" not in accepted.script


def test_no_other_strategy_is_guessed():
    text = "2 nodes on Delta, train.py, not DDP"
    assert [each.field for each in write_launch_script(text).missing] == ["strategy"]
    assert write_launch_script(text, {"strategy": "fsdp"}).script
    assert write_launch_script("1 GPU on Delta, train.py, not DDP").script


def test_code_that_uses_what_is_ruled_out_gets_a_warning():
    code = "import deepspeed\ndeepspeed.initialize(model=None)"
    result = write_launch_script("2 nodes on Delta, a.py, no DeepSpeed", files={"a.py": code})
    assert "rules out deepspeed, but the code uses it" in result.notes[0]


def test_saved_settings_give_way(maple_home):
    saved = "[clusters.perlmutter]\naccount = 'm1234'\nqueue = 'preempt'\ncontainer = 'a/b:1'"
    (maple_home / "config.toml").write_text(saved)
    text = "2 nodes on Perlmutter, train.py"
    spec = write_launch_script(f"{text}. No preemption, no container, don't charge m1234").spec
    assert (spec.queue, spec.container, spec.account) == ("regular", None, None)
    spec = write_launch_script(text, {"container": "none"}).spec
    assert (spec.queue, spec.container, spec.account) == ("preempt", None, "m1234")


def test_a_port_follows_the_words_around_the_script():
    asked = "Keep this on Perlmutter, but not in the debug queue, and without a container."
    result = write_launch_script(f"{asked}\n```bash\n{SCRIPT}```")
    assert "debug" not in result.script
    assert "shifter" not in result.script
    moved = write_launch_script(f"Move this to Polaris. Avoid the debug queue.\n```\n{SCRIPT}```")
    assert moved.spec.queue == "capacity"


def test_a_comparison_leaves_them_out():
    found = compare_clusters("2 nodes for 1 hour, any cluster but Delta, no debug queue").clusters
    assert "delta" not in [each.cluster for each in found]
    assert [each.queue for each in found if each.cluster == "polaris"] == ["capacity"]


def test_a_query_leaves_them_out():
    workspace = Workspace.current()
    profile, job = workspace.catalogue["delta"], JobSpec(framework="pytorch")
    templates, _ = choose_templates(job, profile, "anything but DDP", workspace)
    assert {each.strategy for each in templates} == {"fsdp"}


def test_with_every_runtime_ruled_out_the_user_is_asked():
    text = "2 nodes on Perlmutter, train.py, image a/b:1.0, no Shifter and no Podman"
    assert [each.field for each in write_launch_script(text).missing] == ["container_runtime"]
    assert "shifter" in write_launch_script(text, {"container_runtime": "shifter"}).script


def test_an_unclear_size_around_a_script_is_not_dropped_in_silence():
    text = f"Move this to Polaris, on 2 or 4 nodes.\n```\n{SCRIPT}```"
    assert "unclear words" in " ".join(write_launch_script(text).notes)
    assert "unclear words" not in " ".join(write_launch_script(text, {"nodes": 2}).notes)
