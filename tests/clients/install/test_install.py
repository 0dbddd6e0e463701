import json
import os
import sys

import mcp
import pytest
from typer.testing import CliRunner

from maple.clients.cli import app
from maple.clients.install import jsonc
from maple.clients.install.assistants import ASSISTANTS
from maple.clients.install.entry import server_entry, warnings_about
from maple.errors import MapleError
from tests.command import maple, maple_at_a_terminal

DESKTOP = "Claude/claude_desktop_config.json"
PACKAGE = "AppData/Local/Packages/Claude_abc123/LocalCache/Roaming"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("XDG_", "CLAUDE_CONFIG", "SSH_AUTH")) or name.endswith("APPDATA"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    return tmp_path


def install(*arguments):
    return CliRunner().invoke(app, ["install", *map(str, arguments)])


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def entry_in(path, key="mcpServers", name="maple"):
    return jsonc.loads(path.read_text("utf-8-sig"))[key][name]


@pytest.mark.parametrize(
    ("client", "platform", "path"),
    [
        ("claude-desktop", "darwin", f"Library/Application Support/{DESKTOP}"),
        ("claude-desktop", "win32", f"AppData/Roaming/{DESKTOP}"),
        ("claude-desktop", "linux", f".config/{DESKTOP}"),
        ("vscode", "darwin", "Library/Application Support/Code/User/mcp.json"),
        ("vscode", "win32", "AppData/Roaming/Code/User/mcp.json"),
        ("vscode", "linux", ".config/Code/User/mcp.json"),
        ("cursor", "win32", ".cursor/mcp.json"),
        ("claude-code", "darwin", ".claude.json"),
    ],
)
def test_where_each_client_keeps_its_servers(home, monkeypatch, client, platform, path):
    monkeypatch.setattr(sys, "platform", platform)
    assert ASSISTANTS[client].locate() == home / path


def test_the_packaged_claude_on_windows_reads_its_own_copy(home, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    locate = ASSISTANTS["claude-desktop"].locate
    (home / PACKAGE).mkdir(parents=True)
    assert locate() == home / PACKAGE / DESKTOP
    assert put(home / "AppData/Roaming" / DESKTOP, "{}") == locate()
    assert put(home / PACKAGE / DESKTOP, "{}") == locate()
    put(home / PACKAGE.replace("abc", "xyz") / DESKTOP, "{}")
    with pytest.raises(MapleError, match="--config"):
        locate()


@pytest.mark.slow
async def test_the_entry_starts_maple_with_no_path_in_a_project_that_shadows_it(home, maple_home):
    assert install("claude-desktop").exit_code == 0
    entry = entry_in(home / ".config" / DESKTOP)
    put(home / "project/maple.py", "raise SystemExit('the project was imported')")
    entry["env"]["PATH"] = ""
    async with mcp.Client(mcp.StdioServerParameters(**entry, cwd=home / "project")) as client:
        reply = await client.call_tool("save_cluster_settings", {"cluster": "vista", "user": "u"})
    assert reply.structured_content["file"] == str(maple_home / "config.toml")


def test_everything_else_in_the_file_stays_and_is_backed_up(home):
    text = '\ufeff// mine\n{\n\t"servers": {\n\t\t"git": {"url": "http://x//y"}, // keep\n\t},\n}\n'
    real = put(home / "dotfiles/mcp.json", text)
    real.chmod(0o640)
    link = home / "mcp.json"
    link.symlink_to(real)
    assert install("vscode", "--config", link).exit_code == 0
    assert real.read_text("utf-8").startswith(text[: text.index("\n\t},")])
    assert entry_in(real, "servers")["type"] == "stdio"
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert "unchanged" in install("vscode", "--config", link).stderr
    (backup,) = home.glob("*.bak")
    assert backup.read_bytes() == text.encode() and backup.stat().st_mode & 0o077 == 0


def test_installing_again_keeps_the_users_additions_and_answer(home):
    env = {"HTTPS_PROXY": "p", "MAPLE_APPROVAL": "client"}
    old = {"command": "/gone/maple", "args": ["serve"], "env": env, "timeout": 9}
    path = put(home / ".claude.json", json.dumps({"mcpServers": {"maple": old}, "projects": {}}))
    install("claude-code")
    entry = entry_in(path)
    assert (entry["command"], entry["timeout"]) == (sys.executable, 9)
    assert entry["env"].items() >= env.items()
    install("claude-code", "--approval", "person")
    assert entry_in(path)["env"]["MAPLE_APPROVAL"] == "person"
    assert len(list(home.glob(".claude.json.*.bak"))) == 2


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": ',
        '{"a": 1} // Claude reads no comments',
        "[]",
        '{"mcpServers": []}',
        '{"mcpServers": {"maple": 3}}',
        '{"mcpServers": {"maple": {"command": "maple", "args": ["serve"], "env": null}}}',
        '{"mcpServers": {"maple": {"command": "/opt/maple2026/bin/maple", "args": ["-mcp"]}}}',
        "{}".encode("utf-16"),
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_a_file_that_is_not_understood_is_left_alone(home, text):
    path = put(home / ".claude.json", text)
    before = path.read_bytes()
    result = install("claude-code")
    assert isinstance(result.exception, MapleError) and str(path) in str(result.exception)
    assert json.loads(result.stdout)["mcpServers"]["maple"]["args"][-1] == "serve"
    assert path.read_bytes() == before and list(home.iterdir()) == [path]


def test_print_changes_nothing(home):
    result = maple("install", "cursor", "--print", "--name", "maple-hpc")
    assert json.loads(result.stdout)["mcpServers"]["maple-hpc"]["command"] == sys.executable
    assert str(home / ".cursor/mcp.json") in result.stderr and not list(home.iterdir())


@pytest.mark.parametrize(("answer", "approval"), [("y", "client"), ("", "person")])
def test_the_person_decides_whether_the_clients_confirmation_counts(home, answer, approval):
    status, _, screen = maple_at_a_terminal("install", "cursor", typing=[answer])
    assert status == 0 and "as your approval?" in screen
    assert entry_in(home / ".cursor/mcp.json")["env"]["MAPLE_APPROVAL"] == approval


def test_a_socket_that_changes_at_login_is_followed_or_warned_of(monkeypatch):
    def socket_for(client):
        return server_entry(ASSISTANTS[client], "person")["env"]["SSH_AUTH_SOCK"]

    monkeypatch.setenv("SSH_AUTH_SOCK", "/run/user/7/keyring/ssh")
    assert socket_for("vscode") == "/run/user/7/keyring/ssh"
    monkeypatch.setenv("SSH_AUTH_SOCK", "/private/tmp/com.apple.launchd.x1/Listeners")
    assert socket_for("vscode") == "${env:SSH_AUTH_SOCK}"
    assert socket_for("claude-desktop") == os.environ["SSH_AUTH_SOCK"]
    assert "changes at each login" in install("claude-desktop").stderr


def test_the_assistant_and_the_terminal_share_their_state(home, monkeypatch):
    monkeypatch.delenv("MAPLE_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    assert server_entry(ASSISTANTS["cursor"], "person")["env"]["XDG_DATA_HOME"] == f"{home}/data"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["serve", "--helpdesk"], ["serve", "--helpdesk"]),
        (["-P", "-m", "maple", "--site", "/sw", "serve"], ["--site", "/sw", "serve"]),
    ],
)
def test_installing_again_keeps_options_and_names_a_folder_left_behind(
    home, monkeypatch, before, after
):
    monkeypatch.setattr("maple.clients.install.entry._failure_to_start", lambda _: None)
    monkeypatch.delenv("MAPLE_HOME")
    old = {"command": "/gone/maple", "args": before, "env": {"MAPLE_HOME": "/old"}}
    path = put(home / ".claude.json", json.dumps({"mcpServers": {"maple": old}}))
    assert "still sets MAPLE_HOME" in install("claude-code").stderr
    assert entry_in(path)["args"] == ["-P", "-m", "maple", *after]


def test_a_python_that_needs_the_shells_variables_is_reported():
    entry = server_entry(ASSISTANTS["cursor"], "person")
    assert warnings_about(ASSISTANTS["cursor"], entry) == []
    (warning,) = warnings_about(ASSISTANTS["cursor"], entry | {"env": {"PYTHONHOME": "/nowhere"}})
    assert "did not start" in warning
