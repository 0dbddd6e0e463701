"""From a script and a target to the ported script."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from maple.check import check_script
from maple.clusters.profile import Profile
from maple.errors import MapleError
from maple.extract.script import extract_from
from maple.job import ANY, NO_CONTAINER, Extraction, JobSpec, Refusals
from maple.launch.script import JobScript, read_job_script
from maple.shell.files import file_key, overlaid
from maple.shell.pasted import as_meant
from maple.shell.source import checked
from maple.shell.words import RANK_KINDS
from maple.templates.configs import config_files
from maple.templates.containers import image_lines
from maple.templates.environment import (
    activation,
    directory_lines,
    exports,
    setup_lines,
    site_export_lines,
)
from maple.templates.launch import launch_lines
from maple.templates.plan import Plan
from maple.templates.program import Program
from maple.templates.render import Rendering, assemble
from maple.workflow.avoid import rules_out
from maple.workflow.candidate import candidate_for
from maple.workflow.complete import Description, complete_job
from maple.workflow.describe import asked_around, with_overrides
from maple.workflow.port import review, sizing
from maple.workflow.port.command import refusal
from maple.workflow.port.containers import Carrier
from maple.workflow.port.directives import port_directives
from maple.workflow.port.edits import Change, Edits
from maple.workflow.port.images import drop_old_pulls, with_usable_image
from maple.workflow.port.relaunch import Relaunch
from maple.workflow.port.site_lines import SiteLines, names_in, remove_unused
from maple.workflow.port.tasks import LAUNCH, Setting
from maple.workflow.port.translation import Translation
from maple.workflow.port.values import update_layout_values
from maple.workflow.results import Candidate
from maple.workflow.workspace import Workspace

_ENVIRONMENTS = {"conda_env", "venv", "container"}
_COMMENT_AFTER_BACKSLASH = re.compile(r"(?m)^([^#\n]*[ \t]\\)[ \t]+#.*(?=\n[ \t]*(?:-|\S+\.py\b))")
_COMMENT_IN_COMMAND = re.compile(r"(?m)^([^#\n]*[ \t]\\\n)((?:[ \t]*#.*\n){1,50}+)(?=[ \t]*-)")
# A port has a size, and a program that already trains, so these would mislead or only distract.
_FOR_A_NEW_JOB = re.compile(
    r"Added to|No node count was|The \d+ GPUs are spread|(DDP|FSDP|The tensor.*) (is|are) up to"
    r"|Your code must use"
)
_ESCAPES = ("", "\\", "\\\\\\")


@dataclass
class Port:
    description: Description
    candidate: Candidate | None = None
    # The notes that must be read before all others.
    first: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)


@dataclass
class _Draft:
    rendering: Rendering
    body: str
    notes: list[str]
    changes: list[Change]


def port_script(
    text: str, overrides: Mapping[str, Any], files: Mapping[str, str], workspace: Workspace
) -> Port:
    """Raises MapleError for unreadable text, a bad override or a launch that cannot be moved."""
    script = read_job_script(source_text(text), files, catalogue=workspace.catalogue)
    if script.submission:
        raise MapleError("This script only submits another job. Port the script that it submits.")
    if script.allocation.components > 1:
        raise MapleError("A heterogeneous job cannot be ported. Port each part on its own.")
    read = extract_from(script)
    given, refused = asked_around(script.source.prose, overrides, workspace)
    if ANY in refused.get("container", ()):
        given["container"] = NO_CONTAINER
    for name in refused.keys() & {"conda_env", "venv"}:
        if (own := getattr(read.spec, name)) and {ANY, own} & set(refused[name]):
            # A field that is given takes the place of the script's own activation.
            given[name] = None
    profile = workspace.catalogue.require(given["cluster"]) if given.get("cluster") else None
    spec = sizing.carried_over(script, read.spec, profile.id if profile else None)
    if profile:
        spec = _less_refused(spec, profile, refused)
    asked = with_overrides(Extraction(spec, refused=refused), given, workspace)
    spec, refused = asked.spec, asked.refused
    notes = [note for note in read.notes if "arguments" not in note]
    misfit: list[str] = []
    unusable: list[str] = []
    if profile:
        spec, misfit = sizing.nearest_fit(
            spec, profile, given, refused, sizing.spawns_own_ranks(script, read.spec)
        )
        spec, unusable = with_usable_image(script, spec, profile, given, refused)
    description = complete_job(Extraction(spec, (), tuple(notes), refused), workspace)
    if (plan := description.plan) is None:
        return Port(description)
    draft, ported = _sound_draft(script, read.spec, plan, given, files)
    candidate = _checked(plan, draft, files)
    reread = extract_from(ported).spec
    description.spec = plan.spec.replace(env=reread.env, mounts=reread.mounts)
    ranks = sizing.world_size(script, read.spec)
    description.notes = [
        *(note for note in description.notes if not _FOR_A_NEW_JOB.match(note)),
        *review.of_the_words(script.source.prose, plan.spec, overrides, workspace.catalogue),
        *(f"Mended: the source had {damage}." for damage in as_meant(checked(text))[1]),
        *review.mended(check_script(text, script.profile, files).findings, candidate.findings),
        *draft.notes,
        *review.changed_arguments(script, ported),
        *sizing.shape_notes(read.spec, ranks, plan.placement),
        *sizing.layout_notes(plan.placement),
    ]
    if read.spec.cluster != plan.profile.id:
        description.notes += review.cannot_move(script, read.spec, plan, draft.body)
    world = sizing.world_size_notes(ranks, plan.placement)
    first = " ".join([*misfit, *world]).replace(" Warning: the", " The")
    return Port(description, candidate, [*filter(None, [first]), *unusable], draft.changes)


def _less_refused(spec: JobSpec, profile: Profile, refused: Refusals) -> JobSpec:
    """The words around a script win over its own directives."""
    unwanted = [
        name
        for name in ("account", "queue", "gpu_type", "conda_env", "venv")
        if (value := getattr(spec, name)) and rules_out(refused, name, value, profile)
    ]
    return spec.replace(**dict.fromkeys(unwanted))


def source_text(text: str) -> str:
    """The text that is ported: less the damage of pasting, and with its continuations whole."""
    text = _COMMENT_AFTER_BACKSLASH.sub(r"\1", as_meant(checked(text))[0])
    # Each line stays a line, so that the numbers hold.
    return _COMMENT_IN_COMMAND.sub(lambda match: match[1] + "\\\n" * match[2].count("\n"), text)


def _checked(plan: Plan, draft: _Draft, files: Mapping[str, str]) -> Candidate:
    """The user's own configs stay in force, so the advice on Maple's does not apply."""
    script, edited = draft.rendering.script, draft.rendering.files
    candidate = candidate_for(plan, Rendering(script, edited), files)
    candidate.notes = [
        note
        for note in candidate.notes
        if not any(name in note for name in config_files(plan)) and not _FOR_A_NEW_JOB.match(note)
    ]
    return candidate


def _sound_draft(
    script: JobScript,
    source: JobSpec,
    plan: Plan,
    given: Mapping[str, Any],
    files: Mapping[str, str],
) -> tuple[_Draft, JobScript]:
    """The first draft that, read back, starts every rank and tells each node its own."""
    line = script.launch.command.line if script.launch else 1
    if script.trace.syntax_errors or script.trace.truncated:
        raise refusal(line, "the script is not valid bash, or too large to read to its end")
    for escape in _ESCAPES:
        draft = _draft(script, source, plan, given, escape)
        rendering = draft.rendering
        ported = read_job_script(rendering.script, overlaid(rendering.files, files), plan.profile)
        if ported.trace.syntax_errors or not (launch := ported.launch):
            continue
        rank = launch.options.word("--node-rank", "--machine-rank")
        part = rank.find(*RANK_KINDS) if rank else None
        is_whole = ported.layout.processes in (None, plan.placement.world_size)
        is_whole = is_whole or sizing.runs_side_by_side(script)
        if (not rank or (part and part.in_task)) and (is_whole or launch.launcher == "direct"):
            return draft, ported
    raise refusal(line, "the rewritten command did not read back as the same launch")


def _draft(
    script: JobScript, source: JobSpec, plan: Plan, given: Mapping[str, Any], escape: str
) -> _Draft:
    edits = Edits(script.source.text)
    in_files = {name: Edits(text) for name, text in script.trace.read.items()}
    header = port_directives(script, plan, edits)
    update_layout_values(script, plan, edits)
    relaunch = _relaunch(
        script, source, plan, given, dict([(None, edits), *in_files.items()]), escape
    )
    drop_old_pulls(script, source, plan, edits)
    # An environment that lay in the image went with it.
    keeps_activation = not given.keys() & _ENVIRONMENTS and (
        not source.container or bool(plan.spec.container)
    )
    keeps_site = source.cluster == plan.profile.id and not script.comment and bool(source.modules)
    redefined = {*plan.spec.env, *(["WORLD_SIZE", "LOCAL_WORLD_SIZE"] if plan.is_direct else [])}
    scheduler = plan.profile.scheduler
    for each in (edits, *(in_files[name] for name in relaunch.files)):
        SiteLines(script, each, keeps_site, keeps_activation, redefined, scheduler).remove()
    elsewhere = [*relaunch.preparation, *(each.applied() for each in in_files.values())]
    needed = names_in("\n".join(elsewhere if relaunch.files else relaunch.preparation))
    remove_unused(script, edits, _old_files(script), needed)
    translate = Translation(script, plan)
    body = _body(script, edits, relaunch, translate)
    is_entered = (source.venv or source.conda_env) and "activate" in body
    own = activation(plan)[-1:] if keeps_activation and is_entered else []
    setup = [] if keeps_site and keeps_activation else _setup(plan, own)
    edited = {name: translate(each.applied()) for name, each in in_files.items() if each.made}
    commands = [translate(line) for line in header.commands]
    sections = [
        [*directory_lines(plan), *commands, *setup],
        [*site_export_lines(plan), *exports(plan.spec.env)],
        image_lines(plan) if script.launch else [],
        translate.definitions("\n".join([body, *edited.values()])),
        plan.spec.before,
        [body],
        plan.spec.after,
    ]
    body = "\n".join([*commands, body])
    notes = [*header.notes, *relaunch.notes, *relaunch.carrier.notes, *translate.notes(body)]
    rendering = Rendering(assemble(plan, header.lines, sections), edited)
    return _Draft(rendering, body, notes, edits.changes(translate))


def _relaunch(
    script: JobScript,
    source: JobSpec,
    plan: Plan,
    given: Mapping[str, Any],
    edits: Mapping[str | None, Edits],
    escape: str,
) -> Relaunch:
    program = Program.of(plan)
    setting = Setting(
        script,
        edits,
        spawns=sizing.spawns_own_ranks(script, source) and "launcher" not in given,
        escape=escape,
        entrypoint=program.entrypoint if "entrypoint" in given else None,
        arguments=program.arguments if "arguments" in given else None,
    )
    if plan.spec.container and not (script.comment or given.keys() & _ENVIRONMENTS):
        # The user's own lines enter the environment, so the launch need not.
        plan = replace(plan, spec=plan.spec.replace(venv=None, conda_env=None))
    relaunch = Relaunch(setting, plan, Carrier(script, plan, source.container))
    if sizing.runs_side_by_side(script):
        relaunch.keep_all(source.gpus_per_node)
    else:
        relaunch.replace_all()
    return relaunch


def _setup(plan: Plan, own_activation: list[str]) -> list[str]:
    lines = [
        line for line in setup_lines(plan) if line.removesuffix(" || exit") not in own_activation
    ]
    return [
        line
        for line, following in zip(lines, [*lines[1:], ""], strict=False)
        if not line.startswith("# shellcheck") or following.startswith("source ")
    ]


def _body(script: JobScript, edits: Edits, relaunch: Relaunch, translate: Translation) -> str:
    """The user's lines, with what the launch needs put before the first that needs it."""
    if script.launch is None:
        relaunch.notes.append("Warning: the launch was added at the end. Remove any older one.")
        return "\n".join(
            [
                translate(edits.applied()).strip(),
                *launch_lines(relaunch.plan, Program.of(relaunch.plan)),
            ]
        ).strip()
    source, at = edits.source, len(edits.source)
    launching = {
        each.command.statement
        for each in script.launches
        if each.fan_out or each.launcher != "direct"
    }
    launching.add(script.launch.command.statement)
    rewritten = [edit.start for edit in edits.made if edit.text and edit.reason == LAUNCH]
    for statement in script.trace.statements:
        start, end = statement.span.start, statement.span.end
        needs = names_in(edits.applied(start, end)) & {
            "MASTER_ADDR",
            "MASTER_PORT",
            "WORLD_SIZE",
            "hostfile",
        }
        holds = any(start <= each < end for each in rewritten)
        if needs or holds or statement.index in launching:
            at = start
            break
    # A comment stays with the command that it describes.
    comment = re.search(r"(?m)(?:^#.*\n){1,20}\Z", source[max(0, at - 2000) : at])
    at -= len(comment[0]) if comment else 0
    before, after = translate(edits.applied(0, at)), translate(edits.applied(at))
    prepared = [translate(line) for line in relaunch.preparation]
    files = [relaunch.setting.edits[name].applied() for name in relaunch.files]
    lines = [*relaunch.rendezvous("\n".join([after, *prepared, *files])), *prepared]
    waits = files or re.search(r"\bwait\b", source)
    if script.launch.command.context.background and not waits:
        after = f"{after.rstrip()}\nwait $!"
    return _tidied(before + "".join(f"{line}\n" for line in lines) + after)


def _tidied(body: str) -> str:
    body = body.strip("\n")
    return body if "<<" in body else re.sub(r"\n{3,}", "\n\n", body)


def _old_files(script: JobScript) -> set[str]:
    files = {".deepspeed_env"}
    if hostfile := script.configs.hostfile:
        files.add(file_key(hostfile.path))
    for launch in script.launches:
        if launch.fan_out and (word := launch.fan_out.options.word("--hostfile")):
            files.add(file_key(word))
    if script.comment:
        files.update(name for name in script.trace.written if name.startswith("launch-"))
    return files
