import pytest

from maple.clusters.catalogue import built_in as clusters
from maple.debug import Diagnosed, diagnose, edits
from maple.debug.catalogue import built_in
from maple.debug.facts import FACT_NAMES, facts_of
from maple.debug.wording import fill
from maple.launch.script import read_job_script

SCRIPT = "#!/bin/bash\n#SBATCH -N 2 -q debug -t 10 -A m1 --gpus-per-node=4\nsrun torchrun t.py\n"


def first(log, cluster=None, script=None):
    profile = clusters()[cluster] if cluster else None
    job = read_job_script(script, profile=profile) if script else None
    return diagnose(log, profile, job).diagnoses[0]


def test_fix_names_the_clusters_own_queues_and_modules():
    assert (
        "ghx4 (up to 48 h)" in first("sbatch: error: invalid partition specified: x", "deltaai").fix
    )
    assert (
        "module load python/miniforge3"
        in first("ImportError: No module named torch", "deltaai").fix
    )


def test_fix_quotes_the_scripts_own_limits():
    found = first("*** JOB 3 ON n1 CANCELLED AT 1 DUE TO TIME LIMIT ***", "perlmutter", SCRIPT)
    assert "of 10 min" in found.cause
    assert "debug allows 30 min" in found.fix


@pytest.mark.parametrize("cluster", [None, *clusters()])
def test_every_sentence_fills_in_on_every_cluster(cluster):
    profile = clusters()[cluster] if cluster else None
    facts = facts_of(profile, read_job_script(SCRIPT, profile=profile))
    assert set(facts) <= FACT_NAMES
    for signature in built_in().values():
        text = fill(signature.cause + signature.fix, facts)
        assert "{{" not in text
        assert "[[" not in text


def test_facts_are_of_the_node_that_the_script_asks_for():
    profile = clusters()["bridges2"]
    script = "#!/bin/bash\n#SBATCH -p GPU --gpus=h100-80:8\nsrun python t.py\n"
    facts = facts_of(profile, read_job_script(script, profile=profile))
    assert facts["gpu"] == profile.node_types["h100-80"].gpu


def test_logs_values_enter_the_edit():
    found = first('Lmod: The following module(s) are unknown:\n"pytorch/9.9"')
    assert found.edit == edits.ReplaceModule(name="pytorch/9.9")
    assert first("OSError: port: 29500, name: EADDRINUSE").edit == edits.ChangePort(busy=29500)


@pytest.mark.parametrize("name", ["a;touch x", "$(id)", "`id`", "$HOME", "a b", "a|b", "-x", "é"])
def test_unsafe_value_from_a_log_enters_no_edit(name):
    found = first(f'The following module(s) are unknown: "{name}"')
    assert [found.edit.kind, *found.other_edits] == ["load_software"]


def test_failing_node_is_the_one_excluded():
    log = "RuntimeError: uncorrectable ECC error\n  host      : n7\nsrun: error: n2: task 0: Killed"
    assert first(log).edit == edits.SetDirective(name="--exclude", value="n7")


def test_missing_argument_becomes_a_question():
    found = first("train.py: error: the following arguments are required: --data")
    assert found.edit == edits.AddArgument(name="--data")
    assert found.question.field == "arguments"
    assert "--data" in found.question.question


def test_no_question_asks_for_a_secret():
    questions = [each.question.question.lower() for each in built_in().values() if each.question]
    assert questions
    assert not [text for text in questions if "password" in text or " token " in text + " "]


def test_excerpt_is_short_plain_and_folded():
    ranks = "".join(f"\x1b[31m[rank{rank}]: KeyError: 'label'\x1b[0m\n" for rank in range(64))
    excerpt = diagnose("x" * 3000 + "\n" + ranks).excerpt
    assert excerpt.endswith("[rank0]: KeyError: 'label' [and 63 more like it]")
    assert len(excerpt) < 400


def test_result_survives_being_stored():
    diagnosed = diagnose("OSError: AF_UNIX path too long")
    assert diagnosed.diagnoses[0].edit == edits.SetVariables(values={"TMPDIR": "/tmp"})
    assert Diagnosed.model_validate_json(diagnosed.model_dump_json()) == diagnosed
