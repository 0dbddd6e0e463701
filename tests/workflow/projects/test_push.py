import itertools
import json
import os
import random

import pytest

from maple.errors import MapleError
from maple.remote.errors import OutcomeUnknown
from maple.remote.transfer import Changed
from maple.workflow.write import write_launch_script
from tests.command import maple, maple_at_a_terminal
from tests.remote.harness import AWKWARD
from tests.workflow.projects.harness import Link, contents, fill, push

LARGE = random.Random(1).randbytes(2_900_000)


def test_any_name_and_content_arrives_exactly(source, there):
    names = [
        AWKWARD,
        "-rf",
        f"-d/{AWKWARD}/*",
        "a\\b\r",
        os.fsdecode(b"caf\xe9"),
        "模型/" + "n" * 250,
    ]
    fill(source, {name: os.fsencode(name) for name in names} | {"empty": "", AWKWARD[:9]: LARGE})
    (source / "link").symlink_to("-rf")
    (source / "logs").mkdir()
    for name in ("-rf", AWKWARD[:9]):
        (source / name).chmod(0o755)
    there = there.with_name("a 'b' $(c)")
    assert len(push(source, there).sent) == 9
    assert contents(there) == contents(source) and (there / "logs").is_dir()
    executable = {path.name for path in there.iterdir() if path.is_file() and os.access(path, 1)}
    assert executable == {"-rf", "link", AWKWARD[:9]}
    assert (push(source, there).sent, push(source, there).unchanged) == ([], 9)
    fill(source, dict.fromkeys(names, "new"))
    assert sorted(push(source, there).sent) == sorted(names)
    assert contents(there) == contents(source)


def test_many_files_share_calls(source, there):
    fill(source, {f"d{number % 20}/{number}.py": str(number) for number in range(1200)})
    push(source, there, link := Link())
    assert contents(there) == contents(source) and link.calls <= 8


def test_only_changes_are_sent_and_nothing_is_deleted(source, there):
    push(fill(source, {"a": "1", "b": "1", "run.sh": "1", "gone": "1"}), there)
    fill(there, {"checkpoint": "1"})
    fill(source, {"a": "2", "b": "1"})
    (source / "gone").unlink()
    (source / "run.sh").chmod(0o700)
    assert sorted(push(source, there).sent) == ["a", "run.sh"]
    assert contents(there) == contents(source) | {"gone": b"1", "checkpoint": b"1"}
    assert os.access(there / "run.sh", os.X_OK)
    # As after a purge.
    (there / "b").unlink()
    assert push(source, there).sent == ["b"]


def test_work_on_the_cluster_is_kept(source, there):
    push(fill(source, {"both": "1", "there": "1", "large": LARGE * 3}), there)
    theirs = {"both": b"2", "there": b"2", "new": b"2", "large": LARGE[::-1] * 3}
    fill(there, theirs)
    outcome = push(fill(source, {"both": "3", "new": "3"}), there)
    held_back = {conflict.name: conflict.holds_back for conflict in outcome.kept}
    assert held_back == {"both": True, "new": True, "there": False, "large": False}
    assert contents(there) == theirs and not outcome.is_whole
    assert push(source, there, overwrite=True).is_whole and contents(there) == contents(source)


@pytest.mark.parametrize("name", ["old", "new", "large"])
def test_an_edit_there_during_the_push_is_kept(source, there, name):
    push(fill(source, {"old": "1"}), there)
    fill(source, {"old": "2", "new": "2", "large": LARGE})
    with pytest.raises(Changed):
        push(source, there, meanwhile=lambda: fill(there, {name: "mine"}))
    assert (there / name).read_text() == "mine"


def test_an_edit_here_during_the_push_is_not_sent_unread(source, there):
    with pytest.raises(MapleError, match="changed while"):
        push(fill(source, {"a": "1"}), there, meanwhile=lambda: fill(source, {"a": "secret"}))
    assert contents(there) == {}


def test_nothing_is_written_through_a_link_or_over_a_folder(source, there, tmp_path):
    fill(there, {"file/kept": "1"})
    (tmp_path / "elsewhere").mkdir()
    (there / "data").symlink_to(tmp_path / "elsewhere")
    fill(source, {"data/sub/a": "2", "file": "2", "train.py": "2"})
    outcome = push(source, there, overwrite=True)
    assert (outcome.sent, outcome.blocked) == (["train.py"], ["data", "file"])
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_a_break_at_any_call_loses_nothing(source, there):
    for call, share in ((call, share) for call in itertools.count(3) for share in (0.7, 1)):
        folder = there / f"{call}-{share}"
        old = contents(fill(source, {"a.py": "old", "b.py": "old", "large": "old"}))
        push(source, folder)
        new = contents(fill(source, {"a.py": "new", "b.py": LARGE[:90_000], "large": LARGE}))
        try:
            push(source, folder, Link(call, share))
            break
        except OutcomeUnknown:
            pass
        assert all((folder / name).read_bytes() in (old[name], new[name]) for name in new)
        waiting = sum(path.stat().st_size for path in folder.glob(".maple-push/*.part"))
        # What may have arrived is Maple's own write, not a change on the cluster.
        outcome = push(fill(source, {"a.py": "newer"}), folder)
        assert contents(folder) == contents(source) and not outcome.kept
        assert outcome.bytes_sent <= len(LARGE) + 90_005 - waiting
    assert call > 6


def test_a_damaged_part_never_takes_the_name(source, there):
    with pytest.raises(OutcomeUnknown):
        push(fill(source, {"large": LARGE}), there, Link(3))
    (part,) = there.glob(".maple-push/*.part")
    part.write_bytes(b"damaged")
    with pytest.raises(Changed, match="damaged"):
        push(source, there)
    assert contents(there) == {}
    assert push(source, there).sent == ["large"] and contents(there) == contents(source)


def test_the_command_states_the_policy_and_asks(source, there):
    first = maple("push", fill(source, {"a": "1", "b": "1", ".env": ""}), "-c", "perlmutter")
    assert first.stdout == f"Sent 2 files (2 bytes) to {there}; 0 unchanged.\n"
    assert "purged after 8 weeks" in first.stderr and ".env (by its name)" in first.stderr
    fill(there, {"a": "2", "b": "2"})
    fill(source, {"a": "3", "b": "3"})
    unasked = maple("push", "-c", "perlmutter", "--json", cwd=source)
    assert unasked.returncode == 1 and len(json.loads(unasked.stdout)["kept"]) == 2
    _, _, screen = maple_at_a_terminal("push", source, "-c", "perlmutter", typing=["", "y"])
    assert "a changed on the cluster and here. Overwrite it on perlmutter?" in screen
    assert contents(there) == {"a": b"2", "b": b"3"}


def test_later_scripts_find_their_own_project(source, there, tmp_path, monkeypatch):
    def workdir(entrypoint, **more):
        written = write_launch_script(f"2 Perlmutter nodes, {entrypoint}", more)
        is_noted = any("where you pushed" in note for note in written.notes)
        assert is_noted == (written.spec.workdir not in (None, more.get("workdir")))
        return written.spec.workdir

    namesake = fill(tmp_path / "other/app", {"tune.py": ""})
    for project in (fill(source, {"train.py": "", "sub/train.py": ""}), namesake):
        assert maple("push", project, "-c", "perlmutter").returncode == 0
    monkeypatch.chdir(tmp_path)
    assert (workdir("train.py"), workdir("tune.py")) == (str(there), f"{there}-2")
    assert (workdir("absent.py"), workdir("train.py", workdir="/mine")) == (None, "/mine")
    monkeypatch.chdir(source / "sub")
    assert workdir("train.py") == f"{there}/sub"
    monkeypatch.chdir(fill(tmp_path / "unpushed", {"train.py": ""}))
    assert workdir("train.py") is None


def test_a_listing_needs_no_account(source):
    listed = maple("push", fill(source, {"a": "1"}), "-c", "delta", "--list")
    assert (listed.returncode, listed.stdout) == (0, "a\n") and "no destination" in listed.stderr
