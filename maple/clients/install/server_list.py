"""An assistant's configuration file, of which Maple changes one entry."""

import codecs
import json
import time
from itertools import count
from pathlib import Path
from typing import Any

from maple.clients.install import jsonc
from maple.clients.install.assistants import Assistant
from maple.clients.install.entry import starts_maple, with_options_of
from maple.errors import MapleError
from maple.store.atomic import replace_file


class ServerList:
    """The file as it is now. Raises MapleError if it cannot be understood, or `name` is taken."""

    def __init__(self, assistant: Assistant, path: Path, name: str) -> None:
        self._path, self._keys = path, (assistant.servers_key, name)
        try:
            self._original = path.read_bytes()
        except FileNotFoundError:
            self._original = b""
        except OSError as error:
            raise MapleError(f"Cannot read {path}: {error.strerror}.") from None
        try:
            self._text = self._original.decode("utf-8-sig")
            if not self._text.strip():
                self._text = "{}\n"
            config = (jsonc.loads if assistant.reads_comments else json.loads)(self._text)
        except (ValueError, RecursionError) as error:
            raise MapleError(f"{path} is not JSON that {assistant.name} reads: {error}.") from None
        self.entry = self._entry_in(config)

    def _entry_in(self, config: Any) -> dict[str, Any]:
        for key in (*self._keys, "env"):
            if not isinstance(config, dict):
                raise MapleError(f"{self._path} has no object in which to put {key!r}.")
            entry, config = config, config.get(key, {})
        if not isinstance(config, dict):
            raise MapleError(f"In {self._path}, the `env` of {self._keys[1]!r} is not an object.")
        if entry and not starts_maple(entry):
            raise MapleError(
                f"{self._path} has another server named {self._keys[1]!r}. "
                "Give this one its own name, as in --name maple-hpc."
            )
        return entry

    def merged(self, entry: dict[str, Any]) -> dict[str, Any]:
        """The entry, with whatever the user has added to the present one."""
        env = self.entry.get("env", {}) | entry["env"]
        return self.entry | with_options_of(self.entry, entry) | {"env": env}

    def save(self, entry: dict[str, Any]) -> Path | None:
        """Returns the backup, if there was anything to keep. Raises MapleError."""
        text = self._text
        for key, value in self.merged(entry).items():
            if key != "env" and self.entry.get(key) != value:
                text = jsonc.with_value(text, [*self._keys, key], value)
        for name, value in entry["env"].items():
            text = jsonc.with_value(text, [*self._keys, "env", name], value)
        mark = codecs.BOM_UTF8 if self._original.startswith(codecs.BOM_UTF8) else b""
        try:
            backup = self._back_up() if self._original else None
            replace_file(self._path, mark + text.encode())
        except OSError as error:
            raise MapleError(f"Cannot write {self._path}: {error.strerror}.") from None
        return backup

    def _back_up(self) -> Path:
        stem = f"{self._path.name}.{time.strftime('%Y%m%d-%H%M%S')}"
        names = (self._path.with_name(f"{stem}-{number}.bak") for number in count(1))
        backup = next(name for name in names if not name.exists())
        replace_file(backup, self._original)
        return backup
