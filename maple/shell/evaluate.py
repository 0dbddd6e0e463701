"""Working out what a script would run, without running any of it."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from maple.shell.builtins import set_options
from maple.shell.commands import SimpleCommand, redirected
from maple.shell.conditions import both, either, negate
from maple.shell.expand import Expander
from maple.shell.machine import UNKNOWN_OUTPUT, Exhausted, Machine, Peel, Status
from maple.shell.parameters import matches
from maple.shell.predefined import Surroundings
from maple.shell.source import too_deep
from maple.shell.state import merge, unknown
from maple.shell.statements import describe, locate
from maple.shell.syntax import Node, parse
from maple.shell.trace import Loop, Trace
from maple.shell.words import Code, FileCode, Kind, Word, join

MAX_TURNS = 8
MAX_HOST_TURNS = 64
_MAX_CODE_DEPTH = 12
_QUESTION = re.compile(r"\[|\(\(|!|(?:test|e?grep|pgrep|which|command|type|hash)\b")
_LEAVES = re.compile(r"(?:^|[{;\n][ \t]*+)(?:exit|return|break|continue)\b")


def evaluate(
    text: str,
    files: Mapping[str, str] | None = None,
    surroundings: Surroundings | None = None,
    peel: Peel = lambda _words, _env: None,
) -> Trace:
    """Takes normalised text. Raises MapleError if it nests too deeply."""
    evaluator = _Evaluator({} if files is None else files, surroundings or Surroundings(), peel)
    try:
        evaluator.run_script(FileCode(text, None))
    except RecursionError:
        raise too_deep() from None
    return evaluator.trace


class _Evaluator(Machine):
    _depth = 0

    def run_script(self, code: FileCode) -> None:
        tree, trace = parse(code.text), self.trace
        trace.syntax_errors += [code.span(at, at + 1) for at in tree.errors]
        statements = [locate(code, index, node) for index, node in enumerate(tree.statements)]
        trace.spans = [statement.span for statement in statements]
        trace.describe = partial(describe, code.text, statements, tree.statements, trace.commands)
        if shebang := re.match(r"#!.*?sh\b(.*)", code.text):
            set_options(self.shell.options, [Word.of(flag) for flag in shebang[1].split()])
        try:
            for statement, node in zip(statements, tree.statements, strict=True):
                self.statement = statement
                if not self.shell.leaving:
                    self.run_node(code, node)
        except Exhausted:
            trace.truncated = True

    def run_code(self, code: Code) -> Status:
        if self._depth >= _MAX_CODE_DEPTH:
            self.trace.truncated = True
            return None
        self.spend(8 + len(code.text) // 8)
        tree, line = parse(code.text), self.line
        for at in tree.errors[:1]:
            if (span := code.span(at, at + 1)) and span not in self.trace.syntax_errors:
                self.trace.syntax_errors.append(span)
        self._depth += 1
        status = self._sequence(code, tree.statements)
        self._depth -= 1
        self.line = line
        return status

    def run_node(self, code: Code, node: Node) -> Status:
        self.spend(1)
        if node.form == "simple" and (span := code.span(node.start, node.start + 1)):
            typed_here = code.is_file or span.line >= self.line
            self.line = span.line if span.file is None and typed_here else self.line
        if not node.background:
            return self._foreground(code, node)
        with self.using(self.fork()), self.within(background=True):
            self._foreground(code, node)
        return True

    def _foreground(self, code: Code, node: Node) -> Status:
        if node.form == "simple":
            return SimpleCommand(self, code, node).run()
        if not node.redirections:
            return self._compound(code, node)
        with redirected(self, code, node):
            return self._compound(code, node)

    def _compound(self, code: Code, node: Node) -> Status:
        match node.form:
            case "subshell":
                with self.using(self.fork()):
                    return self._sequence(code, node.children)
            case "not":
                with self.within(tested=True):
                    return negate(self._sequence(code, node.children))
            case "function" if node.words:
                self.shell.functions[code.text[slice(*node.words[0])]] = (code, node.children[0])
            case "pipeline":
                return self._pipeline(code, node.children)
            case "list":
                return self._list(code, node.children)
            case "if":
                return self._if(code, node.children)
            case "case" if node.words:
                self._case(code, node)
            case "for" if node.words:
                self._for(code, node)
            case "while" | "until" | "count":
                self._while(code, node)
            case _:
                return self._sequence(code, node.children)
        return None

    def _sequence(self, code: Code, nodes: Sequence[Node]) -> Status:
        status: Status = True
        for node in nodes:
            if self.shell.leaving:
                break
            status = self.run_node(code, node)
        return status

    def _pipeline(self, code: Code, nodes: Sequence[Node]) -> Status:
        stdin = self.stdin
        for node in nodes[:-1]:
            with self.collecting() as output, self.using(self.fork()), self.within(piped=True):
                self.run_node(code, node)
            self.stdin = join(output, "")
        with self.using(self.fork()):
            status = self._sequence(code, nodes[-1:])
        self.stdin = stdin
        return status

    def _list(self, code: Code, nodes: Sequence[Node]) -> Status:
        exits = [node.joined_by == "||" and _exits(code, node) for node in nodes]
        last_exit = max((at for at, found in enumerate(exits) if found), default=0)
        status: Status = True
        # `a && b` is taken to run b, unless a only asks a question or b skips what follows.
        in_doubt = False
        for at, node in enumerate(nodes):
            on_failure = node.joined_by == "||"
            if self.shell.leaving or status is on_failure:
                continue
            tested = self.context.tested or at < len(nodes) - 1
            with self.within(tested=tested, or_exit=self.context.or_exit or at < last_exit):
                leaves = _LEAVES.search(code.text[node.start : node.end])
                if status is None and (on_failure or in_doubt or leaves):
                    self._any_of([lambda: True, partial(self.run_node, code, node)])
                    continue
                result = self.run_node(code, node)
            status = either(status, result) if on_failure else both(status, result)
            last = node.children[-1] if node.form == "pipeline" and node.children else node
            in_doubt = any(_QUESTION.match(code.text, each.start) for each in (node, last))
            then = [each for each in nodes[at + 1 : at + 2] if each.joined_by == "&&"]
            if status and then and _demands_input(code, node, then[0]):
                status = None
        return status

    def _any_of(self, branches: Sequence[Callable[[], object]]) -> None:
        """Evaluate every branch, since any may be the one that runs."""
        outcomes = []
        with self.collecting() as output, self.within(conditional=True):
            for branch in branches:
                with self.using(self.fork()):
                    branch()
                    outcomes.append(self.shell)
        self.shell = merge(outcomes)
        if output:
            self.emit(UNKNOWN_OUTPUT)

    def _test(self, code: Code, node: Node) -> Status:
        with self.within(tested=True):
            return self.run_node(code, node)

    def _if(self, code: Code, nodes: Sequence[Node]) -> Status:
        possible: list[Callable[[], object]] = []
        otherwise = nodes[-1] if len(nodes) % 2 else None
        for condition, body in zip(nodes[::2], nodes[1::2], strict=False):
            status = self._test(code, condition)
            if status and _demands_input(code, condition, body):
                status = None
            if status:
                otherwise = body
                break
            if status is None:
                possible.append(partial(self.run_node, code, body))
        if not possible:
            return self.run_node(code, otherwise) if otherwise else True
        if otherwise:
            self._any_of([*possible, partial(self.run_node, code, otherwise)])
        else:
            self._any_of([lambda: True, *possible])
        return None

    def _case(self, code: Code, node: Node) -> None:
        expander = Expander(self, code)
        subject = expander.word(*node.words[0]).value
        if subject is None:
            arms = [partial(self._sequence, code, arm.children) for arm in node.children]
            self._any_of([lambda: True, *arms])
            return
        for arm in node.children:
            if any(matches(subject, expander.word(*each).shape[:200]) for each in arm.words):
                self._sequence(code, arm.children)
                return

    def _for(self, code: Code, node: Node) -> None:
        expander, name = Expander(self, code), code.text[slice(*node.words[0])]
        fields = [word for each in node.words[1:] for word in expander.fields(*each)]
        self.spend(256 * sum(word.shape.startswith("{") for word in fields[1:]))
        items = (
            [item for word in fields for item in _braces(word)] if node.words[1:] else unknown(name)
        )
        self.spend(len(items) // 2)
        over_hosts = any(item.find(Kind.HOST) for item in items)
        countable = all(item.known or item.find(Kind.HOST) for item in items)
        countable = countable and not any("*" in item.shape for item in items)
        nodes = self.surroundings.allocation.nodes
        limit = MAX_HOST_TURNS if over_hosts or len(items) == nodes else MAX_TURNS
        before = dict(self.shell.variables)
        for turn, item in enumerate(items[:limit]):
            self.write(name, unknown(name) if "*" in item.shape else (item,))
            loop = Loop(
                code.span(node.start, node.end), turn, len(items) if countable else None, over_hosts
            )
            if not self._turn(code, node.children[-1], loop):
                return
        if len(items) > limit or not countable:
            self._forget_changes(before)

    def _while(self, code: Code, node: Node) -> None:
        expander, before = Expander(self, code), dict(self.shell.variables)
        clauses = _clauses(code, node) if node.form == "count" else []
        if clauses:
            expander.arithmetic(*clauses[0])
        over_hosts = bool(self.stdin and self.stdin.find(Kind.HOST))
        for turn in range(MAX_HOST_TURNS):
            if node.form == "count":
                number = expander.arithmetic(*clauses[1])[0] if clauses else None
                status = None if number is None else number != 0
            else:
                status = self._test(code, node.children[0])
            loop = Loop(code.span(node.start, node.end), turn, None, over_hosts)
            if status is None:
                self._any_of([lambda: True, partial(self._turn, code, node.children[-1], loop)])
                return
            if status == (node.form == "until") or not self._turn(code, node.children[-1], loop):
                return
            if clauses:
                expander.arithmetic(*clauses[2])
            elif code.text[node.children[0].start : node.children[0].end] in ("true", ":"):
                return
        self._forget_changes(before)

    def _turn(self, code: Code, body: Node, loop: Loop) -> bool:
        """Run a loop's body once, and say whether the loop goes on."""
        with self.within(loops=(*self.context.loops, loop)):
            self.run_node(code, body)
        leaving = self.shell.leaving
        if leaving in ("break", "continue"):
            self.shell.leaving = ""
        return leaving in ("", "continue")

    def _forget_changes(self, before: Mapping[str, object]) -> None:
        """After a loop that was cut short, what it changed is no longer known."""
        for name, value in self.shell.variables.items():
            if before.get(name) is not value:
                self.shell.variables[name] = unknown(name)
        for key in (
            self.statement.defines.files & self.statement.uses.files & set(self.trace.written)
        ):
            self.trace.written[key] = join([self.trace.written[key], UNKNOWN_OUTPUT], "")
        self.emit(UNKNOWN_OUTPUT)


def _exits(code: Code, node: Node) -> bool:
    return bool(re.search(r"\bexit\b(?! 0)", code.text[node.start : node.end]))


def _demands_input(code: Code, test: Node, body: Node) -> bool:
    """Whether this stops a script for an empty value, which its options will have filled."""
    return "-z " in code.text[test.start : test.end] and bool(
        re.search(r"\b(?:exit|usage|die)\b", code.text[body.start : body.end])
        and not re.search(r"python|torchrun|srun|launch", code.text[body.start : body.end])
    )


def _clauses(code: Code, node: Node) -> list[tuple[int, int]]:
    """The three parts of `for ((;;))`."""
    match = re.compile(r"([^;]*);([^;]*);([^;]*)").fullmatch(code.text, *node.words[0])
    return [match.span(group) for group in (1, 2, 3)] if match else []


def _braces(word: Word) -> list[Word]:
    if match := re.fullmatch(r"\{([0-9]{1,3})\.\.([0-9]{1,3})\}", word.shape):
        return [Word.of(number) for number in range(int(match[1]), int(match[2]) + 1)]
    if word.known and re.fullmatch(r"\{[^{},]*,[^{}]*\}", word.shape):
        return word.matches(r"[^{},]+")
    return [word]
