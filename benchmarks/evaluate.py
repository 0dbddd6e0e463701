"""The paper's second experiment in the lab: five model families on nine clusters, and its ablation.

Maple goes from a sentence to a `trial`, with repair. A model's one answer goes straight to the
scheduler. In each arm the programs' own output decides whether all ranks trained together.
"""

import argparse
import asyncio
import re
import sys
import time
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from statistics import mean

import ollama

from benchmarks.lab_client import Refused, call, client_for, verified
from benchmarks.matrix import PAPERS_CLUSTERS
from benchmarks.workloads import WORKLOADS, lay_out, what_went_wrong
from maple.clusters.catalogue import built_in
from tests.lab.cluster import Lab
from tests.lab.machine import LabError
from tests.ollama_server import MODEL, running_ollama

NODES = 2
MAPLE, ALONE, WITH_TEMPLATE = "Maple", "model alone", "model with template"
# Tables V to IX of the paper, on the real machines; the baseline is GPT-5.
PAPER = {
    MAPLE: "33/45, 43/45, 4.7 s",
    ALONE: "8/45, 13/45",
    WITH_TEMPLATE: "33/45, 43/45, 24.0 s",
}
ORDERS = "Write a batch script for this request. Answer with the script alone, in a bash block."
ANSWER_TOKENS = 700
JOB_SECONDS = 180


@dataclass
class Case:
    arm: str
    cluster: str
    workload: str
    answer_seconds: float = 0
    attempts: int = 1
    failure: str | None = None

    def __str__(self):
        result = f"FAILED: {self.failure}" if self.failure else f"passed at try {self.attempts}"
        return f"{self.cluster:<12}{self.workload:<8}{self.arm:<21}{result}"[:160]


def request_for(lab, workload):
    """The sentence, and its GPUs per node."""
    profile = built_in()[lab.site.name]
    each = min(2, next(iter(profile.node_types.values())).gpus)
    size = f"{NODES} nodes with {each} GPU{'s' * (each > 1)} per node"
    return workload.sentence.format(cluster=profile.name, size=size), each


async def with_maple(lab, client, workload):
    """The case, and the name of the template that Maple chose."""
    case, template = Case(MAPLE, lab.site.name, workload.name), None
    sentence, each = request_for(lab, workload)
    lay_out(lab)
    try:
        began = time.perf_counter()
        written = await call(client, "write_launch_script", text=sentence)
        case.answer_seconds = time.perf_counter() - began
        if written["missing"]:
            raise Refused(written["missing"][0]["question"])
        template = written["template"]
        run = await verified(
            client,
            script=written["script"],
            files=written["files"],
            cluster=case.cluster,
            level="trial",
            repair=True,
            overrides={"workdir": lab.workdir},
        )
    except (Refused, TimeoutError) as error:
        case.failure = str(error) or "no result in time"
        return case, template
    case.attempts = len(run["attempts"])
    passed = run["state"] == "passed"
    case.failure = what_went_wrong(lab, NODES, each) if passed else run["progress"]["summary"]
    return case, template


def with_model(lab, ask, workload, template=None):
    case = Case(WITH_TEMPLATE if template else ALONE, lab.site.name, workload.name)
    sentence, each = request_for(lab, workload)
    example = f"\n\nAdapt this working script:\n```bash\n{template}\n```" if template else ""
    began = time.perf_counter()
    answer = ask(f"{ORDERS}\n\n{sentence}\nThe account is {lab.account}.{example}")
    case.answer_seconds = time.perf_counter() - began
    block = re.search(r"```\w*\n(.*?)(```|\Z)", answer, re.DOTALL)
    case.failure = submitted(lab, block[1] if block else answer, each)
    return case


def submitted(lab, script, each):
    """Submits a script as it is. Returns what went wrong, or None."""
    lay_out(lab)
    lab.write(f"{lab.workdir}/job.sh", script)
    reply = lab.run(f"cd {lab.workdir} && {'qsub' if lab.site.pbs else 'sbatch'} job.sh")
    if reply.returncode:
        return "refused: " + " ".join((reply.stderr or reply.stdout).split())
    with suppress(LabError):
        lab.wait_for_jobs(JOB_SECONDS)
    lab.reset()
    return what_went_wrong(lab, NODES, each)


def asker(url, model):
    client = ollama.Client(url, trust_env=False)
    options = {"temperature": 0, "num_predict": ANSWER_TOKENS, "num_ctx": 4096}

    def ask(prompt):
        """The answer up to the end of its script; a small model goes on long after that."""
        answer = ""
        with closing(client.generate(model, prompt, options=options, stream=True)) as pieces:
            for piece in pieces:
                answer += piece.response
                if answer.count("```") >= 2:
                    break
        return answer

    return ask


async def run_cases(clusters, workloads, ask):
    cases, overrides = [], {}

    def record(case):
        cases.append(case)
        print(case, flush=True)

    with Lab() as lab:
        for cluster in clusters:
            overrides |= dict.fromkeys(lab.pose(cluster).overrides)
            async with client_for(lab) as client:
                for workload in workloads:
                    case, template = await with_maple(lab, client, workload)
                    record(case)
                    if ask and template:
                        read = await client.read_resource(f"maple://templates/{template}")
                        record(with_model(lab, ask, workload))
                        record(with_model(lab, ask, workload, read.contents[0].text))
    print("\nThese ran in a CPU lab, not on the real clusters. Lab overrides:")
    print("\n".join(f"- {override}" for override in overrides))
    return cases


def summarise(cases):
    row = "{:<21}{:<8}{:<8}{:<13}{}"
    print("\n" + row.format("", "pass@1", "pass@5", "mean answer", "the paper, on real clusters"))
    for arm, paper in PAPER.items():
        if own := [case for case in cases if case.arm == arm]:
            tries = [case.attempts for case in own if not case.failure]
            first, fifth = (f"{sum(n <= most for n in tries)}/{len(own)}" for most in (1, 5))
            seconds = f"{mean(case.answer_seconds for case in own):.2f} s"
            print(row.format(arm, first, fifth if arm == MAPLE else "-", seconds, paper))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", nargs="+", choices=PAPERS_CLUSTERS, default=PAPERS_CLUSTERS)
    parser.add_argument("--workloads", nargs="+", choices=[each.name for each in WORKLOADS])
    parser.add_argument("--no-ablation", action="store_true", help="run Maple alone")
    parser.add_argument("--ollama", metavar="URL", help="your server, in place of a private one")
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()
    workloads = [one for one in WORKLOADS if one.name in (options.workloads or [one.name])]
    own_server = not (options.ollama or options.no_ablation)
    with running_ollama(options.model) if own_server else nullcontext(options.ollama) as url:
        ask = None if options.no_ablation else asker(url, options.model)
        cases = asyncio.run(run_cases(options.clusters, workloads, ask))
    summarise(cases)
    if ask:
        print(f"\nThe model here is {options.model}, with one try. The paper's baseline is GPT-5.")
    sys.exit(any(case.failure for case in cases if case.arm == MAPLE))


if __name__ == "__main__":
    main()
