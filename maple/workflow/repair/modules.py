"""The modules that a script loads, those that a cluster lists, and the nearest among them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import takewhile
from shlex import quote

from maple.launch.script import JobScript
from maple.shell.trace import Command
from maple.shell.words import Word

_NAME = re.compile(r"\w[\w.@+/-]{0,126}", re.ASCII)
# What centres call the same software.
_FAMILIES = (
    ("cuda", "cudatoolkit"),
    ("gcc", "gcc-native"),
    ("conda", "miniforge", "miniforge3", "miniconda3", "anaconda", "anaconda3"),
    ("apptainer", "singularity"),
)
_NOT_LOADS = re.compile(r"use|unuse|purge|reset|restore|list|avail|av|spider|unload|swap|rm|show")


def load_commands(job: JobScript) -> Iterator[tuple[Command, list[Word]]]:
    for command in job.trace.commands:
        operands = [word for word in command.words[1:] if not word.text.startswith("-")]
        if command.name not in ("module", "ml") or not operands:
            continue
        if operands[0].text in ("load", "add"):
            yield command, operands[1:]
        elif command.name == "ml" and not _NOT_LOADS.fullmatch(operands[0].text):
            yield command, operands


def loaded_by(job: JobScript) -> list[Word]:
    return [word for _, words in load_commands(job) for word in words if word.known]


def listing_command(job: JobScript) -> str:
    """Lists what the script's `module load` would find, and loads nothing."""
    folders = [
        word.text
        for command in job.trace.commands
        if command.name in ("module", "ml") and command.words[1:] and command.words[1].text == "use"
        for word in command.words[2:]
        if word.known and word.text.startswith("/")
    ]
    uses = "".join(f"module use {quote(folder)} >/dev/null 2>&1\n" for folder in folders)
    return f"{uses}LMOD_PAGER=cat MODULES_PAGER=cat module -t avail 2>&1 | head -n 50000"


def read_listing(output: str) -> list[str]:
    names = (re.sub(r"\s*[(<].*", "", line.strip()) for line in output.splitlines())
    return [name for name in names if _NAME.fullmatch(name) and not name.endswith("/")]


def is_listed(name: str, listed: Sequence[str]) -> bool:
    return any(each == name or each.startswith(f"{name}/") for each in listed)


def family_of(name: str) -> str:
    return re.sub(r"/v?\d[^/]*$", "", name)


def nearest(name: str, listed: Sequence[str]) -> str | None:
    """The same software in the closest version, the newest among equals; never another program."""
    families: dict[str, list[str]] = {}
    for each in listed:
        families.setdefault(family_of(each).lower(), []).append(each)
    own = family_of(name).lower()
    aliases = next((group for group in _FAMILIES if own in group), ())
    close = get_close_matches(own, families, cutoff=0.88)
    spellings = [own, *aliases, *(each for each in close if _is_misspelt(own, each))]
    versions = next((families[each] for each in spellings if each in families), [])
    wanted = _version(name)
    return max(
        versions,
        key=lambda each: (_agreement(wanted, _version(each)), _version(each)),
        default=None,
    )


def _is_misspelt(name: str, right: str) -> bool:
    """Another letter or number, as in `aws-ofi-rccl` or `craype-accel-nvidia90`, is no slip."""
    one, other = (re.sub(r"[^a-z]", "", each) for each in (name, right))
    odd = (Counter(one) - Counter(other)) + (Counter(other) - Counter(one))
    has_same_numbers = re.findall(r"\d+", name) in ([], re.findall(r"\d+", right))
    return odd.total() <= 1 and one[-1:] == other[-1:] and has_same_numbers


def _agreement(one: list[int], other: list[int]) -> int:
    return sum(takewhile(bool, map(int.__eq__, one, other)))


def _version(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name[len(family_of(name)) :])]
