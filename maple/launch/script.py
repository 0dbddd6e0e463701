"""Reading a job script whole: the one entry point for checking, porting and verifying."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from maple.clusters.profile import Profile, Queue
from maple.launch import site
from maple.launch.configs import Configs, read_configs
from maple.launch.launchers import Launch, read_launches
from maple.launch.layout import work_out_layout
from maple.launch.submission import Submission, find_submission
from maple.launch.summary import Layout
from maple.launch.wrappers import peel
from maple.shell.allocation import Allocation, summarise, times
from maple.shell.directives import Directive, read_directives
from maple.shell.evaluate import evaluate
from maple.shell.predefined import Surroundings
from maple.shell.source import Source, normalise
from maple.shell.trace import Trace
from maple.shell.words import Span


class JobScript(NamedTuple):
    source: Source
    directives: tuple[Directive, ...]
    allocation: Allocation
    # The fields of a `# maple:` comment.
    comment: Mapping[str, str]
    profile: Profile | None
    # As requested, or as the profile's whole nodes have.
    gpus_per_node: int | None
    trace: Trace
    # Every command that runs a Python program, in order.
    launches: tuple[Launch, ...]
    # The one that trains; with one command for each node, all of them, in order.
    copies: tuple[Launch, ...]
    configs: Configs
    layout: Layout
    # Set if the script trains nothing itself, but submits a job whose text can be seen.
    submission: Submission | None = None

    @property
    def launch(self) -> Launch | None:
        """The training launch."""
        return self.copies[0] if self.copies else None

    @property
    def queue_name(self) -> str | None:
        return site.queue_name(self.allocation, self.profile)

    @property
    def queue(self) -> Queue | None:
        return self.profile.queues.get(self.queue_name or "") if self.profile else None

    def text_at(self, span: Span) -> str:
        text = self.source.text if span.file is None else self.trace.read[span.file]
        return text[span.start : span.end]


def read_job_script(
    text: str,
    files: Mapping[str, str] | None = None,
    profile: Profile | None = None,
    catalogue: Mapping[str, Profile] | None = None,
) -> JobScript:
    """Read a script without running any of it; with no `profile`, look for one in `catalogue`.

    Raises MapleError if the text is empty, binary, over 1 MB or nested too deeply.
    """
    files = {} if files is None else files
    source = normalise(text)
    directives = read_directives(source.text)
    allocation = summarise(directives)
    if profile is None and catalogue is not None:
        profile = site.recognise(source.text, allocation, catalogue)
    gpus_per_node = site.gpus_per_node(allocation, profile)
    trace = evaluate(source.text, files, Surroundings(allocation, gpus_per_node), peel)
    launches = read_launches(trace.commands)
    copies = _training(launches)
    if copies:
        configs = read_configs(copies[0], trace, files)
        layout = work_out_layout(copies, configs, allocation, gpus_per_node)
    else:
        configs = Configs()
        layout = Layout(gpus=allocation.gpus or times(allocation.nodes, gpus_per_node))
    is_job = copies and (allocation.scheduler or copies[0].likelihood > 0)
    comment = site.maple_comment(source.text)
    return JobScript(
        source, directives, allocation, comment, profile, gpus_per_node, trace, launches, copies,
        configs, layout, None if is_job else find_submission(trace, files),
    )  # fmt: skip


def _training(launches: Sequence[Launch]) -> tuple[Launch, ...]:
    if not launches:
        return ()
    best = max(launches, key=lambda launch: launch.likelihood)
    same = [each for each in launches if each.program.entry.text == best.program.entry.text]
    # One launch may be spelt as a command for each node; a sweep runs one launch many times.
    by_node: dict[object, Launch] = {}
    for each in same:
        if each.launcher == best.launcher and (node := _node_of(each)) is not None:
            by_node.setdefault(node, each)
    together = any(each.command.context.background for each in by_node.values())
    return tuple(by_node.values()) if together and len(by_node) > 1 else (best,)


def _node_of(launch: Launch) -> object:
    """What tells one node's command from another's; None if nothing does."""
    if launch.fan_out and (host := launch.fan_out.target):
        return host.text, tuple(part.host for part in host.parts)
    rank = launch.options.word("--node-rank", "--machine-rank")
    return rank.value if rank else None
