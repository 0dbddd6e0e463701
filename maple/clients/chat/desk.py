"""Calling tools in the person's sight: results are shown, questions asked and runs followed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import typer

from maple.clients.chat.connection import Connection, Reply
from maple.clients.chat.keyboard import Keyboard
from maple.clients.chat.shelf import Item, Shelf
from maple.clients.chat.statements import answer_as_fields
from maple.clients.cli.questions import revised
from maple.clients.cli.terminal import complain, print_file, printable, tell
from maple.errors import MapleError, suggest
from maple.job import Question
from maple.workflow.prose import fenced, questions_text

_UNDER_WAY = ("queued", "running")
_POLL_SECONDS = 2
_FOR_ASSISTANTS = re.compile(r"(?m)^(?:Approval token: .*|(?:The job goes on.*)?Call get_run .*)$")


@dataclass(frozen=True)
class Outcome:
    """`text` has a handle in place of each script, and no approval token."""

    text: str
    data: dict[str, Any]
    is_error: bool
    # As last sent, with the person's answers.
    arguments: dict[str, Any]
    script: Item | None
    # The person declined to approve, or to answer.
    stopped: bool


class Desk:
    def __init__(self, connection: Connection, keyboard: Keyboard) -> None:
        self.tools = connection.tools
        self.keyboard = keyboard
        self.shelf = Shelf()
        # The last value that the person gave for each spec field.
        self.given: dict[str, Any] = {}
        self._connection = connection
        self._declined = False

    def call(self, tool: str, arguments: dict[str, Any]) -> Outcome:
        """An argument that is an Item is sent as its text. Raises MapleError."""
        if tool not in self.tools:
            raise MapleError(f"The server has no tool {tool}. {suggest(tool, self.tools)}")
        self._declined = False
        reply = self._send(tool, arguments)
        while (question := self._open_question(tool, reply)) and (answer := self._ask(question)):
            answered = arguments | {"overrides": revised(arguments.get("overrides", {}), answer)}
            if (again := self._send(tool, answered)).is_error:
                complain(again.text)
            else:
                reply, arguments = again, answered
        if reply.is_error:
            complain(reply.text)
            return Outcome(reply.text, {}, True, arguments, None, stopped=False)
        text, script = self._show(reply, asked=question is not None)
        return Outcome(text, reply.data, False, arguments, script, self._declined or bool(question))

    def _parameters(self, tool: str) -> dict[str, Any]:
        parameters: dict[str, Any] = self.tools[tool].input_schema.get("properties", {})
        return parameters

    def _send(self, tool: str, arguments: dict[str, Any]) -> Reply:
        tell("tool", call_text(tool, arguments), "blue")
        parameters = self._parameters(tool)
        sent: dict[str, Any] = {"online": False} if "online" in parameters else {}
        for name, value in arguments.items():
            sent[name] = value.text if isinstance(value, Item) else value
            if isinstance(value, Item) and value.kind == "script" and "files" in parameters:
                sent["files"] = self.shelf.files_of(value)
        if "approval" not in parameters:
            return self._connection.call(tool, sent, self._approve)
        try:
            return self._follow(self._connection.call(tool, sent, self._approve))
        except KeyboardInterrupt:
            typer.echo(err=True)
            tell("note", "A run that has started goes on. See /runs, and /cancel RUN.", "cyan")
            raise

    def _approve(self, request: str) -> bool:
        # The plan and its cost go last, where a long script cannot push them off the screen.
        plan, _, script = request.partition("\n\n")
        if script:
            tell("will run", f"\n{script}", "magenta")
        tell("approval", plan, "magenta")
        self._declined = not self.keyboard.confirm("Run it?")
        return not self._declined

    def _follow(self, reply: Reply) -> Reply:
        shown = None
        while reply.data.get("state") in _UNDER_WAY:
            run = reply.data
            if shown != (shown := (run["state"], summary := run["progress"]["summary"])):
                tell(run["state"], f"{run['run_id']}: {summary}", "cyan")
            # A real job may take days, unless it is here and would end with this chat.
            if run["kind"] == "job" and run["attempts"][-1]["job_id"]:
                tell("note", f"It goes on by itself. See /runs {run['run_id']}.", "cyan")
                break
            poll = {"run_id": run["run_id"], "wait": _POLL_SECONDS}
            reply = self._connection.call("get_run", poll, self._approve)
        return reply

    def _open_question(self, tool: str, reply: Reply) -> Question | None:
        """Reading a job needs no answers; writing or running one does."""
        can_go_on = "script" in reply.data and "overrides" in self._parameters(tool)
        missing = reply.data.get("missing")
        return Question.model_validate(missing[0]) if missing and can_go_on else None

    def _ask(self, question: Question) -> dict[str, Any] | None:
        tell("question", question.question, "magenta")
        while True:
            answer = self.keyboard.read(
                "[Y/n, or another job]" if question.proposal else "?"
            ).strip()
            if answer.lower() in ("n", "no", "/skip") or not (answer or question.proposal):
                return None
            if answer in ("/quit", "/exit"):
                raise EOFError
            try:
                fields = answer_as_fields(question, answer)
            except MapleError as error:
                complain(f"{error} An empty line or /skip drops the question.")
            else:
                self.given |= fields
                return fields

    def _show(self, reply: Reply, asked: bool) -> tuple[str, Item | None]:
        text = _FOR_ASSISTANTS.sub("", reply.text)
        if token := reply.data.get("approval"):
            text = text.replace(token, "")
        missing = [Question.model_validate(each) for each in reply.data.get("missing") or []]
        for paragraph in questions_text(missing):
            text = text.replace(paragraph, "\n".join(f"Open: {q.question}" for q in missing))
        text, script = self._show_scripts(reply.data, text)
        text = re.sub(r"\n{3,}", "\n\n", text).strip()
        if not asked:
            typer.echo(printable(text), err=True)
        if staged := reply.data.get("staged_script"):
            text = text.replace(fenced(staged, "bash"), "")
        if script:
            text = f"Maple wrote {script.handle}, and the user has seen it.\n{text}"
        return text, script

    def _show_scripts(self, data: dict[str, Any], text: str) -> tuple[str, Item | None]:
        """Print the scripts that the text quotes from the data, and take them out of the text."""
        item = None
        for holder in _script_holders(data):
            if (quoted := fenced(holder["script"], "bash")) not in text:
                continue
            cluster = (data.get("spec") or data).get("cluster") or self.given.get("cluster")
            item = self.shelf.written(holder["script"], holder.get("files") or {}, cluster)
            tell("script", item.summary, "green")
            print_file(item.text)
            typer.echo(err=True)
            text = text.replace(quoted, "")
            for name, content in item.files.items():
                tell("file", f"{name}, saved with {item.handle}:\n{content}", "green")
                text = text.replace(f"{name}:\n{fenced(content)}", "")
        return text, item


def call_text(tool: str, arguments: dict[str, Any]) -> str:
    shown = (
        f"{name}={value.handle if isinstance(value, Item) else json.dumps(value)}"
        for name, value in arguments.items()
    )
    return f"{tool}({', '.join(shown)})"


def _script_holders(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict) and isinstance(data.get("script"), str):
        yield data
    elif isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _script_holders(part)
