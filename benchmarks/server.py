"""The server over stdio, beside a one-tool server on the same SDK and a language model."""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from statistics import median

import mcp
import psutil
import pytest

from benchmarks.figures import Amount, Figure, NotMeasured, Work, in_turns
from maple.clusters.catalogue import built_in
from maple.config import ModelSettings
from maple.extract.assist import assist
from maple.job import Extraction, JobSpec
from tests.ollama_server import prepare_model, running_ollama

MODEL, WEIGHTS = "smollm2:1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_BARE = """
from mcp.server import MCPServer
server = MCPServer("bare", log_level="WARNING")
@server.tool()
def echo(text: str) -> str:
    return text
server.run()
"""
BARE, MAPLE = ["-c", _BARE], ["-P", "-m", "maple", "serve"]
_CLUSTERS = ("Perlmutter", "Polaris", "Frontier", "Delta", "Vista")
_METHODS = ("FSDP", "DDP", "DeepSpeed ZeRO-3")
_numbers = count(1)


def new_sentence() -> str:
    """No two give the same script, so that no cache answers."""
    n = next(_numbers)
    method, cluster = _METHODS[n % len(_METHODS)], _CLUSTERS[n % len(_CLUSTERS)]
    return (
        f"{method} on 2 {cluster} nodes for {n % 50 + 5} minutes, account m{n}, t{n}.py --lr 3e-4"
    )


def client_of(arguments: list[str]) -> mcp.Client:
    env = {"MAPLE_HOME": os.environ["MAPLE_HOME"]}
    return mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=arguments, env=env))


async def until_listed(arguments: list[str]) -> tuple[float, float, float]:
    """Seconds waited, the server's CPU seconds, and its resident megabytes."""
    began = time.perf_counter()
    async with client_of(arguments) as client:
        await client.list_tools()
        waited = time.perf_counter() - began
        (process,) = psutil.Process().children()
        return waited, sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6


def start(rounds: int = 9) -> Iterator[Figure]:
    turns = [[asyncio.run(until_listed(each)) for each in (MAPLE, BARE)] for _ in range(rounds)]
    ours, bare = ([*map(median, zip(*rows, strict=True))] for rows in zip(*turns, strict=True))
    waits = (Amount(waited, cpu=cpu) for waited, cpu, _ in (ours, bare))
    yield Figure("Spawn to tools/list", next(waits), "a one-tool server", next(waits), 1.3)
    sizes = (Amount(megabytes, "MB") for _, _, megabytes in (ours, bare))
    yield Figure("Idle memory", next(sizes), "a one-tool server", next(sizes), 1.5)


@contextmanager
def calling(arguments: list[str], tool: str, answer: str) -> Iterator[Work]:
    """A call of the tool with a new sentence, whose result must have this field."""
    with asyncio.Runner() as runner:
        opened, done = runner.get_loop().create_future(), asyncio.Event()

        async def hold() -> None:
            # A client must be closed by the task that opened it.
            async with client_of(arguments) as client:
                opened.set_result(client)
                await done.wait()

        async def call() -> None:
            result = await opened.result().call_tool(tool, {"text": new_sentence()})
            if result.is_error or not result.structured_content[answer]:
                raise NotMeasured(f"{tool} answered {result.content}")

        loop = runner.get_loop()
        holder = loop.create_task(hold())
        loop.run_until_complete(asyncio.wait([opened, holder], return_when="FIRST_COMPLETED"))
        try:
            yield lambda: loop.run_until_complete(call())
        finally:
            done.set()
            loop.run_until_complete(holder)


def write(rounds: int = 15) -> Iterator[Figure]:
    with (
        calling(MAPLE, "write_launch_script", "script") as ours,
        calling(BARE, "echo", "result") as echo,
    ):
        written, echoed = in_turns(
            ours, echo, rounds=rounds, calls=30, servers=psutil.Process().children()
        )
    yield Figure("Warm write_launch_script", written, "that server's echo", echoed, 5)


def model(rounds: int = 2) -> Iterator[Figure]:
    with ExitStack() as stack:
        try:
            prepare_model(MODEL, WEIGHTS, threads=None)
            url = stack.enter_context(running_ollama(MODEL))
        except (pytest.skip.Exception, OSError) as error:
            raise NotMeasured(str(error)) from None
        # Past the limit of a tool call, which a model on a CPU may need.
        settings = ModelSettings(url=url, extract=MODEL).model_copy(update={"timeout_seconds": 300})

        def extract() -> None:
            for note in assist(new_sentence(), Extraction(JobSpec()), built_in(), settings).notes:
                if "without the language model" in note:
                    raise NotMeasured(note)

        ours = stack.enter_context(calling(MAPLE, "write_launch_script", "script"))
        extract()
        servers = psutil.Process().children(recursive=True)
        (written,) = in_turns(ours, rounds=rounds, calls=30, servers=servers)
        (extracted,) = in_turns(extract, rounds=rounds, servers=servers)
    yield Figure(
        "Warm write_launch_script", written, f"extracting with {MODEL}", extracted, 1 / 200
    )
