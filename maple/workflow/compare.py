"""One job on each of the user's clusters: whether it fits, its cost and when it might start."""

import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

from maple.clusters.catalogue import profile_files
from maple.clusters.chain import chain_offer
from maple.clusters.fit import Misfit, size_problem
from maple.clusters.placement import Placement
from maple.clusters.profile import Profile
from maple.debug.progress import roughly
from maple.errors import MapleError
from maple.job import Extraction, JobSpec, Question, Refusals, spoken
from maple.remote.connect import open_connection
from maple.remote.deadline import deadline
from maple.remote.errors import Refused
from maple.remote.forecast import forecast
from maple.remote.invocation import command
from maple.shell.pasted import as_meant
from maple.shell.source import checked, looks_like_script, normalise
from maple.templates.directives import directive_lines
from maple.templates.plan import Plan
from maple.workflow.avoid import fit_avoiding
from maple.workflow.comparison import Comparison, Option
from maple.workflow.complete import complete_job
from maple.workflow.describe import asked_around, describe_job, read_request
from maple.workflow.runs.follow import sites_of
from maple.workflow.runs.logs import clipped, harmless
from maple.workflow.workspace import Workspace

_ASK_SECONDS = 15
_SOON_SECONDS = 60
_NOT_ASKED = "not asked: no connection is open"
_SIZE = {"nodes", "gpus_per_node", "total_gpus", "walltime_seconds"}
_KEPT = {*_SIZE, "gpu_type", "queue", "framework", "strategy", "launcher", "job_name"}


def compare_clusters(
    text: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    clusters: Sequence[str] = (),
    dial: bool = False,
    workspace: Workspace | None = None,
) -> Comparison:
    """Submits nothing, and opens a connection only with `dial`. Raises MapleError for bad input."""
    workspace = workspace or Workspace.current()
    stated = _read(text, overrides, workspace)
    spec, notes = stated.spec, list(stated.notes)
    named = _named(text, stated, workspace)
    unclear = [each for each in stated.missing if each.field in _SIZE]
    if not unclear and (problem := size_problem(spec)):
        unclear = [Question(field="nodes", question=problem)]
    if unclear:
        return Comparison(missing=unclear, notes=notes)
    profiles = [workspace.catalogue.require(name) for name in clusters]
    if not profiles:
        profiles = _candidates(named, workspace, notes)
        unwanted = stated.refused.get("cluster", ())
        if not (profiles := [each for each in profiles if each.id not in unwanted]):
            raise MapleError("The request rules out every cluster of yours. Name those to compare.")
    profiles = list({profile.id: profile for profile in profiles}.values())
    if not spec.walltime_seconds:
        notes.append("No time was given, so each job asks for 1 h, or its queue's limit if less.")
    home = named[0].id if len(named) == 1 else profiles[0].id if len(profiles) == 1 else None
    if spec.account and len(profiles) > 1:
        only = f"only on {home}" if home else "nowhere, since it is not clear whose it is"
        notes.append(f"The account {spec.account} is used {only}; others come from your config.")

    def weigh(profile: Profile) -> Option:
        return _option(_for(profile, spec, home), stated.refused, profile, workspace, dial)

    with ThreadPoolExecutor(len(profiles)) as pool:
        options = sorted(pool.map(weigh, profiles), key=_order)
    return Comparison(clusters=options, notes=[*notes, *_caveats(options)])


def _read(text: str, overrides: Mapping[str, Any] | None, workspace: Workspace) -> Extraction:
    if not looks_like_script(text):
        return read_request(text, overrides, workspace)
    read = describe_job(text, overrides, workspace=workspace)
    spec, notes = read.spec, []
    if spec.nodes and spec.gpus_per_node:
        total = spec.nodes * spec.gpus_per_node
        notes = [f"The script's {total} GPUs are kept, but not their type."]
        spec = spec.replace(total_gpus=total, nodes=None, gpus_per_node=None)
    prose = normalise(as_meant(checked(text))[0]).prose
    asked, refused = asked_around(prose, overrides or {}, workspace)
    # A script's queue means nothing on another cluster, and its own may not be known.
    keeps_queue = "queue" in asked or (spec.cluster and "queue" not in refused)
    spec = spec.replace(gpu_type=asked.get("gpu_type"), queue=spec.queue if keeps_queue else None)
    return Extraction(spec, tuple(read.missing), tuple(notes), refused)


def _named(text: str, stated: Extraction, workspace: Workspace) -> list[Profile]:
    """Several clusters in one sentence leave the reader with a question, not a cluster."""
    question = next((each for each in stated.missing if each.field == "cluster"), None)
    if stated.spec.cluster:
        return [workspace.catalogue.require(stated.spec.cluster)]
    if not question or looks_like_script(text):
        return []
    words = re.findall(r"\w+", text)
    phrases = [*words, *map(" ".join, pairwise(words))]
    found = {profile.id: profile for profile in map(workspace.catalogue.find, phrases) if profile}
    if not found:
        raise MapleError(question.question)
    return list(found.values())


def _candidates(named: list[Profile], workspace: Workspace, notes: list[str]) -> list[Profile]:
    if len(named) > 1:
        return named
    config, home = workspace.config, workspace.home
    own = {
        *config.clusters,
        *(p.stem for p in profile_files(home.in_site("clusters"), home.profiles)),
    }
    known = [profile for profile in workspace.catalogue.values() if profile.scheduler != "none"]
    if mine := [profile for profile in known if profile.id in own]:
        return [*named, *mine]
    notes.append(
        "Your config names no cluster, so all that Maple knows are compared. Save your account "
        "on each of yours to see only those."
    )
    return [*named, *known]


def _for(profile: Profile, spec: JobSpec, home: str | None) -> JobSpec:
    """An account or a queue belongs to the cluster that it was named with."""
    kept = {name: value for name, value in spec.stated().items() if name in _KEPT}
    if profile.id == home:
        kept["account"] = spec.account
    elif home:
        kept.pop("queue", None)
    return JobSpec(**kept, cluster=profile.id, entrypoint=spec.entrypoint or "train.py")


def _option(
    spec: JobSpec, refused: Refusals, profile: Profile, workspace: Workspace, dial: bool
) -> Option:
    try:
        described = complete_job(Extraction(spec, refused=refused), workspace)
        if (plan := described.plan) is None:
            fit = fit_avoiding(described.spec, profile, refused)
            reason = described.missing[0].question
            if isinstance(fit, Misfit):
                reason = f"{fit.reason} The nearest is {fit.nearest}, for {fit.nearest.cost}."
                reason += _chain(fit.nearest, spec)
            return Option(cluster=profile.id, fits=False, reason=reason)
    except MapleError as error:
        return Option(cluster=profile.id, fits=False, reason=str(error))
    job = plan.placement
    option = Option(
        cluster=profile.id,
        fits=True,
        queue=job.queue_name,
        nodes=job.nodes,
        gpus_per_node=job.gpus_per_node,
        gpu=job.node_type.gpu,
        walltime_seconds=job.walltime_seconds,
        cost=job.cost,
    )
    if job.queue.use == "preemptible":
        option.notes.append(f"Jobs in {job.queue_name} can be preempted.")
    if job.node_type.vendor in ("amd", "intel"):
        option.notes.append(f"Code written for CUDA alone may not run on {job.node_type.gpu} GPUs.")
    if spec.walltime_seconds and job.walltime_seconds != spec.walltime_seconds:
        option.notes.append(f"The queue takes no less than {spoken(job.walltime_seconds or 0)}.")
    _ask_scheduler(option, plan, workspace, dial)
    return option


def _chain(nearest: Placement, spec: JobSpec) -> str:
    offer = chain_offer(nearest, spec.walltime_seconds) if spec.walltime_seconds else ""
    return f" {offer}" if offer else ""


def _ask_scheduler(option: Option, plan: Plan, workspace: Workspace, dial: bool) -> None:
    profile = plan.profile
    if profile.scheduler != "slurm":
        pbs = "unknown: PBS gives no estimate before a job is submitted"
        option.start = pbs if profile.scheduler == "pbs" else "at once: there is no queue"
        return
    settings = workspace.config.for_cluster(profile.id).connection
    try:
        with deadline(_ASK_SECONDS):
            held = sites_of(workspace).connection_to(profile.id)
            may_dial = dial and profile.id in workspace.config.clusters
            link = open_connection(profile, settings, held) or (held if may_dial else None)
            if link is None:
                option.start = _NOT_ASKED
                return
            answer = forecast(link, directive_lines(plan))
    except Refused as refusal:
        option.fits, option.start = False, "refused"
        said = clipped(" ".join(harmless(refusal.words).split("\n")[-3:]))
        option.reason = f"It is within the published limits, but the scheduler refuses it: {said}"
        return
    except MapleError as error:
        option.start = f"unknown: {clipped(harmless(str(error)))}"
        return
    if answer.expected_start is None:
        option.start = "unknown: Slurm accepts the job, but gives no estimate"
        return
    option.expected_start = answer.expected_start
    option.wait_seconds = wait = max(round(answer.expected_start - time.time()), 0)
    option.start = "now" if wait < _SOON_SECONDS else f"in about {roughly(wait)}"
    if settings.stand_in:
        option.notes.append("The estimate is a stand-in's, not the real cluster's.")


def _order(option: Option) -> tuple[bool, bool, int]:
    return not option.fits, option.wait_seconds is None, option.wait_seconds or 0


def _caveats(options: list[Option]) -> list[str]:
    notes = []
    if len(fitting := [option for option in options if option.fits]) > 1:
        notes.append(
            "A cost is for the whole time limit, in the centre's own unit, so costs do not "
            "compare directly; nor is the time adjusted for faster or slower GPUs."
        )
    if len({(option.nodes or 0) * (option.gpus_per_node or 0) for option in fitting}) > 1:
        notes.append("Nodes differ in their GPUs. Give a number of GPUs to compare like with like.")
    if closed := [option.cluster for option in options if option.start == _NOT_ASKED]:
        notes.append(
            f"For an expected start, log in first, in a terminal: {command('login', closed[0])}"
        )
    if any(option.expected_start for option in options):
        notes.append(
            "Expected starts are Slurm's estimates (sbatch --test-only), and change as other "
            "jobs arrive or end early. Nothing was submitted."
        )
    return notes
