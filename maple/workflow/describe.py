"""From a sentence or a script to a job spec, with what is missing and what was assumed."""

from collections.abc import Mapping
from typing import Any

from maple.errors import MapleError
from maple.job import ANY, NO_CONTAINER, SIZE_FIELDS, Extraction, JobSpec, Refusals
from maple.launch.script import JobScript, read_job_script
from maple.shell.pasted import as_meant
from maple.shell.source import checked, looks_like_script, normalise
from maple.workflow.complete import Description, complete_job, required_questions
from maple.workflow.workspace import Workspace

MAX_SENTENCE_CHARACTERS = 50_000
_ENVIRONMENT = ("conda_env", "venv", "container")
_OF_THE_SITE = ("account", "queue", "gpu_type", "modules")
_FROM_PROSE = {
    *SIZE_FIELDS, *_ENVIRONMENT, "cluster", "walltime_seconds", "account", "queue", "gpu_type",
    "job_name",
}  # fmt: skip


def describe_job(
    text: str,
    overrides: Mapping[str, Any] | None = None,
    files: Mapping[str, str] | None = None,
    workspace: Workspace | None = None,
) -> Description:
    """Read a job. A sentence gets defaults; of a script, what cannot be known stays unknown.

    Raises MapleError for unreadable text or a bad override.
    """
    workspace = workspace or Workspace.current()
    if not looks_like_script(text):
        return describe_request(text, overrides, files or {}, workspace)
    from maple.extract.script import read_script

    read = read_script(text, workspace.catalogue, files or {})
    asked, _ = asked_around(normalise(as_meant(checked(text))[0]).prose, {}, workspace)
    stated = with_overrides(_as_asked(read, asked, workspace), overrides, workspace)
    if files and stated.spec.entrypoint:
        stated = _with_code(
            stated, read_job_script(as_meant(checked(text))[0], files), files, overrides or {}
        )
    missing = required_questions(stated, workspace)
    return Description(spec=stated.spec, missing=missing, notes=list(stated.notes))


def _with_code(
    stated: Extraction, script: JobScript, files: Mapping[str, str], overrides: Mapping[str, Any]
) -> Extraction:
    from maple.workflow.source import corrections

    fields, notes = corrections(script, files, overrides)
    return Extraction(stated.spec.replace(**fields), stated.missing, (*stated.notes, *notes))


def describe_request(
    text: str, overrides: Mapping[str, Any] | None, files: Mapping[str, str], workspace: Workspace
) -> Description:
    """A sentence's job, completed from the training code if that is among the files."""
    stated = read_request(text, overrides, workspace)
    if not files:
        return complete_job(stated, workspace)
    from maple.workflow.source import informed

    stated, habits = informed(stated, files, workspace)
    return complete_job(stated, workspace, habits)


def asked_around(
    prose: str, overrides: Mapping[str, Any], workspace: Workspace
) -> tuple[dict[str, Any], Refusals]:
    """What the overrides and the sentences around a script state, and what they rule out."""
    read = Extraction(JobSpec.parse(overrides))
    if prose:
        read = read_request(prose, overrides, workspace)
    asked = {
        name: value
        for name, value in read.spec.stated().items()
        if name in _FROM_PROSE or name in overrides
    }
    return asked, {name: values for name, values in read.refused.items() if name in _FROM_PROSE}


def _as_asked(read: Extraction, asked: Mapping[str, Any], workspace: Workspace) -> Extraction:
    """The sentences win over the script, and what was only the old cluster's stays behind."""
    if not asked:
        return read
    spec, target = read.spec, workspace.catalogue.find(asked.get("cluster", ""))
    notes = [f"From the words around the script: {', '.join(asked)}.", *read.notes]
    if "cluster" in asked and not target:
        spec = spec.replace(cluster=asked["cluster"])
        asked = {name: value for name, value in asked.items() if name != "cluster"}
    if target and (
        spec.cluster != target.id if spec.cluster else spec.queue not in (None, *target.queues)
    ):
        gone = [name for name in _OF_THE_SITE if getattr(spec, name) and name not in asked]
        spec = spec.replace(account=None, queue=None, gpu_type=None, modules=[])
        if gone:
            notes.insert(1, f"Left out, as they were the old cluster's: {', '.join(gone)}.")
    return with_overrides(Extraction(spec, notes=tuple(notes)), asked, workspace)


def read_request(
    text: str, overrides: Mapping[str, Any] | None, workspace: Workspace
) -> Extraction:
    """What a sentence and the overrides state; the model, if any, is asked for what they do not."""
    from maple.extract.sentence import read_sentence

    if not text.strip() and not overrides:
        raise MapleError('The request is empty. Try "2 nodes on Perlmutter, train.py".')
    if len(text) > MAX_SENTENCE_CHARACTERS:
        raise MapleError(
            f"The request has {len(text):,} characters, over the limit of "
            f"{MAX_SENTENCE_CHARACTERS:,}. Send only the part that describes the job."
        )
    read = read_sentence(text, workspace.catalogue) if text.strip() else Extraction(JobSpec())
    stated = with_overrides(read, overrides, workspace)
    if workspace.config.model and text.strip():
        from maple.extract.assist import assist

        return assist(text, stated, workspace.catalogue, workspace.config.model)
    return stated


def with_overrides(
    stated: Extraction, overrides: Mapping[str, Any] | None, workspace: Workspace
) -> Extraction:
    """Overrides win, and answer the questions that the text left."""
    given = JobSpec.parse(overrides or {}).stated()
    if (overrides or {}).get("arguments") == []:
        given["arguments"] = []
    if "cluster" in given:
        given["cluster"] = workspace.catalogue.require(given["cluster"]).id
    spec = stated.spec
    answered = set(given)
    if answered.intersection(SIZE_FIELDS):
        spec = _making_room(spec, given)
        answered.add("nodes")
    if answered.intersection(_ENVIRONMENT):
        spec = spec.replace(**dict.fromkeys(_ENVIRONMENT))
    spec = spec.replace(**given | {"env": spec.env | given.get("env", {})})
    refused = {name: values for name, values in stated.refused.items() if name not in given}
    if spec.container == NO_CONTAINER:
        refused["container"] = (ANY,)
        spec = spec.replace(container=None, container_runtime=None, mounts=[])
    missing = tuple(question for question in stated.missing if question.field not in answered)
    return Extraction(spec, missing, stated.notes, refused)


def _making_room(spec: JobSpec, given: Mapping[str, Any]) -> JobSpec:
    """Two of the three sizes settle the third, so the text's own give way to the overrides."""
    known = [field for field in SIZE_FIELDS if field in given or getattr(spec, field)]
    if len(known) < len(SIZE_FIELDS):
        return spec
    yielding = [field for field in ("total_gpus", "nodes", "gpus_per_node") if field not in given]
    return spec.replace(**dict.fromkeys(yielding[:1]))
