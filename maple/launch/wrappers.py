"""The programs that stand before a training command: fan-outs, containers and prefixes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from maple.launch.launchers import peel_no_python
from maple.shell.directives import SLURM
from maple.shell.options import Grammar, Options, aliases, names, read_options, starts_program
from maple.shell.trace import Role, Wrapper
from maple.shell.words import Word

MPI_LAUNCHERS = ("mpiexec", "mpirun", "mpiexec.hydra", "orterun", "aprun", "horovodrun")

_SRUN = Grammar(
    switches=(SLURM.switches or frozenset()) - {"--wait"}
    | names(
        "--label --unbuffered --kill-on-bad-exit --overlap --exact --pty --preserve-env "
        "--immediate --multi-prog --disable-status --no-allocate --quit-on-interrupt --whole "
        "--container-mount-home --no-container-mount-home --container-remap-root "
        "--no-container-remap-root --container-writable --container-readonly "
        "--container-entrypoint --no-container-entrypoint --container-entrypoint-log "
        "--external-launcher --bcast --compress --send-libs --wait-for-children --x11"
    ),
    aliases={**SLURM.aliases}
    | aliases(
        "-l=--label -u=--unbuffered -K=--kill-on-bad-exit -E=--preserve-env -r=--relative "
        "-I=--immediate -X=--disable-status -Z=--no-allocate -T=--threads"
    ),
)
# The options of Cray PALS, Hydra and Open MPI, under one name for each meaning.
_MPI = Grammar(
    switches=names(
        "--envall --genvall --envnone --genvnone --verbose -v -l -q --label --line-buffer --quiet "
        "--oversubscribe --nooversubscribe --allow-run-as-root --tag-output --timestamp-output "
        "--report-bindings --display-map --display-allocation --pernode --bynode --no-transfer "
        "--no-vni --single-node-vni --prepend-rank --print-rank-map --use-hwthread-cpus --gloo "
        "--abort-on-failure --no-abort-on-failure --merge-stderr-to-stdout --autotune --exclusive"
    ),
    aliases=aliases(
        "-n=--ntasks --n=--ntasks --np=--ntasks --num-proc=--ntasks --ppn=--ntasks-per-node "
        "-N=--ntasks-per-node --npernode=--ntasks-per-node --perhost=--ntasks-per-node "
        "-f=--hostfile --machinefile=--hostfile -H=--hosts --host=--hosts -d=--depth "
        "--genv=--env -x=--env --gmca=--mca"
    ),
    pairs=names("--mca --prtemca --pmixmca"),
    glued=False,
)
_HYDRA = Grammar(_MPI.switches, aliases=_MPI.aliases, pairs=_MPI.pairs | {"--env"}, glued=False)
_APPTAINER = Grammar(
    valued=names(
        "--bind --env --env-file --home --overlay --pwd --cwd --workdir --mount --scratch --app "
        "--hostname --network --no-mount --security --fusemount --memory --cpus --dns --data"
    ),
    aliases=aliases(
        "-B=--bind -H=--home -o=--overlay -W=--workdir -S=--scratch -e=--cleanenv -C=--containall "
        "-c=--contain -f=--fakeroot -w=--writable -p=--pid -i=--ipc -u=--userns"
    ),
)
_PODMAN = Grammar(
    valued=names(
        "--env --env-file --volume --workdir --mount --name --network --net --ipc --gpus --user "
        "--shm-size --ulimit --device --entrypoint --group-add --cap-add --security-opt -p "
        "--pid --uts --userns --tmpfs --hostname --platform --runtime --memory --cpus --label "
        "--cap-drop --publish --add-host --pull --annotation --log-driver --cpuset-cpus"
    ),
    aliases=aliases("-e=--env -v=--volume -w=--workdir -u=--user -m=--memory -h=--hostname"),
)
_ENROOT = Grammar(
    valued=names("--mount --env --conf --rc"),
    aliases=aliases("-m=--mount -e=--env -c=--conf -r=--root -w=--rw"),
)
_CONDA = Grammar(valued=names("--name --prefix --cwd"), aliases=aliases("-n=--name -p=--prefix"))
_UV = Grammar(
    valued=names(
        "--with --python -p --project --directory --extra --group --env-file "
        "--package --with-requirements --index -e --environment"
    )
)


class _Form(NamedTuple):
    role: Role
    grammar: Grammar = Grammar()
    # One of these must follow the name, as `exec` follows `apptainer`.
    verbs: tuple[str, ...] = ()
    # Whether one operand, such as an image or a host, comes before the command.
    operand: bool = False
    # The options that name that thing instead.
    target: tuple[str, ...] = ()
    # Whether its options are too many to list, so that the command is found by its look.
    searches: bool = False


def _valued(text: str) -> Grammar:
    return Grammar(valued=names(text))


_FORMS: dict[str, _Form] = {
    "srun": _Form("fan_out", _SRUN, target=("--nodelist",)),
    **dict.fromkeys(MPI_LAUNCHERS, _Form("fan_out", _MPI)),
    "ibrun": _Form(
        "fan_out", Grammar(valued=names("--ntasks -o"), aliases=_MPI.aliases, glued=False)
    ),
    "pbsdsh": _Form("fan_out", _valued("-n -c -h"), target=("-h",)),
    "ssh": _Form("fan_out", _valued("-o -p -i -l -F -J -L -R -D -S -c -E"), operand=True),
    **dict.fromkeys(("pbs_tmrsh", "blaunch"), _Form("fan_out", operand=True)),
    **dict.fromkeys(
        ("apptainer", "singularity"), _Form("container", _APPTAINER, ("exec", "run"), True)
    ),
    "sarus": _Form("container", _PODMAN, ("run",), True),
    **dict.fromkeys(
        ("podman-hpc", "podman", "docker"), _Form("container", _PODMAN, ("run", "shared-run"), True)
    ),
    "shifter": _Form(
        "container",
        Grammar(
            valued=names("--image --module --volume --env --env-file"),
            aliases=aliases(
                "-i=--image -m=--module -V=--volume -e=--env -w=--workdir -E=--clearenv"
            ),
        ),
        target=("--image",),
    ),
    "enroot": _Form("container", _ENROOT, ("start",), True),
    **dict.fromkeys(
        ("conda", "mamba", "micromamba"),
        _Form("prefix", _CONDA, ("run",), target=("--name", "--prefix")),
    ),
    **dict.fromkeys(
        ("uv", "poetry", "pixi", "pipenv", "pdm", "hatch"), _Form("prefix", _UV, ("run",))
    ),
    "nsys": _Form("prefix", Grammar(switches=frozenset()), ("profile", "launch"), searches=True),
    **dict.fromkeys(
        ("ncu", "nvprof", "rocprof", "rocprofv3", "unitrace", "strace", "numactl", "taskset"),
        _Form("prefix", searches=True),
    ),
    "env": _Form("prefix", _valued("-u -C --unset --chdir")),
    "time": _Form("prefix", _valued("-f -o --format --output")),
    "timeout": _Form("prefix", _valued("-s -k --signal --kill-after"), operand=True),
    "stdbuf": _Form("prefix", _valued("-i -o -e")),
    "nice": _Form("prefix", _valued("-n")),
    **dict.fromkeys(("nohup", "setsid", "unbuffer", "task_affinity", "xvfb-run"), _Form("prefix")),
}
_MAX_SETTINGS = 20_000
_SETTING = re.compile(r"[A-Za-z_]\w*=")
_SETTINGS = r"[A-Za-z_]\w*(?:=(?:[^,]|,(?![A-Za-z_]\w*(?:[=,]|$)))*)?"
_ONE_SETTING = r"(?s)\A[A-Za-z_]\w*(?:=.*)?"
_NEVER_SPLIT = names("podman-hpc podman docker sarus shifter enroot")
CONTAINER_SETTING = re.compile(r"(?:APPTAINER|SINGULARITY)ENV_(\w+)")


def peel(words: Sequence[Word], env: Mapping[str, Word]) -> tuple[Wrapper, tuple[Word, ...]] | None:
    """A command's outermost wrapper and the command that it starts; None if it has none."""
    name = words[0].basename
    if not (form := _FORMS.get(name)):
        return peel_no_python(words)
    rest = tuple(words[1:])
    if form.verbs:
        at = next((at for at, word in enumerate(rest[:4]) if word.shape in form.verbs), None)
        if at is None:
            return None
        rest = rest[at + 1 :]
    if name == "uv" and rest and rest[0].shape in ("-m", "--module"):
        return Wrapper(name, form.role, tuple(words[: -len(rest)])), (Word.of("python"), *rest)
    uses_hydra = form.grammar is _MPI and any(word.shape in ("-env", "-genv") for word in rest)
    options, rest = read_options(rest, _HYDRA if uses_hydra else form.grammar)
    target = options.word(*form.target)
    if form.operand:
        target, rest = _operand(options, rest, form.role)
    if form.searches or (form.role == "container" and rest and rest[0].shape.startswith("-")):
        rest = rest[next((at for at, word in enumerate(rest) if starts_program(word)), 0) :]
    added = dict(_settings(options, env, name))
    while name == "env" and rest and (match := _SETTING.match(rest[0].shape)):
        added[match[0][:-1]], rest = rest[0].cut(match.end()), rest[1:]
    if not rest and name != "ssh":
        return None
    own = tuple(words[: len(words) - len(rest)])
    forwards = _forwards_env(name, options)
    return Wrapper(name, form.role, own, options, target, added, forwards, name == "ssh"), rest


def _operand(
    options: Options, rest: tuple[Word, ...], role: Role
) -> tuple[Word | None, tuple[Word, ...]]:
    """An operand that cannot be known has been taken for an option, so take it back."""
    looks_like_image = rest and re.search(r"\.(sif|simg|img|sqsh)$|://", rest[0].shape)
    if options.unknown and not (role == "container" and looks_like_image):
        return options.unknown[-1], rest
    return (rest[0], rest[1:]) if rest else (None, rest)


def _settings(options: Options, env: Mapping[str, Word], name: str) -> Iterator[tuple[str, Word]]:
    if name in ("apptainer", "singularity"):
        for variable, value in env.items():
            if match := CONTAINER_SETTING.fullmatch(variable):
                yield match[1], value
    for option in options.all:
        if option.name not in ("--env", "--export", "--envlist", "--genvlist") or not option.value:
            continue
        if len(option.value.shape) > _MAX_SETTINGS:
            continue
        if len(option.words) == 3:
            yield option.words[1].shape, option.value
            continue
        if name.startswith("podman") and re.fullmatch(r"\w*\*", prefix := option.value.shape):
            yield from (pair for pair in env.items() if pair[0].startswith(prefix[:-1]))
            continue
        for entry in option.value.matches(_ONE_SETTING if name in _NEVER_SPLIT else _SETTINGS):
            variable, equals, _ = entry.shape.partition("=")
            if equals or variable in env:
                yield variable, entry.cut(len(variable) + 1) if equals else env[variable]


def _forwards_env(name: str, options: Options) -> bool:
    if name == "srun":
        exported = options.value("--export")
        return exported is None or "ALL" in exported.upper().split(",")
    if name in ("ssh", "pbsdsh", "pbs_tmrsh", "docker", "podman", "podman-hpc"):
        return options.has("--env-host")
    cleans = options.has("--cleanenv", "--containall", "--clearenv", "--envnone", "--genvnone")
    return not (cleans or (name == "env" and options.has("-i")))
