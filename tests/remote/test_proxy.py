import shlex
import socket

import pytest

from maple.config import ConnectionSettings
from maple.remote.address import address_of
from maple.remote.connect import connect
from maple.remote.errors import LoginNeeded, Unreachable
from maple.remote.proxy import proxy_line
from tests import needs
from tests.remote.harness import profile


@pytest.fixture
def proxied(tmp_path, monkeypatch):
    """Settings for a ProxyCommand. Were it ignored, only this test's own port would be dialled."""
    needs.program("ssh", "apt-get install openssh-client")
    monkeypatch.setenv("HOME", str(tmp_path))

    def settings(line):
        (config := tmp_path / "config").write_text(f"Host *\n  ProxyCommand {line}\n")
        host, port = own.getsockname()
        return ConnectionSettings(
            via="ssh", host=host, port=port, user="alice", ssh_config=str(config)
        )

    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        yield settings


def test_a_silent_server_ends_by_the_deadline(proxied):
    link = connect(profile(), proxied("sleep 60"))
    with link, pytest.raises(Unreachable, match="in time"):
        link.run("true", seconds=1)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("echo 'no route to %h' >&2", "no route to 127.0.0.1"),
        ("echo %r@%n 100%% '|' >&2", "alice@127.0.0.1 100% |"),
        ("""echo '$WAY' "$WAY" $(echo up | tr a-z A-Z) >&2""", "$WAY north UP"),
    ],
)
def test_a_failing_proxy_has_a_shell_and_is_quoted(proxied, monkeypatch, line, said):
    monkeypatch.setenv("WAY", "north")
    with connect(profile(), proxied(line)) as link, pytest.raises(Unreachable) as raised:
        link.run("true")
    assert f": {said}." in str(raised.value)


def line_from_words(settings, line):
    return proxy_line(address_of(profile(), settings), shlex.split(line))


def test_a_line_that_was_split_gets_its_quotes_back(proxied):
    line = """relay '|' "$HOME" %r@%h:%p %%h 2>log"""
    settings = proxied(line)
    expected = f"""relay '|' "$HOME" alice@127.0.0.1:{settings.port} %h 2>log"""
    assert line_from_words(settings, line) == expected


def test_a_token_that_ssh_refuses_is_named(proxied):
    with pytest.raises(LoginNeeded, match="has %d"):
        line_from_words(proxied("'%d/my relay'"), "'%d/my relay'")


def test_only_shell_syntax_needs_ssh(proxied, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert line_from_words(proxied("relay -W gate:22"), "relay -W gate:22") == "relay -W gate:22"
    with pytest.raises(LoginNeeded, match="Cannot start ssh"):
        line_from_words(proxied("relay 2>log"), "relay 2>log")
