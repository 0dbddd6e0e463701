"""A script's syntax tree, parsed by tree-sitter and reduced to what the evaluator needs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import tree_sitter
import tree_sitter_bash

from maple.shell.outline import Heredoc, Outline
from maple.shell.source import MAX_NESTING, too_deep

Range = tuple[int, int]
Form = Literal[
    "simple", "block", "subshell", "pipeline", "list", "not", "if", "for", "count", "while",
    "until", "case", "arm", "function",
]  # fmt: skip

_TOKEN = re.compile(r"> *x*|x+")
_ONE_COMMAND = re.compile(r" *+x[x ]*+")
_INNER_KEYWORD = re.compile(r"then|elif|else|fi|do|done|esac")
_SKIPPED = ("comment", "variable_name", "word", "extglob_pattern")


class Redirection(NamedTuple):
    operator: str
    target: Range
    heredoc: Heredoc | None


@dataclass(slots=True)
class Node:
    """`children` of an `if` alternate condition and body; an odd last one is the `else`."""

    form: Form
    start: int
    end: int
    words: list[Range] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    # `&&` or `||`, before a child of a list.
    joined_by: str = ""
    background: bool = False

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Tree(NamedTuple):
    statements: list[Node]
    # Positions of what bash would refuse.
    errors: list[int]


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


@lru_cache(maxsize=32)
def parse(text: str) -> Tree:
    """Never refuses bad syntax, but raises MapleError if the text nests too deeply."""
    outline = Outline(text)
    masked = outline.mask()
    if _ONE_COMMAND.fullmatch(masked) and not outline.unclosed:
        # Such as `$(hostname)`, which needs no parser.
        words = [each.span() for each in _TOKEN.finditer(masked)]
        return Tree([Node("simple", words[0][0], words[-1][1], words)], [])
    root = tree_sitter.Parser(_language()).parse(f"{masked}\n".encode()).root_node
    statements = _Builder(outline, masked).sequence(root.children, 0)
    errors = [*outline.unclosed, *_errors(root), *_stray_keywords(statements, masked)]
    return Tree(statements, sorted(min(at, max(len(text) - 1, 0)) for at in errors))


def _errors(root: tree_sitter.Node) -> Iterator[int]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.is_error or node.is_missing:
            yield node.start_byte
        elif node.has_error:
            waiting += node.children


def _stray_keywords(statements: list[Node], masked: str) -> Iterator[int]:
    """tree-sitter takes a `fi` that closes nothing for the name of a command."""
    for node in statements:
        if node.children:
            yield from _stray_keywords(node.children, masked)
        elif node.form == "simple" and _INNER_KEYWORD.match(masked, node.start):
            yield node.start


@dataclass
class _Builder:
    outline: Outline
    masked: str

    def sequence(self, nodes: list[tree_sitter.Node], depth: int) -> list[Node]:
        if depth > MAX_NESTING:
            raise too_deep()
        statements: list[Node] = []
        for node in nodes:
            kind = node.type
            if kind == "command":
                statements.append(self._command(node))
            elif kind == "&" and statements:
                statements[-1].background = True
                statements[-1].end = node.end_byte
            elif kind in ("ERROR", "do_group"):
                statements += self.sequence(node.children, depth + 1)
            elif node.is_named and kind not in _SKIPPED:
                statements.append(self._statement(node, depth + 1))
        return statements

    def _block(self, nodes: list[tree_sitter.Node], depth: int) -> Node:
        children = self.sequence(nodes, depth)
        start, end = (children[0].start, children[-1].end) if children else (0, 0)
        return Node("block", start, end, children=children)

    def _command(self, node: tree_sitter.Node) -> Node:
        start, end = node.start_byte, min(node.end_byte, len(self.masked))
        built = Node("simple", start, end, [], [], [])
        self._read_tokens(built, built, start, end)
        return built

    def _statement(self, node: tree_sitter.Node, depth: int) -> Node:
        built = Node("simple", node.start_byte, min(node.end_byte, len(self.masked)))
        children = node.children
        match node.type:
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self._redirected(built, self._statement(body, depth))
            case "list":
                return self._list(built, node, depth)
            case "pipeline":
                built.form = "pipeline"
                for child in self.sequence(children, depth):
                    built.children += child.children if child.form == "pipeline" else [child]
            case "compound_statement" | "subshell" | "negated_command":
                forms: dict[str, Form] = {"subshell": "subshell", "negated_command": "not"}
                built.form = forms.get(node.type, "block")
                built.children = self.sequence(children, depth)
            case "if_statement":
                built.form, built.children = "if", self._branches(children, depth)
            case "while_statement":
                built.form = "until" if children[0].type == "until" else "while"
                built.children = [
                    self._block(part, depth) for part in (children[:-1], children[-1:])
                ]
            case "for_statement" | "c_style_for_statement" | "function_definition":
                self._headed(built, node, depth)
            case "case_statement":
                self._case(built, children, depth)
            case _:
                return self._command(node)
        return built

    def _redirected(self, whole: Node, body: Node) -> Node:
        last = body
        # tree-sitter hangs the last command's redirections on the whole list or pipeline.
        while last.form in ("list", "pipeline", "not") and last.children:
            last = last.children[-1]
        self._read_tokens(last, body, body.end, whole.end)
        last.end, body.end = whole.end, whole.end
        return body

    def _list(self, built: Node, node: tree_sitter.Node, depth: int) -> Node:
        built.form = "list"
        while node.type == "list" and len(children := node.children) >= 3:
            right = self._statement(children[-1], depth + 1)
            right.joined_by = "||" if children[1].type == "||" else "&&"
            built.children.append(right)
            node = children[0]
        if node.type != "list":
            built.children += self.sequence([node], depth)
        built.children.reverse()
        return built

    def _branches(self, nodes: list[tree_sitter.Node], depth: int) -> list[Node]:
        groups: list[list[tree_sitter.Node]] = [[]]
        for node in nodes:
            if node.type in ("then", "elif_clause", "else_clause"):
                groups.append([])
            for inner in node.children if node.type.endswith("_clause") else [node]:
                if inner.type == "then" and inner is not node:
                    groups.append([])
                groups[-1].append(inner)
        return [self._block(group, depth) for group in groups]

    def _headed(self, built: Node, node: tree_sitter.Node, depth: int) -> None:
        forms: dict[str, Form] = {"for_statement": "for", "function_definition": "function"}
        built.form = forms.get(node.type, "count")
        body = node.child_by_field_name("body")
        head_end = body.start_byte if body else built.end
        self._read_tokens(built, built, built.start, head_end)
        if built.form == "count":
            opening = self.masked.find("((", built.start) + 2
            built.words = [(opening, max(opening, self.masked.find("))", opening)))]
        built.children = [self._block([body] if body else [], depth)]

    def _case(self, built: Node, nodes: list[tree_sitter.Node], depth: int) -> None:
        built.form = "case"
        items = [node for node in nodes if node.type == "case_item"]
        self._read_tokens(built, built, built.start, items[0].start_byte if items else built.end)
        for item in items:
            close = self.masked.find(")", item.start_byte)
            body = [node for node in item.children if node.start_byte > close]
            arm = Node("arm", item.start_byte, item.end_byte, children=[self._block(body, depth)])
            self._read_tokens(arm, arm, arm.start, close)
            built.children.append(arm)

    def _read_tokens(self, node: Node, owner: Node, start: int, end: int) -> None:
        for token in _TOKEN.finditer(self.masked, start, end):
            at, stop = token.span()
            if at not in self.outline.operators:
                if node is owner or node.form == "simple":
                    node.words.append((at, stop))
                continue
            operator = self.outline.text[at : self.outline.operators[at]]
            target = (stop - token.group().count("x"), stop)
            node.redirections.append(Redirection(operator, target, self.outline.heredocs.get(at)))
