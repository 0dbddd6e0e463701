"""Turning a user's script into the small, short job that verifies it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from maple.clusters.placement import Placement
from maple.clusters.profile import Profile
from maple.errors import MapleError
from maple.extract.script import extract_from
from maple.job import Framework, JobSpec, Strategy, counted
from maple.launch.script import JobScript
from maple.shell.allocation import times
from maple.verify.batch import why_size_must_stay
from maple.verify.draft import FOLDER, Draft, Edit, cannot_stage, training_launches
from maple.verify.judge import Expectation
from maple.verify.miniapp import MiniApp, choose
from maple.verify.needs import DEEPSPEED_ENV
from maple.verify.program import with_miniapp, without_outputs
from maple.verify.prune import prune
from maple.verify.request import array_index, left_out_directives, place, with_directives
from maple.verify.shrink import Scale, shrink
from maple.verify.spawning import spawned_ranks
from maple.verify.staged import Level, Size, Staged
from maple.verify.watcher import is_watched, passing_watcher, watcher_export, watcher_files

MAX_NODES = 2
_SECONDS = 300
# For a real program's start, and for compiling DeepSpeed's ops.
_LONGER_SECONDS = 600
_UNWATCHED = (
    "The launch does not pass PYTHONPATH on, so Maple cannot see the ranks train, and the trial "
    "passes only if the program ends within its time."
)
_ROUTINE_FILES = ("activate", "conda.sh", "mamba.sh", ".bashrc", ".bash_profile", ".profile")


class _Method(NamedTuple):
    framework: Framework
    strategy: Strategy
    # The ranks that the program itself starts on each node of the real job.
    spawned: int | None


def stage(
    job: JobScript,
    profile: Profile,
    level: Level,
    *,
    folder: str,
    workdir: str | None,
    files: Mapping[str, str],
    overrides: JobSpec,
    stand_in: bool,
) -> Staged:
    """Pure. Raises MapleError if the script trains nothing, or no safe small run can be made."""
    draft = Draft(job.source.text, files, profile)
    job = draft.job
    _refuse_unfit(job, profile)
    spec = extract_from(job).spec
    method = _method(job, spec, files, overrides)
    scale, warnings = _scale(job, spec, method, overrides, level)
    seconds = _seconds(job, method, level, overrides)
    placement = place(job, profile, scale, seconds, overrides.queue)

    pruned = prune(draft, keep_earlier_steps=level == "trial")
    draft, outputs = without_outputs(pruned.draft, keep_profilers=level == "trial")
    draft, shrunk = shrink(draft.job, with_directives(draft, placement, scale, overrides), scale)
    ranks = _ranks_per_node(draft.job, scale, method, level)
    app = _miniapp(draft, spec, method, scale.nodes, ranks, stand_in) if level != "trial" else None
    draft = _with_settings(draft, job, level)
    warnings += [] if app or is_watched(draft) else [_UNWATCHED]
    draft = (with_miniapp(draft, app) if app else draft).settled_in(folder)
    warnings += [*pruned.warnings, *_rank_warnings(job, method, placement, app, ranks)]
    warnings += _warnings(job, spec, placement, app, overrides)
    directives = [
        f"Line {each.line}: `{job.text_at(each.span)[:80]}` ({reason})."
        for each, reason in left_out_directives(job, scale, overrides).items()
    ]
    return Staged(
        level=level,
        script=draft.text,
        files=draft.files | (app.files if app else watcher_files()),
        start_in=workdir or folder,
        miniapp=app.name if app else None,
        expectation=_expectation(placement, ranks, method, app, stand_in),
        any_strategy=method.framework == "accelerate" and not (spec.strategy or overrides.strategy),
        placement=_size(draft.job, placement, overrides),
        left_out=_few([*directives, *pruned.left_out, *outputs]),
        shrunk=[*_resized(job, scale, placement), *shrunk],
        untested=list(_untested(job, scale, placement, level)),
        warnings=_few(warnings),
    )


def _expectation(
    placement: Placement, ranks: int, method: _Method, app: MiniApp | None, stand_in: bool
) -> Expectation:
    return Expectation(
        processes=placement.nodes * ranks,
        hosts=placement.nodes,
        device=placement.node_type.device,
        cpu_may_pass=stand_in or placement.profile.scheduler == "none",
        strategy=method.strategy,
        tensor_parallel=app.tensor_parallel if app else 1,
        pipeline_parallel=app.pipeline_parallel if app else 1,
    )


def _refuse_unfit(job: JobScript, profile: Profile) -> None:
    scheduler = job.allocation.scheduler
    if job.submission:
        raise MapleError("The script only submits another job. Verify that job's script instead.")
    if job.allocation.components > 1:
        raise cannot_stage("it is a heterogeneous job")
    if job.launch is None:
        unread = [each.name for each in job.trace.unread if each.role == "script"]
        hint = f"Pass {unread[0][:80]} in `files`." if unread else "Give the script that starts it."
        raise MapleError(f"The script has no training command that Maple can see. {hint}")
    fan_out = job.launch.fan_out
    needs_cluster = scheduler or (fan_out and fan_out.name in ("srun", "ibrun", "pbsdsh"))
    if needs_cluster and (
        profile.scheduler == "none" or scheduler not in (None, profile.scheduler)
    ):
        kind = {"slurm": "Slurm", "pbs": "PBS"}.get(scheduler or "", "a cluster")
        raise MapleError(
            f"The script is written for {kind}, which {profile.id} does not have. "
            f"Port it first: Maple can move it to {profile.id}."
        )
    for span in job.trace.syntax_errors[:1]:
        raise MapleError(
            f"Line {span.line} of {span.file or 'the script'} is not valid bash. Mend it."
        )
    if job.trace.truncated:
        raise cannot_stage("it expands or loops past the reader's limit")


def _method(job: JobScript, spec: JobSpec, files: Mapping[str, str], overrides: JobSpec) -> _Method:
    framework = overrides.framework or spec.framework or "pytorch"
    strategy = overrides.strategy or spec.strategy
    if strategy is None and job.launch and job.launch.launcher == "accelerate":
        # Accelerate's own default stage.
        strategy = "zero2" if job.launch.options.has("--use-deepspeed") else None
    spawned = spawned_ranks(job, spec, framework, files, overrides)
    return _Method(framework, strategy or "ddp", spawned)


def _scale(
    job: JobScript, spec: JobSpec, method: _Method, overrides: JobSpec, level: Level
) -> tuple[Scale, list[str]]:
    nodes = spec.nodes or overrides.nodes
    if nodes is None and job.allocation.scheduler:
        raise MapleError("The script does not settle its number of nodes. Give `nodes`.")
    nodes = nodes or 1
    if nodes > 1 and job.profile and job.profile.scheduler == "none":
        raise MapleError(
            f"The script is written for {nodes} nodes, and this is one machine. "
            f"Port it first: Maple can move it to {job.profile.id}."
        )
    each = max(spec.gpus_per_node or overrides.gpus_per_node or 1, method.spawned or 1)
    scale = Scale(
        nodes,
        each,
        min(nodes, overrides.nodes or MAX_NODES, MAX_NODES if level == "miniapp" else nodes),
        min(each, overrides.gpus_per_node or each),
    )
    must_check = level == "trial" and scale.changes
    if must_check and (reason := why_size_must_stay(job, spec, scale.nodes * scale.per_node)):
        return Scale(nodes, each, nodes, each), [f"The trial keeps the job's size: {reason}."]
    return scale, []


def _seconds(job: JobScript, method: _Method, level: Level, overrides: JobSpec) -> int:
    is_slow = level == "trial" or method.framework == "deepspeed" or "zero" in method.strategy
    seconds = _LONGER_SECONDS if is_slow else _SECONDS
    if level == "trial":
        seconds = min(seconds, job.allocation.walltime_seconds or seconds)
    return overrides.walltime_seconds or seconds


def _ranks_per_node(job: JobScript, scale: Scale, method: _Method, level: Level) -> int:
    """One for each GPU, unless the launch plainly means to start fewer."""
    if method.spawned:
        # How many a real program starts is its own affair, so a trial demands only one.
        return 1 if level == "trial" else scale.apply("per_node", method.spawned)
    launch, layout = job.copies[0], job.layout
    started = times(layout.tasks_per_node, layout.workers_per_task) or scale.per_node
    # Accelerate's count is a total, so a low one is far more often a mistake than a choice.
    is_total = launch.launcher == "accelerate" and scale.nodes > 1
    spawns = method.framework == "lightning" and launch.launcher == "direct"
    return scale.per_node if is_total or spawns else min(started, scale.per_node)


def _miniapp(
    draft: Draft, spec: JobSpec, method: _Method, nodes: int, ranks: int, stand_in: bool
) -> MiniApp:
    launch, config = draft.launch, draft.job.configs.deepspeed
    tensor, pipeline = spec.tensor_parallel, spec.pipeline_parallel
    if nodes * ranks % ((tensor or 1) * (pipeline or 1)):
        # Degrees that do not fit the real job either are kept, for `choose` to refuse.
        world = (spec.nodes or 1) * (spec.gpus_per_node or 1)
        if world % ((tensor or 1) * (pipeline or 1)) == 0:
            tensor = pipeline = None
    path = config.path.text if config else ""
    return choose(
        method.framework,
        method.strategy,
        nodes=nodes,
        ranks_per_node=ranks,
        tensor_parallel=tensor,
        pipeline_parallel=pipeline,
        ranks_from_scheduler=launch.launcher == "direct" and "RANK" not in launch.command.env,
        spawns=bool(method.spawned) and ranks > 1,
        stand_in=stand_in,
        deepspeed_config=path if re.fullmatch(r"[\w./${}@+-]+", path) else None,
    )


def _with_settings(draft: Draft, original: JobScript, level: Level) -> Draft:
    """With what the run needs in its environment, set after the script's own settings."""
    launch = draft.launch
    lines = ["export NCCL_DEBUG=INFO PYTHONUNBUFFERED=1"]
    if launch.fan_out and launch.fan_out.name == "srun":
        # A site or a start-up file may set this, which the script then does not show.
        said = 'echo "srun takes SLURM_EXPORT_ENV=$SLURM_EXPORT_ENV"'
        lines.append(f'[ "${{SLURM_EXPORT_ENV:-ALL}}" = ALL ] || {said}')
    lines.append(watcher_export(draft) if level == "trial" else "unset NCCL_DEBUG_FILE")
    if f"{FOLDER}/{DEEPSPEED_ENV}" in draft.job.trace.written:
        lines.append(f"export DS_ENV_FILE={FOLDER}/{DEEPSPEED_ENV}")
    if launch.container and launch.container.name in ("apptainer", "singularity"):
        name = f"{launch.container.name.upper()}_BIND"
        lines.append(f'export {name}={FOLDER}"${{{name}:+,${name}}}"')
    first = min(each.command.statement for each in training_launches(draft.job))
    # The opening line also keeps a directive that followed a command from coming into force.
    opening = [": Staged by Maple for a verification", *array_index(original)]
    draft = _through_podman(draft, level).with_lines(first, lines).with_lines(0, opening)
    return passing_watcher(draft) if level == "trial" else draft


def _through_podman(draft: Draft, level: Level) -> Draft:
    """Podman passes on only the variables and folders that it is told of."""
    container = draft.launch.container
    words = container.words if container and container.name.startswith("podman") else ()
    verb = next((word.place for word in words if word.shape in ("run", "shared-run")), None)
    if verb is None:
        return draft
    names = ["NCCL_DEBUG", "PYTHONUNBUFFERED", *(["PYTHONPATH"] if level == "trial" else [])]
    passed = "".join(f" -e {name}" for name in names)
    return draft.edited([Edit(verb._replace(start=verb.end), f"{passed} -v {FOLDER}:{FOLDER}")])


def _size(job: JobScript, placement: Placement, overrides: JobSpec) -> Size:
    if not (job.queue or overrides.queue) and job.queue_name:
        summary = f"{str(placement).rpartition(' in ')[0]} in {job.queue_name}"
    else:
        summary = str(placement)
    return Size(
        nodes=placement.nodes,
        gpus_per_node=placement.gpus_per_node,
        tasks_per_node=job.allocation.tasks_per_node,
        cpus_per_task=job.allocation.cpus_per_task,
        queue=job.queue_name,
        seconds=placement.walltime_seconds or 0,
        cost=placement.cost,
        summary=summary,
    )


def _resized(job: JobScript, scale: Scale, placement: Placement) -> Iterator[str]:
    if scale.changes:
        old = f"{counted(scale.old_nodes, 'node')} x {counted(scale.old_per_node, 'GPU')}"
        yield f"{old} became {counted(scale.nodes, 'node')} x {counted(scale.per_node, 'GPU')}."
    if job.queue and job.queue_name != placement.queue_name:
        yield f"The queue {job.queue_name} became {placement.queue_name}."


def _untested(job: JobScript, scale: Scale, placement: Placement, level: Level) -> Iterator[str]:
    if scale.changes:
        yield f"The full size of {counted(scale.old_nodes * scale.old_per_node, 'GPU')}."
    if job.queue and job.queue_name != placement.queue_name:
        yield f"Whether the {job.queue_name} queue takes the real job."
    if level == "miniapp":
        yield "Your own program, with its arguments, data and memory use."
        yield "Mixed precision: the mini-app computes in 32 bits."
    else:
        yield "What happens after the first minutes, such as evaluation and checkpoints."


def _rank_warnings(
    job: JobScript, method: _Method, placement: Placement, app: MiniApp | None, ranks: int
) -> Iterator[str]:
    gpus = counted(placement.gpus_per_node, "GPU")
    if app is None:
        yield "A trial runs your program and earlier steps, and writes where the real job does."
        if method.spawned:
            yield f"The launch starts one Python on each node; your program must use its {gpus}."
            return
    elif "spawn" in app.arguments:
        yield (
            f"The launch starts one Python on each node, so the mini-app starts {ranks} ranks "
            "there itself. Your program uses those GPUs only if it does the same, as with mp.spawn."
        )
    elif "--ranks-from" in app.arguments and job.copies[0].fan_out:
        yield (
            "The script sets no RANK, so the mini-app takes its rank from the scheduler or MPI. "
            "Your program works only if it does the same."
        )
    if ranks < placement.gpus_per_node:
        yield f"The launch starts {counted(ranks, 'rank')} on each node of {gpus}."


def _warnings(
    job: JobScript, spec: JobSpec, placement: Placement, app: MiniApp | None, overrides: JobSpec
) -> Iterator[str]:
    if app and not (spec.strategy or overrides.strategy or app.name.startswith("accelerate")):
        yield f"The script shows no strategy, so the mini-app is {app.name}; `strategy` changes it."
    unseen = [each.name for each in job.trace.unread if each.role != "config"]
    if app and (unseen := [name for name in unseen if not name.endswith(_ROUTINE_FILES)]):
        yield f"Not read, so any that the launch uses run whole: {', '.join(unseen[:6])[:300]}."
    if job.queue_name and not job.queue and not overrides.queue:
        yield f"Maple does not know the queue {job.queue_name}; the cost is an estimate."
    elif job.queue and spec.nodes:
        real = replace(placement, queue_name=job.queue_name, nodes=spec.nodes)
        if limit := replace(real, walltime_seconds=spec.walltime_seconds).broken_limit:
            yield f"The real job breaks a limit that this run does not: {limit}."


def _few(sentences: list[str], limit: int = 40) -> list[str]:
    more = len(sentences) - limit
    return sentences if more <= 0 else [*sentences[:limit], f"And {more} more."]
