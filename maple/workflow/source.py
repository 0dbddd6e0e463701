"""Completing a job from its training code. What the user states wins over what the code shows."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from maple.clusters.profile import Profile
from maple.errors import suggest
from maple.extract.script.training import training_fields
from maple.extract.source import Code, read_launched, read_source
from maple.job import Extraction, JobSpec, Launcher, Question
from maple.launch.script import JobScript
from maple.templates.plan import Habits
from maple.workflow.complete import Description
from maple.workflow.workspace import Workspace

_TRAINS = re.compile(r"\.backward\(|\btrainer\.(train|fit)\(|\bpretrain\(|LightningCLI\(")
_STARTS = re.compile(r"(?m)^(if __name__|for |while |[\w.]+\(.*\)$)")
_MAX_SEARCHED = 500
_ORIGINS = {
    "torchrun": "torchrun's variables",
    "slurm": "Slurm's variables",
    "mpi": "MPI",
    "spawn": "its own spawn",
    "argument": "an argument",
}
_READ = "Read from "
_ASKS_OF_CODE = re.compile(
    r"(DDP|FSDP|The \w+ strategy) is up to your code|Your code must use|\w+ applies only if"
)


def informed(
    stated: Extraction, files: Mapping[str, str], workspace: Workspace
) -> tuple[Extraction, Habits]:
    """A request with the framework, strategy and launcher that its code calls for."""
    stated = stated if stated.spec.entrypoint else _with_entry(stated, files)
    spec = stated.spec
    code = read_source(files, spec.entrypoint, spec.arguments) if spec.entrypoint else None
    if not code:
        return replace(stated, notes=(*stated.notes, *_not_found(spec, files))), Habits()
    notes = [summary(code), *_on_the_path(spec, code)]
    taken: dict[str, Any] = {}
    if code.framework and not spec.framework and _can_do(code, spec):
        taken["framework"] = code.framework
    elif code.framework not in (None, spec.framework) and spec.framework:
        notes.append(f"The job keeps {spec.framework}, though the code uses {code.framework}.")
    is_split = spec.tensor_parallel or spec.pipeline_parallel
    is_own = (spec.framework or taken.get("framework")) == code.framework
    if code.strategy not in (None, "none") and is_own and not spec.strategy and not is_split:
        taken["strategy"] = code.strategy
    launcher, reason = _launcher(code, workspace.catalogue.find(spec.cluster or ""))
    if launcher and not spec.launcher and launcher in stated.refused.get("launcher", ()):
        notes.append(f"Warning: the code needs launcher {launcher}, which the request rules out.")
    elif launcher and not spec.launcher:
        taken["launcher"] = launcher
        notes.append(reason)
    notes += [
        f"Warning: the request rules out {value}, but the code uses it, so the job does too."
        for field, value in taken.items()
        if value in stated.refused.get(field, ())
    ]
    if taken:
        notes.append(f"Taken from the code: {', '.join(f'{k} {v}' for k, v in taken.items())}.")
    spec = spec.replace(**taken)
    option = code.ranks.local_rank_option
    habits = Habits(
        spawns=code.starts_own_ranks and spec.launcher == "direct",
        local_rank_option=option.text if option else None,
        configures_itself=code.strategy == spec.strategy and not code.strategy_is_default,
    )
    return replace(stated, spec=spec, notes=(*stated.notes, *notes)), habits


def corrections(
    script: JobScript,
    files: Mapping[str, str],
    overrides: Mapping[str, Any],
    for_port: bool = False,
) -> tuple[dict[str, Any], list[str]]:
    """The fields that a script only hints at and its code settles, with notes."""
    if not script.launch or not (code := read_launched(script, files)):
        return {}, []
    shown, fields = training_fields(script, script.launch), dict[str, Any]()
    if code.framework and "framework" not in script.comment:
        fields["framework"] = code.framework
        is_open = code.strategy_is_default and (shown["strategy"] or script.configs.accelerate)
        if code.strategy not in (None, "none") and not is_open:
            fields["strategy"] = code.strategy
    # A port keeps the user's launcher and configs, and would add Accelerate's settings to them.
    if for_port and code.framework == "accelerate" and script.launch.launcher != "accelerate":
        fields.pop("framework", None)
    if overrides.keys() & {"framework", "strategy"}:
        fields = {}
    is_nested = script.launch.launcher != "direct"
    notes = [summary(code)]
    if for_port and is_nested and "launcher" not in overrides and _needs_a_task_per_rank(code):
        fields["launcher"] = "direct"
        notes.append(_launcher(code, None)[1])
    return fields, notes


def _can_do(code: Code, spec: JobSpec) -> bool:
    """Plain PyTorch has no ZeRO, so a request for it keeps the framework that it implies."""
    return code.framework != "pytorch" or not (spec.strategy or "").startswith("zero")


def _needs_a_task_per_rank(code: Code) -> bool:
    sources = set(code.ranks.sources)
    return bool(sources) and sources <= {"slurm", "mpi"}


def _launcher(code: Code, profile: Profile | None) -> tuple[Launcher | None, str]:
    """The launcher that the code needs, and why; None if it can work with the usual one."""
    sources = code.ranks.sources
    if code.starts_own_ranks:
        return "direct", "The code spreads itself over a node's GPUs, so each node runs one Python."
    if profile and profile.scheduler == "none":
        own = None
    elif _needs_a_task_per_rank(code):
        own = next(iter(sources.values()))
    else:
        # Under srun and torchrun together, such code may take the node's rank for its own.
        own = sources.get("slurm") if code.framework == "pytorch" else None
        own = own if profile and profile.launch.fan_out == "srun" else None
    if own:
        return (
            "direct",
            f"{own.place} takes its rank from {own.text}, so each GPU gets its own task.",
        )
    if option := code.ranks.local_rank_option:
        return (
            "torchrun",
            f"{option.place} picks its GPU by {option.text}, so torchrun passes that.",
        )
    return None, ""


def summary(code: Code) -> str:
    """What was read, in one note; what could not be told is named as unknown."""
    sources, work, saved = code.rank_sources, code.workload, code.checkpoints
    strategy = (
        "no distributed set-up"
        if code.strategy == "none"
        else f"strategy {code.strategy or 'unknown'}"
    )
    strategy += " unless a setting that was not seen changes it" * code.strategy_is_assumed
    parts = [f"framework {code.framework or 'unknown'}", strategy]
    if sources != ():
        origins = " or ".join(_ORIGINS[each] for each in sources or ())
        parts.append(f"rank from {origins or 'an unknown source'}")
    facts = {
        "backend": " or ".join(each.text for each in code.hardware.backends),
        "device": " or ".join(each.text for each in code.hardware.devices),
        "model": (work.model or "")[:100],
        "batch size": work.batch_size,
        "steps": work.steps,
        "epochs": None if work.steps else work.epochs,
        "checkpoints in": (saved.folder or "")[:100],
    }
    parts += [f"{name} {value}" for name, value in facts.items() if value]
    if saved.resumes_itself:
        parts.append("resumes by itself")
    elif saved.resume_option:
        parts.append(f"resumes with {saved.resume_option[:60]}")
    return f"{_READ}{code.entry}, not run: {', '.join(parts)}."


def without_what_code_answers(advice: list[str], description: Description) -> list[str]:
    """Once the strategy was read from the code, a rule speaks where the code lacks it."""
    was_read = any(
        note.startswith(_READ) and "strategy unknown" not in note for note in description.notes
    )
    return [note for note in advice if not (was_read and _ASKS_OF_CODE.match(note))]


def _python_files(files: Mapping[str, str]) -> list[str]:
    return list(islice((name for name in files if name.endswith(".py")), _MAX_SEARCHED))


def _with_entry(stated: Extraction, files: Mapping[str, str]) -> Extraction:
    if any(question.field == "entrypoint" for question in stated.missing):
        return stated
    texts = {name: files.get(name, "") for name in _python_files(files)}
    found = [name for name, text in texts.items() if _TRAINS.search(text) and _STARTS.search(text)]
    if len(found) == 1 and len(texts) < _MAX_SEARCHED:
        spec = stated.spec.replace(entrypoint=JobSpec.parse({"entrypoint": found[0]}).entrypoint)
        note = f"No program was named; {found[0]} is the only one in the source that trains."
        return replace(stated, spec=spec, notes=(*stated.notes, note))
    if not found:
        return stated
    listed = ", ".join(name[:80] for name in found[:8])
    question = Question(
        field="entrypoint", question=f"Which file does the training? These may: {listed}."
    )
    return replace(stated, missing=(*stated.missing, question))


def _not_found(spec: JobSpec, files: Mapping[str, str]) -> Iterator[str]:
    if spec.entrypoint and (names := _python_files(files)):
        entry, hint = spec.entrypoint, suggest(spec.entrypoint, names)[:300]
        yield f"Warning: {entry} is not among the source files, so none was read. {hint}"


def _on_the_path(spec: JobSpec, code: Code) -> Iterator[str]:
    if not spec.runs_module and code.entry.endswith(f"/{spec.entrypoint}") and not spec.workdir:
        yield (
            f"Warning: the source has no {spec.entrypoint} at its top, so {code.entry} was read. "
            "Name that as the entry point, or run the job from its folder."
        )
