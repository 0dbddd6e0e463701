import json

import mcp
import pytest

from maple.config import Home
from maple.errors import MapleError
from maple.remote.connection import Connection
from maple.server.app import create_server
from maple.workflow.compare import compare_clusters
from maple.workflow.write import write_launch_script
from tests.command import maple


@pytest.fixture
def offline(monkeypatch):
    def run(*_):
        pytest.fail("A cluster was dialled.")

    monkeypatch.setattr(Connection, "run", run)


def compared(text, **options):
    return {option.cluster: option for option in compare_clusters(text, **options).clusters}


def test_the_users_clusters_with_what_a_script_there_would_have(offline):
    Home().config_file.write_text("[clusters.polaris]\n[clusters.vista]\n[clusters.perlmutter]\n")
    options = compared("64 GPUs for 2 hours")
    assert options.keys() == {"perlmutter", "polaris", "vista"}
    for cluster, option in options.items():
        script = write_launch_script(f"64 GPUs for 2 hours on {cluster}, train.py")
        assert (option.fits, option.queue, option.cost) == (True, script.spec.queue, script.cost)
        assert option.expected_start is None
    assert (options["vista"].nodes, options["perlmutter"].cost.amount) == (64, 32)
    assert "PBS gives no estimate" in options["polaris"].start
    assert "no connection is open" in options["perlmutter"].start


def test_a_job_that_does_not_fit_comes_last_with_the_nearest_and_a_chain(offline):
    first, last = compare_clusters("16 nodes for 40 hours on Polaris or Perlmutter").clusters
    assert (first.cluster, first.fits, last.fits, last.cost) == ("perlmutter", True, False, None)
    assert "3 h" in last.reason and "chain of 14 jobs" in last.reason


def test_a_queue_stays_with_its_cluster_and_a_gpu_type_holds_everywhere(offline):
    Home().config_file.write_text("[clusters.delta]\n[clusters.frontier]\n")
    options = compared("8 A100 GPUs on Perlmutter in the premium queue for 1 hour")
    assert (options["perlmutter"].queue, options["delta"].queue) == ("premium", "gpuA100x4")
    assert "has no a100" in options["frontier"].reason


def test_a_script_keeps_its_number_of_gpus(offline):
    script = write_launch_script("2 nodes on Perlmutter for 2 hours, train.py").script
    (vista,) = compared(script, clusters=["vista", "Vista"]).values()
    assert (vista.nodes, vista.gpus_per_node, vista.walltime_seconds) == (8, 1, 7200)


def test_bad_requests(offline):
    assert [each.field for each in compare_clusters("train.py for 2 hours").missing] == ["nodes"]
    with pytest.raises(MapleError, match="Did you mean 'vista'"):
        compare_clusters("8 GPUs", clusters=["vsta"])


async def test_the_tool_compares_every_cluster_for_a_new_user(offline):
    async with mcp.Client(create_server()) as client:
        reply = await client.call_tool("compare_clusters", {"text": "64 GPUs for 100 hours"})
    assert len(reply.structured_content["clusters"]) == 14
    assert "config names no cluster" in reply.content[0].text
    assert len(json.dumps(reply.structured_content) + reply.content[0].text) < 20_000


def test_the_command():
    result = maple("compare", "8 GPUs for 30 minutes", "-c", "polaris", "-c", "aurora")
    assert result.returncode == 0
    assert "2 x 4 A100" in result.stdout and "CUDA alone" in result.stderr
    assert maple("compare", "8 H100 GPUs", "-c", "polaris").returncode == 1


@pytest.mark.slow
def test_slurm_is_asked_only_over_an_open_connection_and_nothing_is_submitted(lab):
    lab.pose("perlmutter")
    Home().config_file.write_text(lab.maple_config())
    job = "2 nodes on Perlmutter for 2 hours"
    assert "not asked" in compared(job)["perlmutter"].start
    assert compared(job, dial=True)["perlmutter"].start == "now"
    lab.run(f"sbatch -A {lab.account} -C gpu -q regular -N 4 -t 90 --wrap 'sleep 600'")
    lab.run("until squeue --me -h -t R | grep -q .; do sleep 0.5; done")
    assert 4800 < compared(job)["perlmutter"].wait_seconds < 5500
    refused = compared(f"{job}, account m0000")["perlmutter"]
    assert not refused.fits and "scheduler refuses" in refused.reason
    assert len(lab.jobs()) == 1


def test_a_script_of_an_unknown_cluster_leaves_its_queue_behind(offline):
    script = "#!/bin/bash\n#SBATCH -N 2 -p campus -t 60 --gres=gpu:4\nsrun python train.py\n"
    options = compared(f"Compare this, but not on Delta.\n```bash\n{script}```")
    assert options["perlmutter"].fits
    assert "delta" not in options
