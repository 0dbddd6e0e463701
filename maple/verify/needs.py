"""The variables and files that a launch depends on, and moving those files to the run's folder."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from maple.launch.script import JobScript
from maple.shell.files import file_key, short_path
from maple.shell.trace import Command
from maple.shell.words import Word
from maple.verify.draft import FOLDER, Draft, Edit, lineage, training_launches
from maple.verify.harmless import is_harmless, unquoted

# DeepSpeed's launcher reads this from the working directory, unless DS_ENV_FILE names another.
DEEPSPEED_ENV = ".deepspeed_env"
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "RANK", "LOCAL_RANK", "WORLD_SIZE")


@dataclass(frozen=True)
class Needs:
    variables: frozenset[str]
    # The files that the script writes for its launch: their keys, and their paths in the run.
    files: dict[str, str]


def needs_of(job: JobScript) -> Needs:
    words = list(_launch_words(job))
    variables = {name for word in words for name in word.variables} | set(_RENDEZVOUS)
    configs = [each.path for each in job.configs if each]
    named = {file_key(path) for word in words for path in _paths_in(word)}
    named |= {file_key(path) for path in configs} | {DEEPSPEED_ENV}
    copied = set()
    for command in job.trace.commands:
        if command.name == "cp" and len(command.words) == 3:
            copied.add(file_key(command.words[2]))
        elif command.name in ("source", ".") or _only_reads(command):
            named.update(file_key(word) for word in _read_by(command))
    made = job.trace.written.keys() | (copied & {file_key(path) for path in configs})
    keys = sorted(named & made)
    return Needs(frozenset(variables), {key: _home(key, at) for at, key in enumerate(keys, 1)})


def key_of(written: str, job: JobScript) -> str:
    """The key of a path as the script spells it, for places that the trace has no word for."""
    values = {each.name: each.value.text for each in job.trace.assignments}
    expansion = r"\$(\w+)|\$\{(\w+)\}"
    text = re.sub(expansion, lambda m: values.get(m[1] or m[2], m[0]), unquoted(written))
    spelt = {re.sub("[{}]", "", key): key for key in job.trace.written}
    return spelt.get(re.sub("[{}]", "", short_path(text)), short_path(text))


def relocated(draft: Draft, written: Mapping[str, str]) -> Draft:
    """With the run's own copy in place of each given file, and of each file in `written`."""
    job = draft.job
    edits = []
    for command in job.trace.commands:
        outer = [word for wrapper in command.wrappers for word in wrapper.words]
        setting = [word for name, word in command.env.items() if "FILE" in name]
        for word in (*outer, *command.words[:1], *_read_by(command), *setting):
            for path in _paths_in(word):
                key = file_key(path)
                given = key not in job.trace.written and _given(key, draft.files, job.trace.read)
                new = written.get(key) or (given and f"{FOLDER}/{given}")
                if new and (place := path.place) and re.fullmatch(r"[\w/.@+-]+", new):
                    edits.append(Edit(place, new))
    nested = job.configs.accelerate and job.configs.accelerate.content
    for path in nested.matches(r"(?<=deepspeed_config_file: )[\w./-]+") if nested else ():
        if (given := _given(file_key(path), draft.files, job.trace.read)) and path.place:
            edits.append(Edit(path.place, f"{FOLDER}/{given}"))
    return draft.edited(edits)


def _given(key: str, files: Collection[str], read: Collection[str]) -> str | None:
    if key.startswith(FOLDER):
        return None
    return key if key in files else next((name for name in read if key.endswith(f"/{name}")), None)


def _home(key: str, number: int) -> str:
    if key.startswith(FOLDER):
        return key
    name = re.sub(r"[^\w.-]", "", key.rpartition("/")[2])
    return f"{FOLDER}/{name}" if key == DEEPSPEED_ENV else f"{FOLDER}/{number}-{name[-60:]}"


def _launch_words(job: JobScript) -> Iterator[Word]:
    for launch in training_launches(job):
        own = (launch.program.entry, *launch.program.arguments)
        yield from launch.command.words[: len(launch.command.words) - len(own)]
        yield from (word for wrapper in launch.command.wrappers for word in wrapper.words)
        for name, word in launch.command.env.items():
            if name in _RENDEZVOUS or "FILE" in name:
                yield word
        for shell in list(lineage(launch.command))[1:]:
            yield from (word for word in shell.words[:2] if " " not in word.shape)


def _paths_in(word: Word) -> list[Word]:
    option = re.match(r"--[\w-]+=", word.shape)
    return [word.cut(option.end()) if option else word]


def _only_reads(command: Command) -> bool:
    is_print = command.name in ("echo", "printf")
    return not is_print and is_harmless([word.shape for word in command.words])


def _read_by(command: Command) -> list[Word]:
    inputs = [each.target for each in command.redirects if each.operator == "<"]
    return [*command.words[1:], *inputs]
