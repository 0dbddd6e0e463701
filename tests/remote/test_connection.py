import os
import shlex
import socket

import pytest
from pydantic import ValidationError

from maple.clusters.profile import Marks
from maple.config import ConnectionSettings
from maple.errors import MapleError
from maple.remote import shared
from maple.remote.address import address_of
from maple.remote.connect import connect
from maple.remote.connection import LOGIN_SHELL, Exchange
from maple.remote.deadline import deadline
from maple.remote.errors import LoginNeeded, OutcomeUnknown, Unreachable
from maple.remote.here import Here, run_program
from tests import needs
from tests.remote.harness import AWKWARD, profile


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_start_up_files_take_effect_but_do_not_show(home):
    (home / ".bash_profile").write_text(
        "echo hello; echo quota >&2; read -r answer; export SITE=lab; cd /\n"
        "sleep 3 &\nset -eCux; trap 'echo bye; echo bye >&2' EXIT\n"
    )
    result = Here("x").run('false; printf "$SITE $PWD$unset"; printf oops >&2; exit 255')
    assert (result.status, result.stdout, result.stderr) == (255, f"lab {home}", "oops")


@pytest.mark.parametrize("shell", ["dash", "tcsh", "zsh", "fish"])
def test_any_login_shell_carries_the_script_exactly(shell):
    path = needs.program(shell, f"apt-get install {shell}")

    class AsSshdRunsIt(Here):
        def exchange(self, stdin):
            _, stdout, stderr = run_program([path, "-c", shlex.join(LOGIN_SHELL)], stdin)
            return Exchange(stdout, stderr, exited=True)

    assert AsSshdRunsIt("x").run(f"cat; printf %s {shlex.quote(AWKWARD)}").stdout == AWKWARD


def test_a_script_cut_short_runs_no_part(home):
    class Cut(Here):
        def exchange(self, stdin):
            return super().exchange(stdin[:-3])

    with pytest.raises(Unreachable):
        Cut("x").run("touch ran")
    assert not (home / "ran").exists()


def test_a_login_shell_that_exits_is_reported_in_its_own_words(home):
    (home / ".bash_profile").write_text("echo 'Account suspended'; exit 1\n")
    with pytest.raises(Unreachable, match="Account suspended"):
        Here("x").run("true")


def test_calls_share_a_deadline(home):
    with deadline(1):
        with pytest.raises(OutcomeUnknown, match="in time"):
            Here("x").run("sleep 600")
        with pytest.raises(Unreachable, match="Time ran out"):
            Here("x").run("touch ran")
    assert not (home / "ran").exists()


@pytest.mark.parametrize("field", ["host", "user"])
@pytest.mark.parametrize("text", ["-oProxyCommand=x", "a b", "a;b", "$(id)", "a\n", "", "a:22"])
def test_names_that_ssh_or_a_shell_would_interpret_are_refused(field, text):
    with pytest.raises(ValidationError):
        ConnectionSettings(**{field: text})


def test_a_host_must_come_from_the_profile_or_the_config():
    with pytest.raises(MapleError, match="No login node is known"):
        connect(profile(), ConnectionSettings())
    with pytest.raises(MapleError, match="not a host name"):
        connect(profile(host="-x"), ConnectionSettings())


@pytest.mark.parametrize(
    ("marks", "here"),
    [
        (Marks(hostnames=[r"\.site\.invalid$"]), True),
        (Marks(env={"SITE": "delta-ai"}), True),
        (Marks(hostnames=["^other"], env={"SITE": "delta"}), False),
    ],
)
def test_auto_knows_the_login_node(marks, here, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "login1.site.invalid")
    monkeypatch.setenv("SITE", "delta-ai")
    link = connect(profile(marks=marks, host="x.invalid"), ConnectionSettings())
    assert isinstance(link, Here) == here


@pytest.mark.parametrize(
    ("shares", "advice"), [(True, "maple login testbed"), (False, "on its login node")]
)
def test_a_site_that_wants_a_code_is_not_dialled_in_vain(home, shares, advice):
    (home / ".ssh").mkdir()
    (home / ".ssh/config").write_text(f"ProxyCommand touch {home}/dialled\n")
    site = profile(host="x.invalid", one_time_code=True, shares_connections=shares)
    with pytest.raises(LoginNeeded, match=advice):
        connect(site, ConnectionSettings()).run("true")
    assert not (home / "dialled").exists()


def test_login_is_refused_where_the_centre_forbids_sharing():
    with pytest.raises(MapleError, match="does not allow shared"):
        shared.open_login(profile(host="x.invalid", shares_connections=False), ConnectionSettings())


def test_the_control_path_is_short_and_private(home, monkeypatch):
    address = address_of(profile(host="x" * 200 + ".invalid"), ConnectionSettings())
    # While it binds, ssh adds 17 characters.
    assert len(str(shared.control_path(address))) + 17 < 104
    monkeypatch.setattr(shared, "SOCKETS_UNDER", home)
    folder = shared.control_path(address).parent
    assert os.stat(folder).st_mode & 0o777 == 0o700
    folder.chmod(0o755)
    with pytest.raises(MapleError, match="only you"):
        shared.control_path(address)
