"""Timing work in turns, and printing it as a ratio beside its target."""

import resource
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean, median

import psutil

Work = Callable[[], object]
_ROW = "{:<42}{:>10}  {:<32}{:>10}{:>8}{:>8}  {:<20}{}"
HEADING = _ROW.format("", "Maple", "Beside", "", "Ratio", "of CPU", "Target", "").rstrip()


@dataclass(frozen=True)
class Amount:
    value: float
    unit: str = "s"
    # Of a time. Other load on the machine changes it less.
    cpu: float = 0

    def __str__(self) -> str:
        if self.unit != "s":
            return f"{self.value:,.0f} {self.unit}"
        return f"{self.value:.2f} s" if self.value >= 0.1 else f"{self.value * 1000:.1f} ms"


@dataclass(frozen=True)
class Figure:
    """It meets its target by keeping within either limit. One with neither explains another."""

    name: str
    ours: Amount
    beside: str
    theirs: Amount
    most_times: float | None = None
    most: Amount | None = None

    @property
    def is_met(self) -> bool:
        if not (self.most_times or self.most):
            return True
        by_ratio = self.most_times and self.ours.value <= self.most_times * self.theirs.value
        return bool(by_ratio or (self.most and self.ours.value <= self.most.value))

    def __str__(self) -> str:
        limits = [*filter(None, [self.most_times and _times(self.most_times), self.most])]
        return _ROW.format(
            self.name,
            str(self.ours),
            self.beside,
            str(self.theirs),
            _times(self.ours.value / self.theirs.value),
            _times(self.ours.cpu / self.theirs.cpu) if self.ours.cpu and self.theirs.cpu else "",
            " or ".join(map(str, limits)),
            ("met" if self.is_met else "MISSED") if limits else "",
        ).rstrip()


class NotMeasured(Exception):
    """Its message says why."""


def _times(ratio: float) -> str:
    if ratio < 0.1:
        return f"1/{1 / ratio:.0f}"
    return f"{ratio:.3g}x" if ratio < 100 else f"{ratio:.0f}x"


def cpu_seconds(servers: Sequence[psutil.Process] = ()) -> float:
    """Of this process, its finished children and the servers."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    served = sum(sum(server.cpu_times()[:2]) for server in servers)
    return time.process_time() + children.ru_utime + children.ru_stime + served


def in_turns(
    *tasks: Work, rounds: int, calls: int = 1, servers: Sequence[psutil.Process] = ()
) -> list[Amount]:
    """Each task's median time and mean CPU time, after one call that warms it.

    They take turns, `calls` at a time, so that other load falls on all alike.
    """
    walls: list[list[float]] = [[] for _ in tasks]
    cpus: list[list[float]] = [[] for _ in tasks]
    for work in tasks:
        work()
    for _ in range(rounds):
        for work, wall, cpu in zip(tasks, walls, cpus, strict=True):
            before = cpu_seconds(servers)
            for _ in range(calls):
                began = time.perf_counter()
                work()
                wall.append(time.perf_counter() - began)
            cpu.append((cpu_seconds(servers) - before) / calls)
    return [Amount(median(wall), cpu=mean(cpu)) for wall, cpu in zip(walls, cpus, strict=True)]
