"""Keeping a job's defaults clear of what its request rules out."""

from dataclasses import replace

from maple.clusters.fit import Misfit, fit_job
from maple.clusters.hardware import node_types_named
from maple.clusters.placement import Placement
from maple.clusters.profile import Profile
from maple.job import ANY, JobSpec, Refusals

_DEBUG = {"debug", "debugging", "dev", "devel", "develop", "development", "test"}


def rules_out(refused: Refusals, field: str, value: str, profile: Profile) -> bool:
    """To rule out "debug" or "preempt" is to rule out every queue of that kind."""
    names = {name.lower() for name in refused.get(field, ())}
    if names & {ANY, value.lower()}:
        return True
    if field == "gpu_type":
        return any(value in node_types_named(profile, name) for name in names)
    if field == "queue" and (queue := profile.queues.get(value)):
        preempts = any(name.startswith("preempt") for name in names)
        return bool(queue.debug and names & _DEBUG) or (queue.use == "preemptible" and preempts)
    return False


def is_ruled_out(job: Placement, refused: Refusals) -> bool:
    if job.queue_name is None:
        return False
    chosen = {"queue": job.queue_name, "gpu_type": job.node_type_name}
    return any(rules_out(refused, field, value, job.profile) for field, value in chosen.items())


def fit_avoiding(spec: JobSpec, profile: Profile, refused: Refusals) -> Placement | Misfit:
    """As `fit_job`. The nearest job is one that was ruled out only if the cluster has no other."""
    refused = {**refused, "queue": ()} if spec.queue else refused
    usual = fit_job(spec, profile)
    job = usual.nearest if isinstance(usual, Misfit) else usual
    if not is_ruled_out(job, refused):
        return usual
    names = " and ".join([*refused.get("queue", ()), *refused.get("gpu_type", ())])[:200]
    rest = _without(profile, refused)
    if all(queue.use == "on_request" for queue in rest.queues.values()):
        return Misfit(f"The request rules out {names}, and {profile.name} has nothing else.", job)
    if spec.queue and job.queue_name not in rest.queues:
        other = fit_job(spec.replace(queue=None), rest)
        nearest = replace(other.nearest if isinstance(other, Misfit) else other, profile=profile)
        return Misfit(f"The request rules out {names}, all that {job.queue_name} has.", nearest)
    fit = fit_job(spec, rest)
    if isinstance(fit, Misfit):
        return Misfit(f"Without {names}: {fit.reason}", replace(fit.nearest, profile=profile))
    note = f"The job would have been {job}, but the request rules out {names}."
    return replace(fit, profile=profile, notes=(*fit.notes, note))


def _without(profile: Profile, refused: Refusals) -> Profile:
    queues = {}
    for name, queue in profile.queues.items():
        left = [key for key in queue.node_types if not rules_out(refused, "gpu_type", key, profile)]
        if left and not rules_out(refused, "queue", name, profile):
            queues[name] = queue.model_copy(update={"node_types": left})
    offered = {key for queue in queues.values() for key in queue.node_types}
    types = {key: node for key, node in profile.node_types.items() if key in offered}
    return profile.model_copy(update={"queues": queues, "node_types": types})
