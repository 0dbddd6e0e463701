import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given

from maple.errors import MapleError
from maple.remote import files
from maple.remote.here import Here
from tests.awkward import examples, lines, texts
from tests.remote.harness import AWKWARD

HERE = Here("testbed", login=False)


@pytest.mark.parametrize("data", [b"", b"--help", b"\0001\n\n", bytes(range(256)) * 800], ids=len)
def test_bytes_arrive_exactly(tmp_path, data):
    name = f"-sub/{AWKWARD}"
    files.write_files(HERE, str(tmp_path), {name: data})
    assert (tmp_path / name).read_bytes() == data
    assert files.read_file(HERE, str(tmp_path / name)) == files.Excerpt(data, len(data))


@examples(15)
@given(parent=lines, name=texts.filter(bool), text=texts)
def test_any_text_serves_as_a_folder_a_name_and_a_content(monkeypatch, parent, name, text):
    with tempfile.TemporaryDirectory() as home:
        monkeypatch.setenv("HOME", home)
        folder = files.make_folder(HERE, f"~/{parent}/run")
        files.write_files(HERE, folder, {name: text})
        assert Path(home, parent, "run", name).read_bytes() == text.encode()
        assert files.read_file(HERE, f"{folder}/{name}").text == text
        files.remove_folder(HERE, folder)
        assert [path.name for path in Path(home).rglob("*")] == [parent]


def test_only_scripts_are_executable(tmp_path):
    files.write_files(HERE, str(tmp_path), {"wrap": "#!/bin/sh\n", "ds.json": "{}"})
    assert [path.name for path in tmp_path.iterdir() if os.access(path, os.X_OK)] == ["wrap"]


@pytest.mark.parametrize("name", ["../x", "a/../../x", "", ".", "taken"])
def test_a_name_must_be_a_file_in_the_folder(tmp_path, name):
    (tmp_path / "run/taken").mkdir(parents=True)
    with pytest.raises(MapleError):
        files.write_files(HERE, str(tmp_path / "run"), {name: "x"})


def test_parts_of_a_log(tmp_path):
    (tmp_path / "log").write_bytes(b"one\nNCCL [warn] \xff\nthree\n-e four\n")
    log = str(tmp_path / "log")
    assert files.read_file(HERE, log, offset=4, limit=4) == files.Excerpt(b"NCCL", 32)
    assert files.read_file(HERE, log + "s") is None
    with pytest.raises(MapleError, match="not a plain file"):
        files.read_file(HERE, str(tmp_path))


def test_an_unset_variable_does_not_become_the_root(tmp_path):
    with pytest.raises(MapleError, match="NO_SCRATCH"):
        files.make_folder(HERE, f"{tmp_path}/$NO_SCRATCH/run")


def test_only_folders_that_maple_made_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    own = files.make_folder(HERE, "$SCRATCH/a $(id)/run")
    assert own == f"{tmp_path}/a $(id)/run"
    with pytest.raises(MapleError, match="did not make it"):
        files.remove_folder(HERE, files.make_folder(HERE, "$SCRATCH"))
    files.remove_folder(HERE, own)
    files.remove_folder(HERE, own)
    assert list(tmp_path.rglob("*")) == [tmp_path / "a $(id)"]
