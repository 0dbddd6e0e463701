"""Both kinds of SSH connection, against the lab's OpenSSH server."""

import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from maple.config import ConnectionSettings
from maple.remote import files
from maple.remote.connect import connect
from maple.remote.errors import (
    HostKeyChanged,
    HostKeyUnknown,
    LoginNeeded,
    OutcomeUnknown,
    Unreachable,
)
from maple.remote.shared import close_login, open_login
from tests.remote.harness import AWKWARD, eventually, lab_settings, profile

pytestmark = pytest.mark.slow

# Each SSH connection has an sshd process of its own, which is the shell's parent.
WHICH_LOGIN = "echo $PPID"


@pytest.fixture(autouse=True)
def posed(lab):
    lab.pose("delta")


@pytest.fixture
def keys(lab):
    with connect(profile(), lab_settings(lab)) as connection:
        yield connection


@pytest.fixture
def log_in(lab, tmp_path, monkeypatch):
    """Answers ssh's prompt as a person would."""

    def answer(typed, settings):
        (tmp_path / "person").write_text(f"#!/bin/sh\necho {typed}\n")
        (tmp_path / "person").chmod(0o700)
        monkeypatch.setenv("SSH_ASKPASS", str(tmp_path / "person"))
        monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
        opened.append(settings)
        return open_login(profile(), settings)

    opened = []
    yield answer
    for settings in opened:
        close_login(profile(), settings)


@pytest.fixture(params=["ssh", "shared"])
def link(request, lab, log_in):
    lab.be_chatty()
    lab.refuse_sftp()
    settings = lab_settings(lab, request.param)
    if request.param == "shared":
        log_in("unasked", settings)
    with connect(profile(), settings) as connection:
        yield connection


def configured(lab, tmp_path, first_lines, without=None, **changes):
    """Settings whose ssh config is the lab's, overruled by some lines."""
    text = lab.ssh_config.read_text()
    if without:
        text = re.sub(rf"(?m)^\s*{without} .*$", "", text)
    (tmp_path / "config").write_text(f"{first_lines}\n{text}")
    return lab_settings(lab, ssh_config=str(tmp_path / "config"), **changes)


def whoami(settings):
    with connect(profile(), settings) as connection:
        return connection.run("id -un").stdout.strip()


def test_results_are_clean_and_exact(link):
    result = link.run(f"printf %s {shlex.quote(AWKWARD)}; type -t module >&2; exit 255")
    assert (result.status, result.stdout, result.stderr) == (255, AWKWARD, "function\n")
    data, folder = bytes(range(256)) * 400, files.make_folder(link, "~/exact")
    files.write_files(link, folder, {"data": data})
    assert files.read_file(link, f"{folder}/data").data == data
    assert len(link.run("head -c 5000000 /dev/zero").data) == 5_000_000


def test_thirty_calls_at_once_cost_one_login(link):
    with ThreadPoolExecutor(30) as pool:
        results = list(pool.map(link.run, [WHICH_LOGIN] * 30))
    assert len({int(result.stdout) for result in results}) == 1


def test_calls_wait_for_channels_that_others_hold(lab, log_in):
    settings = lab_settings(lab, "shared")
    log_in("unasked", settings)
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda _: connect(profile(), settings).run("sleep 1"), range(12))
        assert [result.status for result in results] == [0] * 12


def test_a_hung_command_ends_by_the_deadline(link):
    link.run("true")
    with pytest.raises(OutcomeUnknown, match="in time"):
        link.run("sleep 20", seconds=1)
    assert link.run("echo on").stdout == "on\n"


def test_a_command_cut_off_is_not_repeated(lab, link):
    count = lab.path("count")
    count.unlink(missing_ok=True)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(link.run, "echo ran >>count; sleep 15")
        eventually(count.exists)
        lab.cut_ssh()
        lab.restore_ssh()
        with pytest.raises(OutcomeUnknown, match="broke"):
            call.result()
    assert count.read_text() == "ran\n"


def test_keys_reconnect_after_an_outage(lab, keys):
    first = keys.run(WHICH_LOGIN).stdout
    lab.cut_ssh()
    with pytest.raises(Unreachable):
        keys.run("true")
    lab.restore_ssh()
    assert keys.run(WHICH_LOGIN).stdout != first


def test_a_link_that_died_in_silence_is_replaced(lab, keys, monkeypatch):
    monkeypatch.setattr("maple.remote.ssh.CHANNEL_SECONDS", 2)
    first = keys.run(WHICH_LOGIN).stdout
    lab.admin(f"kill -STOP {first}")
    try:
        assert keys.run(WHICH_LOGIN).stdout != first
    finally:
        lab.admin(f"kill -KILL {first.strip()} || true")


def test_a_changed_host_key_is_refused_whatever_the_config_says(lab, tmp_path, log_in):
    lab.change_host_key()
    settings = configured(lab, tmp_path, "StrictHostKeyChecking no")
    with pytest.raises(HostKeyChanged):
        whoami(settings)
    with pytest.raises(LoginNeeded):
        log_in("yes", settings)


@pytest.mark.parametrize("host", ["lab", "lab-inner"])
@pytest.mark.parametrize("file", ["none", "/dev/null"])
def test_an_unknown_host_or_jump_host_is_refused(lab, tmp_path, host, file):
    settings = configured(lab, tmp_path, f"UserKnownHostsFile {file}", host=host)
    with pytest.raises(HostKeyUnknown, match="of lab is"):
        whoami(settings)


def test_a_jump_host_and_a_config_that_openssh_would_accept(lab, tmp_path):
    (tmp_path / "hosts").write_text("broken\n")
    lines = f"""IdentityFile {tmp_path}/absent
UserKnownHostsFile {tmp_path}/absent {tmp_path}/hosts {lab.known_hosts}
RequestTTY force
RemoteCommand tmux
"""
    assert whoami(configured(lab, tmp_path, lines, host="lab-inner")) == lab.user


def test_a_proxy_command_may_use_the_shell(lab, tmp_path):
    plain = re.search(r"ProxyCommand (.*)", lab.ssh_config.read_text())[1]
    line = f"ProxyCommand env 'NOTE=a | b' {plain} 2>{tmp_path}/%n.log"
    assert whoami(configured(lab, tmp_path, line)) == lab.user
    assert (tmp_path / "lab.log").exists()


@pytest.mark.parametrize(
    ("variable", "setting"),
    [
        ("SSH_AUTH_SOCK", ""),
        ("SSH_AUTH_SOCK", "IdentityAgent SSH_AUTH_SOCK"),
        ("WORK_AGENT", "IdentityAgent $WORK_AGENT"),
    ],
)
def test_the_agent_is_used_and_not_forwarded(lab, tmp_path, monkeypatch, variable, setting):
    socket = tmp_path / "s"
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv(variable, str(socket))
    (tmp_path / "key.pub").write_bytes(lab.key.with_suffix(".pub").read_bytes())
    lines = f"ForwardAgent yes\nIdentityFile {tmp_path}/key.pub\n{setting}"
    settings = configured(lab, tmp_path, lines, without="IdentityFile")
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually(socket.exists)
            own_agent = os.environ | {"SSH_AUTH_SOCK": str(socket)}
            subprocess.run(["ssh-add", "-q", lab.key], env=own_agent, check=True)
            with connect(profile(), settings) as connection:
                assert connection.run('echo "[$SSH_AUTH_SOCK]"').stdout == "[]\n"
        finally:
            agent.terminate()


def test_a_renewed_certificate_is_picked_up(lab, keys):
    lab.demand_certificate("-2h:-1h")
    with pytest.raises(LoginNeeded, match="maple login testbed"):
        keys.run("true")
    lab.demand_certificate()
    assert keys.run("true").status == 0


def test_a_one_time_code_is_typed_once(lab, log_in):
    code, settings = lab.demand_one_time_code(), lab_settings(lab, "auto")
    with connect(profile(one_time_code=True), settings) as connection:
        with pytest.raises(LoginNeeded, match="maple login testbed"):
            connection.run("true")
        assert log_in(code, settings)
        assert not log_in("unasked", settings)
        assert [connection.run("true").status for _ in range(3)] == [0, 0, 0]
        assert close_login(profile(), settings)
        assert not close_login(profile(), settings)
        with pytest.raises(LoginNeeded):
            connection.run("true")


def test_a_dead_shared_login_is_not_redialled(lab, log_in):
    settings = lab_settings(lab, "shared")
    log_in("unasked", settings)
    lab.cut_ssh()
    lab.restore_ssh()
    eventually(lambda: not connect(profile(), settings).is_open())
    with pytest.raises(LoginNeeded):
        whoami(settings)


def test_a_certificate_stands_in_for_a_code_with_no_settings(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text(lab.ssh_config.read_text())
    lab.demand_certificate()
    with connect(profile(host=lab.host, one_time_code=True), ConnectionSettings()) as connection:
        assert connection.run("id -un").stdout.strip() == lab.user
