"""Making any edit to a script, with the cluster's modules, queues and templates at hand."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from maple.check import check_job_script
from maple.check.finding import Finding
from maple.clusters.profile import NodeType, Software
from maple.debug import edits as typed
from maple.debug.facts import likely_node_type
from maple.errors import MapleError
from maple.extract.script import extract_from
from maple.job import Extraction, JobSpec
from maple.launch.site import node_type
from maple.shell.directives import read_directives
from maple.templates.recipes import launchers_for
from maple.verify.draft import Draft
from maple.workflow.candidate import candidate_for
from maple.workflow.complete import complete_job
from maple.workflow.repair import launch, modules
from maple.workflow.repair.edits import (
    AnyEdit,
    Mend,
    NextTemplate,
    SwapModule,
    costs_speed,
    in_words,
)
from maple.workflow.repair.in_place import edited_in_place, with_directive, with_module
from maple.workflow.repair.variables import with_variables
from maple.workflow.workspace import Workspace
from maple.workflow.write import port_launch_script

# The overrides that answer a question, and so go into the script.
ANSWERS = {"account", "arguments", "entrypoint", "env", "modules", "conda_env", "venv", "container"}
_EXTRA = re.compile(r'export (\w+)="\$\{\1:-|#SBATCH --job-name=|#PBS -N ')
_QUEUE_DIRECTIVES = ("--partition", "--qos", "-q")
_QUEUE_FINDINGS = {"unknown-queue", "queue-limit"}
# Made again after a rebuild, which takes the site's lines from the profile.
_LASTING = (
    SwapModule, typed.LoadModule, typed.SetVariables, typed.UnsetVariables, typed.ChangeInterface,
    typed.SetDirective, typed.RemoveDirective,
)  # fmt: skip


@dataclass(frozen=True)
class Revision:
    draft: Draft
    # Since the user's own script, oldest first.
    edits: tuple[AnyEdit, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        # A run supplies the account itself, or asks for it.
        report = check_job_script(self.draft.job, self.draft.files, ignore=["missing-account"])
        return [finding for finding in report.findings if finding.severity == "error"]


@dataclass(frozen=True)
class Editor:
    workspace: Workspace
    # Asks the cluster, so it is called only for an edit of modules.
    listed_modules: Callable[[Draft], Sequence[str]]

    def revisions(self, old: Revision, proposal: AnyEdit) -> Iterator[Revision]:
        """Each way to make the edit that changes the script and passes the static check."""
        with suppress(MapleError):
            for edit in self._settled(old.draft, proposal):
                new = self._made(old, edit)
                changes = (new.draft.text, new.draft.files) != (old.draft.text, old.draft.files)
                is_useful = new.draft.job.launch and (changes or edit.kind == "resubmit")
                if is_useful and (sound := self.sound(new)):
                    yield sound

    def sound(self, revision: Revision) -> Revision | None:
        """With the static check's errors mended by the smallest edits that do; None if none do."""
        if not (errors := revision.errors):
            return revision
        for edit in _mends(revision.draft, {error.code for error in errors}):
            with suppress(MapleError):
                mended = self._made(revision, edit)
                if not (left := mended.errors):
                    return mended
                if len(left) < len(errors):
                    revision, errors = mended, left
        return None

    def answered(self, draft: Draft, given: JobSpec) -> Draft:
        """With what the user supplied. Raises MapleError if it cannot go into this script."""
        if software := given.model_dump(
            include={"conda_env", "venv", "container"}, exclude_none=True
        ):
            is_local = draft.profile.scheduler == "none"
            draft = draft if is_local else self._rebuilt(Revision(draft), software).draft
        for name in given.modules:
            draft = with_module(draft, name)
        if given.account:
            name = "--account" if draft.profile.scheduler == "slurm" else "-A"
            draft = with_directive(draft, name, given.account)
        if given.entrypoint:
            draft = launch.with_entrypoint(draft, given.entrypoint, given.runs_module)
        draft = with_variables(draft, given.env) if given.env else draft
        return launch.with_arguments(draft, given.arguments)

    def other_templates(self, draft: Draft) -> list[NextTemplate]:
        """None unless Maple would write this very script, since a rewrite would lose any edit."""
        spec = extract_from(draft.job).spec if draft.job.comment else None
        plan = complete_job(Extraction(spec), self.workspace).plan if spec else None
        if plan is None or candidate_for(plan).script.strip() != draft.text.strip():
            return []
        others = [
            each for each in launchers_for(plan.spec, plan.profile) if each != plan.spec.launcher
        ]
        return [NextTemplate(launcher=launcher) for launcher in others]

    def _settled(self, draft: Draft, edit: AnyEdit) -> Iterator[AnyEdit]:
        """Modules by the names that the cluster lists."""
        if isinstance(edit, typed.LoadModule):
            if name := modules.nearest(edit.name, self.listed_modules(draft)):
                yield typed.LoadModule(name=name)
        elif isinstance(edit, typed.ReplaceModule):
            yield from _swaps(draft, edit.name, self.listed_modules(draft))
        else:
            yield edit

    def _made(self, old: Revision, edit: AnyEdit) -> Revision:
        draft, new = old.draft, replace(old, edits=(*old.edits, edit))
        if costs_speed(edit):
            new = replace(new, warnings=(*old.warnings, f"Warning: Maple had to {in_words(edit)}."))
        # The smallest change that makes the edit comes first.
        if (small := edited_in_place(draft, edit)).text != draft.text or small.files != draft.files:
            return replace(new, draft=small)
        match edit:
            case NextTemplate():
                return replace(new, draft=_replayed(self._from_template(draft, edit), old.edits))
            case typed.ChangeLauncher():
                return self._rebuilt(new, {"launcher": edit.launcher})
            case typed.ChangeTasks(one_per="gpu"):
                return self._rebuilt(new, {"launcher": "direct"})
            case typed.ChangeTasks():
                is_direct = draft.launch.launcher == "direct"
                return self._rebuilt(new, {"launcher": "torchrun"} if is_direct else {})
            case typed.ChangeMaster(by="name") | typed.Adjust(kind="match_counts"):
                return self._rebuilt(new, {})
            case Mend(kind="rebuild_launch"):
                return self._rebuilt(new, {})
            case typed.Adjust(kind="fit_queue"):
                return replace(new, draft=self._in_fitting_queue(draft))
            case typed.Adjust(kind="load_software"):
                return replace(new, draft=self._with_software(draft))
        return new

    def _rebuilt(self, revision: Revision, overrides: Mapping[str, Any]) -> Revision:
        """Ported to its own cluster. Raises MapleError if that would change the job's size."""
        old = revision.draft
        spec = extract_from(old.job).spec
        own = {"cluster": old.profile.id, "launcher": spec.launcher, "account": spec.account}
        asked = {name: value for name, value in own.items() if value} | dict(overrides)
        port = port_launch_script(old.text, asked, old.files, self.workspace)
        gpus = {spec.gpus_per_node, old.job.gpus_per_node} - {None}
        keeps_gpus = not gpus or port.spec.gpus_per_node in gpus
        if port.script is None or spec.nodes not in (None, port.spec.nodes) or not keeps_gpus:
            raise MapleError("The job does not fit as it is. Port it to see the nearest that does.")
        draft = _replayed(
            Draft(_without_extras(port.script, old.text), old.files | port.files, old.profile),
            revision.edits,
        )
        is_cut = spec.walltime_seconds not in (None, port.spec.walltime_seconds)
        warnings = (*revision.warnings, *(port.notes[:1] if is_cut else []))
        return Revision(draft, revision.edits, warnings)

    def _from_template(self, draft: Draft, edit: NextTemplate) -> Draft:
        spec = extract_from(draft.job).spec.replace(launcher=edit.launcher)
        if (plan := complete_job(Extraction(spec), self.workspace).plan) is None:
            return draft
        candidate = candidate_for(plan)
        return Draft(candidate.script, draft.files | candidate.files, draft.profile)

    def _in_fitting_queue(self, draft: Draft) -> Draft:
        """In another queue that takes the job as it is, on the same kind of node."""
        profile, job = draft.profile, draft.job
        kind = node_type(job.allocation, profile)
        spec = extract_from(job).spec.replace(
            cluster=profile.id, queue=None, gpu_type=kind and kind[0]
        )
        plan = complete_job(Extraction(spec), self.workspace).plan
        named = [
            each
            for each in job.allocation.directives.values()
            if each.name in _QUEUE_DIRECTIVES and each.value == job.queue_name
        ]
        pattern = plan and (plan.placement.queue.directive or profile.queue_directive)
        if not (plan and pattern and named):
            return draft
        name = pattern.replace("=", " ").split()[0]
        if name != named[-1].name:
            draft = edited_in_place(draft, typed.RemoveDirective(name=named[-1].name))
        return with_directive(draft, name, plan.placement.queue_name)

    def _with_software(self, draft: Draft) -> Draft:
        """Never in place of an environment that the user chose."""
        spec, job = extract_from(draft.job).spec, draft.job
        software = _software(draft)
        loaded = {modules.family_of(word.text) for word in modules.loaded_by(job)}
        wanted = [name for name in software.modules if modules.family_of(name) not in loaded]
        if spec.venv or spec.conda_env or spec.container or not wanted or not job.trace.statements:
            return draft
        lines = [*software.prelude, f"module load {' '.join(wanted)} || exit", *software.activate]
        resets = [
            each.statement + 1 for each in job.trace.commands if each.name in ("module", "ml")
        ]
        new = draft.with_lines(min(max(resets, default=0), draft.launch.command.statement), lines)
        listed = self.listed_modules(new)
        return new if all(modules.is_listed(name, listed) for name in wanted) else draft


def _without_extras(new: str, old: str) -> str:
    """A port also moves caches and names the job, which is no business of a repair."""
    own = set(old.splitlines())
    return "".join(
        line for line in new.splitlines(True) if line.rstrip("\n") in own or not _EXTRA.match(line)
    )


def _replayed(draft: Draft, edits: Sequence[AnyEdit]) -> Draft:
    for edit in edits:
        draft = edited_in_place(draft, edit) if isinstance(edit, _LASTING) else draft
    return draft


def _node(draft: Draft) -> NodeType:
    return likely_node_type(draft.profile, draft.job)


def _software(draft: Draft) -> Software:
    return draft.profile.software_for(_node(draft))


def _swaps(draft: Draft, failed: str, listed: Sequence[str]) -> Iterator[SwapModule]:
    """For modules that are gone, and then for one that is listed but does not load."""
    loaded = [word.text for word in modules.loaded_by(draft.job)]
    documented = [name for name in _software(draft).modules if modules.is_listed(name, listed)]
    pairs = []
    for name in sorted(loaded, key=lambda name: name != failed):
        if modules.is_listed(name, listed):
            continue
        is_python = re.search("conda|torch|miniforge", name, re.IGNORECASE)
        stand_by = documented[0] if is_python and len(documented) == 1 else None
        pairs.append((name, modules.nearest(name, listed) or stand_by))
    # The module that failed may be one that another loads.
    for name in [failed] if failed in loaded else loaded:
        family = [each for each in listed if modules.family_of(each) == modules.family_of(name)]
        pairs += [(name, each) for each in documented if each in family]
        if name == failed:
            pairs.append((name, modules.nearest(name, [each for each in family if each != name])))
    for name, to in dict.fromkeys(pairs):
        with suppress(ValidationError):
            if to and to != name:
                yield SwapModule(name=name, to=to)


def _site_directives(draft: Draft) -> Iterator[AnyEdit]:
    """Those that the profile gives every job and the script lacks."""
    prefix = "#SBATCH" if draft.profile.scheduler == "slurm" else "#PBS"
    lines = [f"{prefix} {line}\n" for line in draft.profile.directives if "{" not in line]
    for each in read_directives("".join(lines)):
        with suppress(ValidationError):
            if each.name not in draft.job.allocation.directives:
                yield typed.SetDirective(name=each.name, value=each.value)


def _mends(draft: Draft, codes: set[str]) -> Iterator[AnyEdit]:
    yield Mend(kind="check_fixes")
    if codes & _QUEUE_FINDINGS:
        yield typed.Adjust(kind="fit_queue")
    if "launcher-per-gpu" in codes:
        yield typed.ChangeTasks(one_per="node")
    if codes & {"node-count-mismatch", "more-ranks-than-gpus"}:
        yield typed.Adjust(kind="match_counts")
    if "required-directive" in codes:
        yield from _site_directives(draft)
    if "wrong-gpu-vendor" in codes and (backend := _node(draft).backend):
        yield typed.ChangeBackend(backend=backend)
    # Without a launch that it can read, a rebuild would add a second one.
    if draft.job.launch and not codes & {"placeholder", "syntax-error"}:
        yield Mend(kind="rebuild_launch")
