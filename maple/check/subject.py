"""A script under check, and the facts that several rules need."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from maple.launch.launchers import Launch
from maple.launch.layout import VISIBILITY_VARIABLES
from maple.launch.script import JobScript
from maple.shell.allocation import times
from maple.shell.files import find_entry, find_file
from maple.shell.trace import Command, UnreadFile
from maple.shell.words import RANK_KINDS, Word

if TYPE_CHECKING:
    from maple.extract.source import Code

_READS_RANK = re.compile(r"SLURM_PROCID|PMIX?_RANK|PALS_RANKID|OMPI_COMM|mpi4py|horovod|submitit")
_COUNT = re.compile(r"--(n|gpu|gres|map-by|include)")
_ACTIVATES = re.compile(r"activate|conda|mamba|bashrc|bash_profile|/etc/profile|lmod|modules?/init")
_NOT_CODE = re.compile(
    r"""\\. | \#(?<![^\s;]\#)[^\n]* | '[^']*+' | "(?:[^"\\]++|\\.)*+"
      | <(?<!<<)<-?[ \t]*["'\\]?(?P<end>[A-Za-z_]\w*+)["']?(?:.*?\n[ \t]*(?P=end)(?=\n|\Z)|.*)""",
    re.VERBOSE | re.DOTALL,
)
_LIGHTNING_OPTION = re.compile(r"(--|\+*)trainer\.(devices|num_nodes|strategy|accelerator)\b")
QUOTED = "\x01"


class Subject:
    def __init__(self, script: JobScript, files: Mapping[str, str], guessed: bool) -> None:
        """`guessed` means that the script's profile was recognised, not named by the caller."""
        self.script, self.files, self.guessed = script, files, guessed
        self.text, self.trace = script.source.text, script.trace
        self.allocation, self.layout = script.allocation, script.layout
        self.launch, self.profile = script.launch, script.profile
        # None where the command line may be what sets it.
        self.stated_nodes = self.allocation.nodes if self.allocation.nodes_stated else None

    @cached_property
    def code(self) -> str:
        """The text at the same positions, with comments blank and quotes and heredocs QUOTED."""

        def blank(match: re.Match[str]) -> str:
            text = match[0]
            if text[0] == "\\":
                return text
            if text[0] == "#":
                return " " * len(text)
            return "\n".join([QUOTED * len(line) for line in text.split("\n")])

        return _NOT_CODE.sub(blank, self.text)

    def line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def line_of(self, word: Word | None) -> int:
        """Where a word was written, or else where the launch is."""
        return (word and word.line) or (self.launch.command.line if self.launch else 1)

    def directive_line(self, *names: str) -> int:
        """The line of the first of these that is given, or else of the first directive."""
        given = self.allocation.directives
        lines = [given[name].line for name in names if name in given]
        return lines[0] if lines else min((each.line for each in given.values()), default=1)

    @property
    def tasks(self) -> int | None:
        """The copies of the launch command that run together."""
        layout = self.layout
        if layout.processes and layout.workers_per_task:
            return layout.processes // layout.workers_per_task
        return times(layout.nodes, layout.tasks_per_node)

    @property
    def fans_out(self) -> bool:
        """Whether one command starts several tasks."""
        launch = self.launch
        return bool(launch and launch.fan_out and len(self.script.copies) == 1) and (
            (self.tasks or 0) > 1
        )

    @property
    def spans_nodes(self) -> bool:
        return (self.layout.nodes or 0) > 1

    @cached_property
    def settled(self) -> bool:
        """Whether the launch surely runs, with the counts that the layout shows."""
        launch = self.launch
        if not launch or self.trace.truncated or launch.command.context.conditional:
            return False
        loops = [loop for each in self.script.copies for loop in each.command.context.loops]
        if any(loop.turns is None and not loop.over_hosts for loop in loops):
            return False
        groups = [launch.options, *([launch.fan_out.options] if launch.fan_out else [])]
        words = [
            option.value for group in groups for option in group.all if _COUNT.match(option.name)
        ]
        words += [launch.command.env.get(name) for name in VISIBILITY_VARIABLES]
        doubtful = any(word.assumed for word in words if word)
        return not doubtful and not any(group.unknown for group in groups)

    @property
    def chose_idle_gpus(self) -> bool:
        """Maple's own script, on nodes that come whole; its notes have said what is left idle."""
        queue = self.script.queue
        return bool(
            self.script.comment and queue and (queue.must_request_all_gpus or not queue.shared)
        )

    def may_be_edited(self, path: Word) -> bool:
        """Whether a command such as `sed -i` is handed the file, and so may change it."""
        launch = self.launch.command.statement if self.launch else 0
        return any(
            command.statement < launch
            and command.name not in ("cat", "echo", "tee", "rm", "touch")
            and any(word.text == path.text for word in command.words)
            for command in self.trace.commands
        )

    @property
    def gpus_are_certain(self) -> bool:
        return bool(self.allocation.gpus_per_node) or not self.guessed

    @cached_property
    def unread(self) -> list[UnreadFile]:
        """The files that were not read, less those that only activate an environment."""
        return [
            each
            for each in self.trace.unread
            if each.role != "sourced" or not _ACTIVATES.search(each.name)
        ]

    @property
    def may_miss_settings(self) -> bool:
        """Whether a file that was not read may set the launch's variables."""
        return any(each.role != "config" for each in self.unread)

    @cached_property
    def program_source(self) -> str:
        """The training program's own text, if it came with the script."""
        found = self.launch and find_file(self.launch.program.entry, self.trace, self.files)
        return found.text if found else ""

    @cached_property
    def program(self) -> "Code | None":
        """What the training code does with the script's arguments, if it came with the script."""
        if not self.launch:
            return None
        # Most checks have no code to read, and need not load the reader.
        entry, folder = self.launch.program.entry, self.launch.command.folder
        if not find_entry(self.files, entry.text, folder.text if folder else ""):
            return None
        from maple.extract.source import read_launched

        return read_launched(self.script, self.files)

    @cached_property
    def has_unknown_arguments(self) -> bool:
        """Whether a variable may add options to the program's command line."""
        from maple.extract.source.usage import may_hide_options

        return bool(self.program and may_hide_options(self.program.parsers, self.program.arguments))

    @property
    def finds_own_rank(self) -> bool:
        """Whether the code can do without RANK under srun or mpiexec."""
        sources = set(self.program.ranks.sources) if self.program else set()
        return bool(sources - {"torchrun", "argument"} or _READS_RANK.search(self.program_source))

    @cached_property
    def uses_lightning(self) -> bool:
        if not self.launch:
            return False
        program = self.launch.program
        return bool(
            self.script.comment.get("framework") == "lightning"
            or "lightning" in program.entry.basename
            or any(_LIGHTNING_OPTION.match(word.shape) for word in program.arguments)
            # LightningCLI's subcommand.
            or [word.shape for word in program.arguments[:1]] == ["fit"]
            or (program.option("--devices") and program.option("--num-nodes"))
            or re.search(r"(?m)^(import|from) (pytorch_)?lightning\b", self.program_source)
            or (self.program and self.program.framework == "lightning")
        )

    @cached_property
    def tasks_differ(self) -> bool:
        """Whether each task's program is given its own rank, as in a sweep or with `--rank`."""
        return bool(self.launch) and any(
            part.in_task and part.kind in RANK_KINDS
            for launch in self.script.copies
            for word in launch.program.arguments
            for part in word.parts
        )

    @cached_property
    def has_other_work(self) -> bool:
        """Whether something besides the launch may use the job's other nodes or GPUs."""
        own = [command for launch in self.script.copies for command in lineage(launch)]
        rivals = [each.command for each in self.script.launches if each not in self.script.copies]
        return any(each.context.background for each in (*own, *rivals)) or any(
            command.in_task and not command.context.substituted and not _is_chore(command)
            for command in self.trace.commands
            if command not in own and command.statement != own[0].statement
        )


def lineage(launch: Launch) -> Iterator[Command]:
    """The launch's command, then each shell or script that it lies within."""
    command: Command | None = launch.command
    while command:
        yield command
        command = command.context.parent


def _is_chore(command: Command) -> bool:
    return command.name in ("hostname", "nvidia-smi", "echo", "mkdir", "cp", "tar", "rsync", "rm")
