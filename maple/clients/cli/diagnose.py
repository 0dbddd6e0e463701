"""`maple diagnose`"""

import gzip
import os
import re
import sys
import textwrap
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.files import FilesBeside, read_text
from maple.clients.cli.terminal import printable, tell_notes
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.workflow.diagnose import Circumstances, Troubleshooting

_CHUNK_BYTES = 1 << 17
# A person can wait for a first index or a slow model, as an MCP client cannot.
_SECONDS = 120


def diagnose(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[LOG... | RUN | QUESTION]",
            help="One job's logs (- for stdin), a run's id, or a question in quotes.",
        ),
    ] = None,
    cluster: options.Cluster = None,
    script: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="The job's script.")
    ] = None,
    job: Annotated[
        str | None, typer.Option(metavar="ID", help="Fetch this job from the cluster.")
    ] = None,
    online: Annotated[
        bool,
        typer.Option("--online", help="Send the anonymised error to GitHub and Stack Overflow."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Find why a job failed, or look a question up.

    Exits with 0 whatever it finds, and with 2 if the input cannot be read.
    """
    from maple.workflow.diagnose import Circumstances, diagnose_job

    if job and subjects:
        raise MapleError("--job fetches the job's own logs. Give either it or a log.")
    if not job and not subjects and sys.stdin.isatty():
        raise MapleError("Give a log, a run's id, a question in quotes, or --job with --cluster.")
    if str(script) == "-" and not job and "-" in (subjects or ["-"]):
        raise MapleError("The log and the script cannot both be on stdin. Name a file for one.")
    text, files = (read_text(script), FilesBeside(script)) if script else (None, None)
    given = Circumstances(cluster, text, files, online, _SECONDS)
    answer = diagnose_job(job, given) if job else _answer(subjects or ["-"], given)
    if as_json:
        options.print_json(answer.model_dump(mode="json"))
    else:
        _show(answer)


def _answer(subjects: list[str], given: "Circumstances") -> "Troubleshooting":
    from maple.workflow.diagnose import diagnose_log, diagnose_run, troubleshoot

    if not any(name == "-" or os.path.lexists(name) for name in subjects):
        text = " ".join(subjects)
        if re.fullmatch(r"run-\w+", text):
            return diagnose_run(text, given)
        # Anything else is taken for a mistyped path, which is an error and not an empty answer.
        is_words = len(text.split()) > 1 and not all(re.search(r"/|\.\w+$", s) for s in subjects)
        if text.isdigit() or is_words or len(subjects[0].split()) > 2:
            return troubleshoot(text, given, may_fetch_jobs=True)
        if re.fullmatch(r"\d+(_\d+|\[\d*\])|\d+(\[\d*\])?\.[\w-]*(pbs|sched)[\w.-]*", text):
            raise MapleError(f"There is no file {text}. For the job, use --job '{text}'.")
        if re.fullmatch(r"[\w-]+", text):
            raise MapleError(
                f"Cannot read {text}: there is no such file. Name a job's log, or ask a question "
                "of several words."
            )
    answer = diagnose_log(chain.from_iterable(map(_chunks, subjects)), given)
    answer.notes[:0] = [
        f"Warning: {name} was read as a log. Give a job script with --script, or to `maple check`."
        for name in subjects
        if name.endswith((".sh", ".sbatch", ".slurm", ".pbs", ".qsub"))
    ]
    if len(subjects) > 1:
        answer.notes.append(f"The {len(subjects)} files were read in order, as one job's output.")
    return answer


def _chunks(name: str) -> Iterator[bytes]:
    from maple.debug.sift import as_utf8

    opener = gzip.open if name.endswith(".gz") else open
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else opener(name, "rb") as stream:
            yield from as_utf8(iter(lambda: stream.read(_CHUNK_BYTES), b""))
    except (OSError, EOFError, zlib.error) as error:
        why = getattr(error, "strerror", None) or error
        raise MapleError(f"Cannot read {name}: {why}. Name a job's log file.") from None
    yield b"\n"


def _show(answer: "Troubleshooting") -> None:
    from maple.workflow.diagnose.answer import guess_label, passage_label

    for each in answer.diagnoses:
        lines = [each.cause, f"Fix: {each.fix}", *(f"> {line}" for line in each.evidence)]
        lines += [f"Source: {each.source}"] if each.source and each.source != "lab" else []
        _section(f"{each.code} (fault: {each.fault})", "red", "\n".join(lines))
    if opinion := answer.opinion:
        _section(guess_label(opinion), "yellow", f"{opinion.cause}\n{opinion.fix}")
    for passage in answer.passages:
        _section(passage_label(passage), "cyan", passage.text)
    tell_notes(answer.notes)


def _section(heading: str, colour: str, text: str) -> None:
    typer.echo(typer.style(printable(heading), fg=colour, bold=True))
    typer.echo(f"{textwrap.indent(printable(text), '    ')}\n")
