"""A user's slips at the command line, and what Maple makes of them. Commands run in-process."""

import errno
import io
import json
import os
import sys
from pathlib import Path

import pytest

from maple.check.examples import ALONE, ONE_NODE, slurm
from maple.clients.cli import add_cluster, app
from maple.clients.cli.files import save
from maple.clients.cli.options import overrides_from
from maple.clients.cli.questions import as_overrides
from maple.clients.cli.terminal import print_table, wrapped
from maple.errors import MapleError
from maple.job import Question
from maple.workflow.runs import approval, calls
from maple.workflow.runs.follow import sites_of
from maple.workflow.runs.record import Result
from tests.needs import ROOT

LOCAL = "#!/bin/bash\n# maple: cluster=local\ntorchrun --standalone --nproc_per_node=2 train.py\n"


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def run(monkeypatch):
    """Gives the exit status, stdout and stderr. With `typing`, there is a terminal."""

    def run(*words, typing=None):
        kind = io.StringIO if typing is None else Screen
        out, err, keys = io.StringIO(), kind(), kind("".join(f"{k}\n" for k in typing or []))
        for name, stream in {"stdout": out, "stderr": err, "stdin": keys}.items():
            monkeypatch.setattr(sys, name, stream)
        with pytest.raises(SystemExit) as ended:
            app(list(words), prog_name="maple")
        return ended.value.code, out.getvalue(), " ".join(err.getvalue().split())

    return run


def test_a_bare_number_is_not_taken_for_nodes_where_it_may_be_gpus(run):
    status, script, screen = run("script", "train.py on Polaris", typing=["8", "8 GPUs"])
    assert '"8 nodes" or "8 GPUs"' in screen
    assert status == 0 and "select=2:" in script


def test_a_proposal_replaces_the_size_of_an_earlier_answer(run):
    status, script, _ = run("script", "train.py on Polaris", typing=["4000 GPUs", "y"])
    assert status == 0 and "select=496:" in script


@pytest.mark.parametrize(
    ("field", "answer", "overrides"),
    [
        ("entrypoint", "python3.11 -u a.py --kernel python", ["a.py", "--kernel", "python"]),
        ("entrypoint", "python -m pkg.fit -m 3", ["pkg.fit", "-m", "3"]),
        ("entrypoint", "torchrun a.py --lr 1", ["a.py", "--lr", "1"]),
        ("launcher", "direct", "direct"),
        ("account", "m1234", "m1234"),
        ("walltime_seconds", "3 hours", 10800),
    ],
)
def test_an_answer_settles_the_field_that_was_asked_for(field, answer, overrides):
    found = as_overrides(Question(field=field, question="?"), answer)
    whole = [found[field], *found["arguments"]] if field == "entrypoint" else found[field]
    assert whole == overrides


def test_a_time_needs_its_unit():
    with pytest.raises(MapleError, match="3 minutes"):
        as_overrides(Question(field="walltime_seconds", question="?"), "3")
    times = [overrides_from([f"walltime_seconds={each}"]) for each in ("1h30m", "2 hours", "90")]
    assert [int(each["walltime_seconds"]) for each in times] == [5400, 7200, 90]


def test_a_full_disk_leaves_the_file_that_was_to_be_replaced(monkeypatch):
    def full(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    Path("job.sh").write_text("mine")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(MapleError, match=r"Cannot write job\.sh: Disk quota"):
        save("new", {}, Path("job.sh"), force=True)
    assert (os.listdir(), Path("job.sh").read_text()) == (["job.sh"], "mine")


def test_a_scripts_files_get_their_folders_and_never_take_its_place():
    with pytest.raises(MapleError, match="another name"):
        save("script", {"run.sh": "wrapper"}, Path("run.sh"), force=True)
    save("script", {"tools/run.sh": "wrapper"}, Path("job.sh"), force=False)
    assert Path("tools/run.sh").read_text() == "wrapper"


def test_a_dash_for_the_output_is_stdout(run):
    assert run("script", "2 Polaris nodes, a.py", "-o", "-")[1].startswith("#!/bin/bash")
    assert os.listdir() == []


def test_a_home_that_the_shell_expanded_is_warned_of(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    venv = f"--set=venv={tmp_path}/env"
    assert "write '~/env'" in run("script", "2 Polaris nodes, a.py", venv)[2]
    assert "write '~/env'" not in run("script", "2 ranks on local, a.py", venv)[2]


@pytest.mark.parametrize(
    "command",
    [
        "push project -c polaris --list --workdir {}",
        "env polaris project --print -A a1 --set workdir={}",
        "verify project/job.sh -c polaris --set workdir={}",
        "submit project/job.sh -c polaris --workdir {}",
    ],
)
def test_a_folder_in_this_home_is_warned_of_before_anything_is_sent(run, monkeypatch, command):
    monkeypatch.setenv("HOME", os.getcwd())
    Path("project").mkdir()
    Path("project/requirements.txt").write_text("numpy\n")
    # With no terminal and no --yes, nothing is approved or dialled.
    Path("project/job.sh").write_text("#!/bin/bash\n#SBATCH -N 1\ntrue\n")
    assert "write '~/work'" in run(*command.format(Path.cwd() / "work").split())[2]


def test_a_job_script_is_known_by_each_command_that_is_given_one(run):
    Path("job.sh").write_text((ROOT / "examples/job.sh").read_text())
    (compared,) = json.loads(run("compare", "job.sh", "-c", "polaris", "--json")[1])["clusters"]
    assert compared["nodes"] == 2
    assert "maple port job.sh" in run("script", "job.sh")[2]
    assert "was read as a log" in run("diagnose", "job.sh")[2]
    assert "maple port job.sh --to" in run("check", "job.sh", "--fix")[2]
    assert run("port", "job.sh", "-c", "perlmutter", "-o", "new.sh")[0] == 0
    assert run("check", "new.sh")[0] == 0


@pytest.mark.parametrize(("name", "said"), [("a.py", "--source"), ("a.out", "maple diagnose")])
def test_check_says_when_a_file_seems_to_be_no_script(run, name, said):
    Path(name).write_text("step 1\n")
    assert said in run("check", name)[2]


def test_a_file_that_is_edited_during_the_question_is_not_overwritten(run, monkeypatch):
    Path("job.sh").write_text(slurm(ALONE, ONE_NODE).replace("train.py", "python train.py"))
    monkeypatch.setattr(Screen, "readline", lambda _: Path("job.sh").write_text("newer") and "y\n")
    status, _, screen = run("check", "job.sh", "--fix", typing=[])
    assert (status, Path("job.sh").read_text()) == (2, "newer") and "It changed" in screen


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("verify job.sh", "written for --cluster local"),
        ("submit job.sh", "written for --cluster local"),
        ("diagnose 1234_5", "--job '1234_5'"),
        ("diagnose 1234.polaris-pbs-01.hsn", "--job"),
        ("diagnose 1234.out", "Cannot read 1234.out"),
        ("diagnose OOM", "several words"),
        ("learnt --export --forget delta", "Export first"),
        ("history --json suggest a.py", "Put them after it"),
        ("templates pytorch-ddp-torchrun", "Name the cluster first"),
        ("runs -o job.sh", "need a run"),
    ],
)
def test_an_error_says_what_to_type(run, command, said):
    Path("job.sh").write_text(LOCAL)
    with pytest.raises(MapleError, match=said):
        run(*command.split())


def test_two_user_names_are_refused(run, monkeypatch):
    monkeypatch.setattr(add_cluster, "_discover", lambda *_: pytest.fail("It would have dialled."))
    with pytest.raises(MapleError, match="Leave one out"):
        run("clusters", "add", "campus", "--host", "a@campus", "--user", "b")


def test_clusters_list_lists_them(run):
    assert run("clusters", "list") == run("clusters")


def test_warnings_come_before_the_question(run):
    Path("job.sh").write_text(LOCAL)
    screen = run("submit", "job.sh", "-c", "local", "--set", "nodes=4", typing=["n"])[2]
    assert "have no effect: nodes" in screen.partition("Run it?")[0]


def approved(script, **options):
    """A run that is stored and approved, but that nothing starts."""
    sites = sites_of(None)
    record = sites.ledger.add(calls.prepare(script, "local", **options))
    approval.grant(sites, record.run_id, "flag")
    return sites.ledger, record.run_id


def test_a_repaired_script_can_be_saved(run):
    ledger, run_id = approved(LOCAL.replace("train.py", "python train.py"), repair=True)
    with ledger.editing(run_id) as record:
        record.end(Result(outcome="passed", summary="It passed."))
    assert f"runs {run_id} -o FILE" in run("runs", run_id)[2]
    assert run("runs", run_id, "-o", "mended.sh")[0] == 0
    assert Path("mended.sh").read_text() == LOCAL
    assert "no such line" in run("runs", run_id, "--search", "absent")[2]


def test_a_repeated_request_says_so_and_a_second_interrupt_still_names_the_run(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("job.sh").write_text(LOCAL)
    _, run_id = approved(LOCAL)
    monkeypatch.setattr(calls, "open_run", lambda record, **_: calls.read_run(record.run_id))
    monkeypatch.setattr(calls, "watch_run", interrupt)
    monkeypatch.setattr(calls, "cancel_run", interrupt)
    status, _, screen = run("verify", "job.sh", "-c", "local", "--yes")
    assert status == 130 and f"already under way as {run_id}" in screen
    assert f"cancel {run_id}" in screen


def test_wrapping_breaks_no_command():
    prose, command = "word " * 14, "apptainer pull a.sif docker://b"
    assert any(f"`{command}`" in line for line in wrapped(f"{prose}`{command}` {prose}", 6))
    assert len(wrapped(f"{prose}run: MAPLE_HOME=/a /b/maple login polaris", 6)) == 1
    assert len(wrapped(f"{prose}Maple sees `maple login` here", 6)) == 2


def test_a_redirected_table_has_one_line_for_each_row(capsys):
    print_table(["id", "what"], [["a", "long " * 60 + "end"], ["bcd", ""]])
    assert capsys.readouterr().out.split("\n") == [
        "id   what",
        f"a    {'long ' * 60}end",
        "bcd",
        "",
    ]


def test_a_programs_option_outside_the_quotes_is_explained(run):
    with pytest.raises(MapleError, match=r"no option --lr\. .* whole request in quotes"):
        run("script", "8", "GPUs", "on", "Delta", "train.py", "--lr", "3e-4")


def test_help_is_also_a_word(run):
    assert run("help", "check") == run("check", "--help")
    assert "Find a job script's launch bugs" in run("help")[1]


def test_a_missing_account_is_warned_of_once(run):
    _, _, screen = run("script", "8 GPUs on Perlmutter, train.py")
    assert screen.count("no account was given") == 1 and "missing-account" not in screen


def test_a_name_that_starts_two_gets_both(run):
    with pytest.raises(MapleError, match="'claude-code' or 'claude-desktop'"):
        run("install", "claude", "--print")
