"""Downloading Hugging Face models on a login node, into the cache that jobs read."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from maple.errors import MapleError
from maple.job import JobSpec, counted
from maple.shell.quoting import quote_path
from maple.store.config_file import edit_config
from maple.templates.containers import container_words
from maple.templates.environment import exports, setup_lines
from maple.templates.plan import Plan
from maple.verify.supplies import MODEL_NAME, probe_source, reports_in, size_in_words
from maple.workflow.environment.scripts import variable_checks
from maple.workflow.environment.steps import Setup
from maple.workflow.environment.target import Target, target_of
from maple.workflow.runs.record import Result, Step
from maple.workflow.runs.setup import StepContext
from maple.workflow.workspace import Workspace

_SECONDS = 6 * 3600
_MAX_MODELS = 20
_TOKEN = re.compile(r"hf_[A-Za-z0-9]{20,}")
_PAGE = re.compile(r"^(https?://)?(huggingface|hf)\.co/|^hf://")
# A script that a caller's `overrides` pointed elsewhere would send the token there.
_OWN_SETTINGS = ("account", "workdir", "gpu_type", "queue", "walltime_seconds")


def plan_downloads(
    workspace: Workspace,
    cluster: str,
    models: Sequence[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    after: Setup | None = None,
    offline: bool | None = None,
) -> Setup:
    """Dials nothing. `after` is an environment that the same run builds. Raises MapleError."""
    names = list(dict.fromkeys(map(_model_name, models)))
    if not 0 < len(names) <= _MAX_MODELS:
        raise MapleError(f"Name between 1 and {_MAX_MODELS} models, such as openai-community/gpt2.")
    given = JobSpec.parse(overrides or {})
    spec = JobSpec(**{name: getattr(given, name) for name in _OWN_SETTINGS})
    target = target_of(workspace, cluster, spec)
    profile, settings = target.profile, workspace.config.for_cluster(target.profile.id)
    has_own_cache = {"HF_HOME", "HF_HUB_CACHE"} & settings.env.keys()
    if profile.scratch and not target.cache and not has_own_cache:
        raise MapleError(f"{profile.name}'s folders are named after your account. Give `account`.")
    if after and after.build:
        plan = after.build.job_in(target.plan, after.build.path)
    else:
        python = {"venv": settings.venv, "conda_env": settings.conda_env}
        plan = replace(target.plan, spec=target.plan.spec.replace(**python))
    offline = not profile.is_online if offline is None else offline
    later = "read them offline" if offline else "find them in their cache"
    step = Step(
        title="Download models",
        says=f"Download {', '.join(names)} from the Hugging Face Hub"
        f"{' on a login node' * bool(profile.queues)}, with the token that is stored there if "
        f"there is one, and have later jobs {later}.",
        script=_script(target, plan, names),
        files={"supplies.py": probe_source()},
        seconds=spec.walltime_seconds or _SECONDS,
        after=f"{__name__}:adopt",
        data={"offline": offline},
    )
    purged = profile.scratch_policy and not has_own_cache
    notes = [f"The cache is in {profile.name}'s scratch space: {profile.scratch_policy}."]
    notes = notes if purged else []
    if not after and (unused := sorted(given.stated().keys() - {"cluster", *_OWN_SETTINGS})):
        notes.append(f"These overrides have no bearing on the download: {', '.join(unused)}.")
    return Setup([step], notes, target)


def adopt(context: StepContext, result: Result, log: str) -> Result:
    reports, cluster = reports_in(log), context.profile.id
    for each in reports:
        extra = f", without {counted(each['left_out'], 'file')} of other formats"
        size = size_in_words(each["bytes"]) + extra * bool(each["left_out"])
        result.checked.append(f"{each['model']} is in {each['cache']} ({size}).")
    if result.outcome != "passed":
        result.warnings.append("Whole files are kept, so the same command goes on from there.")
        return result
    if not reports:
        raise MapleError("The download ended without its report. Read the log, and try again.")
    cache, offline = (
        JobSpec.parse({"workdir": reports[0]["cache"]}).workdir,
        context.data["offline"],
    )
    values = {"HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": "1" if offline else None}
    path = context.workspace.home.config_file
    edit_config(path, {("clusters", cluster, "env", name): values[name] for name in values})
    result.summary = f"Downloaded {counted(len(reports), 'model')} to {cache}."
    if offline:
        result.warnings.append(
            "Scripts that Maple writes from now on set HF_HUB_OFFLINE=1, so they fetch no other "
            f"model or dataset. To undo that, remove it under [clusters.{cluster}.env] in {path}."
        )
    return result


def _model_name(text: str) -> str:
    if _TOKEN.search(text):
        raise MapleError(
            "That holds a Hugging Face token, which Maple never takes. Revoke it, and store a new "
            "one on the cluster with `hf auth login`."
        )
    name = _PAGE.sub("", text.strip()).rstrip("/").replace("/tree/", "@", 1)
    model, at, revision = name.partition("@")
    is_revision = not at or re.fullmatch(r"\w[\w./-]{0,99}", revision, re.ASCII)
    if not (MODEL_NAME.fullmatch(model) and is_revision) or ".." in name or "--" in model:
        raise MapleError(f"{text[:80]!r} is no model's name. Write org/name or org/name@revision.")
    return name


def _script(target: Target, plan: Plan, names: list[str]) -> str:
    python = " ".join([*container_words(plan), "python3"])
    if plan.image and plan.spec.venv:
        python = python.removesuffix("python3") + quote_path(f"{plan.spec.venv}/bin/python")
    cache = target.cache or "~/.cache"
    tools = f"{cache}/maple/hub-client"
    lines = [
        plan.profile.shebang,
        *setup_lines(plan),
        *variable_checks(cache),
        *exports(plan.spec.env),
        "# The library reads the token from this file, so it is in no command and no log.",
        'export HF_TOKEN_PATH="${HF_TOKEN_PATH:-${HF_HOME:-$HOME/.cache/huggingface}/token}"',
        f'[ -n "$HF_HOME" ] || export HF_HOME={quote_path(f"{cache}/huggingface")}',
        "export HF_HUB_OFFLINE=0 TRANSFORMERS_OFFLINE=0 HF_HUB_DISABLE_PROGRESS_BARS=1",
        "# A login node limits threads, and HF_DEBUG would print requests.",
        "export TOKIO_WORKER_THREADS=4 RAYON_NUM_THREADS=4 HF_DEBUG=0",
        f"if ! {python} -c 'import huggingface_hub' 2>/dev/null; then",
        f"    tools={quote_path(tools)}",
        f'    {python} -m pip install --no-cache-dir -U --target "$tools" huggingface_hub ||',
        "        exit",
        '    export PYTHONPATH="$tools" SINGULARITYENV_PYTHONPATH="$tools"',
        "fi",
        f'{python} "$MAPLE_RUN_FOLDER/supplies.py" download {shlex.join(names)}',
    ]
    return "\n".join(lines) + "\n"
