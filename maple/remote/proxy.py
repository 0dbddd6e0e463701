"""Running a ProxyCommand as OpenSSH does: whole, in a shell.

asyncssh would run it without one, and reads its stderr as packets.
"""

import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from maple.remote.address import Address
from maple.remote.connection import last_words
from maple.remote.deadline import deadline
from maple.remote.errors import Unreachable
from maple.remote.here import run_program

_READING_SECONDS = 10


def proxy_line(address: Address, command: str | Sequence[str] | None) -> str | None:
    """The shell line behind the ProxyCommand that asyncssh read. Raises MapleError.

    None if there is none, and on Windows, where OpenSSH uses no shell either.
    """
    if not command or sys.platform == "win32":
        return None
    if isinstance(command, str):
        return command
    # From 2.25 asyncssh gives only words, in which `|` and `'|'` look alike.
    if all(shlex.quote(word) == word for word in command):
        return " ".join(command)
    return _from_openssh(address)


def start_proxy(line: str, log: IO[bytes], opened: ExitStack) -> socket.socket:
    """A socket to the command's stdin and stdout. Closing `opened` ends it."""
    ours, theirs = socket.socketpair()
    with theirs:
        proxy = subprocess.Popen(
            ["sh", "-c", f"exec {line}"],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=log,
            start_new_session=True,  # Away from the terminal, it cannot prompt.
        )
    opened.callback(proxy.wait)
    opened.callback(proxy.kill)
    return ours


def _from_openssh(address: Address) -> str:
    """`ssh -G` prints a host's settings without dialling it, but leaves their tokens unfilled."""
    # Named even if it is the usual one, since asyncssh reads no system-wide file beside it.
    file = address.ssh_config or Path.home() / ".ssh" / "config"
    words = ["ssh", "-G", "-T", "-F", str(file), *address.ssh_flags, "--", address.host]
    try:
        with deadline(_READING_SECONDS):
            status, stdout, stderr = run_program(words)
        said = last_words(stderr.decode(errors="replace")) or "it printed none"
    except Unreachable as error:
        status, stdout, said = None, b"", str(error)
    settings = dict(re.findall(r"(?m)^(\w+) (.*)$", stdout.decode(errors="surrogateescape")))
    if status != 0 or "proxycommand" not in settings:
        raise address.login_needed(
            f"Maple needs `ssh -G {address.host}` to read the ProxyCommand in {file} ({said})."
        )
    tokens: dict[str, str] = {
        "%%": "%",
        "%h": settings["hostname"],
        "%k": settings.get("hostkeyalias", address.host),
        "%n": address.host,
        "%p": settings["port"],
        "%r": settings["user"],
    }

    def filled(token: re.Match[str]) -> str:
        if token[0] not in tokens:
            raise address.login_needed(
                f"The ProxyCommand in {file} has {token[0]}, which ssh does not allow there. "
                "Write out its value."
            )
        return tokens[token[0]]

    return re.sub("%.?", filled, settings["proxycommand"])
