"""The fixed workflow as a dialogue, which needs no model."""

import re
from pathlib import Path
from typing import Any

from maple.clients.chat.desk import Desk, Outcome
from maple.clients.chat.shelf import Item
from maple.clients.chat.statements import is_whole_job, stated_in
from maple.clients.cli.files import save
from maple.clients.cli.questions import revised
from maple.clients.cli.terminal import complain, tell
from maple.errors import MapleError
from maple.job import SIZE_FIELDS

_TROUBLE = re.compile(
    r"(?<![\w./=-])(?:why|\w*errors?|fail\w*|crash\w*|hang\w*|hung|stuck|killed|die[sd]|oom"
    r"|out of memory|timed? out|slow|not found|denied|refused|segfault|segmentation)"
    r"(?![\w/-]|\.\w)",
    re.IGNORECASE,
)
_WANTS_PORT = re.compile(
    r"\b(?:port|move|convert|translate|migrate|adapt|rewrite|repair|fix|change|make)\b", re.I
)
_WANTS = re.compile(r"\W*(?:(?:please|now|ok|yes)\W+)*(?P<verb>verify|check|save)\b", re.I)
_JOB_FIELDS = {"cluster", "entrypoint", *SIZE_FIELDS}


class Dialogue:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        # The arguments that the job in hand was written with, for a follow-up to change.
        self.job: dict[str, Any] | None = None

    def respond(self, item: Item) -> None:
        if item.kind == "message":
            self._read_message(item)
        elif item.kind == "script":
            self._read_script(item)
        elif item.kind == "log":
            self.diagnose(item)
        else:
            tell("note", f"{item.name} goes with any script that names it.", "cyan")

    def remember(self, outcome: Outcome) -> None:
        if "text" in outcome.arguments and "spec" in outcome.data:
            self.job = outcome.arguments

    def diagnose(self, item: Item, online: bool = False) -> None:
        arguments: dict[str, Any] = {"text": item}
        # The script in hand may have nothing to do with the log, so it is not sent.
        if cluster := stated_in(item.words).get("cluster"):
            arguments["cluster"] = cluster
        self._desk.call("search_troubleshooting", arguments | ({"online": True} if online else {}))

    def check(self, script: Item, cluster: str | None) -> Outcome:
        arguments = {"script": script} | ({"cluster": cluster} if cluster else {})
        outcome = self._desk.call("check_script", arguments)
        script.cluster = script.cluster or outcome.data.get("cluster")
        return outcome

    def verify(self, script: Item, cluster: str | None, level: str | None = None) -> None:
        self._run("verify_on_cluster", script, cluster, {"level": level} if level else {})

    def submit(self, script: Item, cluster: str | None) -> None:
        self._run("submit_job", script, cluster, {})

    def _run(self, tool: str, script: Item, cluster: str | None, more: dict[str, str]) -> None:
        if not (cluster := cluster or script.cluster):
            tell("question", "On which cluster? `local` is this machine.", "magenta")
            cluster = self._desk.keyboard.read("?").strip()
        if cluster:
            self._desk.call(tool, {"script": script, "cluster": cluster, **more})

    def offer_to_save(self, script: Item) -> None:
        while name := self._desk.keyboard.read("Save it as (Enter skips):").strip():
            if name.lower() in ("n", "no"):
                return
            try:
                save_script(script, "job.sh" if name.lower() in ("y", "yes") else name)
                return
            except MapleError as error:
                complain(str(error))

    def _read_message(self, item: Item) -> None:
        stated, script = stated_in(item.text), self._desk.shelf.latest("script")
        wants = _WANTS.match(item.text)
        if is_whole_job(stated):
            self._write({"text": item})
        elif wants and script:
            self._act(wants["verb"].lower(), script, stated.get("cluster"))
        elif _TROUBLE.search(item.text):
            self.diagnose(item)
        elif stated and self.job and "entrypoint" not in stated:
            tell("note", "Changing the last job. /new starts another.", "cyan")
            self._write(self.job | {"overrides": revised(self.job.get("overrides", {}), stated)})
        elif stated.keys() & _JOB_FIELDS or (stated and "?" not in item.text):
            self._write({"text": item})
        elif len(item.text.split()) > 2:
            self.diagnose(item)
        else:
            tell("note", "Describe a job, or paste a script or a log. /help says more.", "cyan")

    def _act(self, verb: str, script: Item, cluster: str | None) -> None:
        if verb == "verify":
            self.verify(script, cluster)
        elif verb == "check":
            self.check(script, cluster or script.cluster)
        else:
            self.offer_to_save(script)

    def _read_script(self, item: Item) -> None:
        self.job = {"text": item}
        if _WANTS_PORT.search(item.words):
            self._write(self.job)
            return
        outcome = self.check(item, stated_in(item.words).get("cluster"))
        if not outcome.is_error:
            tell("note", 'To move it, say where, as in "port it to Polaris".', "cyan")
            self._offer_to_verify(item, outcome)

    def _write(self, arguments: dict[str, Any]) -> None:
        outcome = self._desk.call("write_launch_script", arguments)
        self.remember(outcome)
        # From a pipe, the next line is the next message and no answer to an offer.
        if outcome.script and self._desk.keyboard.is_attended:
            self.offer_to_save(outcome.script)
            self._offer_to_verify(outcome.script, outcome)

    def _offer_to_verify(self, script: Item, outcome: Outcome) -> None:
        keyboard = self._desk.keyboard
        has_error = any(each["severity"] == "error" for each in outcome.data.get("findings", []))
        where = f" on {script.cluster}" if script.cluster else ""
        question = f"Verify it{where}? You will see the cost first."
        if keyboard.is_attended and not has_error and keyboard.confirm(question):
            self.verify(script, None)


def save_script(script: Item, name: str, force: bool = False) -> None:
    """Raises MapleError. The files of a person's own script are theirs, and stay where they are."""
    files = script.files if script.from_maple else {}
    save(script.text, files, Path(name).expanduser(), force)
