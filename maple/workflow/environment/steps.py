"""Building an environment as the steps of a set-up run, and what follows from their ends."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from maple.errors import MapleError
from maple.job import JobSpec, counted
from maple.remote.files import remove_folder
from maple.shell.quoting import quote_path
from maple.workflow.environment import scripts
from maple.workflow.environment.project import read_project
from maple.workflow.environment.recipe import Build, build_of, notes_on
from maple.workflow.environment.target import Target, home_of_environments, target_of
from maple.workflow.runs.record import Result, Step
from maple.workflow.runs.setup import StepContext
from maple.workflow.settings import save_cluster_settings
from maple.workflow.workspace import Workspace

_BUILD_SECONDS = 3600
_REPORT = re.compile(r"(?m)^MAPLE-ENV (.*)$")
_USED = {"cluster", "account", "queue", "gpu_type", "walltime_seconds", "modules", "env", "workdir"}


@dataclass(frozen=True)
class Setup:
    steps: list[Step]
    notes: list[str]
    target: Target
    build: Build | None = None


def plan_environment(
    workspace: Workspace,
    cluster: str,
    project: Path,
    workdir: str | None,
    overrides: Mapping[str, Any] | None = None,
    *,
    wheels: str | None = None,
    own_torch: bool = False,
    extras: Sequence[str] = (),
    added: Sequence[str] = (),
    name: str | None = None,
    folder: str | None = None,
    on_compute: bool | None = None,
    prove: bool = True,
    submits: bool = True,
) -> Setup:
    """Dials nothing. `workdir` is the project's copy on the cluster. Raises MapleError.

    Unless Maple itself `submits` the steps, their jobs may do without an account.
    """
    spec = JobSpec.parse(overrides or {})
    target, wanted = target_of(workspace, cluster, spec), read_project(project, extras, added)
    if wheels:
        JobSpec.parse({"workdir": wheels})
        found = re.sub(r"\$(\w+)", r"${\1}", re.sub(r"^~(?=/|$)", "$HOME", wheels))
        is_relative = not found.startswith(("/", "$"))
        wanted.options += [("--no-index", ""), ("--find-links", "./" * is_relative + found)]
        wanted.needs_workdir |= is_relative
    if wanted.needs_workdir and not workdir:
        raise MapleError(
            f"Some packages are files of the project, and Maple knows of no copy of {wanted.root} "
            f"on {target.profile.name}. Run `maple push` first, or give its `workdir`."
        )
    home = home_of_environments(workspace, target, folder)
    build = build_of(target, wanted, home, name, own_torch, on_compute)
    steps = _steps(build, spec.walltime_seconds or _BUILD_SECONDS, prove)
    notes = list(notes_on(build))
    if not target.plan.spec.account and any(step.on == "batch" for step in steps):
        job = f"a job on {target.profile.name}"
        if submits:
            raise MapleError(f"This takes {job}. Give the `account` to charge.")
        notes.append(
            f"Warning: the script submits {job}, and names no account for it. "
            "Give `account` unless you have a default one there."
        )
    if unused := sorted(spec.stated().keys() - _USED):
        notes.append(f"These overrides have no bearing on the environment: {', '.join(unused)}.")
    return Setup(steps, notes, target, build)


def _steps(build: Build, seconds: int, prove: bool) -> list[Step]:
    target = build.target
    batch = target.lasting(seconds) if build.on_compute else None
    is_local = target.profile.scheduler == "none"
    proves_at_once = bool(batch) or is_local
    data = {
        "folder": scripts.build_folder(build),
        "overruled": build.installation.overruled.get("torch"),
        "stand_in": target.stand_in,
    }
    what = "with a PyTorch of its own" if build.own_torch else "on top of the centre's PyTorch"
    where = f"in a job of {batch.placement}" if batch else "here" if is_local else "on a login node"
    steps = [
        Step(
            title="Build the environment",
            says=f"Build {build.path} {what}, from {build.wanted.origin or 'the named packages'}, "
            f"{where}; this runs the packages' own code.",
            script=scripts.build_script(build, batch, proves_at_once),
            files=scripts.pip_files(build) | scripts.tool_file(),
            on="batch" if batch else "login",
            seconds=seconds,
            after=f"{__name__}:judge",
            data=data,
        )
    ]
    if prove and not proves_at_once:
        proof = Step(
            title="Prove the environment",
            says=f"Prove that PyTorch computes on the GPUs, in a job of {target.plan.placement}.",
            script=scripts.proof_script(build),
            files=scripts.tool_file(),
            on="batch",
            after=f"{__name__}:judge",
            data=data,
        )
        steps.append(proof)
    switch = Step(
        title="Use the environment",
        says="If all went well, have later scripts use it.",
        script=scripts.switch_script(build),
        seconds=300,
        after=f"{__name__}:adopt",
        data={"setting": build.setting, "path": build.path, "modules": build.modules},
    )
    return [*steps, switch]


def judge(context: StepContext, result: Result, log: str) -> Result:
    """Says what a build or its proof showed, and discards a build that failed."""
    reports = _REPORT.findall(log)
    if result.outcome == "passed" and not reports:
        raise MapleError("The script ended without PyTorch's report. Read the log, and try again.")
    if result.outcome != "passed":
        _discard(context)
        result.warnings.append("The environment that your scripts use is as it was.")
        return result
    head, _, device = reports[-1].partition(" name=")
    facts = dict(pair.partition("=")[::2] for pair in head.split())
    result.software = {key: facts.get(key, "") for key in ("torch", "build", "python", "machine")}
    version, wanted = facts.get("torch", ""), context.data["overruled"]
    with suppress(InvalidVersion):
        if wanted and not SpecifierSet(wanted).contains(Version(version).public, prereleases=True):
            warning = (
                f"Warning: the project asks for torch{wanted}, and gets the centre's {version}."
            )
            result.warnings += [] if context.state.get("warned_of_torch") else [warning]
            context.state["warned_of_torch"] = True
    if "devices" not in facts:
        result.checked.append(f"PyTorch {version} imports on the login node.")
        return result
    count = int(facts["devices"])
    devices = f"{counted(count, 'device')} ({device.strip()})" if count else "the CPU"
    result.checked.append(f"PyTorch {version} computed on {devices} of {facts['host']}.")
    if not count and context.data["stand_in"]:
        result.warnings.append("Warning: this stand-in has no GPUs, so none was proved to work.")
    context.state["environment_proved"] = True
    return result


def adopt(context: StepContext, result: Result, log: str) -> Result:
    if result.outcome != "passed":
        return result
    path, modules, profile = context.data["path"], context.data["modules"], context.profile
    values = {context.data["setting"]: path, "modules": modules}
    forget = ["modules"] if modules is None else []
    saved = save_cluster_settings(profile.id, values, forget, context.workspace)
    result.summary = f"The environment {path} is built, and scripts for {profile.name} now use it."
    if saved.changes:
        result.warnings.append(f"In {saved.file}: {' '.join(saved.changes)}")
    else:
        result.warnings.append(
            f"Earlier builds are kept in {path.rpartition('/')[0]}/.builds, for jobs that still "
            "run in them. Delete those that you no longer need."
        )
    if not context.state.get("environment_proved"):
        result.summary += " It is not proved: a login node cannot show that PyTorch sees the GPUs."
        result.untested.append("Whether PyTorch sees the GPUs. `maple verify` tests that in a job.")
    return result


def _discard(context: StepContext) -> None:
    script = (
        f"set -u; MAPLE_RUN_ID={context.run_id}; printf %s {quote_path(context.data['folder'])}"
    )
    found = context.connection.run(script)
    if not found.status:
        remove_folder(context.connection, found.stdout)
