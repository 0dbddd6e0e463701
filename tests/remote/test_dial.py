"""Logging in as the ssh config says, to a server in this process."""

import asyncio
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import pytest

from maple.config import ConnectionSettings
from maple.errors import MapleError
from maple.remote.address import address_of
from maple.remote.dial import dial
from maple.remote.errors import HostKeyUnknown, LoginNeeded, Unreachable
from tests import needs
from tests.remote.harness import eventually, profile


def new_key():
    return asyncssh.generate_private_key("ssh-ed25519")


@pytest.fixture
async def site(tmp_path, monkeypatch):
    """Takes the keys in `accepted` and certificates from `authority`, and has MaxAuthTries 3."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    site = SimpleNamespace(accepted=[], offered=[], authority=new_key(), shares=True)

    class Server(asyncssh.SSHServer):
        def connection_made(self, connection):
            self.connection = connection

        def public_key_auth_supported(self):
            return True

        def validate_ca_key(self, username, key):
            return key.public_data == site.authority.public_data

        def validate_public_key(self, username, key):
            site.offered.append(key.public_data)
            if len(set(site.offered)) > 3:
                self.connection.disconnect(2, "Too many authentication failures")
            return any(key.public_data == each.public_data for each in site.accepted)

    async def log_in(*lines, port=None):
        (config := tmp_path / "config").write_text("\n".join(lines))
        settings = ConnectionSettings(
            host="127.0.0.1", port=port or site.port, user="alice", ssh_config=str(config)
        )
        with ExitStack() as opened:
            address = address_of(profile(shares_connections=site.shares), settings)
            return (await dial(address, opened)).get_extra_info("username")

    key = new_key()
    async with asyncssh.listen(
        "127.0.0.1", 0, server_factory=Server, server_host_keys=[key]
    ) as server:
        site.port, site.log_in = server.get_port(), log_in
        known = f"[127.0.0.1]:{site.port} {key.export_public_key().decode()}"
        (tmp_path / ".ssh/known_hosts").write_text(known)
        yield site


@pytest.fixture
async def agent(site, tmp_path, monkeypatch):
    """An agent that already holds more keys than the server lets a client try."""
    needs.program("ssh-agent", "apt-get install openssh-client")
    path = tmp_path / "s"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as process:
        try:
            await asyncio.to_thread(eventually, path.exists)
            async with asyncssh.connect_agent(str(path)) as agent:
                await agent.add_keys([new_key() for _ in range(5)])
                yield agent
        finally:
            process.terminate()


def locked_away(key, path):
    """With a passphrase, in a format that hides the public half too."""
    key.write_private_key(path, "pkcs8-pem", passphrase="secret")
    key.write_public_key(f"{path}.pub")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("work", ["IdentityFile ~/work"]),
        ("work", ["IdentityFile ~/work.pub"]),
        (".ssh/id_ed25519", []),
    ],
)
async def test_identities_only_picks_its_key_from_a_full_agent(site, agent, tmp_path, name, lines):
    site.accepted.append(key := new_key())
    locked_away(key, tmp_path / name)
    await agent.add_keys([key])
    assert await site.log_in("IdentitiesOnly yes", *lines) == "alice"
    assert set(site.offered) == {key.public_data}


@pytest.mark.parametrize(
    ("name", "lines"), [("work-cert.pub", []), ("signed", ["CertificateFile ~/signed"])]
)
async def test_identities_only_lets_the_agent_use_the_keys_certificate(
    site, agent, tmp_path, name, lines
):
    locked_away(key := new_key(), tmp_path / "work")
    certificate = site.authority.generate_user_certificate(key, "alice", principals=["alice"])
    certificate.write_certificate(tmp_path / name)
    await agent.add_keys([(key, certificate)])
    assert await site.log_in("IdentitiesOnly yes", "IdentityFile ~/work", *lines) == "alice"


async def test_identities_only_needs_no_agent_for_an_open_key(site, tmp_path):
    (key := new_key()).write_private_key(tmp_path / "work")
    certificate = site.authority.generate_user_certificate(key, "alice", principals=["alice"])
    certificate.write_certificate(tmp_path / "work-cert.pub")
    (tmp_path / "junk").write_text("no key")
    files = [f"IdentityFile ~/{name}" for name in ("absent", "junk", "work")]
    assert await site.log_in("IdentitiesOnly yes", *files) == "alice"


async def test_identities_only_does_not_fall_back_on_the_default_keys(site, tmp_path):
    locked_away(new_key(), tmp_path / "work")
    new_key().write_private_key(tmp_path / ".ssh/id_ed25519")
    with pytest.raises(LoginNeeded):
        await site.log_in("IdentitiesOnly yes", "IdentityFile ~/work")
    assert site.offered == []


async def test_too_many_keys_is_not_an_outage_to_wait_out(site, agent):
    with pytest.raises(LoginNeeded, match="IdentitiesOnly"):
        await site.log_in()


async def test_a_connect_timeout_is_named(site):
    silent = socket.create_server(("127.0.0.1", 0))
    with silent, pytest.raises(Unreachable, match="ConnectTimeout"):
        await site.log_in("ConnectTimeout 1", port=silent.getsockname()[1])


async def test_a_jump_host_with_a_bad_port_is_named(site):
    with pytest.raises(MapleError, match=r"ProxyJump .*'127\.0\.0\.1:ssh'"):
        await site.log_in("ProxyJump 127.0.0.1:ssh")


async def test_the_command_that_shows_a_host_key_reaches_the_same_server(site):
    site.shares = False
    with pytest.raises(HostKeyUnknown) as raised:
        await site.log_in("UserKnownHostsFile none")
    assert f"ssh -F {Path.home()}/config -l alice -p {site.port} 127.0.0.1 " in str(raised.value)
