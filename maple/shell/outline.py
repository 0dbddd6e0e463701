"""Masking a script down to its grammar.

tree-sitter-bash misreads some valid words and heredocs (`cat <<EOF; echo`, a continuation inside
a word, `exec 3<>f`). So it gets an outline of the same length, in which every word is a run of
`x`, and the words are read from the text at the same positions.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from maple.errors import MapleError
from maple.shell.source import MAX_NESTING, too_deep

_KEYWORDS = {
    "if",
    "then",
    "elif",
    "else",
    "fi",
    "do",
    "done",
    "while",
    "until",
    "esac",
    "{",
    "}",
    "!",
}
_NESTING = dict.fromkeys(("(", "{", "if", "do", "case"), 1) | dict.fromkeys(
    (")", "}", "fi", "done", "esac"), -1
)
_NAMING_KEYWORDS = {"for", "case", "function", "select"}
# Parsing costs some microseconds a token; the longest real scripts have a few thousand.
MAX_TOKENS = 20_000
_MAX_NAME = 200
# The stretch of a word in which nothing nests.
_FLAT = r"""(?:
    [^ \t\n;&|<>()\\'"`$]++ | \$\{\w++\} | \$(?![({']) | '[^']*+' | \\.
  | "(?:[^"\\`$]++ | \\[\s\S] | \$\{\w++\} | \$(?![({]))*+"
)++"""
_PLAIN = re.compile(_FLAT, re.VERBOSE)
_ARGUMENT = re.compile(rf"((?:[ \t]|\\\n)++)(?![#0-9]*+[<>]|\#)({_FLAT})(?=[ \t\n])", re.VERBOSE)
_ELEMENT = re.compile(rf"[ \t\n]*+(?!\#)({_FLAT})(?=[ \t\n])", re.VERBOSE)
_EMPTY_LINES = re.compile(r"(?:[ \t\n]++|#.*+)*+")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)+")
_REDIRECT = re.compile(r"&>>?|[0-9]{0,3}(?:<<<|<<-?|>>|>&|<&|<>|>\||[<>](?!\())")
_INSIDE = re.compile(r"[\\'\"`$(){}#]|<<")
_IN_QUOTES = re.compile(r'(?s)(?:[^"\\`$]++|\\.|\$\{\w++\}|\$(?![({]))*+(["`$])')
_BACKTICKS = re.compile(r"`(?:[^`\\]|\\.)*+`", re.DOTALL)
_ANSI = re.compile(r"\$'(?:[^'\\]|\\.)*+'", re.DOTALL)
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?([A-Za-z_]\w*)['"]?.*""")


class Heredoc(NamedTuple):
    start: int
    end: int
    expands: bool
    # Where the closing delimiter ends.
    closed: int


def construct_end(text: str, at: int, depth: int = 0) -> int:
    """Where the escape, quotation, expansion or bracket at `at` ends; past the text if never."""
    if depth > MAX_NESTING:
        raise too_deep()
    first, pair = text[at], text[at : at + 2]
    if first == "\\":
        return min(at + 2, len(text))
    if first == "'":
        return text.find("'", at + 1) + 1 or len(text) + 1
    if first == "`" or pair == "$'":
        match = (_BACKTICKS if first == "`" else _ANSI).match(text, at)
        return match.end() if match else len(text) + 1
    if first == '"':
        return _quotation_end(text, at + 1, depth)
    if pair in ("$(", "${"):
        return _bracket_end(text, at + 1, depth)
    return _bracket_end(text, at, depth) if first == "(" else at + 1


def word_end(text: str, at: int) -> int:
    start = at
    while at < len(text) and text[at] not in " \t\n":
        if plain := _PLAIN.match(text, at):
            at = plain.end()
        elif text.startswith("\\\n", at) and text[at + 2 : at + 3] in " \t\n":
            break
        elif text[at] in "\\'\"`$" or (text[at] == "(" and at > start and text[at - 1] in "=@?*+!"):
            at = construct_end(text, at)
        elif text.startswith(("<(", ">("), at):
            at = construct_end(text, at + 1)
        else:
            break
    return at


def split_words(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """The words of an array's body."""
    words, at = [], start
    while at < end:
        if element := _ELEMENT.match(text, at, end):
            words.append(element.span(1))
            at = element.end()
        elif text[at] in " \t\n":
            at = _skip_empty_lines(text, at)
        elif text.startswith("\\\n", at):
            at += 2
        elif text[at] == "#":
            at = _line_end(text, at)
        elif (stop := min(word_end(text, at), end)) > at:
            words.append((at, stop))
            at = stop
        else:
            at += 1
    return words


def _quotation_end(text: str, at: int, depth: int) -> int:
    while match := _IN_QUOTES.match(text, at):
        if match[1] == '"':
            return match.end()
        at = construct_end(text, match.start(1), depth + 1)
    return len(text) + 1


def _bracket_end(text: str, at: int, depth: int) -> int:
    closer = ")" if text[at] == "(" else "}"
    opening, at = at, at + 1
    while match := _INSIDE.search(text, at):
        mark, at = match.group(), match.end()
        if mark == closer:
            return at
        if mark == "#":
            if closer == ")" and text[at - 2] in " \t\n":
                at = _line_end(text, at)
        elif mark == "<<":
            shifts = text.startswith("((", opening) or text[opening - 1] == "("
            if not shifts and closer == ")" and (heredoc := _HEREDOC.match(text, match.start())):
                close = _delimiter(text, heredoc.group(1), heredoc.end(), r"(?=\)|$)")
                at = close.end() if close else len(text)
        elif mark not in "{})" and (mark != "(" or closer == ")"):
            at = construct_end(text, match.start(), depth + 1)
    return len(text) + 1


def _skip_empty_lines(text: str, at: int) -> int:
    match = _EMPTY_LINES.match(text, at)
    return match.end() if match else at


def _line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


def _delimiter(text: str, name: str, at: int, then: str = "$") -> re.Match[str] | None:
    return re.compile(rf"(?m)^\t*{re.escape(name[:_MAX_NAME])}{then}").search(text, at)


@dataclass
class Outline:
    text: str
    # By the position of their operator: where the operator ends, and a heredoc's body.
    operators: dict[int, int] = field(default_factory=dict)
    heredocs: dict[int, Heredoc] = field(default_factory=dict)
    # Where a quotation, bracket or heredoc opens and never closes.
    unclosed: list[int] = field(default_factory=list)
    _depth: int = 0
    _pending: list[tuple[int, str]] = field(default_factory=list)
    _starts_command: bool = True
    # The two words before this one, where they were keywords.
    _recent: tuple[str, str] = ("", "")

    def mask(self) -> str:
        """Raises MapleError if the text nests too deeply or has too many words."""
        text, pieces, at, size = self.text, list[str](), 0, len(self.text)
        while at < size:
            pieces.append(piece := self._next(at))
            at += len(piece)
            if not self._starts_command and self._recent == ("", ""):
                while argument := _ARGUMENT.match(text, at):
                    start, end = argument.span(2)
                    pieces.append(" " * (start - at) + "x" * (end - start))
                    at = end
            if len(pieces) > MAX_TOKENS:
                raise MapleError(
                    f"The script has over {MAX_TOKENS:,} words and symbols, which is past what "
                    "Maple reads. Pass the job script alone, without its data."
                )
        self.unclosed += [start for start, _ in self._pending]
        return "".join(pieces)[: len(text)]

    def _next(self, at: int) -> str:
        text, first = self.text, self.text[at]
        if first in " \t\\" and (blanks := _BLANKS.match(text, at)):
            return " " * len(blanks.group())
        if first == "#":
            return " " * (_line_end(text, at) - at)
        if first == "\n":
            self._starts_command = True
            end = self._skip_heredocs(at + 1) if self._pending else _skip_empty_lines(text, at)
            return "\n" + " " * (end - at - 1)
        if first in "<>&0123456789" and (redirect := _REDIRECT.match(text, at)):
            return self._redirect(redirect)
        if text.startswith("((", at) and (self._starts_command or self._recent[1] == "for"):
            size = construct_end(text, at) - at
            return f"(({';;':{max(size - 4, 2)}}))" if self._recent[1] == "for" else "x" * size
        if first in ";&|()":
            self._nest(first)
            self._starts_command = True
            return first
        return self._word(at)

    def _nest(self, token: str) -> None:
        """tree-sitter takes quadratic time over what opens and never closes."""
        self._depth = max(self._depth + _NESTING.get(token, 0), 0)
        if self._depth > MAX_NESTING:
            raise too_deep()

    def _word(self, at: int) -> str:
        end = max(word_end(self.text, at), at + 1)
        if end > len(self.text):
            self.unclosed.append(at)
        word = self.text[at:end]
        if word == "[[" and self._starts_command:
            end = self.text.find("]]", at, at + 4096) + 2
            end = end if end > at + 2 else at + 2
        follows_name = self._recent[0] in _NAMING_KEYWORDS and word in ("in", "do", "{")
        keyword = follows_name or (
            self._starts_command and (word in _KEYWORDS or word in _NAMING_KEYWORDS)
        )
        if keyword:
            self._nest(word)
        self._recent = (self._recent[1], word if keyword else "")
        self._starts_command = keyword and word in _KEYWORDS
        return word if keyword else "x" * (end - at)

    def _redirect(self, operator: re.Match[str]) -> str:
        start, at = operator.span()
        self.operators[start] = at
        blanks = _BLANKS.match(self.text, at)
        target = blanks.end() if blanks else at
        end = word_end(self.text, target)
        if operator.group().lstrip("0123456789") in ("<<", "<<-"):
            self._pending.append((start, self.text[target:end]))
        return ">" + " " * (target - start - 1) + "x" * (end - target)

    def _skip_heredocs(self, at: int) -> int:
        """Note the bodies that start at `at`, and return where the last one ends."""
        end = at
        for start, word in self._pending:
            name = re.sub(r"""['"\\]""", "", word)
            close = _delimiter(self.text, name, at)
            if not close:
                self.unclosed.append(start)
            stop, end = close.span() if close else (len(self.text), len(self.text))
            self.heredocs[start] = Heredoc(at, stop, name == word, end)
            at = min(end + 1, len(self.text))
        self._pending = []
        return end
