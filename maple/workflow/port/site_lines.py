"""Removing the lines that were the old site's, or that served only the old launch."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from maple.clusters.profile import Scheduler
from maple.launch.containers import BIND_VARIABLE
from maple.launch.layout import VISIBILITY_VARIABLES
from maple.launch.script import JobScript
from maple.shell.syntax import Node, parse
from maple.shell.trace import Statement
from maple.templates.recipes import recipes
from maple.workflow.port.edits import Edits
from maple.workflow.port.sizing import runs_side_by_side

_FABRIC = re.compile(
    r"(NCCL_(?!DEBUG|ASYNC_ERROR|BLOCKING_WAIT|TIMEOUT)|RCCL_|FI_|UCX_|MPICH_|OMPI_MCA_|I_MPI_"
    r"|CCL_|MV2_|PSM2_|PMIX_MCA|OFI_)\w+|\w+_SOCKET_IFNAME|(?i:(https?|ftp|no|all)_proxy)"
    r"|MODULEPATH"
)
_LAYOUT = re.compile(
    r"MASTER_(ADDR|PORT)|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|PET_(N|MASTER|RDZV)\w+|SRUN_CPUS_PER_TASK"
    r"|ZE_AFFINITY_MASK|SLURM_(CPU_BIND|MPI_TYPE|NETWORK|EXPORT_ENV)"
)
_RANKS = re.compile(r"(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|hostfile")
_SITE_SETUP = re.compile(
    r"(module|ml)(?!\S)|spack +load\b"
    r"|(source|\.) +\S*(/lmod/|/[Mm]odules?(\.sh|/init)|setvars\.sh)"
    r"|(source|\.) +/\S*/profile\.d/conda\.sh"
)
_ACTIVATION = re.compile(r"(conda|mamba|micromamba|source|\.) +\S*activate\b")
_BASE_ACTIVATION = re.compile(r"conda activate( base)?")
_SUBMIT_FOLDER = re.compile(r"""cd +"?\$\{?(PBS_O_WORKDIR|SLURM_SUBMIT_DIR)(:-\.)?\}?"?/?""")
_MAPLES_LINE = re.compile(
    r"(?m)^(# maple: |# shellcheck (source=/dev/null|disable=SC2016  # single)|export JOB_[A-Z_]+="
    r'|.*> "\$JOB_NODEFILE"$|eval "\$\(conda shell.bash hook\)"$'
    r'|export (HF_TOKEN_PATH|HF_HOME|TORCH_EXTENSIONS_DIR|TRITON_CACHE_DIR)="\$\{\3:-).*\n?'
)
_HARMLESS = {"echo", "printf", "export", "declare", "mapfile", "readarray", "read", ":", "let", "["}
_PRINTS = re.compile(r"(echo|printf)\b[^>|;&]*")
_REPORTS = {
    "slurm": r"(\S*/)?(scontrol +(show +(?!host)|write|notify|listpids)"
    r"|(squeue|sacct|seff|sstat|sinfo|sprio|sshare)\b)",
    "pbs": r"(\S*/)?(qstat|pbsnodes)\b",
}
_MODULE_QUERY = re.compile(r"(module|ml) (-\S+ )*(is-\w+|list|av(ail)?|spider|show)\b")
_SERVED = "served only the old launch"


def is_launch_variable(assignment: str) -> bool:
    """Whether a NAME=value before a command was the old site's or the old launch's."""
    name, equals, _ = assignment.partition("=")
    return bool(equals) and any(each.fullmatch(name) for each in (_FABRIC, _LAYOUT, _RANKS))


def is_site_library(name: str, value: str) -> bool:
    """Whether a variable points the loader at the old site's network or MPI libraries."""
    libraries = r"(?i)[nr]ccl|\bofi\b|\befa\b|libfabric|cray"
    return name.startswith("LD_") and bool(re.search(libraries, value))


def names_in(text: str) -> set[str]:
    """The variables that shell text reads."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    sums = " ".join(re.findall(r"\(\((.{0,400}?)\)\)", text))
    return {*re.findall(r"\$\{?[#!]?([A-Za-z_]\w*)", text), *re.findall(r"[A-Za-z_]\w*", sums)}


@dataclass
class SiteLines:
    script: JobScript
    edits: Edits
    # A script that stays on its cluster keeps its modules.
    keeps_site: bool
    keeps_activation: bool
    # The variables that the new launch sets.
    redefined: set[str]
    scheduler: Scheduler

    def remove(self) -> None:
        if self.script.comment:
            for line in _MAPLES_LINE.finditer(self.edits.source):
                self.edits.replace(*line.span(), "", "replaced by the target's set-up")
        for node in parse(self.edits.source).statements:
            if reason := self._prune(node):
                self.edits.drop(node.start, node.end, reason)

    def _prune(self, node: Node, is_tested: bool = False) -> str | None:
        """Why the whole node goes. If only parts of it do, they are removed here."""
        if node.form == "simple":
            return self._simple(node, is_tested)
        reasons = [
            self._prune(child, is_tested or _is_condition(node, at))
            for at, child in enumerate(node.children)
        ]
        gone = [(child, why) for child, why in zip(node.children, reasons, strict=True) if why]
        if not gone:
            return None
        rest = [child for child, why in zip(node.children, reasons, strict=True) if not why]
        only_guards = (
            node.form in ("list", "pipeline")
            and reasons[0]
            and all(child.joined_by == "||" or node.form == "pipeline" for child in rest)
        )
        if only_guards or (not rest and node.form not in ("function", "arm")):
            return gone[0][1]
        for child, why in gone:
            if node.form == "block" and rest:
                self.edits.drop(child.start, child.end, why)
            else:
                self.edits.replace(
                    child.start,
                    child.end,
                    "{ :; }" if node.form == "function" else self._empty(child),
                    why,
                )
        return None

    def _empty(self, node: Node) -> str:
        return "do :; done" if re.match(r"do\s", self.edits.source[node.start : node.end]) else ":"

    def _simple(self, node: Node, is_tested: bool) -> str | None:
        source = self.edits.source
        words = [source[start:end] for start, end in node.words]
        text = " ".join(words)
        is_foreign = any(
            re.match(report, text) for name, report in _REPORTS.items() if name != self.scheduler
        )
        if is_tested and (is_foreign or _MODULE_QUERY.match(text)):
            # With `:` in its place, `while squeue ...` would never end.
            return None
        if _SUBMIT_FOLDER.fullmatch(text) and not re.search(r"(?m)^\s*cd ", source[: node.start]):
            return "replaced: the job starts in the folder that it was submitted from"
        if not self.keeps_site and (_SITE_SETUP.match(text) or _BASE_ACTIVATION.fullmatch(text)):
            return "the old site's modules and software"
        if is_foreign:
            return "a report that only the old scheduler can give"
        if not self.keeps_activation and _ACTIVATION.match(text):
            return "replaced by the environment that you named"
        if (
            self.script.comment
            and self.script.profile
            and text in " && ".join(self.script.profile.setup).split(" && ")
        ):
            return "the old site's modules and software"
        skipped = int(words[:1] in (["export"], ["unset"]))
        if not words[skipped:] or not (
            skipped or all(re.match(r"\w+\+?=", word) for word in words)
        ):
            return None
        reasons = [self._variable(word) for word in words[skipped:]]
        if all(reasons):
            return reasons[0]
        for (start, end), reason in zip(node.words[skipped:], reasons, strict=True):
            if reason:
                self.edits.drop_word(start, end, reason)
        return None

    def _variable(self, word: str) -> str | None:
        name, _, value = word.partition("=")
        name = name.rstrip("+")
        if name in self.redefined:
            return "replaced by the new launch's own"
        if _LAYOUT.fullmatch(name) and not (name.endswith("DEVICES") and name in self._read):
            is_needed = name in VISIBILITY_VARIABLES or name == "MASTER_PORT"
            return None if is_needed and runs_side_by_side(self.script) else _SERVED
        is_maples = self.script.comment and (name, value.strip("'\"")) in set(self._site_pairs())
        inner = re.sub(r"^(APPTAINER|SINGULARITY)ENV_", "", name)
        if is_maples or is_site_library(inner, value) or _FABRIC.fullmatch(inner):
            return "the old site's network, proxy or runtime settings"
        if inner != name and _LAYOUT.fullmatch(inner):
            return _SERVED
        if BIND_VARIABLE.fullmatch(name):
            return "replaced by the container's own options"
        return None

    @cached_property
    def _read(self) -> set[str]:
        return names_in(re.sub(r"(?m)^[ \t]*echo .*", "", self.edits.source))

    def _site_pairs(self) -> Iterator[tuple[str, str]]:
        for recipe in recipes().values():
            yield from recipe.env.items()
        if profile := self.script.profile:
            tables = [profile.env, profile.fabric.env, profile.fabric.plugin_env]
            tables += [profile.launch.direct_env, profile.launch.nested_env]
            for kind in profile.node_types.values():
                tables += [kind.env, profile.software_for(kind).env]
            for table in tables:
                yield from table.items()


def _is_condition(node: Node, at: int) -> bool:
    """Whether the status of this child decides what runs next."""
    following = node.children[at + 1 :][:1]
    if node.form == "list":
        is_search = node.children[at].form == "pipeline"
        return any(is_search or each.joined_by == "&&" for each in following)
    return node.form in ("if", "while", "until") and at % 2 == 0 and bool(following)


def remove_unused(script: JobScript, edits: Edits, old_files: set[str], needed: set[str]) -> None:
    """Drop the statements whose variables and files only the removed text needed."""
    statements = script.trace.statements
    texts = {each.index: edits.applied(each.span.start, each.span.end) for each in statements}
    live = [each for each in statements if texts[each.index].strip()]
    reads = {index: names_in(text) for index, text in texts.items()}
    served = {name for each in statements for name in each.uses.variables - reads[each.index]}
    served -= needed
    acting = {
        command.statement
        for command in script.trace.commands
        if not command.context.substituted and command.name not in _HARMLESS
    }
    passive = [each for each in live if each.index not in acting and each.form != "function"]
    launching = {each.command.statement for each in script.launches}
    dead = [
        each
        for each in live
        if each.defines.files and each.defines.files <= old_files and each.index not in launching
    ]
    while True:
        for each in dead:
            edits.drop(each.span.start, each.span.end, _SERVED)
            served |= each.uses.variables - needed
        gone = {each.index for each in dead}
        live, passive = (
            [each for each in group if each.index not in gone] for group in (live, passive)
        )
        if not (dead := _unneeded(passive, live, served, texts, reads)):
            return


def _unneeded(
    passive: Sequence[Statement],
    live: Sequence[Statement],
    served: set[str],
    texts: dict[int, str],
    reads: dict[int, set[str]],
) -> list[Statement]:
    """The statements that set or print one variable which nothing else reads."""
    passing = {each.index for each in passive if not each.defines.files}
    for name in sorted({name for each in passive for name in each.defines.variables}):
        if name not in served and not _RANKS.fullmatch(name):
            continue
        setters = [
            each
            for each in live
            if name in each.defines.variables and re.search(rf"\b{name}\b", texts[each.index])
        ]
        others = [each for each in live if each not in setters]
        readers = [each for each in others if name in reads[each.index]]
        # The program may read an exported variable, unless it holds a host or a rank.
        exported = any(re.search(rf"\bexport\b.*\b{name}\b", text) for text in texts.values())
        is_plumbing = _RANKS.fullmatch(name) or any(
            "hostname" in texts[each.index] for each in setters
        )
        own = {variable for each in setters for variable in each.defines.variables} - {name}
        if (
            setters
            and (is_plumbing or not exported)
            and all(each.index in passing for each in setters)
            and not any(own & reads[each.index] for each in others)
            and all(
                _PRINTS.fullmatch(texts[each.index]) and reads[each.index] == {name}
                for each in readers
            )
        ):
            return [*setters, *readers]
    return []
