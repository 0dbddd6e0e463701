"""Opening an SSH connection as the user's ssh config describes it, with nobody to prompt."""

import asyncio
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import asyncssh

from maple.errors import MapleError
from maple.remote.address import Address
from maple.remote.connection import last_words
from maple.remote.errors import HostKeyChanged, HostKeyUnknown, Unreachable
from maple.remote.invocation import command
from maple.remote.proxy import proxy_line, start_proxy

_MAX_JUMPS = 8
_DEFAULT_KEYS = [
    f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ecdsa_sk", "ed25519", "ed25519_sk")
]


async def dial(
    address: Address, opened: ExitStack, jumps: int = 0, tunnel: Any = None
) -> asyncssh.SSHClientConnection:
    """Closing `opened` closes the connection and its jump hosts. Raises MapleError."""
    config = await asyncio.to_thread(_read_config, address)
    # asyncssh would follow ProxyJump itself, but may then leave the hops' keys unchecked.
    if tunnel is None and (route := config.get("ProxyJump")):
        if jumps > _MAX_JUMPS:
            raise MapleError(f"ProxyJump for {address.host} loops. Mend your ssh config.")
        for hop in route.split(","):
            tunnel = await dial(_jump_host(address, hop), opened, jumps + 1, tunnel)
    proxy = None
    if not tunnel:
        proxy = await asyncio.to_thread(proxy_line, address, config.get("ProxyCommand"))
    no_proxy: dict[str, Any] = {"proxy_command": None} if tunnel else {}
    known_hosts = _KnownHosts(config)
    proxy_log = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    try:
        connection = await asyncssh.connect(
            address.host,
            **_destination(address),
            **await asyncio.to_thread(_credentials, config),
            tunnel=tunnel,
            **no_proxy,
            sock=start_proxy(proxy, proxy_log, opened) if proxy else None,
            known_hosts=known_hosts,
            password_auth=False,
            kbdint_auth=False,
            agent_forwarding=False,
            x11_forwarding=False,
            keepalive_interval=15,
            keepalive_count_max=3,
        )
    except (asyncssh.Error, OSError, ValueError) as error:
        proxy_log.seek(0)
        proxy_said = last_words(proxy_log.read().decode(errors="replace"))
        raise _explain(error, address, known_hosts, proxy_said) from None
    opened.callback(connection.abort)
    return connection


def has_certificate(address: Address) -> bool:
    """Whether the ssh config names a certificate for the host, such as NERSC's sshproxy writes."""
    config = _read_config(address)
    beside_keys = [f"{key}-cert.pub" for key in config.get("IdentityFile", ())]
    return bool(_existing([*config.get("CertificateFile", ()), *beside_keys]))


class _KnownHosts:
    """OpenSSH's files. asyncssh alone checks nothing under `UserKnownHostsFile none`."""

    def __init__(self, config: Any) -> None:
        self._files = [
            *config.get("UserKnownHostsFile", ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"]),
            *config.get("GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"]),
        ]
        self.lists_host = False

    def __call__(self, host: str, ip: str, port: int | None) -> Sequence[Any]:
        known = asyncssh.SSHKnownHosts()
        for path in _existing(self._files):
            for line in Path(path).read_text(encoding="utf-8", errors="replace").splitlines():
                try:
                    known.load(line)
                except ValueError:
                    continue  # As OpenSSH does.
        keys = known.match(host, ip, port)
        self.lists_host = any(keys)
        return keys


def _jump_host(address: Address, hop: str) -> Address:
    try:
        parts = urlsplit("ssh://" + hop.removeprefix("ssh://"))
        host = re.sub(r"^.*@|:\d+$", "", parts.netloc).strip("[]")
        return replace(address, host=host, user=parts.username, port=parts.port)
    except ValueError:
        raise MapleError(
            f"ProxyJump for {address.host} has {hop[:60]!r}, which is not [USER@]HOST[:PORT]. "
            "Mend your ssh config."
        ) from None


def _destination(address: Address) -> dict[str, Any]:
    # To asyncssh, () means "as the ssh config says".
    return {
        "port": address.port or (),
        "username": address.user or (),
        "config": [address.ssh_config] if address.ssh_config else (),
    }


def _read_config(address: Address) -> Any:
    try:
        return asyncssh.SSHClientConnectionOptions(
            host=address.host, client_keys=None, **_destination(address)
        ).config
    except (OSError, ValueError) as error:
        raise address.login_needed(
            f"Maple cannot follow your ssh config ({error}), though ssh itself may."
        ) from None


def _credentials(config: Any) -> dict[str, Any]:
    """OpenSSH passes over a key that is absent or only in the agent, where asyncssh would stop."""
    keys = _existing(config.get("IdentityFile", ()))
    certificates = _existing(config.get("CertificateFile", ()))
    if config.get("IdentitiesOnly"):
        # asyncssh then skips what it cannot open, and would take an empty list for the defaults.
        names = config.get("IdentityFile") or _DEFAULT_KEYS
        files = (f"{name}{end}" for name in names for end in ("", ".pub", "-cert.pub"))
        identities = [*_existing(files), *certificates]
    else:
        keys, identities = [path for path in keys if _is_open_key(path)], None
    return {
        "client_keys": keys,
        "client_certs": certificates,
        "agent_identities": identities,
        "agent_path": _agent_path(config.get("IdentityAgent", "SSH_AUTH_SOCK")),
    }


def _agent_path(setting: str | None) -> str | None:
    """To OpenSSH, `SSH_AUTH_SOCK` and `$NAME` name variables. asyncssh takes them for paths."""
    if setting and (setting == "SSH_AUTH_SOCK" or setting.startswith("$")):
        return os.environ.get(setting.removeprefix("$"))
    return setting


def _is_open_key(path: str) -> bool:
    try:
        asyncssh.read_private_key(path)
    except (OSError, ValueError):
        return False
    return True


def _existing(names: Iterable[str]) -> list[str]:
    return [str(path) for name in names if (path := Path(name).expanduser()).is_file()]


def _explain(
    error: Exception, address: Address, known_hosts: _KnownHosts, proxy_said: str
) -> MapleError:
    host = address.host
    config_flags = ["-F", str(address.ssh_config)] if address.ssh_config else []
    ssh = shlex.join(["ssh", *config_flags, *address.ssh_flags, host])
    # sshd hangs up on these, which would pass for an outage and be tried again.
    if "Too many authentication failures" in f"{error} {proxy_said}":
        return address.login_needed(
            f"{host} refused as many keys as it lets you try. Name the right one in your ssh "
            "config, with IdentityFile and `IdentitiesOnly yes`, or log in yourself."
        )
    if isinstance(error, asyncssh.PermissionDenied) or "Permission denied (" in proxy_said:
        return address.login_needed(
            f"{host} wants a password or code, or your key or certificate is no longer valid."
        )
    other_kind_of_key = isinstance(error, asyncssh.KeyExchangeFailed) and "host key" in str(error)
    if isinstance(error, asyncssh.HostKeyNotVerifiable) or other_kind_of_key:
        if known_hosts.lists_host:
            return HostKeyChanged(
                f"The host key of {host} is not the one in known_hosts, so Maple sent nothing. "
                "Someone may be posing as the cluster. If the centre has announced a new key, "
                f"run `{ssh}`, which says how to remove the old one."
            )
        first = ssh if address.cannot_share else command("login", address.cluster)
        return HostKeyUnknown(
            f"The host key of {host} is not in known_hosts. In a terminal, run {first} "
            "and compare the fingerprint with the one that the centre publishes."
        )
    # asyncssh's own time-out has no words.
    is_late = isinstance(error, TimeoutError) and not str(error)
    why = proxy_said or ("no login within your ssh config's ConnectTimeout" if is_late else error)
    return Unreachable(
        f"Cannot reach {host}: {why}. Check your network or VPN, and the centre's status page."
    )
