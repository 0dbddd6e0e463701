"""A job that is longer than its queue allows, as several that run one after another."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

from maple.clusters.placement import Cost, Placement
from maple.job import clock, spoken

MAX_JOBS = 50


class Chain(NamedTuple):
    jobs: int
    each: Placement

    @property
    def cost(self) -> Cost:
        one = self.each.cost
        return Cost(amount=round(one.amount * self.jobs, 3), unit=one.unit)


def chain_for(job: Placement, seconds: int) -> Chain | None:
    """The fewest equal jobs that last `seconds` together; None if no chain is needed, or helps."""
    limit = job.queue.limit_minutes(job.nodes)
    # Centres forbid chains in their debug queues.
    if not limit or seconds <= limit * 60 or job.queue.use == "debug":
        return None
    jobs = ceil(seconds / (limit * 60))
    minutes = max(ceil(seconds / jobs / 60), job.queue.min_minutes)
    each = replace(job, walltime_seconds=minutes * 60)
    return None if jobs > MAX_JOBS or each.broken_limit else Chain(jobs, each)


def chain_offer(job: Placement, seconds: int) -> str:
    """Sentences that offer the whole time as a chain; empty if there is none to offer."""
    if not (chain := chain_for(job, seconds)):
        return ""
    return (
        f"If the program resumes from checkpoints, all {spoken(seconds)} can run as a chain of "
        f"{chain.jobs} jobs of {spoken(chain.each.walltime_seconds or 0)}, for {chain.cost} at "
        f"most: submit with `--chain --time {clock(seconds)}`, or call submit_job with `chain` and "
        f"`overrides.walltime_seconds` = {seconds}."
    )
