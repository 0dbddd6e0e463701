"""Leading the old cluster's scratch paths to the target's."""

import re
from collections.abc import Iterator

from maple.launch.script import JobScript
from maple.shell.outline import construct_end
from maple.shell.syntax import Node, parse
from maple.templates.plan import Plan

_VARIABLE = r"\$P?SCRATCH\b|\$\{P?SCRATCH\}"
_USER = r"(?:\$\{\w+\}|\$\w+|\w+(?:[.-]\w+)*)"
_STARTS = r"(?<![\w}/.])"
_SPELT_OUT = rf"{_STARTS}(?:/pscratch/sd/\w|/scratch\d?/\d{{5}})/{_USER}"
_USERS_OWN = rf"{_STARTS}/scratch/(?:\$USER\b|\$\{{USER\}})"


class Scratch:
    def __init__(self, script: JobScript, plan: Plan) -> None:
        source, target, self._text = script.profile, plan.profile, script.source.text
        is_pbs = target.scheduler == "pbs"
        account = plan.spec.account or ("${PBS_ACCOUNT}" if is_pbs else "${SLURM_JOB_ACCOUNT}")
        self.target = (target.scratch or "").replace("{account}", account)
        patterns = [] if re.search(r"\bP?SCRATCH=", self._text) else [_VARIABLE, _SPELT_OUT]
        patterns.append(_USERS_OWN)
        if source and source.scratch and source.scratch != "$SCRATCH":
            old = re.escape(source.scratch).replace(r"\{account\}", r"[\w${}-]+")
            patterns.append(rf"{old}(?!\w)")
        moves = self.target and not (source and source.id == target.id)
        self._pattern = re.compile("|".join(patterns) if moves else "(?!)")
        self.is_used = bool(self._pattern.search(self._text))
        self._data_lines = set(_data_lines(self._text)) if self.is_used else set()

    def moved(self, text: str) -> str:
        """The target's scratch holds a variable, so it must stand where the shell expands one."""
        pieces, done = [], 0
        quotes = _single_quotes(text) if "'" in text and self._pattern.search(text) else {}
        for match in self._pattern.finditer(text):
            start, end, new = *match.span(), self.target
            is_literal = "$" not in match[0]
            if is_literal and self._data_lines and _line_at(text, start) in self._data_lines:
                continue
            if is_literal and start in quotes:
                opens = quotes[start] == start - 1
                start, new = (start - 1, f'"{new}"\'') if opens else (start, f"'\"{new}\"'")
            elif re.match(r"\w", text[end : end + 1]):
                new = re.sub(r"\$(\w+)$", r"${\1}", new)
            pieces += [text[done:start], new]
            done = end
        return "".join([*pieces, text[done:]])


def _nodes(text: str) -> Iterator[Node]:
    return (node for statement in parse(text).statements for node in statement.walk())


def _line_at(text: str, at: int) -> str:
    end = text.find("\n", at)
    return text[text.rfind("\n", 0, at) + 1 : end if end >= 0 else None]


def _data_lines(text: str) -> Iterator[str]:
    """The lines of quoted heredocs that no shell reads."""
    for node in _nodes(text):
        for heredoc in filter(None, (each.heredoc for each in node.redirections)):
            if not (heredoc.expands or re.search(r"\b(ba)?sh\b", _line_at(text, node.start))):
                yield from text[heredoc.start : heredoc.end].split("\n")


def _single_quotes(text: str) -> dict[int, int]:
    """For each slash within single quotes, where those open."""
    slashes: dict[int, int] = {}
    for node in _nodes(text):
        for start, end in (*node.words, *(each.target for each in node.redirections)):
            at = start
            while at < end:
                after = construct_end(text, at) if text[at] in "\\'\"" else at + 1
                if text[at] == "'":
                    slashes |= {at + each.start(): at for each in re.finditer("/", text[at:after])}
                at = after
    return slashes
