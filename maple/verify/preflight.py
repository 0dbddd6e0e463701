"""Checking on a login node, at no cost, that what a script names is there.

None of the script's shell code runs: each check is built from words that the reader evaluated.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.resources import files as packaged

from maple.clusters.profile import NodeType, Profile
from maple.extract.script import extract_from
from maple.extract.script.values import is_faithful
from maple.job import JobSpec
from maple.launch.containers import pulled_from
from maple.launch.launchers import Launch
from maple.launch.script import JobScript
from maple.launch.site import node_type
from maple.shell.files import file_key, find_file
from maple.shell.quoting import quote, quote_path
from maple.shell.trace import Command
from maple.shell.words import Word
from maple.verify.harmless import is_harmless
from maple.verify.judge import Verdict, listed
from maple.verify.problems import Problem
from maple.verify.supplies import judge_supplies, supply_lines

SECONDS = 15
_RESULT = re.compile(r"(?m)^MAPLE-CHECK (\S+) (\d+) ?(.*)$")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "MODULEPATH", "PYTHONUSERBASE")
_MODULE_VERBS = re.compile(r"(un|try-)?load|add|rm|del|swap|switch|(un)?use|purge|reset|restore")
_IN_JOB_ONLY = re.compile(r"\$\{?(SLURM_(?!SUBMIT_DIR)|PBS_(?!O_WORKDIR)|TMPDIR|RANDOM|HOSTNAME)")
_INPUT = re.compile(r"data|config|cfg|input|vocab|merge.?file|manifest|deepspeed|[-_]file$")
_OUTPUT = re.compile(r"out|save|log|cache|result|dump|write|prefix|resume|checkpoint|ckpt")
_PATH = re.compile(r"(\.{0,2}/|~/|\$)[^,:*?{ ]*|[^,:*?{ ]*\.(jsonl?|ya?ml|toml|txt|csv|h5|parquet)")
_PACKAGES = {
    "deepspeed": "deepspeed",
    "accelerate": "accelerate",
    "lightning": "lightning|pytorch_lightning",
}
_FRAME = """\
work=$(mktemp -d) || exit
report() {{
    printf '\\nMAPLE-CHECK %s %s %s\\n' "$1" "$2" "$(tail -c 600 "$work/said" | tr '\\n' ' ')"
}}
checks() {{
{checks}
    wait
}}
echo 'MAPLE-CHECK begun 0'
set -m
checks </dev/null 2>&1 &
checker=$!
set +m
SECONDS=0
while kill -0 "$checker" 2>/dev/null && [ "$SECONDS" -lt {seconds} ]; do sleep 0.1; done
kill -KILL -- "-$checker" 2>/dev/null
rm -f "$work/said"
rmdir "$work"
"""


@dataclass(frozen=True)
class _Check:
    command: str
    # What is checked, such as "the entry point train.py"; empty for a step that only sets up.
    subject: str = ""
    code: str = "missing-path"
    # Whether set-up that Maple did not run could provide it.
    rests_on_set_up: bool = False


@dataclass
class _Plan:
    job: JobScript
    profile: Profile
    files: Mapping[str, str]
    checks: list[_Check] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    # The script's files of shell code that are sourced, and those that are not.
    sourced: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    # Whether a step before training may make the files that the program reads.
    prepares: bool = False
    # Whether the job's folder is known, and how many checks come before Python is started.
    has_folder: bool = False
    quick: int = 0


def preflight_script(
    job: JobScript,
    profile: Profile,
    workdir: str | None,
    files: Mapping[str, str],
    overrides: JobSpec,
) -> str:
    """Bash for a login shell on the login node. It ends within about `SECONDS`."""
    plan = _plan(job, profile, workdir, files, overrides)
    lines = [
        f'    {{ {check.command}; }} >"$work/said" 2>&1; report {number} $?'
        for number, check in enumerate(plan.checks)
    ]
    lines[plan.quick : plan.quick] = supply_lines(job, files)
    return _FRAME.format(checks="\n".join(lines), seconds=SECONDS)


def sourced_files(job: JobScript, profile: Profile, files: Mapping[str, str]) -> list[str]:
    """The files of the user's choosing that the preflight sources. If any, it needs approval."""
    return _plan(job, profile, None, files, JobSpec()).sourced


def judge_preflight(
    output: str,
    job: JobScript,
    profile: Profile,
    workdir: str | None,
    files: Mapping[str, str],
    overrides: JobSpec,
    *,
    stand_in: bool,
) -> Verdict:
    """Takes what `preflight_script` printed, and the arguments that it was made from."""
    plan = _plan(job, profile, workdir, files, overrides)
    results = {name: (int(status), said.strip()) for name, status, said in _RESULT.findall(output)}
    problems, warnings, late = [], [], []
    software: dict[str, str] = {}
    if "begun" not in results:
        problems.append(Problem.of("preflight-failed", f"No check ran: {output.strip()[-300:]}"))
    for number, check in enumerate(plan.checks):
        status, said = results.get(str(number), (None, ""))
        if check.subject and status is None:
            late.append(check.subject)
        elif check.subject and status:
            cause = f"{check.subject[0].upper()}{check.subject[1:]} {_failure(check, said)}"
            if check.rests_on_set_up and plan.skipped:
                warnings.append(f"{cause} Set-up that was not run may provide it.")
            else:
                problems.append(Problem.of(check.code, cause))
        elif found := re.search(r"torch=(\S+) device=(\w+) machine=(\w+)", said):
            software = dict(zip(("torch", "device", "machine"), found.groups(), strict=True))
    untested = [*plan.untested, "The launch itself, and anything on the compute nodes."]
    if late:
        untested.insert(0, f"Not checked within {SECONDS} s: {listed(late)}.")
    if software:
        problems += _wrong_build(software, plan, stand_in, untested)
    supplies = judge_supplies(output, job, profile, files, plan.has_folder and not plan.prepares)
    problems += supplies.problems
    return Verdict(
        passed=not problems,
        problems=problems,
        ranks=[],
        bandwidth=None,
        network=None,
        software=software,
        warnings=[*warnings, *supplies.warnings],
        untested=[*untested, *supplies.untested],
        checked=supplies.checked,
    )


def _failure(check: _Check, said: str) -> str:
    detail = " ".join("".join(c if c.isprintable() else " " for c in said).split())
    verb = "was not found" if check.code in ("missing-path", "missing-program") else "did not load"
    return f"{verb}: {detail}" if detail else f"{verb}."


def _wrong_build(
    software: Mapping[str, str], plan: _Plan, stand_in: bool, untested: list[str]
) -> list[Problem]:
    node = _node(plan)
    if node.device is None or stand_in:
        return []
    if software["machine"] != node.arch:
        untested.append(f"PyTorch on {node.arch} nodes: the login node is {software['machine']}.")
    if software["device"] == node.device:
        return []
    cause = (
        f"PyTorch {software['torch']} is built for {software['device']}, not for {node.gpu} GPUs."
    )
    if plan.skipped:
        untested.append(f"{cause} Set-up that was not run may load another.")
        return []
    return [Problem.of("wrong-build", cause)]


def _node(plan: _Plan) -> NodeType:
    found = node_type(plan.job.allocation, plan.profile)
    queue = plan.job.queue
    fallback = queue.node_types[0] if queue else next(iter(plan.profile.node_types))
    return found[1] if found else plan.profile.node_types[fallback]


def _plan(
    job: JobScript,
    profile: Profile,
    workdir: str | None,
    files: Mapping[str, str],
    overrides: JobSpec,
) -> _Plan:
    plan, launch = _Plan(job, profile, files), job.launch
    start = workdir or overrides.workdir or job.allocation.workdir
    if start:
        plan.checks.append(_Check(f"cd -- {quote_path(start)}", f"the workdir {start}"))
    plan.checks.append(_Check('export SLURM_SUBMIT_DIR="$PWD" PBS_O_WORKDIR="$PWD"'))
    commands = job.trace.commands
    has_folder = bool(start)
    for command in commands[: commands.index(launch.command)] if launch else commands:
        if command.context.substituted or command.context.conditional or command.wrappers:
            plan.skipped += _names_of_set_up(command)
        elif command.name == "cd" and command.words[1:]:
            has_folder = _change_folder(plan, command.words[-1], has_folder)
        else:
            plan.checks += _set_up(plan, command)
    plan.checks += _paths(plan, launch, has_folder) if launch else ()
    plan.has_folder, plan.quick = has_folder, len(plan.checks)
    if launch:
        plan.checks += _software(plan, launch, overrides)
    else:
        plan.untested.append("Python and the program: the script has no training command.")
    if plan.skipped:
        plan.untested.append(f"Set-up that is shell code, or conditional: {listed(plan.skipped)}.")
    return plan


def _is_typed(word: Word) -> bool:
    return is_faithful(word) and not _IN_JOB_ONLY.search(word.text) and "\n" not in word.text


def _names_of_set_up(command: Command) -> list[str]:
    loads = command.name in ("module", "ml", "source", ".", "conda", "mamba", "micromamba", "spack")
    is_question = command.context.substituted
    return [" ".join(w.text for w in command.words)[:80]] if loads and not is_question else []


def _change_folder(plan: _Plan, folder: Word, has_folder: bool) -> bool:
    """Whether relative paths can be checked after this `cd`."""
    made = any(file_key(folder) in each.defines.files for each in plan.job.trace.statements)
    if re.fullmatch(r"\$\{?(PBS_O_WORKDIR|SLURM_SUBMIT_DIR|PWD)\}?", folder.text):
        return has_folder
    if made or not _is_typed(folder) or not (has_folder or _is_absolute(folder)):
        return False
    plan.checks.append(_Check(f"cd -- {quote_path(folder.text)}", f"the folder {folder.text}"))
    return True


def _is_absolute(path: Word) -> bool:
    return path.text.startswith(("/", "~", "$")) and file_key(path) == path.text


def _set_up(plan: _Plan, command: Command) -> Iterator[_Check]:
    name, rest = command.name, command.words[1:]
    line = " ".join(word.text for word in command.words)[:200]
    typed = " ".join(quote_path(word.text) for word in rest)
    operands = [word.text for word in rest if not word.text.startswith("-")]
    if name == "eval" and "conda shell.bash hook" in line:
        yield _Check('eval "$(conda shell.bash hook)"')
    elif not _names_of_set_up(command):
        plan.prepares |= not is_harmless([word.text for word in command.words])
        plan.skipped += [line[:80]] if name == "eval" else []
    elif not all(map(_is_typed, rest)) or name == "spack":
        plan.skipped.append(line[:80])
    elif name in ("module", "ml"):
        if operands and (_MODULE_VERBS.fullmatch(operands[0]) or name == "ml"):
            yield from _search_paths(command, ("MODULEPATH",))
            yield _Check(f"{name} {typed}", f"`{line}`", "missing-module", rests_on_set_up=True)
    elif name in ("source", "."):
        yield from _source(plan, command, line) if rest else ()
    elif operands[:1] in (["activate"], ["deactivate"]):
        yield _Check(f"{name} {typed}", f"`{line}`", "missing-environment", rests_on_set_up=True)


def _source(plan: _Plan, command: Command, line: str) -> Iterator[_Check]:
    path = command.words[1]
    if find_file(path, plan.job.trace, plan.files):
        return
    quoted = quote_path(path.text)
    is_conda = path.basename in ("conda.sh", "mamba.sh") or (
        path.basename == "activate" and (command.words[2:] or re.search("conda|forge", path.text))
    )
    if is_conda:
        site = plan.profile.software_for(_node(plan))
        if not any(path.text in each for each in (*site.prelude, *site.activate)):
            plan.sourced.append(path.text)
        words = " ".join(quote_path(word.text) for word in command.words[1:])
        yield _Check(f"source {words}", f"`{line}`", "missing-environment", rests_on_set_up=True)
    elif path.text.endswith("/bin/activate"):
        # All that a venv's `activate` does that matters here, without running it.
        test = f'test -f {quoted} && PATH="$(cd -- "$(dirname -- {quoted})" && pwd):$PATH"'
        yield _Check(test, f"the environment {path.text}", "missing-environment")
    else:
        plan.skipped.append(line[:80])
        if _is_absolute(path):
            yield _Check(f"test -e {quoted}", f"the sourced file {path.text}")


def _search_paths(command: Command, names: tuple[str, ...]) -> Iterator[_Check]:
    for name in names:
        if (value := command.env.get(name)) and _is_typed(value):
            yield _Check(f"export {name}={quote(value.text)}")


def _paths(plan: _Plan, launch: Launch, has_folder: bool) -> Iterator[_Check]:
    container = launch.container
    image = container.target if container else None
    wanted = (
        [("image", image)] if image and re.search(r"\.(sif|simg|sqsh|img)$", image.text) else []
    )
    if container and not wanted:
        plan.untested.append("The container image: it is not a file that can be looked for.")
    entry = launch.program.entry
    inside = [("entry point", entry)] if entry.text.endswith(".py") else []
    inside += [("config", each.path) for each in plan.job.configs if each]
    inputs = list(_inputs(launch))
    if plan.prepares and inputs:
        plan.untested.append(
            f"Inputs that an earlier step may make: {listed(w.text for w in inputs)}."
        )
    else:
        inside += [("input", word) for word in inputs]
    unknown = []
    for role, path in {path.text: (role, path) for role, path in (*wanted, *inside)}.values():
        if find_file(path, plan.job.trace, plan.files):
            continue
        may_be_in_image = container and role != "image" and _is_absolute(path)
        if may_be_in_image or not _is_typed(path) or not (has_folder or _is_absolute(path)):
            unknown.append(path.text[:80])
        else:
            # Megatron's data paths are prefixes of `.bin` and `.idx` files.
            quoted = quote_path(path.text)
            test = f"test -e {quoted}" + (f" || test -e {quoted}.idx" if role == "input" else "")
            origin = pulled_from(plan.job, path) if role == "image" else None
            pull = f", to be pulled first from {origin.text}," if origin else ""
            yield _Check(test, f"the {role} {path.text}{pull}", rests_on_set_up=not path.known)
    if unknown:
        plan.untested.append(f"Paths that only the job or a `workdir` settles: {listed(unknown)}.")


def _inputs(launch: Launch) -> Iterator[Word]:
    flags = {word.shape.partition("=")[0] for word in launch.program.arguments}
    for flag in sorted(flag.replace("_", "-") for flag in flags if flag.startswith("--")):
        option = launch.program.option(flag)
        is_input = _INPUT.search(flag) and not _OUTPUT.search(flag)
        if is_input and option and option.value and _PATH.fullmatch(option.value.text):
            yield option.value


def _software(plan: _Plan, launch: Launch, overrides: JobSpec) -> Iterator[_Check]:
    yield from _search_paths(launch.command, _SEARCH_PATHS)
    managers = ("uv", "poetry", "pixi", "pipenv", "pdm", "hatch", "conda", "mamba", "micromamba")
    manager = next((each for each in launch.prefixes if each.name in managers), None)
    if hidden := launch.container or manager:
        plan.untested.append(f"Python, PyTorch and the launcher: they are behind {hidden.name}.")
        return
    first = launch.command.words[0]
    if not _is_typed(first):
        plan.untested.append(f"Python and PyTorch: {first.text[:80]} is known only at run time.")
        return
    program = quote_path(first.text)
    if not first.text.endswith(".py"):
        subject = f"the program {first.text}"
        yield _Check(f"command -v {program} >/dev/null", subject, "missing-program", True)
    # A launcher is a script that stands beside the Python of its environment.
    beside = f'"$(dirname -- "$(command -v {program})")/python"'
    choose = f'python={beside}; test -x "$python" || python=$(command -v python || echo python3)'
    yield _Check(f"python={program}" if first.basename.startswith("python") else choose)
    source = packaged("maple.miniapps").joinpath("probe.py").read_text(encoding="utf-8")
    yield _Check(f"probe={shlex.quote(source)}")
    framework = overrides.framework or extract_from(plan.job).spec.framework or ""
    names = [_PACKAGES[each] for each in (framework, launch.launcher) if each in _PACKAGES]
    if launch.program.is_module and _is_typed(entry := launch.program.entry) and not plan.prepares:
        names.append(entry.text.partition(".")[0])
    for name in dict.fromkeys([*names, "torch"]):
        subject = f"the Python package {name.partition('|')[0]}"
        command = f'"$python" -B -c "$probe" {shlex.quote(name)}'
        yield _Check(command, subject, "missing-package", rests_on_set_up=True)
