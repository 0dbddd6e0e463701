"""What is planned for each cluster."""

import subprocess

import pytest
from packaging.specifiers import SpecifierSet

from maple.clusters.catalogue import built_in
from maple.debug import diagnose
from maple.errors import MapleError
from maple.launch.script import read_job_script
from maple.workflow.environment.builds import choose_torch
from maple.workflow.environment.standalone import one_script
from maple.workflow.environment.steps import plan_environment
from maple.workflow.workspace import Workspace
from tests.command import maple
from tests.needs import program

# From the centres' documentation: PyTorch's index (None for the centre's build), and the node.
RECIPES = {
    "anvil": ("cu126", "login"), "aurora": (None, "login"), "bridges2": (None, "login"),
    "delta": (None, "login"), "deltaai": (None, "login"), "derecho": ("cu126", "login"),
    "expanse": ("cu126", "login"), "frontier": ("rocm7.1", "login"),
    "lonestar6": ("cu128", "batch"), "lumi": (None, "login"), "perlmutter": (None, "login"),
    "polaris": (None, "login"), "stampede3": ("cu126", "batch"), "vista": (None, "batch"),
}  # fmt: skip


@pytest.fixture
def plan(tmp_path):
    def plan(cluster, text="torch\ntimm\n", overrides=(), workdir="/w", **options):
        (tmp_path / "requirements.txt").write_text(text)
        fields = {"account": built_in()[cluster].account_example} | dict(overrides)
        return plan_environment(Workspace.current(), cluster, tmp_path, workdir, fields, **options)

    return plan


def index_of(setup):
    return setup.steps[0].files.get("torch.txt", "").partition("whl/")[2].partition("\n")[0] or None


@pytest.mark.parametrize("cluster", RECIPES)
def test_the_centres_recipe_is_followed(plan, cluster):
    setup, profile = plan(cluster), built_in()[cluster]
    build = setup.steps[0]
    assert (index_of(setup), build.on) == RECIPES[cluster]
    assert ("--system-site-packages" in build.script) == (index_of(setup) is None)
    (job,) = (step.script for step in setup.steps if step.on == "batch")
    node = next(iter(profile.node_types.values()))
    assert job.partition(" check ")[2].split()[1] == node.device
    assert read_job_script(job, {}, profile).allocation.account == profile.account_example
    assert build.on == "batch" or "proxy" not in build.script


def test_the_scripts_are_clean_under_shellcheck(plan, tmp_path):
    for cluster in ("frontier", "lumi", "polaris", "vista"):
        setup = plan(cluster, "flash-attn\n-e git+https://example.org/a.git#egg=a")
        whole = one_script(setup.steps, built_in()[cluster], "/w", setup.target.cache)
        for number, text in enumerate([whole, *(step.script for step in setup.steps)]):
            (tmp_path / f"{cluster}{number}.sh").write_text(text)
    command = [program("shellcheck", "make install"), *tmp_path.glob("*.sh")]
    assert subprocess.run(command, capture_output=True, text=True, check=False).stdout == ""


@pytest.mark.parametrize(
    ("cluster", "text", "overrides", "index"),
    [
        ("vista", "torch", {}, "cu129"),
        ("deltaai", "torch==2.5.1+cu121", {}, "cu124"),
        ("aurora", "-i https://download.pytorch.org/whl/cu121\ntorch", {}, "xpu"),
        ("stampede3", "torch", {"gpu_type": "pvc"}, "xpu"),
        ("frontier", "torch>=2.2,<2.5", {}, "rocm6.1"),
        ("anvil", "torch==2.1.2 --index-url https://download.pytorch.org/whl/cu118", {}, "cu118"),
        ("lonestar6", "torch>=2.12", {}, "cu126"),
        ("vista", "torch==2.10.0", {}, "cu129"),
        ("vista", "torch==2.13.0", {}, "cu126"),
        ("frontier", "torch==2.9.1", {}, "rocm6.4"),
        ("expanse", "torch==2.10.0+cu128", {}, "cu128"),
        ("expanse", "torch==2.11.0+cu128", {}, "cu126"),
        ("expanse", "torch==2.9.0+cu130", {}, "cu126"),
    ],
)
def test_an_own_pytorch_suits_the_cpu_and_gpus(plan, cluster, text, overrides, index):
    setup = plan(cluster, text, overrides, own_torch=True)
    assert index_of(setup) == index and "options.txt" not in setup.steps[0].files


def test_a_release_beyond_the_known_ones_is_said_to_be_unchecked():
    node = next(iter(built_in()["lonestar6"].node_types.values()))
    choice = choose_torch(node, SpecifierSet("==2.15.0"), None)
    assert choice.index.endswith("/cu126") and "has not checked" in choice.note


def test_blackwell_gets_no_build_from_before_cuda_12_8():
    node = next(iter(built_in()["anvil"].node_types.values())).model_copy(update={"gpu": "B200"})
    assert choose_torch(node, SpecifierSet("==2.12.0"), None).index.endswith("/cu130")
    with pytest.raises(MapleError, match=r"Allow 2\.7"):
        choose_torch(node, SpecifierSet("==2.6.0"), None)


def test_later_jobs_load_the_module_that_was_built_on(plan):
    assert plan("bridges2").steps[-1].data["modules"] == ["pytorch/26.05-2.11-py3"]
    assert plan("delta").steps[-1].data["modules"] is None
    other = plan("delta", overrides={"modules": ["pytorch-conda/2.8", "gcc"]})
    assert other.steps[-1].data["modules"] == ["pytorch-conda/2.8", "gcc"]
    assert "module load pytorch-conda/2.8 gcc ||" in other.steps[0].script


@pytest.mark.parametrize(
    ("cluster", "options", "complaint"),
    [
        ("vista", {"text": "torch==2.1.0", "own_torch": True}, "Allow 2.5 or later"),
        ("lumi", {"own_torch": True}, "its own image"),
        ("delta", {"overrides": {"account": None}}, "named after your account"),
        ("vista", {"overrides": {"account": None}}, "Give the `account`"),
        ("vista", {"overrides": {"gpu_type": "A100"}}, "no A100"),
        ("vista", {"wheels": "wheels", "workdir": None}, "maple push"),
        ("vista", {"folder": "$WORK/$(touch marker)"}, "No environment works in"),
        ("vista", {"name": "../x"}, "no name"),
    ],
)
def test_what_cannot_work_is_refused(plan, cluster, options, complaint):
    with pytest.raises(MapleError, match=complaint):
        plan(cluster, **options)


def test_a_mismatched_build_is_offered_a_rebuild():
    log = "AssertionError: Torch not compiled with CUDA enabled"
    assert "`env` command" in diagnose(log, built_in()["vista"]).diagnoses[0].fix
    log = "torch.OutOfMemoryError: CUDA out of memory."
    assert "`env` command" not in diagnose(log, built_in()["vista"]).diagnoses[0].fix


def test_a_printed_script_needs_no_account(tmp_path):
    printed = maple("env", "vista", tmp_path, "--add", "timm", "--print")
    assert printed.returncode == 0 and "--account" not in printed.stdout
    assert "sbatch --wait" in printed.stdout and "no account" in " ".join(printed.stderr.split())
