"""The templates that suit a job, each rendered for it."""

from collections.abc import Mapping
from typing import Any

from maple.clusters.profile import Profile
from maple.errors import MapleError, suggest
from maple.extract.sentence import read_sentence
from maple.job import Extraction, JobSpec
from maple.templates.recipes import Template, settle_recipe, templates_for
from maple.templates.retrieval import matching, ranked
from maple.workflow.candidate import candidate_for
from maple.workflow.complete import complete_job
from maple.workflow.results import Candidate, Retrieval
from maple.workflow.workspace import Workspace
from maple.workflow.write import most_urgent_first

MAX_CANDIDATES = 5
_RECIPE_FIELDS = ("framework", "strategy", "launcher")


def retrieve_template(
    spec: Mapping[str, Any],
    query: str | None = None,
    limit: int = 3,
    workspace: Workspace | None = None,
) -> Retrieval:
    """Candidates for the spec's cluster, best first.

    Raises MapleError if the spec has no cluster or fits no queue.
    """
    workspace = workspace or Workspace.current()
    job = JobSpec.parse(spec)
    if not job.cluster:
        raise MapleError(f"The spec needs a cluster: one of {', '.join(workspace.catalogue)}.")
    profile = workspace.catalogue.require(job.cluster)
    templates, notes = choose_templates(job, profile, (query or "").strip()[:1000], workspace)
    if limit > MAX_CANDIDATES < len(templates):
        notes.append(f"Only {MAX_CANDIDATES} of {len(templates)} are shown; narrow the spec.")
    shown = templates[: min(limit, MAX_CANDIDATES)]
    candidates = [_rendered(template, job, notes, workspace) for template in shown]
    return Retrieval(candidates=candidates, notes=notes)


def example_of(cluster: str, name: str, workspace: Workspace) -> Candidate:
    """One template, rendered for an example job. Raises MapleError for an unknown name."""
    profile = workspace.catalogue.require(cluster)
    templates = {template.name: template for template in templates_for(profile)}
    if name not in templates:
        raise MapleError(
            f"{profile.name} has no template {name[:60]!r}. {suggest(name, templates)}"
        )
    return _rendered(templates[name], JobSpec(cluster=profile.id), [], workspace)


def choose_templates(
    job: JobSpec, profile: Profile, query: str, workspace: Workspace
) -> tuple[list[Template], list[str]]:
    templates = matching(profile, job)
    settled, notes = settle_recipe(job, profile)
    default = Template.of(profile.id, settled)
    if not templates:
        return [default], notes
    if not query:
        return list(dict.fromkeys([default, *templates])), []
    # What the query names outright counts for more than what it resembles.
    read = read_sentence(query, workspace.catalogue)
    for field in _RECIPE_FIELDS:
        wanted, unwanted = getattr(read.spec, field), read.refused.get(field, ())
        templates = [one for one in templates if getattr(one, field) not in unwanted] or templates
        templates = [one for one in templates if getattr(one, field) == wanted] or templates
    return ranked(templates, query, lambda: workspace.index)


def _rendered(
    template: Template, job: JobSpec, notes: list[str], workspace: Workspace
) -> Candidate:
    examples: dict[str, Any] = {} if job.entrypoint else {"entrypoint": "train.py"}
    if not job.nodes and not job.total_gpus:
        on_one_machine = workspace.catalogue[template.cluster].scheduler == "none"
        examples |= {"nodes": 1 if on_one_machine or job.queue or job.gpu_type else 2}
        if on_one_machine and not job.gpus_per_node:
            examples |= {"gpus_per_node": 2}
    job = template.applied_to(job.replace(**examples))
    description = complete_job(Extraction(job), workspace)
    if description.plan is None:
        raise MapleError(description.missing[0].question)
    candidate = candidate_for(description.plan)
    stand_ins = ", ".join(f"{field} {value}" for field, value in examples.items())
    warning = [f"Warning: not in the spec, so only examples: {stand_ins}."] if examples else []
    candidate.notes = most_urgent_first([*warning, *notes, *description.notes, *candidate.notes])
    return candidate
