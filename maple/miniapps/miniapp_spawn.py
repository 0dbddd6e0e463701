"""Starting a node's ranks from its one Python, as a program that calls `mp.spawn` does."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
import socket
from typing import Any, Callable


def spawn(work: Callable[..., None], arguments: list[tuple[Any, ...]]) -> int:
    """Run `work` in a process for each tuple. The first failure ends them all, with status 1."""
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=work, args=each) for each in arguments]
    for rank in ranks:
        rank.start()
    running: dict[Any, Any] = {rank.sentinel: rank for rank in ranks}
    while running and not any(rank.exitcode for rank in ranks):
        for sentinel in multiprocessing.connection.wait(list(running)):
            running.pop(sentinel).join()
    for rank in running.values():
        rank.kill()
        rank.join()
    return int(any(rank.exitcode for rank in ranks))


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])
