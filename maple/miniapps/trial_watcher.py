"""Installed as `sitecustomize` in a trial, to record each process's group and optimizer steps.

It imports no library itself, and leaves alone any process that does not use PyTorch.
"""

import atexit
import contextlib
import importlib.machinery
import importlib.util
import json
import os
import socket
import sys
import threading
import time
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
REPORTS = os.path.join(os.path.dirname(HERE), "reports")


class Watcher:
    def __init__(self) -> None:
        self.hooked = self.is_stepping = False

    def begin(self) -> None:
        """In a new process, or in a forked one, which has lost the thread."""
        self.rank = self.world = None
        self.steps = 0
        self.slowest_step = self.last_step = self.first_at = self.last_at = 0.0
        self.pid = os.getpid()
        self.lock = threading.Lock()
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        while True:
            time.sleep(1)
            self.write()

    def find_spec(self, *_: object, **__: object) -> None:
        """Finds nothing. Python asks at each import, so the hook is in before the first step."""
        # `torch.optim` deletes its attribute of this name, but the module stays listed.
        module = sys.modules.get("torch.optim.optimizer")
        if module and hasattr(module, "register_optimizer_step_post_hook") and not self.hooked:
            self.hooked = True
            module.register_optimizer_step_pre_hook(self.open_step)
            module.register_optimizer_step_post_hook(self.count_step)

    def open_step(self, *_: object) -> None:
        self.is_stepping = True

    def count_step(self, *_: object) -> None:
        # An optimizer that wraps another, as Horovod's does, ends each step twice.
        if not self.is_stepping:
            return
        self.is_stepping = False
        # A forked process that steps is a rank; a data loader's worker never does.
        if os.getpid() != self.pid:
            self.begin()
        now, self.last_at = time.monotonic(), time.time()
        if self.steps:
            self.slowest_step = max(self.slowest_step, now - self.last_step)
        else:
            self.first_at = self.last_at
        self.steps, self.last_step = self.steps + 1, now
        # A forked process runs nothing at its exit, so the steps that decide are written at once.
        if self.steps <= 2:
            self.write()

    def look_for_group(self) -> None:
        own, horovod = sys.modules.get("torch.distributed"), sys.modules.get("horovod.torch")
        # A module may be half imported, or its group not yet made or half destroyed.
        absent = (AttributeError, RuntimeError, ValueError)
        with contextlib.suppress(*absent):
            if own and own.is_initialized():
                self.note_group(own.get_rank(), own.get_world_size())
        with contextlib.suppress(*absent):
            if horovod:
                self.note_group(horovod.rank(), horovod.size())

    def note_group(self, rank: Any, world: Any) -> None:
        """Of several groups, the largest is the one that trains together."""
        if world >= (self.world or 1):
            self.rank, self.world = rank, world

    def write(self) -> None:
        if os.getpid() != self.pid:
            return
        self.look_for_group()
        if self.rank is None and not self.steps:
            return
        local_rank = os.environ.get("LOCAL_RANK", "")
        gpus = [sys.modules.get(name) for name in ("torch.cuda", "torch.xpu")]
        facts = {
            "host": socket.gethostname(),
            "rank": self.rank,
            "world": self.world,
            "local_rank": int(local_rank) if local_rank.isdecimal() else None,
            "on_gpu": any(module.is_initialized() for module in gpus if module),
            "steps": self.steps,
            "slowest_step": self.slowest_step,
            "quiet_seconds": time.monotonic() - self.last_step if self.steps else 0,
            "first_step_at": self.first_at,
            "last_step_at": self.last_at,
        }
        name = f"{facts['host']}-{self.pid}.jsonl"
        draft = os.path.join(HERE, name)
        with self.lock, contextlib.suppress(OSError):
            os.makedirs(REPORTS, exist_ok=True)
            with open(draft, "w", encoding="utf-8") as file:
                file.write(json.dumps(facts) + "\n")
            os.replace(draft, os.path.join(REPORTS, name))


def run_shadowed_module() -> None:
    """The environment's own `sitecustomize`, which this one hides."""
    elsewhere = [path for path in sys.path if os.path.abspath(path) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    watcher = Watcher()
    sys.meta_path.insert(0, watcher)
    watcher.begin()
    atexit.register(watcher.write)
    run_shadowed_module()
