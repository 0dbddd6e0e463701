"""Which names each top-level statement defines and uses."""

import re

from maple.shell.builtins import DECLARATIONS
from maple.shell.commands import ASSIGNMENT
from maple.shell.files import file_key, short_path
from maple.shell.syntax import Node
from maple.shell.trace import Command, Statement
from maple.shell.words import FileCode

_MAX_PATH = 1024
_COMMENT = re.compile(r"(?m)^[ \t]*+#.*")
_EXPANSION = re.compile(r"\$\{?[#!]?([A-Za-z_]\w*)")
_ARITHMETIC = re.compile(r"\(\(((?:[^)\n]|\)(?!\))){0,400}+)")


def locate(code: FileCode, index: int, node: Node) -> Statement:
    end = node.end
    if "<<" in code.text[node.start : node.end]:
        bodies = (each.heredoc for inner in node.walk() for each in inner.redirections)
        end = max([end, *(body.closed for body in bodies if body)])
    return Statement(index, code.span(node.start, end), code.span(end, end).line, node.form)


def describe(
    text: str, statements: list[Statement], nodes: list[Node], commands: list[Command]
) -> list[Statement]:
    """Add to the names that evaluation met those of the branches that it skipped."""
    functions = set[str]()
    for statement, node in zip(statements, nodes, strict=True):
        _note_names(text, statement, node, functions)
    _link_files(statements, commands)
    return statements


def _note_names(text: str, statement: Statement, node: Node, functions: set[str]) -> None:
    span = statement.span
    source = text[span.start : span.end]
    source = _COMMENT.sub("", source) if "#" in source else source
    statement.uses.variables.update(_EXPANSION.findall(source))
    for expression in _ARITHMETIC.findall(source):
        statement.uses.variables.update(re.findall(r"[A-Za-z_]\w*", expression))
    for inner in node.walk():
        words = [text[start:end] for start, end in inner.words]
        if inner.form == "function":
            statement.defines.functions.update(words[:1])
            functions.update(words[:1])
        elif inner.form == "for":
            statement.defines.variables.update(words[:1])
        elif inner.form == "simple" and words:
            _note_command(statement, words, functions)


def _note_command(statement: Statement, words: list[str], functions: set[str]) -> None:
    assigned = [match[1] for word in words if (match := ASSIGNMENT.match(word))]
    if words[0] in DECLARATIONS or len(assigned) == len(words):
        statement.defines.variables.update(assigned)
    if words[0] == "export":
        statement.exports.update(assigned)
    named = re.findall(r"[\w-]+", " ".join(words)) if words[0] == "trap" else words
    statement.uses.functions.update(functions.intersection(named))


def _link_files(statements: list[Statement], commands: list[Command]) -> None:
    """Count a file or folder that the script makes as used wherever a command names it."""
    for command in commands:
        if command.name in ("mkdir", "touch"):
            made = [file_key(word) for word in command.words[1:] if not word.shape.startswith("-")]
            statements[command.statement].defines.files.update(made)
    known = {name for statement in statements for name in statement.defines.files}
    if not known:
        return
    for command in commands:
        statement = statements[command.statement]
        outer = [word for wrapper in command.wrappers for word in wrapper.words]
        targets = [redirect.target for redirect in command.redirects]
        for word in (*outer, *command.words, *targets):
            path = short_path(word.text.rpartition("=")[2])[:_MAX_PATH]
            while path:
                if path in known and path not in statement.defines.files:
                    statement.uses.files.add(path)
                path = path.rpartition("/")[0]
