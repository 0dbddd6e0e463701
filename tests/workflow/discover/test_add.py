import json
import tomllib

import pytest
from typer.testing import CliRunner

from maple.clients.cli import app
from maple.config import ConnectionSettings, Home
from maple.errors import MapleError
from maple.workflow.discover.add import Discovery, save, settings_for
from maple.workflow.workspace import Workspace
from tests.workflow.discover.samples import profile_of, slurm, text_of


def discovery(**way):
    found = slurm()
    settings = {"account": "lab", "venv": "~/env"}
    return Discovery(
        profile_of(found), text_of(found), ConnectionSettings(**way), settings, None, [], []
    )


def test_saving_keeps_the_users_comments_and_edits():
    home = Home()
    home.config_file.write_text('# mine\n[clusters.uni]\nconda_env = "old"\nqueue = "gpu" # why\n')
    (note,) = save(discovery(host="a.invalid", user="ana"), home)
    assert "replaces the conda_env that was saved, old" in note
    path = home.profiles / "uni.toml"
    path.write_text(edited := path.read_text() + "# edited\n")
    with pytest.raises(MapleError, match="--force"):
        save(discovery(via="here"), home)
    assert path.read_text() == edited
    save(discovery(via="here"), home, overwrite=True)
    assert path.with_suffix(".toml.old").read_text() == edited
    assert home.config_file.read_text().count("#") == 2
    saved = Workspace.current().config.for_cluster("uni")
    assert (saved.conda_env, saved.venv) == (None, "~/env")
    assert saved.connection == ConnectionSettings(via="here")


def test_a_profile_that_old_overrides_would_break_is_not_left_behind():
    Home().config_file.write_text("[clusters.uni.profile]\nqueues.gone.max_minutes = 5\n")
    with pytest.raises(MapleError, match=r"queues\.gone"):
        save(discovery(via="here"), Home())
    assert not list(Home().profiles.iterdir())


def test_a_saved_connection_is_reused_only_for_its_own_host():
    Home().config_file.write_text('[clusters.uni.connection]\nhost = "a.invalid"\nuser = "ana"\n')
    assert settings_for("uni", {}, None).connection.user == "ana"
    assert settings_for("uni", {"host": "b.invalid"}, None).connection.user is None
    assert settings_for("uni", {"via": "here"}, None).connection.host is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["../x", "--here"], "cannot name a cluster"),
        (["uni"], "Say where the cluster is"),
        (["uni", "--host", "two words"], "--host: must be a host name"),
        (["Delta", "--here"], "built-in profile of Delta"),
        (["uni", "--here", "--script", "absent.sh"], "Cannot read absent.sh"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(maple_home, arguments, message):
    result = CliRunner().invoke(app, ["clusters", "add", *arguments])
    assert isinstance(result.exception, MapleError) and message in str(result.exception)
    assert "reading" not in result.stderr and not list(maple_home.iterdir())


def test_listing_and_showing_need_no_subcommand():
    assert "perlmutter" in CliRunner().invoke(app, "clusters").stdout
    shown = CliRunner().invoke(app, "clusters --json delta")
    assert json.loads(shown.stdout)["id"] == "delta"


def test_discovering_this_machine_and_only_printing(maple_home, tmp_path, monkeypatch):
    """With stand-ins for the commands of a Slurm that has no accounting."""
    printed = {
        "sbatch": "",
        "sacctmgr": "",
        "sinfo": "gpu|3|16|64000|gpu:l4:2|(null)",
        "scontrol": "PartitionName=gpu MaxTime=08:00:00\nAccountingStorageEnforce = none",
    }
    for name, text in printed.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{text}'\n")
        (tmp_path / name).chmod(0o700)
    (tmp_path / ".bash_profile").write_text('PATH="$HOME:$PATH"; unset -f module\n')
    monkeypatch.setenv("HOME", str(tmp_path))
    result = CliRunner().invoke(app, "clusters add uni --here --print", catch_exceptions=False)
    assert tomllib.loads(result.stdout)["queues"]["gpu"]["max_minutes"] == 480
    assert "not found: A module with PyTorch" in result.stderr and not list(maple_home.iterdir())
