"""The OpenSSH connection that a person opens once in a terminal, and Maple then shares."""

import hashlib
import os
import shlex
import stat
import subprocess
import time
from pathlib import Path

from maple.clusters.profile import Profile
from maple.config import ConnectionSettings
from maple.errors import MapleError
from maple.remote.address import Address, address_of
from maple.remote.connection import LOGIN_SHELL, Connection, Exchange
from maple.remote.deadline import deadline, seconds_left
from maple.remote.errors import LoginNeeded, Unreachable
from maple.remote.here import run_program
from maple.remote.invocation import command

# Not TMPDIR or the home folder: a terminal and an MCP host often disagree on the first, and the
# second can exceed the 104 bytes that a socket's path may have.
SOCKETS_UNDER = Path("/tmp")

_SSH_FAILED = 255
_SECONDS_TO_TYPE = 300
_MASTER_OPTIONS = (
    "ControlMaster=yes",
    "ControlPersist=12h",
    "StrictHostKeyChecking=ask",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
# Where the master fails it, ssh would dial afresh; a proxy that fails stops that.
_CLIENT_OPTIONS = ("ControlMaster=no", "BatchMode=yes", "ProxyCommand=false")


class SharedLogin(Connection):
    def __init__(self, address: Address) -> None:
        super().__init__(address.cluster)
        self._address = address

    def is_open(self) -> bool:
        if self._address.cannot_share or not control_path(self._address).exists():
            return False
        with deadline(5):
            status, _, _ = run_program(self._client("-O", "check"))
        if status is None:
            raise Unreachable(f"The shared connection to {self.cluster} is stuck. Try again.")
        return status == 0

    def exchange(self, stdin: bytes) -> Exchange:
        if not self.is_open():
            raise self._address.login_needed(f"You are not logged in to {self.cluster}.")
        while True:
            status, stdout, stderr = run_program(
                [*self._client("-T"), shlex.join(LOGIN_SHELL)], stdin
            )
            if status != _SSH_FAILED or b"Session open refused by peer" not in stderr:
                return Exchange(stdout, stderr, exited=status in range(_SSH_FAILED))
            # Other processes hold the login's channels.
            if seconds_left() < 1:
                raise Unreachable(f"{self.cluster} allows no more SSH sessions. Try again.")
            time.sleep(0.2)

    def close(self) -> None:
        """The login is the person's, and outlives this process."""

    def log_out(self) -> None:
        with deadline(5):
            run_program(self._client("-O", "exit"))
        control_path(self._address).unlink(missing_ok=True)

    def _client(self, *flags: str) -> list[str]:
        path = control_path(self._address)
        options = [f"-o{option}" for option in _CLIENT_OPTIONS]
        return [
            "ssh",
            "-F",
            os.devnull,
            "-S",
            str(path),
            *options,
            *flags,
            "--",
            self._address.host,
        ]


def open_login(profile: Profile, settings: ConnectionSettings) -> bool:
    """Let ssh ask the person at this terminal for what it needs. False if already logged in.

    Raises MapleError.
    """
    address = address_of(profile, settings)
    if address.cannot_share:
        raise MapleError(address.cannot_share)
    if SharedLogin(address).is_open():
        return False
    path = control_path(address)
    path.unlink(missing_ok=True)
    words = ["ssh", "-f", "-N", "-S", str(path), *(f"-o{option}" for option in _MASTER_OPTIONS)]
    words += ["-F", str(address.ssh_config)] if address.ssh_config else []
    try:
        # ssh prompts on the terminal itself, so no secret passes through Maple.
        subprocess.run(
            [*words, *address.ssh_flags, "--", address.host],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            timeout=_SECONDS_TO_TYPE,
            check=True,
        )
    except FileNotFoundError:
        raise MapleError("There is no ssh on PATH. Install the OpenSSH client.") from None
    except subprocess.SubprocessError:
        raise LoginNeeded(
            f"ssh did not log in to {address.host}. Mend what it reports above, "
            f"then run {command('login', address.cluster)}"
        ) from None
    return True


def close_login(profile: Profile, settings: ConnectionSettings) -> bool:
    """End the shared login; jobs go on. False if there was none. Raises MapleError."""
    login = SharedLogin(address_of(profile, settings))
    if was_open := login.is_open():
        login.log_out()
    return was_open


def control_path(address: Address) -> Path:
    """Whoever can reach this socket is logged in, so its folder must be private."""
    folder = SOCKETS_UNDER / f"maple-ssh-{os.getuid()}"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError as error:
        raise MapleError(f"Cannot make {folder}: {error.strerror}. Check its parent.") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise MapleError(f"{folder} is not a folder that only you can open. Remove it.")
    identity = f"{address.host} {address.user} {address.port} {address.ssh_config}"
    return folder / hashlib.sha256(identity.encode()).hexdigest()[:20]
