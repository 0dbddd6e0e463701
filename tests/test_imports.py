"""What a process imports decides how soon it answers. `make bench` times that."""

import subprocess
import sys
from pathlib import Path

from maple.clients.cli.commands import COMMANDS

JOB = Path(__file__).parent.parent / "benchmarks" / "job.sbatch"
REQUEST = "FSDP on 2 Perlmutter nodes, train.py"
SEARCH = {"lancedb", "pyarrow", "onnxruntime", "numpy", "tokenizers"}
HEAVY = SEARCH | {"asyncssh", "ollama", "torch", "re2", "tomlkit", "maple.workflow.runs.machine"}
_PROGRAM = """
import atexit, sys
atexit.register(lambda: print("\\nimported:", *sys.modules))
from maple.clients.cli import main
main()
"""


def imported_by(*words):
    command = [sys.executable, "-c", _PROGRAM, *map(str, words)]
    done = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.rpartition("imported:")[2].split())


def commands_among(modules):
    return {module for module in COMMANDS.values() if f"maple.clients.cli.{module}" in modules}


def test_check_imports_only_what_it_uses():
    modules = imported_by("check", JOB)
    assert commands_among(modules) == {"check"}
    assert not modules & (HEAVY | {"mcp", "rich", "maple.templates", "sqlite3", "maple.extract"})


def test_script_imports_only_what_it_uses():
    modules = imported_by("script", REQUEST)
    assert commands_among(modules) == {"script"}
    assert not modules & (HEAVY | {"mcp", "rich", "maple.extract.source", "maple.debug.diagnosis"})


def test_a_server_starts_without_the_workflows():
    modules = imported_by("serve")
    assert "maple.tools.submit_job" in modules
    engines = {
        "maple.templates.render",
        "tree_sitter",
        "maple.extract",
        "maple.workflow.runs.record",
    }
    assert not modules & (HEAVY | engines)


def test_an_unknown_error_in_a_file_is_looked_up_without_the_search_libraries(tmp_path):
    (log := tmp_path / "job.log").write_text("PotError: the pot is empty\n")
    modules = imported_by("diagnose", log)
    assert "maple.index.memory" in modules
    assert not modules & SEARCH
