"""Slurm and PBS directives, read as sbatch and qsub read them."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from maple.errors import MapleError
from maple.shell.options import Grammar, aliases, names
from maple.shell.words import FileCode, Span

BatchSystem = Literal["slurm", "pbs"]
# `spaced` is `# SBATCH`; `disabled` is `##SBATCH`; `misspelt` is `#sbatch` or `#SBACTH`.
Ignored = Literal[
    "after_command", "indented", "spaced", "disabled", "misspelt", "overridden", "other_scheduler"
]

SLURM = Grammar(
    switches=names(
        "--contiguous --exclusive --get-user-env --hold --ignore-pbs --no-kill --no-requeue "
        "--overcommit --oversubscribe --parsable --quiet --reboot --requeue --spread-job --nice "
        "--test-only --use-min-nodes --verbose --wait --propagate --stepmgr --external "
        "--consolidate-segments --spread-segments --oom-kill-step --resv-ports"
    ),
    aliases=aliases(
        "-A=--account -a=--array -b=--begin -B=--extra-node-info -C=--constraint -D=--chdir "
        "-c=--cpus-per-task -d=--dependency -e=--error -F=--nodefile -G=--gpus -H=--hold "
        "-i=--input -J=--job-name -k=--no-kill -L=--licenses -M=--clusters -m=--distribution "
        "-N=--nodes -n=--ntasks -O=--overcommit -o=--output -p=--partition -Q=--quiet -q=--qos "
        "-S=--core-spec -s=--oversubscribe -t=--time -v=--verbose -W=--wait -w=--nodelist "
        "-x=--exclude --tasks-per-node=--ntasks-per-node --tasks=--ntasks --workdir=--chdir "
        "--cluster=--clusters"
    ),
)
# sbatch accepts any unambiguous beginning of these.
SLURM_LONG_OPTIONS = frozenset(
    name for name in SLURM.aliases.values() if name.startswith("--")
) | names(
    "--acctg-freq --batch --bb --bbf --cluster-constraint --comment --container --contiguous "
    "--cores-per-socket --cpu-freq --cpus-per-gpu --deadline --delay-boot --exclusive --export "
    "--export-file --get-user-env --gid --gpu-bind --gpu-freq --gpus-per-node --gpus-per-socket "
    "--gpus-per-task --gres --gres-flags --hint --ignore-pbs --kill-on-invalid-dep --mail-type "
    "--mail-user --mcs-label --mem --mem-bind --mem-per-cpu --mem-per-gpu --mincpus --network "
    "--nice --no-requeue --ntasks-per-core --ntasks-per-gpu --ntasks-per-socket --open-mode "
    "--parsable --prefer --priority --profile --propagate --reboot --requeue --reservation "
    "--segment --signal --sockets-per-node --spread-job --stepmgr --switches --test-only "
    "--thread-spec --threads-per-core --time-min --tmp --tres-bind --tres-per-task --uid "
    "--use-min-nodes --wait-all-nodes --wckey --wrap --consolidate-segments --container-id "
    "--context --external --extra --mem-update --ntasks-per-tres --oom-kill-step --resources "
    "--resv-ports --runtime --spread-segments"
)
PBS = Grammar(switches=names("-V -I -X -h -z -f -n"))
_MAX = 2000
_REPEATABLE = names("-W -v")
_HINT = re.compile("#.*")
_OPTION = re.compile("-[^-]|--.")
_LINE = re.compile(
    r"([ \t]*)#([#!\- \t]*)(SBATCH|PBS|SBACTH|SBTACH|SBATH|BATCH)(?![!-~])[ \t]*+(?=[^#])", re.I
)
# To sbatch a bare # starts a comment even within a word. qsub knows no comments, but one that
# stands apart was meant as one.
_TOKENS = {
    "slurm": re.compile(r"""(?:[^\s"'#\\]++|\\.?|"[^"]*"?|'[^']*'?)+|#.*"""),
    "pbs": re.compile(r"""(?:\\.|[^\s"'#]|(?<=\S)#|"[^"]*"?|'[^']*'?)+|#.*"""),
}
_QUOTING = re.compile(r"""\\([ #"'\\])|"([^"]*)"?|'([^']*)'?""")


class Directive(NamedTuple):
    """One option. A line may hold several, and so may one `-l`."""

    scheduler: BatchSystem
    # `--nodes`, `-A` or `-l walltime`; empty for a stray word that is no option.
    name: str
    value: str | None
    # The option with its value; within a list after `-l`, the one resource.
    span: Span
    # The value as written, with any quotes.
    value_span: Span | None
    line_span: Span
    ignored: Ignored | None = None
    # Which part of a heterogeneous job it belongs to, from 0.
    component: int = 0

    @property
    def line(self) -> int:
        return self.span.line


def read_directives(text: str) -> tuple[Directive, ...]:
    """Every directive in order, those that the scheduler ignores included.

    Raises MapleError if there are thousands.
    """
    code = FileCode(text, None)
    found: list[Directive] = []
    command = re.search(r"(?m)^[ \t]*+[^\s#]", text)
    header_end, component = command.start() if command else len(text), 0
    for hint in _HINT.finditer(text):
        line = text.rfind("\n", 0, hint.start()) + 1, hint.end()
        if not (match := _LINE.match(text, *line)):
            continue
        ignored = _why_ignored(match, line[0] > header_end)
        start = text[match.end() : line[1]]
        if start.lower().startswith(("hetjob", "packjob")):
            component += not ignored
            continue
        # Without its dash it is a comment, unless sbatch would read it or a paste has damaged it.
        if start[0] != "-" and (ignored or (match[3] == "PBS" and start[0].isascii())):
            continue
        found += islice(_Line(code, line, match, ignored, component).directives(), _MAX)
        if len(found) >= _MAX:
            raise MapleError(f"The script has {_MAX} directives or more. Pass one job's script.")
    return _mark_superseded(found)


def slurm_name(written: str) -> str:
    """The long option that a short, old or abbreviated one stands for."""
    name = SLURM.aliases.get(written, written)
    if name in SLURM_LONG_OPTIONS or not name.startswith("--"):
        return name
    longer = [option for option in SLURM_LONG_OPTIONS if option.startswith(name)]
    return longer[0] if len(longer) == 1 else name


def _why_ignored(match: re.Match[str], after_command: bool) -> Ignored | None:
    indent, gap, prefix = match.groups()
    if gap:
        return "disabled" if gap.strip() else "spaced"
    if prefix not in ("SBATCH", "PBS"):
        return "misspelt"
    if after_command:
        return "after_command"
    return "indented" if indent and prefix == "SBATCH" else None


def _mark_superseded(found: list[Directive]) -> tuple[Directive, ...]:
    live = [directive.scheduler for directive in found if not directive.ignored]
    scheduler = "pbs" if live.count("pbs") > live.count("slurm") else "slurm"
    seen: set[tuple[int, str]] = set()
    marked = []
    for directive in reversed(found):
        reason = directive.ignored
        if not reason and directive.scheduler != scheduler:
            reason = "other_scheduler"
        elif not reason and directive.name and directive.name not in _REPEATABLE:
            key = directive.component, directive.name
            reason = "overridden" if key in seen else None
            seen.add(key)
        marked.append(directive._replace(ignored=reason) if reason else directive)
    return tuple(reversed(marked))


def _unquoted(quoted: re.Match[str]) -> str:
    return "".join(quoted.groups(""))


class _Line:
    def __init__(
        self,
        code: FileCode,
        line: tuple[int, int],
        prefix: re.Match[str],
        ignored: Ignored | None,
        component: int,
    ) -> None:
        self._component = component
        self._code, self._line, self._ignored = code, line, ignored
        self._scheduler: BatchSystem = "pbs" if prefix.group(3).upper() == "PBS" else "slurm"
        tokens = _TOKENS[self._scheduler].finditer(code.text, prefix.end(), line[1])
        self._tokens = [token for token in tokens if not token.group().startswith("#")][::-1]

    def directives(self) -> Iterator[Directive]:
        while self._tokens:
            token = self._tokens.pop()
            if not _OPTION.match(token.group()):
                yield self._directive("", token.start(), token.span())
                continue
            name, value = self._option(token)
            if self._scheduler == "pbs" and name == "-l" and value:
                yield from self._resources(*value)
            else:
                yield self._directive(name, token.start(), value, token.end())

    def _option(self, token: re.Match[str]) -> tuple[str, tuple[int, int] | None]:
        text = token.group()
        written = text.partition("=")[0] if text.startswith("--") else text[:2]
        slurm = self._scheduler == "slurm"
        name = slurm_name(written) if slurm else written
        if len(text) > len(written):
            skip = len(written) + (text[len(written)] == "=")
            return name, (token.start() + skip, token.end())
        takes_value = (SLURM if slurm else PBS).takes_value(name)
        if takes_value and self._tokens and not self._tokens[-1].group().startswith("-"):
            return name, self._tokens.pop().span()
        return name, None

    def _resources(self, start: int, end: int) -> Iterator[Directive]:
        if self._code.text[start : start + 1] in ("'", '"'):
            start, end = start + 1, end - 1
        resource = re.compile(r"""([^,=]+)(?:=((?:"[^"]*"|,(?![\w.-]+=)|[^,])*))?""")
        for match in resource.finditer(self._code.text, start, end):
            value = match.span(2) if match.group(2) is not None else None
            yield self._directive(f"-l {match.group(1).strip()}", match.start(), value, match.end())

    def _directive(
        self, name: str, start: int, value: tuple[int, int] | None, end: int = 0
    ) -> Directive:
        code = self._code
        return Directive(
            self._scheduler,
            name,
            _QUOTING.sub(_unquoted, code.written(*value)) if value else None,
            code.span(start, value[1] if value else end),
            code.span(*value) if value else None,
            code.span(*self._line),
            self._ignored,
            self._component,
        )
