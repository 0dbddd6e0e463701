import json
from pathlib import Path

import pytest

from maple.debug import diagnose

HERE = Path(__file__).parent
CASES = [json.loads(line) for line in (HERE.parent / "cases/logs.jsonl").read_text().splitlines()]
FAILED = [case for case in CASES if case["area"] != "healthy"]
HEALTHY = [case for case in CASES if case["area"] == "healthy"]
LAB_LOGS = {
    "fault-deepspeed-launcher-slurm": "ranks-not-numbered-without-mpi",
    "fault-fsdp1-no-device": "no-gpu-visible",
    "fault-ifname-absent": "gloo-no-interface",
    "fault-ifname-unroutable": "gloo-wrong-network",
    "fault-missing-module": "module-unknown",
    "fault-module-not-found-nonlogin": "no-module-command",
    "fault-nccl-on-cpu": "backend-not-built",
    "fault-node-killed": "node-failure",
    "fault-port-in-use": "port-in-use",
    "fault-sbatch-export-none": "environment-not-passed",
    "fault-slurm-export-env-none": "master-variables-unset",
    "fault-time-limit": "time-limit",
    "fault-too-many-tasks": "step-larger-than-job",
    "published-mpiexec": "rank-variables-unset",
    "ok-deepspeed-pdsh": None,
    "ok-with-exit-barrier-traceback": None,
}


def named(case):
    return case["id"]


@pytest.mark.parametrize("case", FAILED, ids=named)
def test_root_line_comes_first_with_a_specific_fix(case):
    diagnosed = diagnose(case["log"])
    first = diagnosed.diagnoses[0]
    assert case["root_line"] in first.evidence[0]
    assert set(first.evidence) <= set(case["log"].splitlines())
    assert any(word in first.fix.lower() for word in case["fix_any"]), first.fix
    assert case["root_line"] in diagnosed.excerpt


@pytest.mark.parametrize("typeset", ["\u00a0'\"-", " \u2019\u201d-", " '\"\u2011"], ids=ascii)
def test_a_log_pasted_from_a_web_page_has_the_same_causes(typeset):
    for case in CASES:
        pasted = case["log"].translate(str.maketrans(" '\"-", typeset))
        causes = [[each.cause for each in diagnose(log).diagnoses] for log in (pasted, case["log"])]
        assert causes[0] == causes[1], case["id"]


@pytest.mark.parametrize("typeset", ["\u00a0'\"", " \u2019\u201d"], ids=ascii)
def test_a_log_saved_as_windows_1252_has_the_same_causes(typeset):
    for case in (case for case in CASES if case["log"].isascii()):
        saved = case["log"].translate(str.maketrans(" '\"", typeset)).encode("cp1252")
        causes = [[each.cause for each in diagnose(log).diagnoses] for log in (saved, case["log"])]
        assert causes[0] == causes[1], case["id"]


@pytest.mark.parametrize("case", HEALTHY, ids=named)
def test_healthy_log_is_not_diagnosed(case):
    assert diagnose(case["log"]).diagnoses == []


@pytest.mark.parametrize(("name", "code"), LAB_LOGS.items())
def test_logs_of_real_runs(name, code):
    with (HERE / "lab_logs" / f"{name}.txt").open("rb") as log:
        found = diagnose(log).diagnoses
    assert (found[0].code if found else None) == code
