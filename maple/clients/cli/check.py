"""`maple check`"""

import difflib
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from maple.clients.cli import options
from maple.clients.cli.drawing import draw_layout
from maple.clients.cli.files import STANDARD, Source, files_for, read_text
from maple.clients.cli.terminal import (
    BAD_INPUT,
    NOT_DONE,
    complain,
    confirm,
    printable,
    tell,
    wrapped,
)
from maple.errors import MapleError
from maple.store.atomic import replace_file

if TYPE_CHECKING:
    from maple.check import Report

_NO_SCRIPTS = {
    ".py": "Python code. Name the job script, and the code's folder with --source",
    **dict.fromkeys((".log", ".out", ".err"), "a log. `maple diagnose` reads those"),
}
_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def check(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", readable=False, help="Job scripts; - for stdin."),
    ],
    cluster: options.Cluster = None,
    as_json: options.AsJson = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Show the mechanical repairs as a diff.")
    ] = False,
    write: Annotated[
        bool, typer.Option("--write", help="Make those repairs in the file, without asking.")
    ] = False,
    ignore: Annotated[
        list[str] | None, typer.Option("--ignore", metavar="CODE", help="Leave out a rule.")
    ] = None,
    source: Source = None,
) -> None:
    """Find a job script's launch bugs before it queues.

    Exits with 0 if there is no error, 1 if there is one, and 2 if a file cannot be read.
    """
    from maple.check.report import require_codes
    from maple.workflow.workspace import Workspace

    codes = [code.strip() for listed in ignore or [] for code in listed.split(",")]
    require_codes(codes)
    if cluster:
        Workspace.current().catalogue.require(cluster)
    files_for(None, source)
    if write and STANDARD in paths:
        raise MapleError("--write needs a file. For standard input, --fix shows the diff.")
    results: list[dict[str, Any]] = []
    status = 0
    for path in paths:
        try:
            files = files_for(path, source)
            report, repair = _check_file(path, files, cluster, codes, as_json, fix or write, write)
        except MapleError as error:
            complain(str(error) if str(path) in str(error).split(":")[0] else f"{path}: {error}")
            results.append({"file": str(path), "error": str(error)})
            status = BAD_INPUT
            continue
        results.append({"file": str(path), **report.model_dump(mode="json"), **repair})
        status = max(status, NOT_DONE if report.has_errors else 0)
    if as_json:
        options.print_json(results[0] if len(paths) == 1 else results)
    raise typer.Exit(status)


def _check_file(
    path: Path,
    files: Mapping[str, str],
    cluster: str | None,
    codes: list[str],
    as_json: bool,
    fix: bool,
    write: bool,
) -> tuple["Report", dict[str, Any]]:
    """The report on the file as it is left, and what became of the repairs."""
    from maple.workflow.check import check as check_text

    text = read_text(path)
    if kind := _NO_SCRIPTS.get(path.suffix):
        tell("warning", f"{path} is checked as a shell script, but is named like {kind}.", "yellow")
    report = check_text(text, cluster, files, codes)
    if not as_json:
        _show(path, report)
    if not fix:
        return report, {}
    diff = _diff(path, text, report.fixed())
    if not as_json:
        typer.echo(printable(diff).rstrip("\n") or "Nothing here can be repaired mechanically.")
    may_ask = not as_json and path != STANDARD
    written = bool(diff) and (write or (may_ask and confirm(f"Make these changes in {path}?")))
    if written:
        _replace(path, text, report.fixed())
        report = check_text(report.fixed(), cluster, files, codes)
        tell("saved", f"{path}. Now: {report.verdict}", "green")
    elif diff and may_ask:
        tell("note", f"{path} is unchanged. Add --write to make these changes.", "cyan")
    if not as_json and (written or not diff) and _has_launch_error(report):
        command = f"maple port {shlex.quote(str(path))} --to {report.cluster or 'CLUSTER'}"
        tell("note", f"`{command}` writes the launch anew.", "cyan")
    return report, {"diff": diff, "written": written}


def _has_launch_error(report: "Report") -> bool:
    from maple.check.catalogue import LAUNCH_CODES

    return any(each.severity == "error" and each.code in LAUNCH_CODES for each in report.findings)


def _show(path: Path, report: "Report") -> None:
    name = printable(str(path))
    for finding in report.findings:
        label = typer.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        typer.echo(f"{name}:{finding.line}: {label} [{finding.code}]")
        typer.echo(f"{_indented(finding.message)}\n{_indented(f'Fix: {finding.fix}')}")
    typer.echo(f"{name}: {printable(report.layout.summary)}")
    for row in draw_layout(report.layout, report.held_nodes):
        typer.echo(f"    {row}")
    typer.echo(f"{name}: {report.verdict}")


def _indented(text: str) -> str:
    text = printable(text).replace("\n", " ")
    return "\n".join(
        f"    {line}" for line in (wrapped(text, 4) if sys.stdout.isatty() else [text])
    )


def _diff(path: Path, before: str, after: str) -> str:
    lines = difflib.unified_diff(
        before.splitlines(keepends=True), after.splitlines(keepends=True), str(path), str(path)
    )
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


def _replace(path: Path, checked: str, text: str) -> None:
    if read_text(path) != checked:
        raise MapleError("It changed while it was checked, so nothing was saved. Check it again.")
    try:
        replace_file(path, text.encode())
    except OSError as error:
        raise MapleError(
            f"Cannot write {path}: {error.strerror}. Apply the diff by hand."
        ) from None
