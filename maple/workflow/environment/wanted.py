"""What a project asks to have installed, whichever file said so."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from maple.config import read_exactly
from maple.errors import MapleError, pasted_mark
from maple.shell.pasted import in_plain_characters

# What markers may take a cluster for.
LINUX = {
    "os_name": "posix", "sys_platform": "linux", "platform_system": "Linux",
    "python_version": "3.12", "python_full_version": "3.12.0",
}  # fmt: skip
_MAX_BYTES = 1 << 20
_LOGIN = re.compile(r"https?://([^/@\s]+)@")
_FROM_VARIABLES = re.compile(r"([\w.-]+:)?\$\{\w+\}|\$\{\w+\}:(\$\{\w+\}|x-oauth-basic)?")


@dataclass(frozen=True)
class Package:
    # As pip reads it, without options.
    text: str
    # None for a path or a bare URL.
    requirement: Requirement | None = None
    # Such as `--hash=...`.
    options: tuple[str, ...] = ()

    @classmethod
    def named(cls, text: str, where: str, options: tuple[str, ...] = ()) -> "Package":
        """Raises MapleError unless the text is a requirement."""
        refuse_secret(text, where)
        try:
            if not text.isprintable():
                raise InvalidRequirement
            return cls(text.strip(), Requirement(text), options)
        except InvalidRequirement:
            conda = re.fullmatch(r"[\w.-]+=[^=].*", text)
            hint = "Write == for a version." if conda else "Write it as in numpy>=1.26."
            hint = pasted_mark(text) or hint
            raise MapleError(f"{where}: {text[:80]!r} is not a requirement. {hint}") from None

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name) if self.requirement else ""

    @property
    def line(self) -> str:
        return " ".join((self.text, *self.options))


@dataclass(frozen=True)
class Source:
    """A project that pip builds from a folder or a repository."""

    # Relative to the project's root, with any `[extras]`.
    target: str
    editable: bool
    # Whether its dependencies are already among the packages.
    expanded: bool = False


@dataclass
class Wanted:
    root: Path
    # The file that was read, relative to the root.
    origin: str = ""
    packages: list[Package] = field(default_factory=list)
    constraints: list[Package] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    # What building those sources needs, where no index can supply it meanwhile.
    build_needs: list[Package] = field(default_factory=list)
    # Options of a requirements file, as (flag, value); a switch has an empty value.
    options: list[tuple[str, str]] = field(default_factory=list)
    # A specifier that Python must meet, and the version that conda's file names.
    requires_python: str | None = None
    conda_python: str | None = None
    conda: list["CondaPackage"] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    # Whether anything is a path inside the project.
    needs_workdir: bool = False
    notes: list[str] = field(default_factory=list)

    def inside(self, path: Path, where: str) -> str:
        """The path as the cluster has it, relative to the workdir. Raises MapleError."""
        resolved = path.resolve()
        if not resolved.is_relative_to(self.root):
            raise MapleError(
                f"{where}: {path.name} is outside the project's folder {self.root}. "
                "Move it inside, or name a folder that holds both."
            )
        return resolved.relative_to(self.root).as_posix()

    def read(self, path: Path, where: str) -> str:
        """The file's text, as it was before a web page got at it. Raises MapleError."""
        self.inside(path, where)
        try:
            if path.stat().st_size > _MAX_BYTES:
                raise MapleError(f"{path} is over 1 MB. Name the project's requirements file.")
            return in_plain_characters(read_exactly(path))
        except OSError as error:
            raise MapleError(f"{where}: cannot read {path}: {error.strerror}.") from None


@dataclass(frozen=True)
class CondaPackage:
    name: str
    # As conda spells it, such as `=1.26` or `>=2,<3`.
    version: str = ""
    build: str = ""


def refuse_secret(text: str, where: str) -> None:
    if any(not _FROM_VARIABLES.fullmatch(login) for login in _LOGIN.findall(text)):
        raise MapleError(
            f"{where} has a password or token in a URL, which would end up in scripts and logs. "
            "Put it in ~/.netrc on the cluster, or write ${NAME} in its place."
        )
