"""Mean completion time of one seeded workload on the lab's Slurm, by hand and with Maple.

    .venv/bin/python -m benchmarks.replay [--seed N] [--notice SECONDS]

Both sides submit the same scripts at the same moments, and lose the same nodes at the same steps.
By hand, time limits are padded, and a failed job is resumed when its owner notices. With Maple,
limits are its suggestions from imported earlier jobs, and its runs resubmit by themselves.
"""

import argparse
import os
import random
import re
import shlex
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from statistics import mean

from maple.workflow.history.record import import_history
from maple.workflow.history.suggest import FEWEST_RUNS, suggest_time_limit
from maple.workflow.runs import calls
from maple.workflow.runs.jobs.intake import prepare_job
from maple.workflow.workspace import Workspace
from maple.workflow.write import write_launch_script
from tests.lab.cluster import Lab

CLUSTER = "perlmutter"
POLL_SECONDS = 5
# It sleeps in place of training. Its steps and checkpoints are real.
PROGRAM = """\
import argparse, os, pathlib, socket, time
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--output-dir", type=pathlib.Path)
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()
first = os.environ["SLURM_PROCID"] == "0"
saved = args.output_dir / "checkpoint"
def write(name, text):
    if first:
        args.output_dir.mkdir(parents=True, exist_ok=True)
        (args.output_dir / "part").write_text(text)
        (args.output_dir / "part").replace(args.output_dir / name)
start = int(saved.read_text()) if args.resume and saved.exists() else 0
for step in range(start + 1, args.steps + 1):
    time.sleep(1)
    print(f"step {step}/{args.steps} loss {1 / step:.4f}", flush=True)
    write("at", f"{step} {socket.gethostname()}")
    if step % 5 == 0:
        write("checkpoint", str(step))
write("finished", str(time.time()))
"""


@dataclass(frozen=True)
class Kind:
    name: str
    nodes: int
    seconds: int
    count: int


@dataclass(frozen=True)
class Task:
    kind: Kind
    number: int
    steps: int
    arrives: float
    padded_seconds: int
    fails_at: int | None = None


@dataclass(frozen=True)
class Settings:
    kinds: tuple[Kind, ...] = (
        Kind("long", 1, 60, 6),
        Kind("wide", 4, 15, 3),
        Kind("short", 1, 12, 11),
    )
    seed: int = 0
    arrivals_seconds: float = 120
    faults: int = 2
    notice_seconds: float = 60
    padding: tuple[float, float] = (2, 10)


def draw(kinds, settings, chance):
    tasks = []
    for number, kind in enumerate(kinds):
        steps = round(kind.seconds * chance.uniform(0.8, 1.2))
        padded = 60 * ceil(kind.seconds * chance.uniform(*settings.padding) / 60)
        tasks.append(
            Task(kind, number, steps, chance.uniform(0, settings.arrivals_seconds), padded)
        )
    return tasks


def workload(settings):
    """The earlier jobs that make the history, and the jobs to replay."""
    chance = random.Random(settings.seed)
    earlier = draw(settings.kinds * FEWEST_RUNS, settings, chance)
    tasks = draw([kind for kind in settings.kinds for _ in range(kind.count)], settings, chance)
    # Maple avoids a failed node, and the lab has no spare for a job that takes them all.
    for task in chance.sample([task for task in tasks if task.kind.nodes == 1], settings.faults):
        tasks[task.number] = replace(task, fails_at=ceil(task.steps * chance.uniform(0.2, 0.7)))
    return [replace(task, arrives=0) for task in earlier], tasks


class Side:
    """One way of running the tasks, in a folder of its own."""

    def __init__(self, lab, name, settings):
        self.lab, self.name, self.settings = lab, name, settings
        self.folder = f"{lab.workdir}/{name}"
        self.limits = {}
        for kind in settings.kinds:
            lab.write(f"{self.folder}/{kind.name}.py", PROGRAM)

    def written(self, task, seconds, *more):
        fields = {"cluster": CLUSTER, "nodes": task.kind.nodes, "gpus_per_node": 4}
        fields |= {"launcher": "direct", "queue": "regular", "workdir": self.folder}
        fields |= {"entrypoint": f"{task.kind.name}.py", "walltime_seconds": seconds}
        arguments = ["--steps", str(task.steps), "--output-dir", f"out/{task.number}", *more]
        return write_launch_script("", fields | {"arguments": arguments})

    def play(self, tasks):
        """Seconds from each task's arrival to its last step."""
        start = time.time()
        with ThreadPoolExecutor(len(tasks)) as pool:
            ends = list(pool.map(lambda task: self._run(task, start), tasks))
        self.lab.wait_for_jobs()
        return [end - start - task.arrives for task, end in zip(tasks, ends, strict=True)]

    def _run(self, task, start):
        time.sleep(max(0, start + task.arrives - time.time()))
        self.submit(task)
        if task.fails_at:
            at = self._await(task, "at", lambda text: int(text.split()[0]) >= task.fails_at)
            failed, node = time.time(), at.split()[1].partition(".")[0]
            self.lab.kill_node(node)
            self.lab.boot_node(node)
            self.recover(task, failed)
        return float(self._await(task, "finished", bool))

    def _await(self, task, name, is_ready):
        path, limit = self.lab.path(f"{self.folder}/out/{task.number}/{name}"), time.time() + 900
        while not (path.exists() and is_ready(text := path.read_text())):
            if time.time() > limit:
                raise TimeoutError(f"Task {task.number} ({self.name}) never reached {name!r}.")
            self.check(task)
            time.sleep(0.3)
        return text

    def check(self, task):
        """Raises if the task can no longer finish."""


class ByHand(Side):
    def submit(self, task, *more):
        self.limits[task.number] = task.padded_seconds
        script = self.written(task, task.padded_seconds, *more).script
        path = self.lab.write(f"{self.folder}/{task.number}.sh", script)
        self.lab.run(
            f"cd {shlex.quote(self.folder)} && sbatch {shlex.quote(path)}"
        ).check_returncode()

    def recover(self, task, failed):
        time.sleep(max(0, failed + self.settings.notice_seconds - time.time()))
        self.submit(task, "--resume")


class WithMaple(Side):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.runs, self.looked = {}, {}

    def submit(self, task):
        spec = self.written(task, task.padded_seconds).spec
        suggested = suggest_time_limit(spec, Workspace.current()).walltime_seconds
        self.limits[task.number] = seconds = suggested or task.padded_seconds
        prepared = prepare_job(
            self.written(task, seconds).script,
            CLUSTER,
            overrides={"workdir": self.folder},
            resubmit=2,
            resume=["--resume"],
        )
        self.runs[task.number] = calls.open_run(prepared, "flag", wait=0).run_id

    def recover(self, task, failed):
        """The run sees to that."""

    def check(self, task):
        if time.time() > self.looked.get(task.number, 0) + 10:
            self.looked[task.number] = time.time()
            run = calls.read_run(self.runs[task.number])
            if run.state in ("failed", "cancelled"):
                raise RuntimeError(f"Task {task.number} was not recovered: {run.progress}")


def backfilled(lab):
    return int(re.search(r"Total backfilled jobs.*: (\d+)", lab.admin("sdiag"))[1])


def replay(lab, settings):
    """The tasks, and by side: completion times, time limits, and how many jobs were backfilled."""
    earlier, tasks = workload(settings)
    ByHand(lab, "earlier", settings).play(earlier)
    import_history(CLUSTER, days=1)
    results = {}
    for name, kind in (("hand", ByHand), ("maple", WithMaple)):
        side, before = kind(lab, name, settings), backfilled(lab)
        results[name] = (side.play(tasks), side.limits, backfilled(lab) - before)
    for run_id in side.runs.values():
        # A run learns of its job's end only at the next poll.
        list(calls.watch_run(run_id))
    return tasks, results


def report(settings, tasks, results):
    (hand, hand_limits, hand_filled), (maple, maple_limits, maple_filled) = results.values()
    lines = ["task  kind   nodes  work  fails at | limit  by hand | limit  with Maple"]
    lines += [
        f"{task.number:4}  {task.kind.name:6} {task.kind.nodes:5} {task.steps:5} "
        f"{task.fails_at or '':9} | {hand_limits[task.number]:5} {hand[task.number]:8.0f} | "
        f"{maple_limits[task.number]:5} {maple[task.number]:11.0f}"
        for task in sorted(tasks, key=lambda task: task.arrives)
    ]
    groups = {
        "all jobs": tasks,
        "jobs that lost a node": [task for task in tasks if task.fails_at],
        "the others": [task for task in tasks if not task.fails_at],
    }
    for title, group in groups.items():
        if group:
            old, new = (mean(times[task.number] for task in group) for times in (hand, maple))
            lines.append(
                f"Mean completion time, {title} ({len(group)}): {old:.0f} s by hand, "
                f"{new:.0f} s with Maple; ratio {old / new:.2f}"
            )
    low, high = settings.padding
    return "\n".join([
        *lines,
        f"Backfilled jobs: {hand_filled} by hand, {maple_filled} with Maple",
        f"Assumptions (seed {settings.seed}; times in seconds):",
        "- Four nodes, one user, and Slurm's backfill. Jobs sleep, and save every 5 s.",
        f"- By hand, a limit is {low:g} to {high:g} times the usual run, in whole minutes.",
        f"- By hand, a failed job resumes from its checkpoint after {settings.notice_seconds:g} s.",
        f"- {settings.faults} one-node jobs lose their node, which reboots at once.",
        "- Slurm itself requeues nothing.",
        f"- Maple has {FEWEST_RUNS} earlier jobs of each kind, and polls every {POLL_SECONDS} s.",
    ])  # fmt: skip


def configure(lab, home):
    Path(home, "config.toml").write_text(
        f"[runs]\npoll_seconds = {POLL_SECONDS}\n{lab.maple_config()}", encoding="utf-8"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=Settings.seed)
    parser.add_argument("--notice", type=float, default=Settings.notice_seconds)
    chosen = parser.parse_args()
    settings = Settings(seed=chosen.seed, notice_seconds=chosen.notice)
    with Lab(CLUSTER) as lab, tempfile.TemporaryDirectory() as home:
        os.environ["MAPLE_HOME"] = home
        configure(lab, home)
        print(report(settings, *replay(lab, settings)))


if __name__ == "__main__":
    main()
