"""The files that a launch is configured by, where they can be seen."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from maple.launch.launchers import Launch
from maple.shell.files import find_file
from maple.shell.machine import UNKNOWN_OUTPUT
from maple.shell.trace import Trace, UnreadFile
from maple.shell.words import HOLE, Kind, Word

_MAX_CONFIG = 20_000


@dataclass(frozen=True)
class ConfigFile:
    path: Word
    # None if the file was not seen.
    content: Word | None = None
    # None if it was not seen or cannot be parsed. A value that is not known is None.
    data: Mapping[str, Any] | None = None

    def get(self, *keys: str) -> Any:
        """The value under nested keys, or None."""
        value: Any = self.data
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    def count(self, *keys: str) -> int | None:
        value = str(self.get(*keys))
        return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else None


class Configs(NamedTuple):
    """Each is None if the launch names no such file."""

    accelerate: ConfigFile | None = None
    deepspeed: ConfigFile | None = None
    # DeepSpeed's. Its data is {"slots": [one entry for each line, None where it gives none]}.
    hostfile: ConfigFile | None = None


def read_configs(launch: Launch, trace: Trace, files: Mapping[str, str]) -> Configs:
    """Adds the files that it cannot find to `trace.unread`."""

    def read(path: Word | None, parse: Callable[[Word], object]) -> ConfigFile | None:
        if path is None:
            return None
        content = find_file(path, trace, files)
        if content is None:
            trace.unread.append(UnreadFile(path.text, "config", launch.command.line))
        if content is None or UNKNOWN_OUTPUT.parts[0] in content.parts:
            return ConfigFile(path)
        data = parse(content) if len(content.shape) < _MAX_CONFIG else None
        return ConfigFile(path, content, data if isinstance(data, Mapping) else None)

    options = launch.options
    accelerate = read(options.word("--config-file"), _yaml)
    argument = launch.program.option("--deepspeed-config", "--ds-config")
    argument = argument or launch.program.option("--deepspeed")
    path = options.word("--deepspeed-config-file") or (argument.value if argument else None)
    if (
        not path
        and accelerate
        and (named := accelerate.get("deepspeed_config", "deepspeed_config_file"))
    ):
        path = Word.of(named) if isinstance(named, str) else None
    hostfile = options.word("--hostfile", "--deepspeed-hostfile")
    return Configs(accelerate, read(path, _json), read(hostfile, _hosts))


def _json(content: Word) -> object:
    quoted_or_bare = rf'"(?:[^"\\]|\\.)*+"|[\w.]*+{HOLE}[\w.{HOLE}]*|[\w.]+'
    text = re.sub(
        quoted_or_bare, lambda match: "null" if HOLE in match[0] else match[0], content.shape
    )
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _yaml(content: Word) -> object:
    import yaml

    text = re.sub(rf"(?m)(?<=: ).*{HOLE}.*$", "null", content.shape)
    try:
        # Aliases can make a small file into a huge value, and Accelerate writes none.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            return None
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def _hosts(content: Word) -> object:
    if content.find(Kind.HOSTS):
        return None
    lines = [line for line in content.shape.split("\n") if line.strip() and line.strip()[0] != "#"]
    found = [re.search(r"slots=([0-9]{1,6})\b", line) for line in lines]
    return {"slots": [int(match[1]) if match else None for match in found]}
