import json

import mcp
import pytest

from maple.check import check_script
from maple.check.catalogue import RULES
from maple.check.examples import ALONE, SOUND, TASK_PER_GPU, TASK_PER_NODE, slurm
from maple.clusters.catalogue import built_in
from maple.errors import MapleError
from maple.launch.script import read_job_script
from maple.server.app import create_server


def graded(report):
    return {finding.code: finding.severity for finding in report.findings}


def test_a_guessed_cluster_is_named_and_gives_no_error():
    script = slurm(f"cd /pscratch/sd/a\n{SOUND}")
    guessed = check_script(script, catalogue=built_in())
    assert (guessed.cluster, graded(guessed)["required-directive"]) == ("perlmutter", "warning")
    assert "Perlmutter" in guessed.findings[0].message
    assert graded(check_script(script, built_in()["perlmutter"]))["required-directive"] == "error"


@pytest.mark.parametrize(("workers", "severity"), [("8", "error"), ("${GPUS:-8}", "warning")])
def test_a_default_that_may_not_apply_gives_no_error(workers, severity):
    report = check_script(slurm(f"torchrun --nproc_per_node={workers} t.py", "-N1 --gres=gpu:4"))
    assert graded(report) == {"more-ranks-than-gpus": severity}


def test_a_rule_is_silenced_by_a_comment_or_an_argument():
    script = slurm(SOUND, TASK_PER_GPU)
    assert check_script(script).has_errors
    assert not check_script(script, ignore=["launcher-per-gpu"]).has_errors
    assert not check_script(f"{script}# maple: disable=idle-gpus, launcher-per-gpu\n").has_errors
    with pytest.raises(MapleError, match="Did you mean 'launcher-per-gpu'"):
        check_script(script, ignore=["launcher-per-gpus"])


def test_a_crashing_rule_is_an_error_and_the_others_still_run(monkeypatch):
    monkeypatch.setitem(RULES, "idle-gpus", RULES["idle-gpus"]._replace(find=lambda job: 1 / 0))
    found = graded(check_script(slurm(SOUND)))
    assert found == {"rule-crashed": "error", "no-kill-on-bad-exit": "info"}


def test_directives_are_checked_without_a_training_command():
    found = graded(check_script(slurm("module load cuda", "--time=2h")))
    assert found == {"no-training-command": "warning", "invalid-directive": "error"}


def test_a_job_in_a_heredoc_is_checked_at_the_line_that_submits_it():
    job = slurm(SOUND, f"{TASK_PER_GPU} --time=$1")
    report = check_script(f"#!/bin/bash\nsbatch <<EOF\n{job}EOF\n")
    assert graded(report) == {"launcher-per-gpu": "warning", "no-kill-on-bad-exit": "info"}
    assert {finding.line for finding in report.findings} == {2}


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        ("bash -c \u2019python t.py \u2013lr 1\u2019\n", "bash -c 'python t.py --lr 1'\n"),
        (f"\ufeff{ALONE} \\ \r\n --lr 1\r\n", f"{ALONE} \\\n --lr 1\n"),
        ("Try:\n```sh\ntorchrun python t.py\n```\nBye\n", "Try:\n```sh\ntorchrun t.py\n```\nBye\n"),
        (slurm(ALONE, "--gpu-per-node=4"), slurm(ALONE, "--gpus-per-node=4")),
    ],
)
def test_mechanical_repairs(broken, mended):
    assert check_script(broken).fixed() == mended


async def test_the_tool_reports_findings_and_layout_within_its_size():
    value = "x\N{SNOWMAN}" * 900
    noise = "".join(f"#SBATCH --nodes=${value} <a{n}>\n" for n in range(40))
    async with mcp.Client(create_server()) as client:
        reply = await client.call_tool("check_script", {"script": slurm(SOUND, TASK_PER_GPU)})
        noisy = await client.call_tool("check_script", {"script": slurm(noise, TASK_PER_NODE)})
        empty = await client.call_tool("check_script", {"script": " "})
    result = reply.structured_content
    assert result["layout"]["summary"] == "2 nodes x 4 tasks x 4 workers = 32 processes on 8 GPUs"
    assert result["findings"][0].keys() == {"code", "severity", "line", "message", "fix"}
    assert "line 3: error launcher-per-gpu" in reply.content[0].text
    assert noisy.structured_content["omitted"] > 0
    assert len(json.dumps(noisy.model_dump(mode="json"))) < 20_000
    assert empty.is_error and "empty" in empty.content[0].text


def test_a_continued_pbs_line_is_one_directive_and_later_lines_keep_their_numbers():
    script = "#!/bin/bash\n#PBS -l select=2:\\\nngpus=4 \\\n  -q debug\ncd <your folder>\n"
    found = [each for each in check_script(script).findings if each.severity == "error"]
    assert [(each.code, each.line) for each in found] == [("placeholder", 5)]
    job = read_job_script(script, {})
    assert (job.allocation.nodes, job.allocation.gpus_per_node, job.queue_name) == (2, 4, "debug")


@pytest.mark.parametrize("margin", ["> ", ">> ", "{:6}\t"])
def test_a_pasted_margin_is_repaired(margin):
    lines = slurm(SOUND).splitlines(keepends=True)
    pasted = "".join(margin.format(at) + line for at, line in enumerate(lines, 1))
    assert check_script(pasted).fixed() == slurm(SOUND)
