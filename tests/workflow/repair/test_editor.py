"""Each typed edit, on the forms that scripts take."""

import json
import subprocess
from pathlib import Path

import pytest

from benchmarks.faults import SOUND
from maple.errors import MapleError
from maple.job import JobSpec
from maple.verify.draft import Draft
from maple.workflow.repair import modules
from maple.workflow.repair.editor import Editor, Revision
from maple.workflow.repair.edits import in_words, read_edit
from maple.workflow.repair.in_place import edited_in_place
from maple.workflow.workspace import Workspace
from tests.workflow.runs.harness import written

LISTED = ["pytorch-conda/2.8", "pytorch-conda/2.12", "cudatoolkit/12.1.1", "cudatoolkit/12.8"]
MODULE = "module load pytorch-conda/2.12 || exit\n"


def draft(slips=None, cluster="delta", files=None):
    script = SOUND[cluster]
    for right, wrong in (slips or {}).items():
        assert right in script
        script = script.replace(right, wrong)
    return Draft(script, files or {}, Workspace.current().catalogue[cluster])


def editor():
    return Editor(Workspace.current(), lambda _: LISTED)


def edited(old, kind, **fields):
    edit = read_edit({"kind": kind, **fields})
    assert in_words(edit)
    return next((each.draft for each in editor().revisions(Revision(old), edit)), None)


def with_line(line):
    return draft({MODULE: f"{MODULE}{line}\n"})


@pytest.mark.parametrize(
    ("line", "edit", "after"),
    [
        ("export A=1 B=2", {"kind": "set_variables", "values": {"A": "x y"}}, "export A='x y' B=2"),
        ("export A=1 B=2", {"kind": "unset_variables", "names": ["A"]}, "\nexport B=2\n"),
        ("export A=1 B=2", {"kind": "unset_variables", "names": ["A", "B"]}, "exit\nexport MASTER"),
        ("if true; then A=1; fi", {"kind": "unset_variables", "names": ["A"]}, "unset A\nsrun"),
        ("", {"kind": "set_variables", "values": {"A": "/a:$A"}}, 'export A="/a:$A"\nsrun'),
        (
            "export GLOO_SOCKET_IFNAME=ib7",
            {"kind": "change_interface", "interface": "hsn"},
            "GLOO_SOCKET_IFNAME=hsn0",
        ),
        ("", {"kind": "load_module", "name": "cuda/12.1"}, "load cudatoolkit/12.1.1 || exit\n"),
        ("ml cuda/12.9", {"kind": "replace_module", "name": "cuda/12.9"}, "ml cudatoolkit/12.8\n"),
        ("set -u  # strict", {"kind": "allow_unset"}, "set +u  # strict"),
        ("set -Eeo nounset; true", {"kind": "allow_unset"}, "set -Ee; true"),
        ("#export A=1", {"kind": "set_variables", "values": {"A": "1"}}, "\nexport A=1\nsrun"),
        ("export A=1\nunset A", {"kind": "set_variables", "values": {"A": "1"}}, "A=1\nsrun"),
        ("# unset A", {"kind": "unset_variables", "names": ["A"]}, "\nunset A\nsrun"),
        ("# ulimit -l unlimited", {"kind": "unlock_memory"}, "\nulimit -l unlimited\nsrun"),
        (
            '# eval "$(conda shell.bash hook)"\nconda activate x',
            {"kind": "initialise_conda"},
            '\neval "$(conda shell.bash hook)"\nconda',
        ),
        ("set -euo pipefail", {"kind": "allow_unset"}, "set -eo pipefail"),
        ("conda activate x", {"kind": "initialise_conda"}, 'hook)"\nconda activate x'),
        ("", {"kind": "pass_environment"}, "srun --export=ALL --kill"),
        ("", {"kind": "unlock_memory"}, "ulimit -l unlimited\nsrun"),
        ("", {"kind": "change_master", "by": "address"}, "getent ahostsv4"),
        ("", {"kind": "set_directive", "name": "--exclude", "value": "n1"}, "--exclude=n1\n\n"),
        ("", {"kind": "remove_directive", "name": "--time"}, "--gpus-per-node=1\n\n"),
        ("", {"kind": "rename_argument", "name": "--data", "to": "--set"}, "py --set data.txt"),
        ("export MY_BACKEND=mpi", {"kind": "change_backend", "backend": "nccl"}, "BACKEND=nccl"),
        ("", {"kind": "change_launcher", "launcher": "direct"}, "RANK=$SLURM_PROCID"),
    ],
)
def test_an_edit_is_made_once_and_leaves_valid_bash(line, edit, after):
    new = edited(with_line(line), **edit)
    assert after in new.text
    subprocess.run(["bash", "-n"], input=new.text, text=True, check=True, timeout=10)
    assert edit["kind"] == "change_launcher" or edited(new, **edit) is None


@pytest.mark.parametrize(
    "slips",
    [
        {},
        {":$MASTER_PORT": ":29500"},
        {":$MASTER_PORT": ""},
        {"PORT=29500": "PORT=$((20000 + SLURM_JOB_ID % 10000))"},
    ],
)
def test_the_port_is_changed_wherever_it_comes_from(slips):
    endpoint = edited(draft(slips), "change_port").launch.setting("--rdzv-endpoint").text
    assert 20000 <= int(endpoint.rpartition(":")[2]) < 30000 and not endpoint.endswith("29500")


def test_an_empty_port_is_left_alone():
    old = draft({"--rdzv_endpoint=$MASTER_ADDR:$MASTER_PORT": '--master_port=""'})
    assert edited(old, "change_port") is None


def nested(quotes, first=""):
    return {"torchrun": f"bash -c {quotes}{first}torchrun", "data.txt": f"data.txt{quotes}"}


@pytest.mark.parametrize(
    "slips",
    [
        {"srun": "B=2 A=0 \\\n  srun"},
        {"srun": "B=2 A=0 /usr/bin/srun"},
        {"srun": "export B=2 \\\nA=0\nsrun"},
        {"srun": "export B=2\nif true; then\nexport A=0\nfi\nsrun"},
        {"srun": "export B=2\ngo() {\n  export A=0  # one\n  srun", "data.txt": "data.txt\n}\ngo"},
        nested("'", "export A=0; export B=2; "),
        nested('"', "export B=2 A=0 && "),
    ],
)
def test_a_variable_is_unset_and_not_emptied(slips):
    new = edited_in_place(draft(slips), read_edit({"kind": "unset_variables", "names": ["A"]}))
    assert "A=" not in new.text and not new.job.trace.syntax_errors
    assert "A" not in new.launch.command.env and new.launch.command.env["B"].text == "2"


@pytest.mark.parametrize("value", ["2", "a; touch `b` 'c' \"d\""])
@pytest.mark.parametrize(
    "slips",
    [nested("'", "export A=1; "), nested('"', "A=1 "), {"torchrun": "env A=1 torchrun"}],
)
def test_a_variable_reaches_the_program_as_text_wherever_the_launch_sets_it(slips, value):
    new = editor().answered(draft(slips), JobSpec(env={"A": value}))
    assert new.launch.command.env["A"].text == value
    assert "touch" not in [command.name for command in new.job.trace.commands]


@pytest.mark.parametrize("slips", [{}, nested("'"), nested('"')])
def test_the_program_is_renamed_within_quotes_too(slips):
    new = editor().answered(draft(slips), JobSpec(entrypoint="my code/fit.py"))
    assert new.launch.program.entry.text == "my code/fit.py"


@pytest.mark.parametrize(
    ("slips", "answer"),
    [
        ({"train.py": "-m pkg.train"}, {"entrypoint": "fit.py"}),
        ({"srun": 'C="srun', "data.txt": 'data.txt"\n$C'}, {"entrypoint": "my code/fit.py"}),
        ({"srun": "B=1\nsrun --export=ALL,A=$B"}, {"env": {"A": "2"}}),
    ],
)
def test_an_answer_that_cannot_go_in_is_refused(slips, answer):
    with pytest.raises(MapleError, match="by hand"):
        editor().answered(draft(slips), JobSpec(**answer))


@pytest.mark.parametrize(
    ("old", "given", "new"),
    [
        ("--lr=1 job.yaml", "--lr=2", "--lr=2 job.yaml"),
        ("--lr 1 job.yaml", "--lr 2", "--lr 1 job.yaml --lr 2"),
        ("--lr 2 --lr 1", "--lr 2", "--lr 2 --lr 2"),
        ("--name=x lr=1 seed=1", "lr=2", "--name=x lr=2 seed=1"),
    ],
)
def test_an_answered_argument_wins_and_loses_no_other(old, given, new):
    answered = editor().answered(draft({"--data data.txt": old}), JobSpec(arguments=given.split()))
    assert f"train.py {new}\n" in answered.text


def test_a_bad_node_joins_those_that_are_excluded():
    old = draft({"#SBATCH --time": "#SBATCH -x n[1,2]\n#SBATCH --time"})
    new = edited(old, "set_directive", name="--exclude", value="n7")
    assert "#SBATCH -x n[1,2],n7\n" in new.text
    assert edited(new, "set_directive", name="--exclude", value="n7") is None


def test_another_queue_costs_no_directive_that_has_the_old_ones_name():
    old = draft({"gpuA100x4": "gpu", "#SBATCH --time": "#SBATCH --job-name=gpu\n#SBATCH --time"})
    new = edited(old, "fit_queue")
    assert "--job-name=gpu\n" in new.text and new.job.queue


def test_a_backend_of_another_sort_is_kept():
    old = draft({"--data data.txt": "--backend inductor"})
    assert edited(old, "change_backend", backend="gloo") is None


@pytest.mark.parametrize(
    ("name", "listed", "is_same"),
    [
        ("pytroch-conda/2.8", "pytorch-conda/2.8", True),
        ("pytorch_conda", "pytorch-conda/2.8", True),
        ("cudatolkit", "cudatoolkit/12.8", True),
        ("aws-ofi-nccl", "aws-ofi-rccl/1.4", False),
        ("craype-accel-nvidia80", "craype-accel-nvidia90", False),
        ("openmp", "openmpi/5.0", False),
    ],
)
def test_a_misspelt_module_is_found_but_never_other_software(name, listed, is_same):
    assert modules.nearest(name, [listed]) == (listed if is_same else None)


def test_a_variable_is_changed_in_the_sourced_file_that_sets_it():
    old = draft({MODULE: f"{MODULE}source env.sh\n"}, files={"env.sh": "export A=1\n"})
    new = edited(old, "set_variables", values={"A": "2"})
    assert (new.text, new.files["env.sh"]) == (old.text, "export A=2\n")


def test_no_module_is_loaded_that_the_cluster_does_not_list():
    assert edited(draft(), "load_module", name="gcc") is None
    assert edited(with_line("ml hdf5/1.2"), "replace_module", name="hdf5/1.2") is None
    listing = "/opt/modules:\ngcc/\ngcc/12.2(default)\n$(id)\ncuda/12.1 <L>\nNo modules found"
    assert modules.read_listing(listing) == ["gcc/12.2", "cuda/12.1"]


def test_the_users_own_environment_is_never_replaced_by_the_clusters():
    assert "pytorch-conda/2.12" in edited(draft({MODULE: ""}), "load_software").text
    assert edited(draft({MODULE: "source ~/env/bin/activate\n"}), "load_software") is None


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["--lr", "1"], ["--data", "data.txt", "--lr", "1"]),
        (["--data=/d"], ["--data=/d"]),
        (["--data", "data.txt", "-v"], ["--data", "data.txt", "-v"]),
        (["--data", "a; touch `b`"], ["--data", "a; touch `b`"]),
    ],
)
@pytest.mark.parametrize("quotes", ["", "'", '"'])
def test_arguments_are_merged_and_stay_text(given, words, quotes):
    old = draft(nested(quotes) if quotes else {})
    new = editor().answered(old, JobSpec(arguments=given))
    assert [word.text for word in new.launch.program.arguments] == words
    assert len(new.job.trace.commands) == len(old.job.trace.commands)


@pytest.mark.parametrize(
    ("cluster", "slips"),
    [
        ("delta", {"gpuA100x4": "gpu"}),
        ("delta", {"ntasks-per-node=1": "ntasks-per-node=2"}),
        ("delta", {"--nnodes=2": "--nnodes=4"}),
        ("delta", {"--nproc_per_node=1": "--nproc_per_node=8"}),
        ("delta", {" train.py": " python train.py"}),
        ("polaris", {"#PBS -l filesystems=home:eagle\n": ""}),
    ],
)
def test_a_slip_that_the_check_finds_is_mended_with_nothing_else_changed(cluster, slips):
    mended = editor().sound(Revision(draft(slips, cluster))).draft.text
    assert sorted(mended.splitlines()) == sorted(SOUND[cluster].splitlines())


def test_a_rebuilt_launch_moves_no_cache_and_a_job_is_never_made_smaller():
    mended = editor().sound(Revision(draft({"srun --kill-on-bad-exit=1 ": ""}))).draft
    assert mended.launch.fan_out and "HF_HOME" not in mended.text
    assert editor().sound(Revision(draft({"nodes=2": "nodes=5000"}))) is None


@pytest.mark.slow
def test_no_edit_breaks_a_real_script_or_loses_its_program():
    edits = [
        {"kind": "set_variables", "values": {"NCCL_DEBUG": "WARN", "OMP_NUM_THREADS": "2"}},
        {"kind": "unset_variables", "names": ["NCCL_DEBUG", "OMP_NUM_THREADS"]},
        {"kind": "change_interface", "interface": "hsn"},
        {"kind": "load_module", "name": "cudatoolkit/12.8"},
        *({"kind": kind} for kind in ("change_port", "pass_environment", "login_shell")),
        *({"kind": kind} for kind in ("allow_unset", "enter_workdir", "match_counts")),
    ]
    lines = (Path(__file__).parents[2] / "cases/scripts.jsonl").read_text().splitlines()
    for case in map(json.loads, lines):
        old = Draft(case["text"], {}, Workspace.current().catalogue["delta"])
        if not old.job.launch or old.job.trace.syntax_errors:
            continue
        for edit in edits:
            new = edited_in_place(old, read_edit(edit))
            assert not new.job.trace.syntax_errors, (edit, new.text)
            assert new.launch.program.entry.text == old.launch.program.entry.text, (edit, new.text)


def test_another_template_is_offered_only_for_a_script_as_maple_wrote_it():
    script, profile = written("delta").script, Workspace.current().catalogue["delta"]
    offered = editor().other_templates(Draft(script, {}, profile))
    assert [each.launcher for each in offered] == ["direct"]
    assert editor().other_templates(Draft(f"{script}echo done\n", {}, profile)) == []
