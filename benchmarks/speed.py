"""Every speed figure, beside simpler work that is timed in the same run: `make bench`.

Exits with 1 if a target is missed or a part cannot be measured. docs/speed.md has the method.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import maple
from benchmarks import growth, load, logs, passages, server
from benchmarks.figures import HEADING, Amount, Figure, NotMeasured, Work, in_turns
from maple.config import Home

# What a command costs before it does any of Maple's work. `import pydantic` alone loads little.
BARE_COMMAND = """
from maple.clients.cli.startup import hurry
hurry()
import pydantic, typer
pydantic.create_model("Job", nodes=(int, pydantic.Field(1, ge=1)))()
typer.run(lambda: None)
"""


def process(*words: str | Path) -> Work:
    return lambda: subprocess.run(words, capture_output=True, check=True)


def commands(rounds: int = 11) -> Iterator[Figure]:
    command = Path(sys.executable).with_name("maple")
    script, check, bare, base = in_turns(
        process(command, "script", growth.REQUEST),
        process(command, "check", growth.JOB),
        process(sys.executable, "-c", BARE_COMMAND),
        process(sys.executable, "-c", "import pydantic"),
        rounds=rounds,
    )
    for name, ours in ("maple script", script), ("maple check", check):
        yield Figure(name, ours, 'python -c "import pydantic"', base, 3, Amount(0.4))
    yield Figure("Of that, Typer and one pydantic model", bare, 'python -c "import pydantic"', base)


def reading(rounds: int = 10) -> Iterator[Figure]:
    tasks = growth.script(Home(), 100), process("bash", "-n", growth.JOB)
    ours, bash = in_turns(*tasks, rounds=rounds, calls=20)
    yield Figure("Reading and checking 100 lines", ours, "bash -n", bash, most=Amount(0.01))


PARTS = {
    "start": server.start,
    "write": server.write,
    "model": server.model,
    "commands": commands,
    "reading": reading,
    "search": passages.speed,
    "growth": growth.tenfold,
    "logs": logs.large_logs,
    "load": load.help_desk,
}


def report(parts: list[str]) -> int:
    """Print the parts' figures, and return how many fall short."""
    short = 0
    print(HEADING)
    for part in parts:
        try:
            for figure in PARTS[part]():
                print(figure, flush=True)
                short += not figure.is_met
        except NotMeasured as reason:
            print(f"{part}: NOT MEASURED: {reason}", flush=True)
            short += 1
    return short


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of {', '.join(PARTS)}.")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}; choose from {', '.join(PARTS)}")
    # As pip leaves an installed package, and as the libraries beside it are.
    compileall.compile_dir(Path(maple.__file__).parent, quiet=1)
    began, load_before = time.monotonic(), os.getloadavg()[0]
    for name in [name for name in os.environ if name.startswith("MAPLE_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as os.environ["MAPLE_HOME"]:
        short = report(parts)
    print(
        f"\n{short or 'None'} fell short. Took {time.monotonic() - began:.0f} s on "
        f"{os.cpu_count()} cores, whose load was {load_before:.1f} at the start."
    )
    return int(short > 0)


if __name__ == "__main__":
    sys.exit(main())
