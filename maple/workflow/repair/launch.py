"""Edits within the launch command: its port, its environment and the program's arguments."""

import re
import zlib
from collections.abc import Iterator, Sequence

from maple.errors import MapleError
from maple.launch.launchers import Program
from maple.shell.quoting import quote
from maple.shell.words import HOLE, Span, Word
from maple.verify.draft import Draft, Edit, training_launches
from maple.workflow.repair.spelling import holds, respelt
from maple.workflow.repair.variables import once_before_launch, place_of, with_variables

_PORT_OPTIONS = {
    "torchrun": "--master_port",
    "deepspeed": "--master_port",
    "accelerate": "--main_process_port",
}
_BACKEND_OPTIONS = ("--backend", "--dist-backend", "--distributed-backend", "--ddp-backend")
_BACKENDS = ("nccl", "xccl", "ccl", "gloo", "mpi")
_FLAG = re.compile(r"--?[A-Za-z]")


def with_other_port(draft: Draft) -> Draft:
    # Below the ports that Linux hands out for outgoing connections.
    port = str(20000 + zlib.crc32(draft.text.encode()) % 10000)
    launch = draft.launch
    endpoint = launch.setting("--rdzv-endpoint")
    word = endpoint or launch.options.word("--master-port", "--main-process-port")
    if word is None and launch.launcher != "direct":
        return _with_option(
            draft, launch.launcher_words, f"{_PORT_OPTIONS[launch.launcher]}={port}"
        )
    if word is None:
        return with_variables(draft, {"MASTER_PORT": port})
    if (last := next((part for part in reversed(word.parts) if part.text), None)) is None:
        return draft
    if endpoint and ":" not in endpoint.shape:
        return draft.edited([Edit(_after(word.span), f":{port}")] if word.span else [])
    for use in reversed(last.via):
        sets = [each for each in draft.job.trace.assignments if each.name == use.name]
        if sets and all(re.fullmatch(rf"[\d{HOLE}]+", each.value.shape) for each in sets):
            return draft.edited(Edit(each.span, f"{use.name}={port}") for each in sets if each.span)
    if last.span and (digits := re.search(r"\d+$", draft.job.text_at(last.span))):
        return draft.edited(
            [Edit(last.span._replace(start=last.span.start + digits.start()), port)]
        )
    return draft


def with_counts_matched(draft: Draft) -> Draft:
    """For one torchrun on each node; other launchers count in ways that need a rebuild."""
    job, options = draft.job, draft.launch.options
    if draft.launch.launcher != "torchrun" or job.layout.tasks_per_node != 1:
        return draft
    nodes, gpus = job.allocation.nodes, job.gpus_per_node
    wanted = {"--nnodes": nodes if nodes == job.layout.nodes else None}
    # Fewer ranks than GPUs may be meant.
    wanted["--nproc-per-node"] = gpus and min(gpus, options.number("--nproc-per-node") or gpus)
    edits = []
    for name, count in wanted.items():
        word = options.word(name)
        if count and word and word.number not in (None, count) and (span := place_of(word)):
            edits.append(Edit(span, str(count)))
    return draft.edited(edits)


def with_numeric_master(draft: Draft) -> Draft:
    line = """MASTER_ADDR=$(getent ahostsv4 "$MASTER_ADDR" | awk 'NR == 1 {print $1}')"""
    is_set = any(each.name == "MASTER_ADDR" for each in draft.job.trace.assignments)
    return once_before_launch(draft, line) if is_set else draft


def with_environment_passed(draft: Draft) -> Draft:
    fan_out = draft.launch.fan_out
    if fan_out is None:
        return draft
    if fan_out.name != "srun":
        closed = fan_out.options.get("--envnone", "--genvnone")
        return draft.edited(
            Edit(each.span, "") for each in (closed.words if closed else ()) if each.span
        )
    exported = fan_out.options.word("--export")
    if exported is None:
        return _with_option(draft, fan_out.words[:1], "--export=ALL")
    if exported.text.upper().startswith("ALL"):
        return draft
    kept = "" if exported.text.upper() in ("NONE", "NIL") else f",{exported.text}"
    return (
        _replaced(draft, [exported], f"ALL{kept}") if re.fullmatch(r"[\w,=./:-]*", kept) else draft
    )


def with_backend(draft: Draft, backend: str) -> Draft:
    """Only where the script names one; otherwise the program chooses, and the user must edit it."""
    launch = draft.launch
    option = launch.program.option(*_BACKEND_OPTIONS)
    words = [word for name, word in launch.command.env.items() if name.endswith("BACKEND")]
    words += [option.value] if option and option.value else []
    # Other things are called backends too, such as a compiler's.
    return _replaced(draft, [word for word in words if word.text.lower() in _BACKENDS], backend)


def with_entrypoint(draft: Draft, entrypoint: str, is_module: bool) -> Draft:
    """Raises MapleError if the launch would not run it."""
    spans = [span for each in training_launches(draft.job) if (span := each.program.entry.place)]
    path = re.sub(r"^~(?=/)", "$HOME", entrypoint)
    new = respelt(
        draft,
        quote(path),
        lambda text: (Edit(span, text) for span in spans),
        lambda new: holds([new.launch.program.entry], [path]),
    )
    if new is None or new.launch.program.is_module != is_module:
        raise _cannot_add(entrypoint)
    return new


def with_argument_renamed(draft: Draft, name: str, to: str) -> Draft:
    words = (
        word.cut(0, len(name))
        for word in draft.launch.program.arguments
        if word.shape.partition("=")[0] == name
    )
    return _replaced(draft, list(words), to)


def with_arguments(draft: Draft, given: Sequence[str]) -> Draft:
    """Each flag takes the place of the same flag in the script; the rest are added at the end.

    Raises MapleError if they cannot be quoted so that the program gets them as they are.
    """
    for group in _groups(given):
        draft = _with_group(draft, group)
    return draft


def _with_group(draft: Draft, group: list[str]) -> Draft:
    programs = [each.program for each in training_launches(draft.job)]
    new = respelt(
        draft,
        " ".join(map(quote, group)),
        lambda text: (edit for each in programs for edit in _group_edits(each, group, text)),
        lambda new: holds(new.launch.program.arguments, group),
    )
    if new is None:
        raise _cannot_add(group[0])
    return new


def _cannot_add(word: str) -> MapleError:
    return MapleError(f"{word[:60]!r} cannot go into this launch line. Add it by hand.")


def _groups(words: Sequence[str]) -> list[list[str]]:
    """Each flag with its values; a word before any flag, or after `--flag=value`, stands alone."""
    groups: list[list[str]] = []
    for word in words:
        is_open = groups and _FLAG.match(groups[-1][0]) and "=" not in groups[-1][0]
        if is_open and not _FLAG.match(word):
            groups[-1].append(word)
        else:
            groups.append([word])
    return groups


def _group_edits(program: Program, group: list[str], text: str) -> Iterator[Edit]:
    """A parser heeds a flag's last use, so that one is replaced, or another is added after it."""
    entry, arguments, end = program.entry, program.arguments, len(program.arguments)
    for old in reversed(_groups([word.text for word in arguments])):
        words, end = arguments[end - len(old) : end], end - len(old)
        if old[0].partition("=")[0] != group[0].partition("=")[0]:
            continue
        if old == group:
            return
        first, last = _spelling_of(words[0]), _spelling_of(words[-1])
        # More words than the answer has may be the flag's values, or positional arguments.
        if first and last and len(old) <= len(group) + ("=" in group[0]):
            yield Edit(first._replace(end=last.end), text)
            return
        break
    if span := [entry, *arguments][-1].span:
        yield Edit(_after(span), f" {text}")


def _spelling_of(word: Word) -> Span | None:
    """Where the word stands in the command itself, even within a nested shell's quotes."""
    if word.exact:
        return word.span
    return None if any(part.via for part in word.parts) else place_of(word)


def _with_option(draft: Draft, name: Sequence[Word], option: str) -> Draft:
    span = place_of(name[-1])
    return draft.edited([Edit(_after(span), f" {option}")] if span else [])


def _replaced(draft: Draft, words: Sequence[Word], text: str) -> Draft:
    return draft.edited(Edit(span, text) for span in map(place_of, words) if span)


def _after(span: Span) -> Span:
    return span._replace(start=span.end)
