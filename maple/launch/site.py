"""Which cluster, queue and kind of node a script was written for, from profile data alone."""

import re
from collections.abc import Mapping

from maple.clusters.profile import NodeType, Profile
from maple.shell.allocation import Allocation
from maple.shell.directives import slurm_name

_COMMENT = re.compile(r"(?m)^# maple:((?: \w+=\S+)+)[ \t]*$")


def maple_comment(text: str) -> dict[str, str]:
    """The fields of the comment that Maple leaves in its own scripts."""
    match = _COMMENT.search(text) if "# maple:" in text else None
    return dict(pair.split("=", 1) for pair in match[1].split()) if match else {}


def recognise(
    text: str, allocation: Allocation, catalogue: Mapping[str, Profile]
) -> Profile | None:
    """None unless the script points to one cluster more than to any other."""
    if named := catalogue.get(maple_comment(text).get("cluster", "")):
        return named
    # What is commented out is often left over from another cluster.
    live = re.sub(r"\n[ \t]*+#(?!SBATCH|PBS).*", "\n", f"\n{text}")
    fitting = [
        each for each in catalogue.values() if allocation.scheduler in (None, each.scheduler)
    ]
    offering = [each.id for each in fitting if queue_name(allocation, each) in each.queues]
    scores = {}
    for profile in fitting:
        marks = sum(_shows(mark, live) for mark in profile.marks.script)
        is_alone = offering == [profile.id]
        distinctive = is_alone and _is_distinctive(queue_name(allocation, profile) or "")
        scores[profile.id] = 2 * marks + distinctive + (marks > 0 and profile.id in offering)
    highest = max(scores.values(), default=0)
    best = [each for each in fitting if scores[each.id] == highest > 0]
    return best[0] if len(best) == 1 else None


def queue_name(allocation: Allocation, profile: Profile | None) -> str | None:
    """The partition or, where the cluster selects by that, the QOS."""
    if profile is None:
        return allocation.partition or allocation.qos
    for name, queue in profile.queues.items():
        if queue.directive and _selected(allocation, queue.directive) == name:
            return name
    return _selected(allocation, profile.queue_directive or "") or allocation.partition


def node_type(allocation: Allocation, profile: Profile) -> tuple[str, NodeType] | None:
    """The kind of node that the job gets, if the directives settle it."""
    queue = profile.queues.get(queue_name(allocation, profile) or "")
    offered = queue.node_types if queue else list(profile.node_types)
    asked = {allocation.gpu_type, *re.split(r"[&|,]", allocation.constraint or "")} - {None, ""}
    for name in offered:
        kind = profile.node_types[name]
        label = set(kind.label.split("&"))
        if (
            len(offered) == 1
            or asked & {name, *kind.aliases}
            or label == asked
            or label == asked - {"gpu"}
        ):
            return name, kind
    return None


def gpus_per_node(allocation: Allocation, profile: Profile | None) -> int | None:
    """As requested or, with no request on a queue of whole nodes, all that a node has."""
    if allocation.gpus_per_node or profile is None or profile.scheduler == "none":
        return allocation.gpus_per_node
    name = queue_name(allocation, profile)
    queues = [profile.queues[name]] if name in profile.queues else list(profile.queues.values())
    chosen = node_type(allocation, profile)
    counts = {
        min(kind.gpus, queue.max_gpus_per_node or kind.gpus)
        for queue in queues
        for kind in (
            [chosen[1]] if chosen else map(profile.node_types.__getitem__, queue.node_types)
        )
    }
    whole = not any(queue.shared for queue in queues)
    return counts.pop() if whole and len(counts) == 1 else None


def _shows(mark: str, text: str) -> bool:
    # A pattern that starts with a plain character is sought ten times as fast.
    return bool(re.search(mark.removeprefix(r"\b"), text) and re.search(mark, text))


def _selected(allocation: Allocation, directive: str) -> str | None:
    option = re.split(r"[= ]", directive)[0]
    return allocation.value(slurm_name(option) if allocation.scheduler == "slurm" else option)


def _is_distinctive(queue: str) -> bool:
    """Queues named from common words and GPU models alone, such as `gpu-a100`, are everywhere."""
    common = r"gpu|debug|dev|shared|small|preempt|interactive|[ahlv]\d+s?|mi\d+x?"
    words = re.split(r"[-_]", queue.lower())
    return len(words) > 1 and not all(re.fullmatch(common, word) for word in words)
