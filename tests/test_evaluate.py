"""A slice of `make evaluate`, and the judge of its ablation."""

import pytest

from benchmarks.evaluate import ALONE, goes_in_circles, request_for, with_maple, with_model
from benchmarks.lab_client import call, client_for
from benchmarks.workloads import WORKLOADS
from tests import needs

pytestmark = pytest.mark.slow
RESNET = WORKLOADS[-1]


@pytest.mark.thorough
async def test_a_sentence_becomes_a_passing_trial(lab):
    needs.packages("torch", "transformers")
    async with client_for(lab.pose("vista")) as client:
        case, _ = await with_maple(lab, client, RESNET)
    assert (case.failure, case.attempts) == (None, 1)


@pytest.mark.thorough
@pytest.mark.parametrize("cluster", ["vista", "aurora"])
async def test_a_model_that_answers_with_a_right_script_passes(lab, cluster):
    needs.packages("torch", "transformers")
    async with client_for(lab.pose(cluster)) as client:
        written = await call(client, "write_launch_script", text=request_for(lab, RESNET)[0])
    answer = f"Here it is:\n```bash\n{written['script']}```"
    (case,) = with_model(lab, lambda prompt: answer, ALONE, {RESNET: ""})
    assert case.failure is None


def test_a_script_that_exits_cleanly_without_training_fails(lab):
    answer = "```bash\n#!/bin/bash\n#SBATCH -p gh -N 2 -n 2 -t 10\necho trained\n```"
    (case,) = with_model(lab.pose("vista"), lambda prompt: answer, ALONE, {RESNET: ""})
    assert case.failure == "0 of 2 ranks finished in one group"


def test_only_an_answer_that_repeats_itself_is_cut_short():
    step = "if true; then\n    python train.py --out results\nfi\n"
    assert [goes_in_circles(step * times) for times in (1, 2, 3)] == [False, False, True]
