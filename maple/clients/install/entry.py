"""The entry that starts Maple from an assistant, which has neither our PATH nor our variables."""

import os
import re
import subprocess
import sys
from typing import Any

from maple.clients.install.assistants import Assistant
from maple.config import Home

# Without these, the assistant's Maple and the terminal's would keep their state apart.
_FOLDER_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")
# Sockets of launchd, ssh-agent, sshd and VS Code, which are named anew at each login.
_PASSING_SOCKET = re.compile(r"com\.apple\.launchd\.|/agent\.\d+$|/\.ssh/agent/|vscode-ssh-auth")
_ALWAYS_INHERITED = ("HOME", "USERPROFILE", "SYSTEMROOT", "APPDATA", "LOCALAPPDATA")
# -P, because an IDE starts servers in the project, whose files must not pose as modules.
_PROGRAM = ("-P", "-m", "maple")
_OWN_WORD = re.compile("serve|--site(=.*)?")


def server_entry(assistant: Assistant, approval: str) -> dict[str, Any]:
    env = {"MAPLE_APPROVAL": approval}
    if root := Home().root:
        env["MAPLE_HOME"] = str(root)
    else:
        env |= {name: os.environ[name] for name in _FOLDER_VARIABLES if os.environ.get(name)}
    if site := Home().site:
        env["MAPLE_SITE"] = str(site)
    if socket := os.environ.get("SSH_AUTH_SOCK"):
        env["SSH_AUTH_SOCK"] = (_PASSING_SOCKET.search(socket) and assistant.own_agent) or socket
    transport = {"type": "stdio"} if assistant.names_transport else {}
    # Not resolved: the target of a virtual environment's link does not see its packages.
    python = os.path.abspath(sys.executable)
    return {**transport, "command": python, "args": [*_PROGRAM, "serve"], "env": env}


def starts_maple(entry: object) -> bool:
    """Whether an entry is ours to update. Maplesoft's product has the same name."""
    if not isinstance(entry, dict) or not isinstance(words := entry.get("args"), list):
        return False
    return "serve" in words and "maple" in f"{entry.get('command')} {words}".lower()


def with_options_of(present: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """The entry, with the options that the user gave Maple in the present one."""
    words = present.get("args", [])
    if "serve" not in words:
        return entry
    # What comes before these names the old program.
    first = next(at for at, word in enumerate(words) if _OWN_WORD.fullmatch(str(word)))
    return entry | {"args": [*_PROGRAM, *words[first:]]}


def warnings_about(assistant: Assistant, entry: dict[str, Any]) -> list[str]:
    warnings = []
    folders = ("MAPLE_HOME", "MAPLE_SITE", *(() if Home().root else _FOLDER_VARIABLES))
    if kept := [name for name in folders if entry["env"].get(name) and not os.environ.get(name)]:
        warnings.append(
            f"The entry still sets {' and '.join(kept)}, which this shell does not, so "
            f"{assistant.name} may see other settings and runs than you do here. If you do not "
            "want that, delete it from the entry's `env`."
        )
    if _PASSING_SOCKET.search(entry["env"].get("SSH_AUTH_SOCK", "")):
        warnings.append(
            f"Your SSH agent's socket changes at each login, and {assistant.name} cannot follow "
            "it. If your key is only in the agent, run this command again after you log in."
        )
    if failure := _failure_to_start(entry):
        warnings.append(
            f"Maple did not start without this shell's variables: {failure}. Add those that it "
            "needs, such as PYTHONPATH or LD_LIBRARY_PATH, to the entry's `env`."
        )
    return warnings


def _failure_to_start(entry: dict[str, Any]) -> str | None:
    inherited = {name: os.environ[name] for name in _ALWAYS_INHERITED if name in os.environ}
    try:
        result = subprocess.run(
            [entry["command"], *_PROGRAM, "--version"],
            env=inherited | entry["env"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (said or f"exit status {result.returncode}") if result.returncode else None
