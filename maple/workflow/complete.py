"""Filling in a job from the config, the profile and the defaults, and asking for the rest."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, GetPydanticSchema
from pydantic.json_schema import SkipJsonSchema

from maple.clusters.chain import chain_offer
from maple.clusters.fit import Misfit, size_problem
from maple.clusters.placement import Placement
from maple.clusters.profile import Profile
from maple.config import ClusterSettings
from maple.job import ANY, Extraction, JobSpec, Question, Refusals, counted
from maple.templates.directives import job_name
from maple.templates.plan import Habits, Plan
from maple.templates.recipes import Template, settle_recipe
from maple.workflow.avoid import fit_avoiding, rules_out
from maple.workflow.learnt import TaughtPlan, learnt_for, with_learnt_launcher
from maple.workflow.projects.pushes import pushed_notes, pushed_workdir
from maple.workflow.results import Described
from maple.workflow.workspace import Workspace

# InstanceOf would still build one for all that a plan holds.
_NO_SCHEMA = GetPydanticSchema(lambda _, handler: handler(Any))


class Description(Described):
    # Set when nothing is missing from a job that was completed.
    plan: Annotated[Plan | None, _NO_SCHEMA, SkipJsonSchema()] = Field(
        default=None, exclude=True, repr=False
    )


def complete_job(
    stated: Extraction, workspace: Workspace, habits: Habits | None = None
) -> Description:
    """Every default that is filled in is listed in the notes."""
    missing, notes = required_questions(stated, workspace), list(stated.notes)
    spec, refused = stated.spec, stated.refused
    profile = workspace.catalogue.find(spec.cluster) if spec.cluster else None
    placement = None
    if profile:
        settings = _still_wanted(workspace.config.for_cluster(profile.id), profile, refused)
        if not spec.workdir:
            spec = spec.replace(workdir=pushed_workdir(workspace, profile.id, spec.entrypoint))
            notes += pushed_notes(workspace, profile.id, spec.workdir)
        spec = _with_settings(spec.replace(cluster=profile.id), settings, notes)
        spec = _with_wanted_runtime(spec, profile, refused, missing)
        if not any(question.field == "nodes" for question in missing):
            fit = fit_avoiding(spec, profile, refused)
            if question := _question_on_fit(spec, fit):
                missing.insert(0, question)
            elif isinstance(fit, Placement):
                placement = fit
                notes += [*fit.notes, *_backend_notes(spec, fit)]
                # A model's name may also stand for a size of it that was ruled out.
                spec = _placed(spec.replace(gpu_type=None) if "gpu_type" in refused else spec, fit)
    spec, recipe_notes = settle_recipe(
        spec if placement else _with_implied_size(spec), profile, refused.get("launcher", ())
    )
    if placement and not stated.spec.launcher and "launcher" not in refused:
        spec = with_learnt_launcher(spec, placement, workspace, recipe_notes)
    if placement and placement.world_size > 1:
        missing += _questions_on_recipe(stated, spec)
    if spec.entrypoint and not spec.job_name:
        spec = spec.replace(job_name=job_name(spec))
        recipe_notes.append(f"The job is named {spec.job_name}, after its entry point.")
    plan = (
        _plan(spec, placement, workspace, habits or Habits()) if placement and not missing else None
    )
    if plan and plan.image and not spec.container and ANY in refused.get("container", ()):
        notes.append(
            f"Warning: the PyTorch of {plan.profile.name} is itself a container. "
            "To run without one, give a conda_env."
        )
    return Description(spec=spec, missing=missing, notes=[*notes, *recipe_notes], plan=plan)


def required_questions(stated: Extraction, workspace: Workspace) -> list[Question]:
    """One question each for a cluster, size or entry point that is absent or unclear."""
    spec, catalogue = stated.spec, workspace.catalogue
    questions = {question.field: question.question for question in stated.missing}
    if not spec.cluster or not catalogue.find(spec.cluster):
        unknown = f"There is no profile for {spec.cluster}. " if spec.cluster else ""
        questions.setdefault("cluster", f"{unknown}Which cluster? Known: {', '.join(catalogue)}.")
    if problem := size_problem(_on_one_machine(spec, catalogue.find(spec.cluster or ""))):
        questions.setdefault("nodes", problem)
    if not spec.entrypoint:
        questions.setdefault("entrypoint", "Which Python file or module does the training?")
    return [Question(field=field, question=question) for field, question in questions.items()]


def _on_one_machine(spec: JobSpec, profile: Profile | None) -> JobSpec:
    if profile and profile.scheduler == "none" and spec.gpus_per_node and not spec.total_gpus:
        return spec.replace(nodes=spec.nodes or 1)
    return spec


def _still_wanted(
    settings: ClusterSettings, profile: Profile, refused: Refusals
) -> ClusterSettings:
    unwanted = [
        field
        for field in refused.keys() & {"account", "queue", "conda_env", "venv", "container"}
        if (value := getattr(settings, field)) and rules_out(refused, field, value, profile)
    ]
    return settings.model_copy(update=dict.fromkeys(unwanted)) if unwanted else settings


def _with_wanted_runtime(
    spec: JobSpec, profile: Profile, refused: Refusals, missing: list[Question]
) -> JobSpec:
    if spec.container and not spec.container_runtime and "container_runtime" in refused:
        offered = dict.fromkeys(each.family for each in profile.containers.offered)
        if wanted := [name for name in offered if name not in refused["container_runtime"]]:
            return spec.replace(container_runtime=wanted[0])
        if offered:
            question = (
                f"The request rules out every container runtime of {profile.name}: "
                f"{', '.join(offered)}. Which should run the image?"
            )
            missing.append(Question(field="container_runtime", question=question))
    return spec


def _questions_on_recipe(stated: Extraction, settled: JobSpec) -> Iterator[Question]:
    for field in ("strategy", "launcher"):
        value = getattr(settled, field)
        if not getattr(stated.spec, field) and value in stated.refused.get(field, ()):
            question = f"The request rules out {value}, the default here. Which {field} instead?"
            yield Question(field=field, question=question)


def _with_settings(spec: JobSpec, settings: ClusterSettings, notes: list[str]) -> JobSpec:
    fields = ["account", "queue", "workdir"]
    if not (spec.conda_env or spec.venv or spec.container):
        fields += ["conda_env", "venv", "container"]
    saved = {
        field: value
        for field in fields
        if (value := getattr(settings, field)) and not getattr(spec, field)
    }
    taken = [f"{field} {value}" for field, value in saved.items()]
    variables = {name: value for name, value in settings.env.items() if name not in spec.env}
    steps = [step for step in settings.before if step not in spec.before]
    taken += [*variables, *([counted(len(steps), "set-up line")] if steps else [])]
    if settings.modules is not None:
        taken.append(f"modules {' '.join(settings.modules) or '(none)'}")
    if settings.profile:
        taken.append(f"changes to the profile's {' and '.join(settings.profile)}")
    if taken:
        notes.append(f"From your config: {', '.join(taken)}.")
    return spec.replace(**saved, env=variables | spec.env, before=[*steps, *spec.before])


def _question_on_fit(spec: JobSpec, fit: Placement | Misfit) -> Question | None:
    if isinstance(fit, Misfit):
        near = fit.nearest
        risk = ", where it can be preempted" if near.queue.use == "preemptible" else ""
        nearest = f"The nearest job that fits is {near}{risk}. Use that, or what should change?"
        fields = {"nodes", "gpus_per_node", "walltime_seconds", "queue", "gpu_type"}
        proposal = _placed(JobSpec(), near).model_dump(include=fields, exclude_none=True)
        said = filter(None, [fit.reason, chain_offer(near, spec.walltime_seconds or 0), nearest])
        return Question(field="nodes", question=" ".join(said), proposal=proposal)
    group = (spec.tensor_parallel or 1) * (spec.pipeline_parallel or 1)
    if fit.world_size % group:
        return Question(
            field="nodes",
            question=f"Tensor x pipeline parallelism needs a multiple of {group} GPUs, and this "
            f"job has {fit.world_size}. How many nodes, and how many GPUs on each?",
        )
    return None


def _backend_notes(spec: JobSpec, placement: Placement) -> Iterator[str]:
    native = placement.node_type.backend
    if native and spec.backend not in (None, "gloo", native):
        gpu = placement.node_type.gpu
        yield f"That cannot work: {spec.backend} does not run on {gpu} GPUs. Use {native} instead."


def _placed(spec: JobSpec, placement: Placement) -> JobSpec:
    native = placement.node_type.backend
    return spec.replace(
        nodes=placement.nodes,
        gpus_per_node=placement.gpus_per_node,
        total_gpus=None,
        walltime_seconds=placement.walltime_seconds,
        queue=placement.queue_name,
        gpu_type=spec.gpu_type or (placement.node_type_name if native else None),
        backend=native if native and spec.backend not in (None, "gloo") else spec.backend,
    )


def _with_implied_size(spec: JobSpec) -> JobSpec:
    """Any two of nodes, GPUs per node and the total give the third, on whatever cluster."""
    if not spec.total_gpus or size_problem(spec):
        return spec
    if spec.nodes:
        return spec.replace(gpus_per_node=spec.total_gpus // spec.nodes, total_gpus=None)
    if spec.gpus_per_node:
        return spec.replace(nodes=spec.total_gpus // spec.gpus_per_node, total_gpus=None)
    return spec


def _plan(spec: JobSpec, placement: Placement, workspace: Workspace, habits: Habits) -> Plan:
    cluster = placement.profile.id
    modules = workspace.config.for_cluster(cluster).modules
    template = Template.of(cluster, spec)
    site_modules = None if modules is None else tuple(modules)
    return TaughtPlan(
        spec, placement, template, site_modules, habits, learnt=learnt_for(cluster, workspace)
    )
