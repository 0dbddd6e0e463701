"""What a command asks of its container, in terms that every runtime shares."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from maple.clusters.folders import scratch_folder
from maple.job import Runtime
from maple.launch.launchers import container_of
from maple.launch.script import JobScript
from maple.launch.wrappers import CONTAINER_SETTING
from maple.shell.options import Grammar, Option, Options, aliases, names, read_options
from maple.shell.trace import Command, Wrapper
from maple.shell.words import Word, join

RUNTIMES: dict[str, Runtime] = {
    **dict.fromkeys(("apptainer", "singularity"), "apptainer"),
    **dict.fromkeys(("podman-hpc", "podman", "docker", "sarus"), "podman-hpc"),
    **dict.fromkeys(("pyxis", "enroot"), "pyxis"),
    "shifter": "shifter",
}
_MOUNTS = ("--bind", "--volume", "--container-mounts", "--mount")
_WORKDIRS: dict[Runtime, tuple[str, ...]] = {
    # Apptainer's `--workdir` is its space for temporary files.
    "apptainer": ("--pwd", "--cwd"),
    "podman-hpc": ("--workdir",),
    "shifter": ("--workdir",),
    "pyxis": ("--container-workdir",),
}
_DIRECTIVES = {"shifter": ("--volume", "--module"), "pyxis": ("--container-",)}
BIND_VARIABLE = re.compile(r"(APPTAINER|SINGULARITY)_BIND(PATH)?")
_PULL = Grammar(
    valued=names("--output --name --dir --arch --tmpdir --mksquashfs-args"),
    aliases=aliases("-o=--output"),
)


class Mount(NamedTuple):
    source: Word
    target: Word
    # Such as `ro`, or Shifter's `perNodeCache=size=100G`.
    flags: tuple[str, ...] = ()
    # Whether a variable such as APPTAINER_BIND asks for it, rather than an option.
    by_variable: bool = False

    @property
    def is_in_place(self) -> bool:
        return self.source.text.rstrip("/") == self.target.text.rstrip("/")

    @property
    def word(self) -> Word:
        read_only = [Word.of("ro")] if {"ro", "readonly"} & set(self.flags) else []
        return join([self.source, self.target, *read_only], ":")


class Container(NamedTuple):
    wrapper: Wrapper
    runtime: Runtime
    image: Word | None
    mounts: tuple[Mount, ...]
    # Set by its options, and by variables such as APPTAINERENV_NAME.
    variables: Mapping[str, Word]
    prefixed: Mapping[str, tuple[str, Word]]
    workdir: Word | None
    # The options that none of the above holds.
    others: tuple[Option, ...]


class Pulling(NamedTuple):
    """A command that fetches an image from a registry."""

    command: Command
    origin: Word
    file: Word | None


def read_container(script: JobScript, command: Command) -> Container | None:
    wrapper = container_of(command)
    if wrapper is None and (image := script.allocation.value("--container-image")):
        # With this directive, Pyxis runs the whole script in the image.
        wrapper = Wrapper("pyxis", "container", (), target=Word.of(image))
    if wrapper is None:
        return None
    runtime = RUNTIMES[wrapper.name]
    own = [
        each
        for each in wrapper.options.all
        if wrapper.name != "pyxis" or "container-" in each.name[:15]
    ]
    options = Options((*_from_directives(script, runtime), *own))
    exported = _exported(script, command) if runtime == "apptainer" else {}
    mounts = [mount for each in options.all if each.name in _MOUNTS for mount in _mounts(each)]
    for name, value in exported.items():
        if BIND_VARIABLE.fullmatch(name):
            binds = _mounts(Option("--bind", value, ()))
            mounts += [each._replace(by_variable=True) for each in binds]
    prefixed = {
        match[1]: (name, value)
        for name, value in exported.items()
        if (match := CONTAINER_SETTING.fullmatch(name))
    }
    stated = " ".join(each.value.shape for each in own if each.name == "--env" and each.value)
    variables = {
        name: value for name, value in wrapper.env.items() if re.search(rf"\b{name}=", stated)
    }
    read = (*_MOUNTS, *_WORKDIRS[runtime], "--env", "--image", "--container-image")
    others = tuple(each for each in options.all if each.name not in read)
    image_word, workdir = _image(script, wrapper), options.word(*_WORKDIRS[runtime])
    return Container(
        wrapper, runtime, image_word, tuple(mounts), variables, prefixed, workdir, others
    )


def added_mounts(script: JobScript, container: Container) -> set[str]:
    """In one of Maple's own scripts, the folders that are mounted unasked."""
    if not (script.comment and (profile := script.profile)):
        return set()
    added = {path for each in profile.containers.offered for path in each.binds}
    if container.runtime in ("podman-hpc", "pyxis"):
        scratch = scratch_folder(profile, script.allocation.account)
        added |= {"$PWD", *([scratch.path] if scratch else [])}
    return added


def pullings(script: JobScript) -> Iterator[Pulling]:
    for command in script.trace.commands:
        if command.name not in (*RUNTIMES, "shifterimg"):
            continue
        verbs = [at for at, word in enumerate(command.words[:4]) if _is_pull(command, word)]
        if not verbs:
            continue
        options, rest = read_options(command.words[verbs[0] + 1 :], _PULL)
        is_remote = bool(rest) and rest[-1].shape.startswith("docker://")
        if is_remote or (rest and RUNTIMES.get(command.name) not in ("apptainer", "pyxis")):
            file = options.word("--output", "--name") or (rest[0] if rest[1:] else None)
            yield Pulling(command, rest[-1], file)


def pulled_from(script: JobScript, image: Word) -> Word | None:
    """The registry image from which the script itself makes this file."""
    return next((each.origin for each in pullings(script) if _makes(each, image)), None)


def fetches_image(script: JobScript, command: Command) -> bool:
    """Whether a command pulls the file that the training runs in, or makes its folder."""
    container = script.launch and script.launch.container
    if not (container and (image := container.target) and pulled_from(script, image)):
        return False
    if command.name == "mkdir":
        folders = (word.text for word in command.words[1:] if word.shape != "-p")
        return all(image.text.startswith(f"{folder}/") for folder in folders)
    return any(each.command is command and _makes(each, image) for each in pullings(script))


def _makes(pulling: Pulling, image: Word) -> bool:
    file = pulling.file
    return file is not None and file.text.removeprefix("./") == image.text.removeprefix("./")


def _is_pull(command: Command, word: Word) -> bool:
    verbs = {"apptainer": ("pull", "build"), "pyxis": ("import",)}
    return word.shape in verbs.get(RUNTIMES.get(command.name, ""), ("pull",))


def _from_directives(script: JobScript, runtime: Runtime) -> Iterator[Option]:
    for each in script.directives:
        is_own = each.name.startswith(_DIRECTIVES.get(runtime, ()))
        if is_own and not each.ignored:
            yield Option(each.name, Word.of(each.value) if each.value else None, ())


def _exported(script: JobScript, command: Command) -> dict[str, Word]:
    """What the runtime sees, also where it keeps that from the command."""
    earlier = {
        each.name: each.value
        for each in script.trace.assignments
        if each.exported and each.statement <= command.statement
    }
    return earlier | dict(command.env)


def _image(script: JobScript, wrapper: Wrapper) -> Word | None:
    if wrapper.name == "enroot" and wrapper.target:
        for command in script.trace.commands:
            texts = [word.text for word in command.words]
            if texts[:2] == ["enroot", "create"] and wrapper.target.text in texts[2:-1]:
                return command.words[-1]
    if wrapper.target:
        return wrapper.target
    if name := wrapper.options.word("--container-name"):
        for command in script.trace.commands:
            other = container_of(command)
            same = other and other.options.word("--container-name")
            if other and other.target and same and same.text == name.text:
                return other.target
    directive = "--image" if wrapper.name == "shifter" else "--container-image"
    value = script.allocation.value(directive)
    return Word.of(value) if value else None


def _mounts(option: Option) -> Iterator[Mount]:
    if (value := option.value) is None:
        return
    if option.name == "--mount" and re.search(r"\b(src|source)=", value.shape):
        fields = {each.shape.partition("=")[0]: each for each in value.matches(r"[^,]+")}
        paths = [
            next((fields[key].cut(len(key) + 1) for key in keys if key in fields), None)
            for keys in (("src", "source"), ("dst", "destination", "target"))
        ]
        flags = (key for key in ("ro", "readonly") if key in fields)
        if paths[0]:
            yield Mount(paths[0], paths[1] or paths[0], tuple(flags))
        return
    for entry in value.matches(r"[^;]+" if option.name == "--volume" else r"[^,]+"):
        if pieces := entry.matches(r"[^:]+"):
            source, *rest = pieces
            said = re.split(r"[,+]", ",".join(each.text for each in rest[1:]))
            yield Mount(source, rest[0] if rest else source, tuple(filter(None, said)))
