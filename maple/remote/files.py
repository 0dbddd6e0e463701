"""Files on a cluster, through its shell alone: login nodes may lack SFTP and a recent Python.

Only `make_folder` expands `~` and variables. Every other path is literal.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from shlex import quote

from maple.errors import MapleError
from maple.remote.connection import Connection, Result
from maple.shell.quoting import quote_path

_OWN_FOLDER = ".maple-folder"
_ABSENT = 44
_ESCAPED_FOR_PRINTF = re.compile(rb"[^\n -~]|['%\\]|\A-")


@dataclass(frozen=True)
class Excerpt:
    data: bytes
    # Of the whole file.
    size: int

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


def make_folder(connection: Connection, path: str) -> str:
    """Make a private folder such as `$SCRATCH/maple/run`, and return its absolute path.

    Safe to repeat. Raises MapleError if a variable in the path is not set.
    """
    script = f"""set -eu
folder={quote_path(path)}
if [ ! -d "$folder" ]; then
  mkdir -p -- "$(dirname -- "$folder")"
  mkdir -m 700 -- "$folder"
  : >"$folder/{_OWN_FOLDER}"
fi
cd -- "$folder"
printf %s "$PWD"
"""
    return _must(connection, script, f"make the folder {path}").stdout


def remove_folder(connection: Connection, folder: str) -> None:
    """Remove a folder that `make_folder` made; any other raises MapleError. Safe to repeat."""
    script = f"""folder={quote(folder.rstrip("/"))}
[ -e "$folder" ] || exit 0
if [ -L "$folder" ] || [ ! -f "$folder/{_OWN_FOLDER}" ]; then
  echo 'Maple did not make it' >&2
  exit 1
fi
command rm -rf -- "$folder"
"""
    _must(connection, script, f"remove {folder}")


def write_files(connection: Connection, folder: str, files: Mapping[str, str | bytes]) -> None:
    """Write {relative name: content} in one call. Each appears whole; `#!` makes it executable."""
    lines = ["set -e", f"cd -- {quote(folder)}"]
    for name, content in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise MapleError(f"{name[:60]!r} is not a file inside the folder. Use a relative name.")
        data = content.encode(errors="replace") if isinstance(content, str) else content
        escaped = _ESCAPED_FOR_PRINTF.sub(lambda byte: b"\\%03o" % byte[0][0], data).decode()
        if path.parent.name:
            lines.append(f"mkdir -p -- {quote(str(path.parent))}")
        lines.append(f"printf '{escaped}' >.maple-part-$$")
        if data.startswith(b"#!"):
            lines.append("chmod u+x .maple-part-$$")
        lines.append(f"if [ -d {quote(name)} ]; then echo {quote(name)} is a folder; exit 1; fi")
        lines.append(f"command mv -f -- .maple-part-$$ {quote(name)}")
    _must(connection, "\n".join(lines), f"write files in {folder}")


def read_file(
    connection: Connection, path: str, *, offset: int = 0, limit: int = 1 << 20
) -> Excerpt | None:
    """At most `limit` bytes from `offset`, or None if there is no such file."""
    # tail reads the file itself, so that it can seek in a log of gigabytes.
    script = f"""file={quote(path)}
[ -e "$file" ] || exit {_ABSENT}
[ -f "$file" ] || {{ echo 'it is not a plain file' >&2; exit 1; }}
wc -c <"$file" && tail -c +{offset + 1:d} <"$file" | head -c {limit:d}
"""
    result = _must(connection, script, f"read {path}", _ABSENT)
    if result.status == _ABSENT:
        return None
    size, _, data = result.data.partition(b"\n")
    return Excerpt(data, int(size))


def _must(connection: Connection, script: str, action: str, *allowed: int) -> Result:
    return succeeded(connection, connection.run(script), action, *allowed)


def succeeded(connection: Connection, result: Result, action: str, *allowed: int) -> Result:
    """Raises MapleError, saying which `action` failed, unless the status is 0 or allowed."""
    if result.status not in (0, *allowed):
        raise MapleError(
            f"Cannot {action} on {connection.cluster}: {result.words}. "
            "Check the path, its permissions and your quota."
        )
    return result
