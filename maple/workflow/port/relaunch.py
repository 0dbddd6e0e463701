"""Replacing each launch where it stands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from maple.errors import MapleError
from maple.launch.launchers import Launch
from maple.launch.layout import work_out_layout
from maple.shell.options import names
from maple.shell.quoting import quote
from maple.templates import launch as rendering
from maple.templates.launchers import Task
from maple.templates.plan import Plan
from maple.templates.program import Program
from maple.workflow.port.command import Written, does_work, shells_around
from maple.workflow.port.containers import Carrier
from maple.workflow.port.loops import loop_over_nodes, unroll
from maple.workflow.port.site_lines import is_launch_variable, names_in
from maple.workflow.port.steps import port_other_steps
from maple.workflow.port.tasks import (
    LAUNCH,
    MAPLES_SHELL,
    Rebuilder,
    Setting,
    needs_batch_shell,
    with_launcher,
)

_STEP_OPTIONS = names("--chdir --wdir -wdir --output --error --time --label --unbuffered")
_COLONS = (":", "':'", '":"', "\\:")
_PIPEFAIL = "set -o pipefail"


@dataclass
class Relaunch:
    setting: Setting
    plan: Plan
    carrier: Carrier
    # Lines that must run before the first launch.
    preparation: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The user's files in which a launch was replaced.
    files: set[str] = field(default_factory=set)
    _wrappers: list[list[str]] = field(default_factory=list)
    _tasks: list[Task] = field(default_factory=list)

    def replace_all(self) -> None:
        script, seen = self.setting.script, set()
        for launch in (*script.copies, *script.launches):
            is_main = launch is script.launch
            if not (is_main or self._is_distributed(launch)):
                continue
            written = Written.of(script, launch.command)
            if (written.file, written.node.start) in seen:
                continue
            seen.add((written.file, written.node.start))
            if not is_main and launch in script.copies:
                self._drop_copy(launch, written)
            else:
                self._replace(launch, written)
        port_other_steps(self.setting, self.carrier, seen, self.files)

    def keep_all(self, gpus: int | None) -> None:
        """Separate trainings that share a node by their own device lists stay as they are."""
        script, job = self.setting.script, self.plan.placement
        has_fan_out = any(each.fan_out for each in script.launches)
        if has_fan_out or self.plan.image or job.nodes > 1 or job.gpus_per_node < (gpus or 0):
            raise MapleError(
                "The script runs several trainings side by side, which Maple cannot place on "
                f"{self.plan.profile.name}. Port one of them, and submit it as a job array."
            )
        self.notes.append("Several trainings run side by side, so their launches are unchanged.")
        if job.node_type.vendor == "intel":
            self.notes.append("Warning: choose Intel GPUs with ZE_AFFINITY_MASK, not CUDA's list.")

    def rendezvous(self, body: str) -> list[str]:
        """The address and port, if the launches or the lines of `body` need them."""
        read = names_in(body)
        address = "MASTER_ADDR" in read or any(each.needs_address for each in self._tasks)
        port = "MASTER_PORT" in read or any(each.needs_port for each in self._tasks)
        is_local = self.plan.profile.scheduler == "none"
        task = Task("", [], [], needs_address=address and not is_local, needs_port=port)
        local = ["export MASTER_ADDR=localhost"] if address and is_local else []
        return [*local, *rendering.rendezvous_lines(self.plan, task)]

    def _is_distributed(self, launch: Launch) -> bool:
        if launch.launcher != "direct" or not launch.fan_out:
            return launch.launcher != "direct"
        script = self.setting.script
        layout = work_out_layout([launch], script.configs, script.allocation, script.gpus_per_node)
        # Beside a launcher, a program that starts once on each node only prepares the nodes.
        prepares = layout.tasks_per_node == 1 and not (self.plan.is_direct or self.setting.spawns)
        return layout.processes != 1 and not prepares

    def _drop_copy(self, launch: Launch, written: Written) -> None:
        edits = self.setting.edits[written.file]
        spans = (each.span for each in launch.command.context.loops[::-1])
        loop = next((span for span in spans if span and span.file == written.file), None)
        start, end = (loop.start, loop.end) if loop else (written.node.start, written.node.end)
        if not any(start <= edit.start < end and edit.text for edit in edits.made):
            edits.replace(start, end, ":", "one command now starts every node")

    def _replace(self, launch: Launch, written: Written) -> None:
        script, plan = self.setting.script, self.plan
        if script.launch and launch.launcher != script.launch.launcher:
            plan = with_launcher(plan, launch.launcher)
        fan_out = rendering.fan_out_words(plan, plan.tasks_per_node != self.plan.tasks_per_node)
        rebuilder = Rebuilder(self.setting, launch, written, plan, next(iter(fan_out), None))
        shells = written.shells
        self.files.update(filter(None, [written.file]))
        is_maples = (
            script.comment and len(shells) == 1 and MAPLES_SHELL.search(" ".join(written.words))
        )
        new = rebuilder.nested() if shells and not is_maples else rebuilder.flat()
        starter = [
            *self._variables(launch, written),
            *(["exec"] if written.words[written.assignments] == "exec" else []),
            *new.outer,
            *fan_out,
            *self._step_options(launch, written, rebuilder.fan_out),
            *self.carrier.words(launch.command),
            *new.inner,
        ]
        # The launcher treats the arguments as it did before; only the fan-out is new.
        colons = tuple(":" for word in new.task.program if word in _COLONS)
        rendering.refuse_what_would_change(plan, Program("", colons), fan_out)
        self._tasks.append(new.task)
        needed = [
            *new.task.preparation,
            *([f'{self._export}task_script="task-{plan.job_id}.sh"'] if new.opening else []),
        ]
        self.notes += self._cautions(launch, written, rebuilder.fan_out, new.task)
        if (
            launch.command.context.piped
            and not written.file
            and not [launch.command, *shells][-1].pipefail
        ):
            needed.append(_PIPEFAIL)
            self.notes.append(f"Added `{_PIPEFAIL}`, so that the pipe cannot hide a failure.")
        self.preparation += [line for line in needed if line not in self.preparation]
        if rebuilder.uses_wrapper:
            text = self._with_wrapper(rendering.wrapper_lines(plan, new.task, starter))
        else:
            lines = rendering.inline_lines(plan, new.task, starter)
            # The command may stand in the middle of a line, where no comment can go before it.
            text = "\n".join(line for line in lines if not line.startswith("# shellcheck"))
        self._put(launch, written, new.opening + text)

    @property
    def _export(self) -> str:
        """A launch in another file may run in another shell."""
        return "export " if self.files else ""

    def _step_options(self, launch: Launch, written: Written, fan_out: str | None) -> list[str]:
        """The user's own options to the old fan-out, which only the same program can take."""
        old = launch.fan_out
        own = [each for each in old.options.all if each.name in _STEP_OPTIONS] if old else []
        if not (old and own):
            return []
        words = [word for each in own for word in each.words]
        if old.name == fan_out == "srun":
            return written.spell(words, [word for word in old.words if word not in words])
        if lost := [each.name for each in own if each.name not in ("--label", "--unbuffered")]:
            self.notes.append(
                f"Warning: {old.name}'s {', '.join(lost)} on line {launch.command.line} is gone. "
                "Use cd, a redirection or timeout instead."
            )
        return []

    def _cautions(
        self, launch: Launch, written: Written, fan_out: str | None, task: Task
    ) -> Iterator[str]:
        if fan_out == "ibrun" and needs_batch_shell(task.program):
            yield (
                "Warning: ibrun may split an argument that holds a space or a quote, so keep "
                'those out of "$@", "$1" and arrays.'
            )
        if not (written.shells and fan_out) or (
            (self.setting.script.layout.nodes or 0) > 1 and launch.fan_out
        ):
            return
        steps = [
            f"{each.name[:40]} on line {each.line}"
            for each in self.setting.script.trace.commands
            if written.shells[-1] in shells_around(each)
            and does_work(each)
            and each not in (launch.command, *written.shells)
        ]
        if steps and self.plan.spans_nodes:
            yield (
                "Warning: the shell code around the launch ran on one node and now runs on each "
                f"of {self.plan.placement.nodes}, with {', '.join(dict.fromkeys(steps[:6]))}. "
                "Move out of it what must run once."
            )

    def _with_wrapper(self, lines: list[str]) -> str:
        """The command alone; the lines that write its wrapper join the preparation."""
        end = max(at for at, line in enumerate(lines) if re.fullmatch("EOF_*", line)) + 1
        is_new = lines[:end] not in self._wrappers
        self._wrappers += [lines[:end]] * is_new
        number = self._wrappers.index(lines[:end]) + 1
        tag = str(number) if number > 1 else ""
        # Another file may change folder before it launches.
        named = f'{self._export}wrapper{tag}="{"$PWD/" if self.files else ""}launch{tag}'
        lines = [
            line.replace('wrapper="launch', named).replace('"$wrapper"', f'"$wrapper{tag}"')
            for line in lines
        ]
        self.preparation += lines[:end] * is_new
        return "\n".join(lines[end:])

    def _put(self, launch: Launch, written: Written, text: str) -> None:
        script, edits, node = self.setting.script, self.setting.edits[written.file], written.node
        start, end = node.words[0][0], node.words[-1][1]
        between = [
            f" {each.operator}{edits.source[slice(*each.target)]}"
            for each in node.redirections
            if start < each.target[0] < end
        ]
        edits.replace(start, end, text + "".join(between), LAUNCH)
        if loop := loop_over_nodes(script, launch, written):
            self.notes += unroll(loop, launch, written, edits)

    def _variables(self, launch: Launch, written: Written) -> list[str]:
        """The command's own variables, those that an MPI launcher was told to set among them."""
        words = written.words[: written.assignments]
        assigned = {each.name for each in self.setting.script.trace.assignments}
        for name, value in (launch.fan_out.env if launch.fan_out else {}).items():
            if name not in assigned and value.text != f"${name}":
                words.append(f"{name}={quote(value.text)}")
        return [word for word in words if not is_launch_variable(word)]
