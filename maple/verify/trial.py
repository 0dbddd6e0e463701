"""Judging a short run of the user's real program, from what a watcher saw in each process."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from pydantic import BaseModel, ValidationError

from maple.job import counted
from maple.verify.judge import Expectation, RankRow, Verdict, listed
from maple.verify.problems import Problem
from maple.verify.report import Label, Measure, Natural

_LEAST_STEPS = 2
# A rank has stalled once it has been quiet for this long, and for thrice its slowest step.
_QUIET_SECONDS = 20


class Sighting(BaseModel):
    """The last that the watcher wrote of one process. `rank` is None outside a process group."""

    host: Label
    rank: Natural | None
    world: Natural | None
    local_rank: Natural | None
    on_gpu: bool
    steps: Natural
    slowest_step: Measure
    quiet_seconds: Measure
    # By its host's clock; 0 if it is not known.
    first_step_at: Measure = 0
    last_step_at: Measure = 0

    @property
    def has_stalled(self) -> bool:
        return self.quiet_seconds > max(_QUIET_SECONDS, 3 * self.slowest_step)


def judge_trial(
    expected: Expectation, report_texts: Iterable[str], exit_code: int | None, timed_out: bool
) -> Verdict:
    """Passes on a clean exit, or at the time cap if every rank was still taking optimizer steps."""
    seen = sorted(_sightings(report_texts), key=lambda each: (each.rank or 0, each.host))
    problems = list(_wrong_launch(expected, seen))
    if timed_out:
        problems += _no_progress(expected, seen) if not problems else []
    elif exit_code != 0:
        ending = "in a way that is not known" if exit_code is None else f"with status {exit_code}"
        problems.append(Problem.of("program-failed", f"The program ended {ending}."))
    untested = []
    if not timed_out and sum(each.steps > 0 for each in seen) < expected.processes:
        untested.append("Training on every rank: not all were seen to take an optimizer step.")
    if seen and not any(each.on_gpu for each in seen):
        untested.append("GPUs, their drivers and their collective library: no rank used one.")
    rows = [
        RankRow(
            rank=each.rank,
            local_rank=each.local_rank,
            host=each.host,
            device="gpu" if each.on_gpu else "cpu",
            state=counted(each.steps, "step"),
        )
        for each in seen
    ]
    return Verdict(
        passed=not problems,
        problems=problems,
        ranks=rows,
        bandwidth=None,
        network=None,
        software={},
        warnings=[],
        untested=untested,
    )


def _sightings(texts: Iterable[str]) -> Iterator[Sighting]:
    for line in (line for text in texts for line in text.splitlines()):
        try:
            yield Sighting.model_validate_json(line)
        except ValidationError:
            continue


def _wrong_launch(expected: Expectation, seen: Sequence[Sighting]) -> Iterator[Problem]:
    """What makes even a clean exit worthless."""
    stepping = [each for each in seen if each.steps]
    # A program that spawns its own ranks may have more than its launch line shows, but not fewer.
    apart = [each for each in stepping if (each.world or 1) < expected.processes]
    ranks = {each.rank for each in stepping}
    hosts = {each.host for each in stepping}
    if apart:
        who = f"{counted(len(apart), 'process')} on {listed(each.host for each in apart)}"
        cause = f"{who} trained in a group of {apart[0].world or 1}, not {expected.processes}."
        yield Problem.of("trained-apart", cause)
    elif len(hosts) > 1 and (alone := _hosts_with_a_whole_group(stepping)):
        cause = f"Each of these hosts trained in a group of its own: {listed(alone)}."
        yield Problem.of("trained-apart", cause)
    elif expected.processes > 1 and (twins := listed(_held_twice(stepping))):
        cause = f"Several groups trained side by side, each with its own rank {twins}."
        yield Problem.of("trained-apart", cause)
    elif len(ranks) >= expected.processes and len(hosts) != expected.hosts:
        cause = f"The ranks ran on {counted(len(hosts), 'host')}, not {expected.hosts}."
        yield Problem.of("wrong-hosts", cause)
    if not expected.cpu_may_pass and (on_cpu := [each for each in stepping if not each.on_gpu]):
        yield Problem.of("cpu-fallback", f"{counted(len(on_cpu), 'rank')} trained on the CPU.")


def _hosts_with_a_whole_group(stepping: Sequence[Sighting]) -> list[str]:
    """As when a program numbers the ranks that it spawns from 0 on every node."""
    groups: dict[tuple[str, int], set[int | None]] = defaultdict(set)
    for each in stepping:
        groups[each.host, each.world or 1].add(each.rank)
    return [host for (host, world), ranks in groups.items() if len(ranks) >= world]


def _held_twice(stepping: Sequence[Sighting]) -> Iterator[int]:
    """Ranks that two processes had at once. A restart or a second fold has them in turn."""
    in_order = sorted(stepping, key=lambda each: (each.rank or 0, each.first_step_at))
    for one, other in pairwise(in_order):
        if one.rank == other.rank is not None and other.first_step_at < one.last_step_at:
            yield one.rank or 0


def _no_progress(expected: Expectation, seen: Sequence[Sighting]) -> Iterator[Problem]:
    if not seen:
        cause = "At the time cap no process was seen to join a group or to take a PyTorch step."
        yield Problem.of("no-progress", cause)
        return
    training = {each.rank or 0 for each in seen if each.steps >= _LEAST_STEPS}
    world = max([expected.processes, *(min(each.world or 1, 10**5) for each in seen)])
    by_age = sorted((each for each in seen if each.steps), key=lambda each: each.last_step_at)
    latest = {each.rank: each for each in by_age}
    if idle := [rank for rank in range(world) if rank not in training]:
        joined = counted(sum(each.rank is not None for each in seen), "rank")
        cause = f"At the time cap {joined} had joined, and these had not trained: {listed(idle)}."
        yield Problem.of("no-progress", cause)
    elif stalled := [each for each in latest.values() if each.has_stalled]:
        quiet = f"no step in the last {stalled[0].quiet_seconds:.0f} s"
        cause = f"These ranks trained, but took {quiet}: {listed(e.rank or 0 for e in stalled)}."
        yield Problem.of("no-progress", cause)
