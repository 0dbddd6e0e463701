"""Train a tiny GPT-2 for a step in place of the real program, and report from every rank."""
# mypy: disable-error-code="import-not-found, misc, no-any-return"

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
import traceback
from datetime import timedelta

from miniapp_report import STEP_TOLERANCE, Reporter
from miniapp_scheduler import launcher_variables, spawned_variables


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("app", choices=["pytorch", "deepspeed", "accelerate", "lightning", "3d"])
    add("strategy", choices=["ddp", "fsdp", "zero1", "zero2", "zero3", "3d"])
    add("--reports", default=os.path.join(os.path.dirname(os.path.abspath(__file__)), "reports"))
    add("--timeout", type=lambda text: timedelta(seconds=float(text)), default="120")
    add("--backend", help="default: the device's own")
    add("--ranks-from", choices=["launcher", "scheduler", "spawn"], default="launcher")
    add("--deepspeed-config", help="build the ops that this config needs")
    add("--stand-in", action="store_true", help="accelerate: run a launch meant for GPUs on CPUs")
    add("--fsdp1", action="store_true", help="use FSDP1 even where FSDP2 exists")
    add("--tensor", type=int, default=1, help="3d: the tensor-parallel degree")
    add("--pipeline", type=int, default=1, help="3d: the number of stages")
    add("--nodes", type=int, default=1, help="for lightning and spawn")
    add("--ranks-per-node", type=int, default=1, help="for lightning and spawn")
    add("--local_rank", "--local-rank", help="ignored; some launchers add it")
    add("--ignore-rest", nargs=argparse.REMAINDER, help="the replaced program's arguments")
    words = sys.argv[1:]
    return parser.parse_args(words[: [*words, "--ignore-rest"].index("--ignore-rest")])


def run(options: argparse.Namespace, reporter: Reporter) -> bool:
    """Whether this rank saw nothing wrong; what takes all ranks to see is left to the judge."""
    import torch
    from miniapp_group import leave

    torch.set_num_threads(1)
    app = importlib.import_module("miniapp_" + options.app)
    reporter.reach("done", **app.train(options, reporter))
    leave()
    facts = reporter.facts
    ranks = list(range(facts["world"]))
    return (
        facts["step_error"] is not None
        and facts["step_error"] <= STEP_TOLERANCE
        and facts.get("all_gather", [0]) == ranks
        and facts.get("all_reduce", 1) == sum(ranks) + len(ranks)
    )


def be_a_rank(options: argparse.Namespace, variables: dict[str, str]) -> None:
    # The run is charged, and collecting takes up to half of the time that its imports do.
    gc.set_threshold(1_000_000)
    os.environ.update(variables)
    # Only at this level does NCCL say which network it chose.
    if os.environ.get("NCCL_DEBUG", "").upper() != "TRACE":
        os.environ["NCCL_DEBUG"] = "INFO"
    reporter = Reporter(options.reports, patience=2 * options.timeout.total_seconds())
    reporter.reach("started")
    try:
        sound = run(options, reporter)
    except Exception as error:
        traceback.print_exc()
        reporter.die(error)
    if not sound:
        sys.exit("The mini-app's collectives or weights differ from the reference.")


def main() -> None:
    options = parse_options()
    if options.ranks_from == "spawn":
        from miniapp_spawn import free_port, spawn

        if options.nodes == 1 and not os.environ.get("MASTER_PORT"):
            os.environ["MASTER_PORT"] = str(free_port())
        ranks = spawned_variables(os.environ, options.nodes, options.ranks_per_node)
        sys.exit(spawn(be_a_rank, [(options, variables) for variables in ranks]))
    be_a_rank(options, launcher_variables(os.environ) if options.ranks_from == "scheduler" else {})


if __name__ == "__main__":
    main()
