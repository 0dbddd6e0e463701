"""Running the rules over a script."""

import re
from collections.abc import Collection, Mapping
from itertools import islice

from pydantic import PrivateAttr

from maple.check.catalogue import CLUSTER_CODES, LAUNCH_CODES, RULES
from maple.check.finding import Finding, Findings
from maple.check.rule import Edit, Hit, Rule
from maple.check.subject import Subject
from maple.clusters.profile import Profile
from maple.errors import MapleError, suggest
from maple.job import counted
from maple.launch.script import JobScript, read_job_script
from maple.launch.submission import Submission
from maple.shell.source import unix_text

# These keep a reply under 20 KB, though it holds each finding twice.
MAX_REPORT_BYTES = 8000
_MAX_SHOWN_PER_RULE = 5
_MAX_SENTENCE = 400
_MAX_HITS_PER_RULE = 200
_DISABLE = re.compile(r"#[ \t]*maple:[ \t]*disable=([\w-]+(?:,[ \t]*[\w-]+)*)")
_CRASHED = "rule-crashed"
_GRAVEST_FIRST = ("error", "warning", "info")


class Report(Findings):
    _held_nodes: int | None = PrivateAttr(None)
    _text: str = PrivateAttr("")
    # The input before and after the script, such as a Markdown fence.
    _around: tuple[str, str] = PrivateAttr(("", ""))
    _edits: list[Edit] = PrivateAttr([])

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def held_nodes(self) -> int | None:
        """The nodes that the job asks for, of which the layout may use only some."""
        return self._held_nodes

    @property
    def verdict(self) -> str:
        severities = [finding.severity for finding in self.findings]
        nouns = zip(_GRAVEST_FIRST, ("error", "warning", "note"), strict=True)
        counts = [counted(severities.count(key), noun) for key, noun in nouns if key in severities]
        more = f", and {self.omitted} more not shown" if self.omitted else ""
        scope = f"with the rules of {self.cluster}" if self.cluster else "with no cluster's rules"
        return f"{', '.join(counts) or 'No findings'}{more} (read, not run, {scope})."

    def fixed(self) -> str:
        """The script with Unix line ends and the mechanical repairs made."""
        pieces, done = [], 0
        for edit in sorted(set(self._edits)):
            if edit.start >= done:
                pieces += [self._text[done : edit.start], edit.text]
                done = edit.end
        return "".join([self._around[0], *pieces, self._text[done:], self._around[1]])


def check_script(
    script: str,
    profile: Profile | None = None,
    files: Mapping[str, str] | None = None,
    *,
    catalogue: Mapping[str, Profile] | None = None,
    ignore: Collection[str] = (),
) -> Report:
    """With no `profile`, a cluster of `catalogue` that the script shows gives warnings only.

    Raises MapleError if the text cannot be read as a script, or `ignore` names no rule.
    """
    read = read_job_script(script, files, profile, catalogue)
    report = check_job_script(read, files, guessed=profile is None, ignore=ignore)
    before, found, after = unix_text(script).partition(read.source.text)
    if found:
        report._around = before, after
    else:
        report._text, report._edits = unix_text(script), []
    return report


def check_job_script(
    script: JobScript,
    files: Mapping[str, str] | None = None,
    *,
    guessed: bool = False,
    ignore: Collection[str] = (),
) -> Report:
    """`guessed` says that the script's profile was recognised rather than named by the user."""
    require_codes(ignore)
    subject = Subject(script, {} if files is None else files, guessed and bool(script.profile))
    disabled = {*ignore, *_disabled_codes(subject.text)}
    if script.submission:
        return _check_submitted(subject, script.submission, disabled)
    if script.allocation.components > 1:
        disabled |= LAUNCH_CODES
    findings: list[Finding] = []
    edits: list[Edit] = []
    total = 0
    for rule in RULES.values():
        if rule.code not in disabled and (results := _apply(rule, subject)):
            edits += [edit for _, hit in results for edit in hit.edits]
            found = {(each.line, each.message): each for each, _ in results}.values()
            total += len(found)
            findings += sorted(found, key=_gravity)[:_MAX_SHOWN_PER_RULE]
    kept = _within_size(findings)
    report = Report(
        findings=sorted(kept, key=lambda finding: (finding.line, _gravity(finding))),
        layout=script.layout,
        cluster=script.profile.id if script.profile else None,
        omitted=total - len(kept),
    )
    report._text, report._edits = subject.text, edits
    report._held_nodes = script.allocation.nodes
    return report


def _check_submitted(outer: Subject, submission: Submission, disabled: set[str]) -> Report:
    """The job that a script hands to sbatch or qsub, reported at the line that does so."""
    job = read_job_script(submission.text, outer.files, outer.profile)
    # What the outer shell fills in at run time is still spelt as a variable here.
    skipped = (disabled & RULES.keys()) | {"variable-in-directive", "empty-launch-variable"}
    job = job._replace(submission=None, source=outer.script.source._replace(text=job.source.text))
    report = check_job_script(job, outer.files, guessed=outer.guessed, ignore=skipped)
    for finding in report.findings:
        finding.message = f"In line {finding.line} of the submitted job: {finding.message}"
        finding.line = submission.line
        if finding.severity == "error" and finding.code != _CRASHED:
            finding.severity = "warning"
    report._text, report._edits = outer.text, []
    return report


def require_codes(codes: Collection[str]) -> None:
    for code in codes:
        if code not in RULES:
            raise MapleError(f"No rule is named {code[:60]!r}. {suggest(code, RULES)}")


def _disabled_codes(text: str) -> list[str]:
    return [code.strip() for listed in _DISABLE.findall(text) for code in listed.split(",")]


def _apply(rule: Rule, subject: Subject) -> list[tuple[Finding, Hit]]:
    code, severity = rule.code, rule.severity
    try:
        hits = list(islice(rule.find(subject), _MAX_HITS_PER_RULE))
    except Exception as error:
        # The other rules still have their say, but the script must not pass as checked.
        code, severity = _CRASHED, "error"
        message = f"Maple's rule {rule.code} failed with {error!r}, so that check was not made."
        hits = [Hit(1, message, f"Report this, and add `# maple: disable={rule.code}` meanwhile.")]
    on_a_guess = subject.guessed and code in CLUSTER_CODES
    results = []
    for hit in hits:
        softened = severity == "error" and (on_a_guess or not hit.sure)
        finding = Finding(
            code=code,
            severity="warning" if softened else severity,
            line=hit.line,
            message=_shortened(hit.message),
            fix=_shortened(hit.fix),
        )
        results.append((finding, hit._replace(edits=()) if on_a_guess else hit))
    return results


def _shortened(sentence: str) -> str:
    """Cut the user's long values rather than the explanation around them."""
    sentence = re.sub(r"(\S{100})\S+", r"\1...", sentence.encode(errors="replace").decode())
    return sentence if len(sentence) <= _MAX_SENTENCE else f"{sentence[:_MAX_SENTENCE]}..."


def _gravity(finding: Finding) -> int:
    return _GRAVEST_FIRST.index(finding.severity)


def _within_size(findings: list[Finding]) -> list[Finding]:
    kept, size = [], 0
    for finding in sorted(findings, key=_gravity):
        size += len(ascii(finding.message + finding.fix)) + 110
        if size > MAX_REPORT_BYTES:
            break
        kept.append(finding)
    return kept
