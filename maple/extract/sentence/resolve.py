"""From mentions to a spec: one value for each field, or a question or a note."""

from typing import Any

from maple.errors import MapleError
from maple.extract.sentence.choice import Choices, listed, spelt
from maple.extract.sentence.lexicon import words
from maple.extract.sentence.reading import HINTED, LABELLED, PLACED, Reading
from maple.extract.sentence.refusals import refusal_notes, refused_values
from maple.extract.sentence.shape import settle_shape
from maple.extract.sentence.vocabulary import squash
from maple.job import Extraction, JobSpec

_PLAIN_FIELDS = (
    *("strategy", "launcher", "backend", "tensor_parallel", "pipeline_parallel"),
    *("account", "job_name", "workdir", "conda_env", "venv", "container", "port"),
    "container_runtime",
)
# These belong to one cluster or one run, so they do not follow a job that moves.
_FIELDS_OF_A_RUN = ("walltime_seconds", "queue", "gpu_type")
# A framework that drives another is the job's framework.
_FRAMEWORKS = (("lightning", "accelerate"), ("megatron",), ("deepspeed",), ("pytorch",))
_SIZES = ("nodes", "gpus", "gpus_per_node", "total_gpus")
_ELSEWHERE = words("elsewhere somewhere another different other")
_MOST_NOTES = 30


def resolve(reading: Reading) -> Extraction:
    choices = Choices(reading)
    _settle_cluster(choices)
    if rivals := choices.settle("entrypoint"):
        choices.ask("entrypoint", f"Which program should run: {listed(rivals)}?")
    moves = any(
        mention.stance == "past" and mention.value != choices.fields.get("cluster")
        for mention in choices.mentions["cluster"]
    )
    for name in (*_PLAIN_FIELDS, *_FIELDS_OF_A_RUN):
        recall = not (moves and name in ("account", "queue", "gpu_type"))
        if name == "walltime_seconds":
            recall = reading.says(("same",)) or not any(map(choices.standing, _SIZES))
        if rivals := choices.settle(name, recall):
            choices.note(f"Left the {spelt(name)} open: the request says {listed(rivals)}.")
        elif name not in choices.fields and (past := choices.standing(name, "past")):
            choices.note(f"Did not keep the earlier run's {spelt(name)}, {listed(past)}.")
        elif name in choices.fields and name in _FIELDS_OF_A_RUN and not choices.standing(name):
            choices.note(f"Kept the earlier run's {spelt(name)}, {listed(choices.best(name))}.")
    _settle_framework(choices)
    settle_shape(choices)
    _narrow_gpu_type(choices)
    _gather_lists(choices)
    _spell_queue(choices)
    spec, refused = _validated(choices), refused_values(choices)
    notes = list(dict.fromkeys([*refusal_notes(refused), *reading.notes]))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more notes are left out."]
    return Extraction(spec, tuple(choices.questions.values()), tuple(notes), refused)


def _settle_cluster(choices: Choices) -> None:
    vocabulary = choices.reading.vocabulary
    spans_nodes = any(m.value > 1 for m in choices.best("nodes", recall=False))
    for mention in choices.standing("cluster") if spans_nodes else ():
        if mention.value == vocabulary.here:
            mention.firmness = min(mention.firmness, HINTED)
    wanted = choices.best("cluster", recall=False)
    unknown = choices.best("unknown_cluster", recall=False)
    named = unknown[0].firmness if unknown else HINTED
    centres = choices.standing("centre")
    if wanted and (wanted[0].firmness > HINTED or named < PLACED):
        if rivals := choices.settle("cluster"):
            choices.ask("cluster", f"Which cluster should this run on: {listed(rivals)}?")
    elif (
        centres and named < LABELLED and (named < PLACED or unknown[0].end + 1 != centres[0].start)
    ):
        _settle_centre(choices, *centres[-1].value)
    elif unknown and (named >= PLACED or not choices.standing("cluster", "past")):
        choices.ask(
            "cluster",
            f"Maple knows no cluster named {listed(unknown)}. Which cluster should this run on? "
            f"Choose from {', '.join(sorted(vocabulary.catalogue))}, or add a profile of your own.",
        )
    elif len(past := choices.best("cluster")) == 1 and past[0].value != vocabulary.here:
        lead = choices.reading.before(past[0].start, 2)
        if not choices.reading.says(_ELSEWHERE) and all(t.key not in ("from", "off") for t in lead):
            choices.fields["cluster"] = past[0].value
            choices.note(f"Kept the cluster of the earlier run, {past[0].value}.")


def _settle_centre(choices: Choices, centre: str, clusters: tuple[str, ...]) -> None:
    refused = {m.value for m in choices.mentions["cluster"] if m.stance == "refused"}
    left = [cluster for cluster in clusters if cluster not in refused]
    if len(left) == 1:
        choices.fields["cluster"] = left[0]
        name = choices.reading.vocabulary.catalogue[left[0]].name
        choices.note(f"Took {centre} to mean {name}.")
    elif left:
        choices.ask("cluster", f"Which cluster at {centre}: {' or '.join(left)}?")


def _settle_framework(choices: Choices) -> None:
    fields = choices.fields
    mentions = choices.standing("framework") or choices.standing("framework", "past")
    latest = max((m.round for m in mentions if m.value != "pytorch"), default=0)
    named = {m.value for m in mentions if m.round >= latest}
    strategy = fields.get("strategy", "")
    if fields.get("launcher") in ("accelerate", "deepspeed"):
        named.add(fields["launcher"])
    if strategy.startswith("zero"):
        named.add("deepspeed")
        if "deepspeed" in refused_values(choices).get("framework", ()):
            choices.note(
                f"Warning: {strategy} is DeepSpeed's, which the request rules out. For PyTorch's "
                "own sharding, ask for FSDP."
            )
    elif strategy == "3d":
        named.add("megatron")
    elif strategy and not choices.standing("framework"):
        named -= {"deepspeed", "megatron"} - {fields.get("launcher")}
    for tier in _FRAMEWORKS:
        found = [framework for framework in tier if framework in named]
        if len(found) > 1:
            choices.note(f"Left the framework open: the request says {' or '.join(found)}.")
        elif found:
            fields["framework"] = found[0]
        if found:
            break
    is_open = not strategy and not choices.standing("strategy")
    if fields.get("framework") == "megatron" and is_open:
        fields["strategy"] = "3d"


def _narrow_gpu_type(choices: Choices) -> None:
    """Pick the node type of "80 GB A100s", where a cluster has that model in several sizes."""
    fields, sizes = choices.fields, choices.best("gpu_memory")
    profile = choices.reading.vocabulary.catalogue.get(fields.get("cluster", ""))
    if not (profile and sizes and "gpu_type" in fields):
        return
    model, size = fields["gpu_type"], sizes[-1].value
    kinds = {key: kind for key, kind in profile.node_types.items() if squash(kind.gpu) == model}
    fitting = [key for key, kind in kinds.items() if kind.gpu_memory_gb == size]
    if fitting:
        fields["gpu_type"] = next((key for key in fitting if f"-{size}" in key), fitting[0])
    elif any(kind.gpu_memory_gb for kind in kinds.values()):
        choices.note(f"{profile.name} has no {model.upper()} with {size} GB.")


def _gather_lists(choices: Choices) -> None:
    fields = choices.fields
    kept = {
        name: [m.value for m in choices.mentions[name] if m.stance != "refused"]
        for name in ("arguments", "modules", "env", "mounts")
    }
    arguments: list[str] = []
    for owner, found in dict.fromkeys((owner, tuple(found)) for owner, found in kept["arguments"]):
        if owner in (None, fields.get("entrypoint")):
            arguments += found
        else:
            choices.note(f"Did not use the arguments of {owner[:80]}.")
    fields |= {"arguments": arguments, "modules": list(dict.fromkeys(kept["modules"]))}
    fields["mounts"] = list(dict.fromkeys(kept["mounts"]))
    fields["env"] = dict(kept["env"])
    if fields["env"].get("MASTER_PORT", "").isdigit():
        fields.setdefault("port", fields["env"].pop("MASTER_PORT"))


def _spell_queue(choices: Choices) -> None:
    """Schedulers mind the case of a queue's name, and writers do not."""
    fields, vocabulary = choices.fields, choices.reading.vocabulary
    if "queue" not in fields:
        return
    profile = vocabulary.catalogue.get(fields.get("cluster", ""))
    spellings = {name.lower(): name for name in profile.queues} if profile else vocabulary.queues
    queue = fields["queue"]
    if queue.lower() in spellings:
        fields["queue"] = spellings[queue.lower()]
    elif choices.best("queue")[0].firmness == HINTED:
        del fields["queue"]
        choices.note(f"Did not take {queue!r} as a queue: the cluster has none of that name.")


def _validated(choices: Choices) -> JobSpec:
    """The spec, less each value that it refuses."""
    try:
        return JobSpec.parse(choices.fields)
    except MapleError:
        return JobSpec.parse(
            {name: value for name, value in choices.fields.items() if _fits(choices, name, value)}
        )


def _fits(choices: Choices, name: str, value: Any) -> bool:
    try:
        JobSpec.parse({name: value})
    except MapleError as error:
        reason = str(error)[:300]
        if name == "entrypoint":
            choices.ask(name, f"{reason} Which program should run?")
        else:
            choices.note(f"Did not use the {spelt(name)}. {reason}")
        return False
    return True
