"""Checking a script against the user's own clusters."""

from collections.abc import Collection, Mapping

from maple.check import Report, check_script
from maple.workflow.workspace import Workspace


def check(
    script: str,
    cluster: str | None = None,
    files: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
) -> Report:
    """Raises MapleError for text that is no script, or an unknown cluster or rule."""
    catalogue = Workspace.current().catalogue
    profile = catalogue.require(cluster) if cluster else None
    return check_script(script, profile, files, catalogue=catalogue, ignore=ignore)


def report_text(report: Report) -> list[str]:
    # It brings the templates with it, which `maple check` can do without.
    from maple.workflow.prose import bullets, finding_text

    findings = bullets("Findings", map(finding_text, report.findings))
    return [f"Layout: {report.layout.summary}", *findings, report.verdict]
