import ast
import sys

import pytest

from maple.miniapps.miniapp_ops import needed_ops
from maple.miniapps.miniapp_scheduler import launcher_variables, spawned_variables
from tests.needs import ROOT

FRAMEWORKS = {"torch", "deepspeed", "hjson", "accelerate", "lightning", "pytorch_lightning"}
FRAMEWORKS |= {"huggingface_hub"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("maple/miniapps/*.py")), ids=lambda p: p.name)
def test_is_python_38_and_imports_only_frameworks(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 8))
    names = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    names += [a.name for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names]
    outside = {name.split(".")[0] for name in names if not name.startswith("miniapp_")}
    assert outside <= FRAMEWORKS | sys.stdlib_module_names


def offload(device, what="offload_optimizer"):
    return {"zero_optimization": {"stage": 3, what: {"device": device}}}


@pytest.mark.parametrize(
    ("config", "ops"),
    [
        ({}, []),
        ({"zero_optimization": True, "optimizer": None}, []),
        ({"optimizer": {"type": "AdamW"}}, ["FusedAdam"]),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": True}}}, []),
        ({"optimizer": {"type": "Lamb"}}, ["FusedLamb"]),
        ({"optimizer": {"type": "SGD"}}, []),
        (offload("none"), []),
        (offload("cpu"), ["CPUAdam"]),
        (offload("cpu") | {"zero_force_ds_cpu_optimizer": False}, []),
        (offload("cpu") | {"optimizer": {"type": "Lion"}}, ["CPULion"]),
        (offload("nvme"), ["CPUAdam", "AsyncIO"]),
        (offload("nvme", "offload_param"), ["AsyncIO"]),
    ],
)
def test_needed_ops(config, ops):
    assert needed_ops(config) == ops


def test_slurms_variables():
    env = {"SLURM_PROCID": "5", "SLURM_LOCALID": "1", "SLURM_NTASKS": "8", "SLURM_JOB_ID": "123456"}
    assert launcher_variables(env | {"SLURM_JOB_NODELIST": "nid[0012-0013,0020],gpu7"}) == {
        "RANK": "5",
        "LOCAL_RANK": "1",
        "WORLD_SIZE": "8",
        "MASTER_ADDR": "nid0012",
        "MASTER_PORT": "23456",
    }


def test_mpi_outranks_slurm_and_the_scripts_address_is_kept():
    slurm = {"SLURM_PROCID": "1", "SLURM_LOCALID": "0", "SLURM_NTASKS": "2"}
    mpi = {"PMI_RANK": "3", "MPI_LOCALRANKID": "1", "PMI_SIZE": "4"}
    found = launcher_variables(slurm | mpi | {"MASTER_ADDR": "head", "MASTER_PORT": "1234"})
    assert list(found.values()) == ["3", "1", "4", "head", "1234"]


def test_pals_gives_the_world_by_its_node_file(tmp_path):
    (tmp_path / "nodes").write_text("x1\nx1\nx2\n")
    env = {"PALS_RANKID": "13", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "12"}
    found = launcher_variables(env | {"PBS_NODEFILE": str(tmp_path / "nodes"), "PBS_JOBID": "7.s"})
    assert list(found.values()) == ["13", "1", "24", "x1", "20007"]


def test_an_unnumbered_process_is_alone():
    assert launcher_variables({"SLURM_NTASKS": "8"})["WORLD_SIZE"] == "1"


def test_horovodrun_without_mpi_outranks_slurm():
    env = {"HOROVOD_RANK": "5", "HOROVOD_LOCAL_RANK": "1", "HOROVOD_SIZE": "8", "SLURM_PROCID": "0"}
    assert list(launcher_variables(env).values())[:3] == ["5", "1", "8"]


@pytest.mark.parametrize(("env", "ranks"), [({}, ["2", "3"]), ({"NODE_RANK": "0"}, ["0", "1"])])
def test_spawned_ranks_keep_the_scripts_numbering_even_if_it_is_wrong(env, ranks):
    found = spawned_variables({"SLURM_PROCID": "1", "SLURM_NTASKS": "2"} | env, nodes=2, each=2)
    assert [each["RANK"] for each in found] == ranks
    assert [(each["LOCAL_RANK"], each["WORLD_SIZE"]) for each in found] == [("0", "4"), ("1", "4")]
