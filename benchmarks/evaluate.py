"""The paper's second experiment in the lab: five model families on nine clusters, and its ablation.

Maple goes from a sentence to a `trial`, with repair. A model's one answer goes straight to the
scheduler. In each arm the programs' own output decides whether all ranks trained together.
"""

import argparse
import asyncio
import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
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


def with_model(lab, ask, arm, examples):
    """A case for each workload in `examples`. They are asked together, which halves the work."""

    def answered(workload):
        sentence, _ = request_for(lab, workload)
        prompt = f"{ORDERS}\n\n{sentence}\nThe account is {lab.account}."
        if arm == WITH_TEMPLATE:
            prompt += f"\n\nAdapt this working script:\n```bash\n{examples[workload]}```"
        began = time.perf_counter()
        return ask(prompt), time.perf_counter() - began

    with ThreadPoolExecutor(len(WORKLOADS)) as pool:
        answers = list(pool.map(answered, examples))
    for workload, (answer, seconds) in zip(examples, answers, strict=True):
        failure = submitted(lab, script_in(answer), request_for(lab, workload)[1])
        yield Case(arm, lab.site.name, workload.name, seconds, failure=failure)


def script_in(text):
    block = re.search(r"```\w*\n(.*?)(```|\Z)", text, re.DOTALL)
    return block[1] if block else text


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
    options = {"temperature": 0, "num_predict": ANSWER_TOKENS, "num_ctx": 3072}

    def ask(prompt):
        """The answer up to the end of its script; a small model goes on long after that."""
        answer = ""
        with closing(client.generate(model, prompt, options=options, stream=True)) as pieces:
            for piece in pieces:
                answer += piece.response
                if answer.count("```") >= 2 or goes_in_circles(answer):
                    break
        return answer

    return ask


def goes_in_circles(answer):
    lines = Counter(line for line in answer.split("\n")[:-1] if len(line.strip()) >= 20)
    return max(lines.values(), default=0) >= 3


async def run_cases(clusters, workloads, ask):
    cases, overrides = [], {}

    def record(case):
        cases.append(case)
        print(case, flush=True)

    with Lab() as lab:
        for cluster in clusters:
            overrides |= dict.fromkeys(lab.pose(cluster).overrides)
            examples = {}
            async with client_for(lab) as client:
                for workload in workloads:
                    case, template = await with_maple(lab, client, workload)
                    record(case)
                    if template:
                        read = await client.read_resource(f"maple://templates/{template}")
                        examples[workload] = script_in(read.contents[0].text)
            for arm in (ALONE, WITH_TEMPLATE) if ask else ():
                for case in with_model(lab, ask, arm, examples):
                    record(case)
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
    private = running_ollama(options.model, at_once=len(WORKLOADS))
    with private if own_server else nullcontext(options.ollama) as url:
        ask = None if options.no_ablation else asker(url, options.model)
        cases = asyncio.run(run_cases(options.clusters, workloads, ask))
    summarise(cases)
    if ask:
        print(
            f"\nThe model here is {options.model}, with one try, answering {len(workloads)} "
            "requests at a time. The paper's baseline is GPT-5."
        )
    sys.exit(any(case.failure for case in cases if case.arm == MAPLE))


if __name__ == "__main__":
    main()
