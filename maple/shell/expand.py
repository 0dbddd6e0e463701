"""Expanding shell words: quotes, parameters, arithmetic, substitutions and field splitting."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from maple.shell.arithmetic import calculate
from maple.shell.machine import UNKNOWN_OUTPUT, Machine
from maple.shell.outline import construct_end
from maple.shell.parameters import edit, unescape
from maple.shell.state import Value, assume, unknown
from maple.shell.words import HOLE, RANK_KINDS, Code, Kind, Part, Use, Word, join

Quoting = Literal["bare", "double", "heredoc"]
# A part and whether field splitting applies to it; None ends a word, as within "$@".
Piece = tuple[Part, bool] | None

_SPECIAL = {
    "bare": re.compile(r"[\\'\"`$]|[<>]\("),
    "double": re.compile(r"[\\\"`$]"),
    "heredoc": re.compile(r"[\\`$]"),
}
_ESCAPABLE = {"double": '\\"`$', "heredoc": "\\`$"}
_SHORT = re.compile(r"\$([A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-])")
_ONLY_BRACED = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_BRACED = re.compile(
    r"\$\{([#!](?!\}))?([A-Za-z_][A-Za-z0-9_]*|[0-9]{1,4}|[@*#?$!])(?:\[([^\]]*)\])?"
    r"(:?[-=+?]|##?|%%?|//?|\^\^?|,,?|:)?"
)
_FIELD = re.compile(r"\S+")
_BLANK = re.compile(r"\s")
_PLAIN_WORD = re.compile(r"[\w./=:,+@%-]+")
_NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
_FLAT_PIECE = re.compile(rf'\$({_NAME})|\$\{{({_NAME})\}}|[^"$]+')
_VARIABLE = rf"\$(?:{_NAME}|\{{{_NAME}\}})"
_QUOTATION = rf'"(?:[^"\\`$]++|{_VARIABLE})*+"'
_FLAT_WORD = re.compile(rf"(?:[\w./=:,+@%-]++|{_VARIABLE}|{_QUOTATION})++")
_ONE_FIELD = re.compile(rf"(?:[\w./=:,+@%-]++|{_QUOTATION})++")
_PLAIN_VARIABLE = re.compile(r"\$\w+|\$\{\w+\}")
_UNSET = (Kind.EXTERNAL, Kind.UNEXPORTED, Kind.ARGUMENT, Kind.ARGUMENTS)
_SURVIVES_TRIMMING = (Kind.HOST, Kind.THIS_HOST, Kind.JOB_ID)


class Expander:
    def __init__(self, machine: Machine, code: Code) -> None:
        self._machine, self._code, self._text = machine, code, code.text

    def fields(self, start: int, end: int) -> list[Word]:
        """The arguments that one shell word becomes."""
        if _PLAIN_WORD.fullmatch(self._text, start, end):
            return [self._code.plain_word(start, end)]
        if _ONE_FIELD.fullmatch(self._text, start, end):
            return [self._flat(start, end)]
        groups: list[list[Part]] = [[]]
        for piece in self._pieces(start, end, "bare"):
            if piece is None:
                groups.append([])
            elif piece[1] and piece[0].known:
                self._split(piece[0], groups)
            else:
                groups[-1].append(piece[0])
        groups = [group for group in groups if group]
        self._machine.spend(1)
        span, exact = self._code.span(start, end), len(groups) == 1 and self._code.is_file
        return [Word(_without_blanks(group), span, exact) for group in groups]

    def _split(self, part: Part, groups: list[list[Part]]) -> None:
        text = part.text
        for field in _FIELD.finditer(text):
            self._machine.spend(1 + field.start() // 4096)
            if field.start():
                groups.append([])
            groups[-1].append(part.cut(*field.span()))
        if text[-1:].isspace():
            groups.append([])

    def word(self, start: int, end: int, quoting: Quoting = "bare") -> Word:
        """One value, as on the right of an assignment."""
        if quoting == "bare" and _PLAIN_WORD.fullmatch(self._text, start, end):
            return self._code.plain_word(start, end)
        if quoting == "bare" and _FLAT_WORD.fullmatch(self._text, start, end):
            return self._flat(start, end)
        parts = [piece[0] if piece else Part(" ") for piece in self._pieces(start, end, quoting)]
        exact = self._code.is_file and quoting == "bare"
        return Word(_without_blanks(parts), self._code.span(start, end), exact)

    def arithmetic(self, start: int, end: int) -> tuple[int | None, list[Word]]:
        """The value, and the words that went into it."""
        expression = self.word(start, end, "double")
        inputs = [expression]

        def read(name: str) -> int | None:
            value = self._machine.read(name) or (Word.of(f"${name}", Kind.EXTERNAL),)
            inputs.append(_passed_through(value[0].parts, Use(name, None, False)))
            return value[0].number

        def write(name: str, number: int | None) -> None:
            self._machine.write(name, unknown(name) if number is None else (Word.of(number),))

        return calculate(expression.shape, read, write), inputs

    def _flat(self, start: int, end: int) -> Word:
        """As `word`, for the usual word: plain text and variables, perhaps in double quotes."""
        parts: list[Part] = []
        for found in _FLAT_PIECE.finditer(self._text, start, end):
            if name := found[1] or found[2]:
                parts += self._variable(name, *found.span())
            else:
                parts += self._code.slice(*found.span())
        self._machine.spend(1 + (end - start) // 8)
        return Word(_without_blanks(parts), self._code.span(start, end), self._code.is_file)

    def _variable(self, name: str, at: int, stop: int) -> list[Part]:
        """What `$name` yields."""
        value = self._machine.read(name)
        word = value[0] if value else self._unset(name)
        self._machine.spend_on(word)
        parts = word.parts
        if word.shape == HOLE:
            parts = _respelt(parts, f"${name}")
        use = Use(name, self._code.span(at, stop), not _BLANK.search(word.shape))
        return [part.passed_through(use) for part in parts]

    def _unset(self, name: str) -> Word:
        hidden = name in self._machine.shell.hidden
        return Word.of(f"${name}", Kind.UNEXPORTED if hidden else Kind.EXTERNAL)

    def _pieces(self, start: int, end: int, quoting: Quoting) -> list[Piece]:
        pieces: list[Piece] = []
        at = start
        if quoting == "bare" and self._text[start : min(start + 2, end)] in ("~", "~/"):
            pieces.append((Part("$HOME", Kind.UNKNOWN, self._code.span(at, at + 1)), False))
            at += 1
        while at < end:
            special = _SPECIAL[quoting].search(self._text, at, end)
            stop = special.start() if special else end
            if at < stop:
                pieces += self._literal(at, stop)
            at = self._special(pieces, stop, end, quoting) if special else end
            self._machine.spend(1)
        return pieces

    def _literal(self, start: int, end: int) -> list[Piece]:
        return [(part, False) for part in self._code.slice(start, end)]

    def _special(self, pieces: list[Piece], at: int, end: int, quoting: Quoting) -> int:
        """Expand the construct at `at`, and return where it ends."""
        text = self._text
        first, following = text[at], text[at + 1 : min(at + 2, end)]
        if first == "\\":
            if following != "\n":
                escapes = quoting == "bare" or following in _ESCAPABLE[quoting]
                pieces += self._literal(at + escapes, min(at + 2, end))
            return at + 2
        if braced := _ONLY_BRACED.match(text, at, end):
            pieces += _spread(self._values(braced[1], None, *braced.span()), quoting)
            return braced.end()
        if first == '"' and quoting == "double":
            return at + 1
        if short := _SHORT.match(text, at, end):
            pieces += _spread(self._values(short[1], None, *short.span()), quoting, short[1])
            return short.end()
        if first == "$" and following not in (("(", "{", "'") if quoting == "bare" else ("(", "{")):
            pieces += self._literal(at, at + 1)
            return at + 1
        stop = min(construct_end(text, at + (first in "<>")), end + 1)
        pieces += self._construct(at, stop, quoting)
        return stop

    def _construct(self, at: int, stop: int, quoting: Quoting) -> list[Piece]:
        opening = self._text[at : at + 2]
        if opening[0] == "'":
            return self._literal(at + 1, stop - 1) or [(Part(""), False)]
        if opening[0] == '"':
            inner = self._pieces(at + 1, stop - 1, "double")
            may_vanish = "@" in self._text[at:stop]
            return inner or ([] if may_vanish else [(Part(""), False)])
        if opening == "$'":
            text = unescape(self._code.written(at + 2, stop - 1))
            return [(Part(text, span=self._code.span(at, stop)), False)]
        if opening == "${":
            return self._parameter(at, stop, quoting)
        if self._text.startswith("$((", at) and self._text.endswith("))", at, stop):
            number, inputs = self.arithmetic(at + 3, stop - 2)
            return _spread([self._derived(number, at, stop, inputs)], quoting)
        return _spread([self._substitution(at, stop)], quoting)

    def _substitution(self, at: int, stop: int) -> Word:
        machine, opening = self._machine, self._text[at]
        body = Word(tuple(self._code.slice(at + (1 if opening == "`" else 2), stop - 1)))
        if opening == "`" and "\\" in body.shape:
            machine.spend(stop - at)
            body = join(body.matches(r"(?s)(?:[^\\]|\\(?![\\`$])|(?<=\\)\\)+"), "")
        if opening == "$" and re.match(r"\s*<[^<(]", body.shape):
            body = join([Word.of("cat"), body])
        output = machine.capture(Code(body.parts))
        written, span = self._code.written(at, stop), self._code.span(at, stop)
        if opening in "<>":
            path = Word((Part(written, Kind.UNKNOWN, span),))
            machine.trace.written[written] = output
            return path
        if UNKNOWN_OUTPUT.parts[0] in output.parts:
            return self._derived(None, at, stop, [])
        output = output.cut(0, len(output.shape.rstrip("\n")))
        respelt = len(output.parts) == 1 and output.text != "$PWD"
        parts = [
            part._replace(span=span, kind=Kind.COMPUTED, via=_loose(part.via))
            if part.known
            else part._replace(span=span, text=written if respelt else part.text)
            for part in output.parts
        ]
        return Word(tuple(parts))

    def _derived(self, value: object, at: int, stop: int, inputs: Sequence[Word]) -> Word:
        """The result of an operation. An unknown one that rests on a rank still counts as one."""
        parts = [part for word in inputs for part in word.parts]
        via = _loose(use for part in parts for use in part.via)
        span, assumed = self._code.span(at, stop), any(part.assumed for part in parts)
        if value is not None:
            return Word((Part(str(value), Kind.COMPUTED, span, via, assumed=assumed),))
        source = Word(tuple(parts)).find(*RANK_KINDS, Kind.RANDOM) or Part("", Kind.UNKNOWN)
        return Word((Part(self._code.written(at, stop), source.kind, span, via, source.in_task),))

    def _lookup(self, name: str) -> Value | None:
        if name.isidentifier():
            return self._machine.read(name)
        arguments = self._machine.shell.arguments
        if name in ("@", "*"):
            return (Word.of(f"${name}", Kind.ARGUMENTS),) if arguments is None else arguments[1:]
        if name.isdigit():
            if arguments is None or (len(arguments) == 2 and arguments[1].find(Kind.ARGUMENTS)):
                return (Word.of(f"${name}", Kind.UNKNOWN if name == "0" else Kind.ARGUMENT),)
            return arguments[int(name) : int(name) + 1]
        if name == "#" and arguments and not join(arguments).find(Kind.ARGUMENTS):
            return (Word.of(len(arguments) - 1),)
        return unknown(name)

    def _values(self, name: str, index: int | str | None, at: int, stop: int) -> list[Word]:
        """A variable's value: one word, or all of them if `index` is "@"."""
        value = self._lookup(name)
        if value is None:
            value, index = (self._unset(name),), "@"
        if name not in ("@", "*") and index != "@":
            position = index if isinstance(index, int) else 0
            value = value[position : position + 1 or None]
        span, words = self._code.span(at, stop), []
        for word in value:
            self._machine.spend_on(word)
            parts = word.parts
            if word.shape == HOLE and name.isidentifier():
                text = f"${name}" if index in (None, "@") else self._code.written(at, stop)
                parts = _respelt(parts, text)
            whole = len(value) == 1 and name[0] not in "@*" and not _BLANK.search(word.shape)
            words.append(_passed_through(parts, Use(name, span, whole)))
        return words

    def _parameter(self, at: int, stop: int, quoting: Quoting) -> list[Piece]:
        match = _BRACED.match(self._text, at, stop)
        if not match or (not match[4] and match.end() != stop - 1):
            return _spread([self._derived(None, at, stop, [])], quoting)
        prefix, name, subscript, operator = match.groups()
        index: int | str | None = "@" if subscript in ("@", "*") else None
        if subscript and not index and (index := self.arithmetic(*match.span(3))[0]) is None:
            self._machine.read(name)
            return _spread([self._derived(None, at, stop, [])], quoting)
        words = self._values(name, index, at, stop)
        if prefix:
            words = self._prefixed(prefix, words, index == "@" or name in "@*", at, stop)
        operand = (match.end(), stop - 1)
        if operator and operator[-1] in "-=+?":
            if (chosen := self._alternative(name, words, operator, operand, quoting)) is not None:
                return chosen
        elif operator == ":":
            words = self._sliced(name, words, index == "@" or name in "@*", at, operand)
        elif operator:
            words = [self._edited(word, operator, at, operand) for word in words]
        return _spread(words, quoting, subscript or name)

    def _prefixed(
        self, prefix: str, words: list[Word], whole: bool, at: int, stop: int
    ) -> list[Word]:
        joined = join(words)
        countable = all(part.known or part.kind is Kind.HOST for part in joined.parts)
        if prefix == "#":
            size = (
                (len(words) if countable else None) if whole else joined.value and len(joined.text)
            )
            return [self._derived(0 if size == "" else size, at, stop, [])]
        if whole and countable:
            return [Word.of(index) for index in range(len(words))]
        if not whole and joined.known and joined.text.isidentifier():
            return self._values(joined.text, None, at, stop)
        return [self._derived(None, at, stop, [])]

    def _alternative(
        self,
        name: str,
        words: list[Word],
        operator: str,
        operand: tuple[int, int],
        quoting: Quoting,
    ) -> list[Piece] | None:
        """What `:-`, `:=` or `:+` puts in the value's place; None if the value stands."""
        value = join(words)
        outside = len(value.parts) == 1 and value.parts[0].kind in _UNSET
        unset = outside or not words or (operator[0] == ":" and not value.shape)
        if operator[-1] == "?" or (operator[-1] != "+" and not unset):
            return None
        if operator[-1] == "+" and unset:
            return []
        pieces = self._pieces(*operand, "bare" if quoting == "bare" else "double")
        parts = [piece[0] if piece else Part(" ") for piece in pieces]
        (default,) = assume((Word(tuple(parts)),)) if outside else (Word(tuple(parts)),)
        if operator[-1] == "=" and name.isidentifier():
            self._machine.write(name, (default,), self._code.span(*operand))
        quoted = self._text[operand[0] : operand[0] + 1] in ("'", '"')
        default = _passed_through(default.parts, Use(name, None, False))
        return _spread([default], "double" if quoted else quoting)

    def _sliced(
        self, name: str, words: list[Word], whole: bool, at: int, operand: tuple[int, int]
    ) -> list[Word]:
        colon = self._text.find(":", *operand)
        offset = self.arithmetic(operand[0], operand[1] if colon < 0 else colon)[0]
        length = 10**9 if colon < 0 else self.arithmetic(colon + 1, operand[1])[0]
        value = join(words)
        if value.find(Kind.ARGUMENTS) and len(words) == 1:
            return words
        if offset is None or length is None or not (whole or value.known):
            return [self._derived(None, at, operand[1] + 1, words)]
        if whole:
            return words[max(offset - 1, 0) if name in "@*" else offset :][:length]
        return [self._derived(value.text[offset:][:length], at, operand[1] + 1, words)]

    def _edited(self, word: Word, operator: str, at: int, operand: tuple[int, int]) -> Word:
        start, end = operand
        if len(word.parts) == 1 and word.parts[0].kind in _SURVIVES_TRIMMING:
            return Word((word.parts[0]._replace(text=self._code.written(at, end + 1)),))
        slash = re.compile(r"(?<!\\)/").search(self._text, start, end) if "/" in operator else None
        pattern = self.word(start, slash.start() if slash else end).shape
        replacement = self.word(slash.end(), end).shape if slash else ""
        known = word.known and HOLE not in pattern + replacement
        self._machine.spend(len(word.shape) // 8)
        result = edit(word.text, operator, pattern, replacement) if known else None
        return self._derived(result, at, end + 1, [word])


def _passed_through(parts: Iterable[Part], use: Use) -> Word:
    return Word(tuple([part.passed_through(use) for part in parts]))


def _respelt(parts: tuple[Part, ...], text: str) -> tuple[Part, ...]:
    """An unknown value goes by its variable's name, not by the command that yielded it."""
    part = parts[0]
    if len(parts) > 1 or part.known or part.kind in _UNSET or _PLAIN_VARIABLE.fullmatch(part.text):
        return parts
    return (part._replace(text=text),)


def _loose(uses: Iterable[Use]) -> tuple[Use, ...]:
    """The names alone, for a value that no one of them stands for."""
    return tuple(Use(name, None, False) for name in dict.fromkeys(use.name for use in uses))


def _spread(words: list[Word], quoting: Quoting, selector: str = "") -> list[Piece]:
    bare = quoting == "bare"
    pieces: list[Piece] = []
    for at, word in enumerate(words):
        if at:
            pieces.append(None if bare or selector == "@" else (Part(" "), False))
        pieces += [(part, bare) for part in word.parts or (Part(""),)]
    return pieces


def _without_blanks(parts: list[Part]) -> tuple[Part, ...]:
    return tuple([part for part in parts if part.text or not part.known])
