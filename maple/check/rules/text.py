"""Damage from editors, word processors and templates."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

from maple.check.examples import ALONE, SOUND, slurm
from maple.check.rule import Edit, Hit, rule
from maple.check.subject import Subject
from maple.shell.pasted import COLOUR, ENTITY, is_coloured, is_html_escaped, margin_of

_PLAIN = (
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00a0\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u2060", "")
)
PASTED = re.compile(f"[{''.join(_PLAIN)}]")
PLACEHOLDER = re.compile(
    r"(?P<sure>(?<![<\w])<[A-Za-z][\w .@/-]{0,40}(?<! )>|(?<!\$)\{\{ ?[\w.]{1,40} ?\}\}"
    r"|(?<![$\w{])\{[A-Z][A-Z_]{2,30}\}|(?<![\w${])(?i:your[_-](?:account|project|alloc|partition|queue)\w*|change_?me\b))"
    r"|/path/to/[\w./-]*|\b[a-z]{0,3}(?:xxxx+|XXX+)\b"
)
# Each branch starts with a plain character, which makes this ten times as quick.
_PLACEHOLDER_HINT = re.compile(
    r"<|\{(?<!\$\{)|/path/|xxx|XXX|y(?i:our)|Y(?i:our)|c(?i:hange)|C(?i:hange)"
)
# How far along a line to look, so that a huge line costs no more than a long one.
_REACH = 500
_BASHISM = re.compile(r"(?m)\[\[ |\b\w+=\(|<<<|<\(|^[ \t]*(?:source|function) |\bpipefail\b")


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER_HINT.search(text) and PLACEHOLDER.search(text))


def _line_around(text: str, position: int) -> str:
    before = text[max(position - _REACH, 0) : position].rpartition("\n")[2]
    return before + text[position : position + _REACH].partition("\n")[0]


def _only_prints(job: Subject, position: int) -> bool:
    return _line_around(job.text, position).lstrip().startswith(("echo ", "printf "))


def _is_unbalanced(code: str) -> bool:
    """Takes `Subject.code`, where a quotation mark that remains has no partner."""
    words = Counter(re.findall(r"(?m)(?:^|[;&|(]|\b(?:then|else|do)\b)[ \t]*+(?=(\w+))", code))
    pairs = (("if", "fi"), ("do", "done"), ("case", "esac"))
    unclosed = any(words[opening] != words[closing] for opening, closing in pairs)
    return unclosed or bool(re.search(r"""(?<!\\)["']""", code))


def _in_code(
    job: Subject, pattern: re.Pattern[str], hint: re.Pattern[str]
) -> Iterator[re.Match[str]]:
    """Matches in the directives in force, and in code outside quotes and comments.

    Only lines with the `hint` are searched.
    """
    ends = {
        each.line_span.start: each.span.end for each in job.script.directives if not each.ignored
    }
    for start, end in ends.items():
        if hint.search(job.text, start, end):
            yield from pattern.finditer(job.text, start, end)
    code, end = job.code, 0
    while found := hint.search(code, end):
        start, end = code.rfind("\n", 0, found.start()) + 1, code.find("\n", found.end())
        end = len(code) if end < 0 else end
        yield from pattern.finditer(code, start, end)


@rule("warning", fires=[slurm(SOUND).replace("\n", "\r\n")], silent=[slurm(SOUND)])
def windows_line_ends(job: Subject) -> Iterator[Hit]:
    """The script has CRLF line ends."""
    if job.script.source.had_crlf:
        message = "The script has Windows (CRLF) line ends, which sbatch and bash reject."
        yield Hit(1, message, "Save it with LF line ends, or run dos2unix.")


@rule("warning", fires=[f"\ufeff{slurm(SOUND)}"], silent=[slurm(SOUND)])
def byte_order_mark(job: Subject) -> Iterator[Hit]:
    """The script starts with a byte order mark."""
    if job.script.source.had_bom:
        message = "The script has a byte order mark (BOM), which hides its shebang."
        yield Hit(1, message, "Save it as UTF-8 without BOM, or run dos2unix.")


@rule(
    "error",
    fires=[
        f"{ALONE} \u2013epochs 3",
        "srun bash -c \u2019python train.py\u2019",
        slurm(SOUND, "--nodes=2\u00a0--time=60"),
    ],
    silent=[f"# don\u2019t\n{ALONE} --title 'a \u2013 b'", f"echo it\u2019s done\n{ALONE}"],
)
def pasted_character(job: Subject) -> Iterator[Hit]:
    """A typographic quote, dash or space stands where the shell needs the plain one."""
    if job.text.isascii():
        return
    for match in _in_code(job, PASTED, PASTED):
        at, plain = match.start(), _PLAIN[match[0]]
        starts_word = job.text[at - 1 : at] in " \t-"
        if _only_prints(job, at) or (plain == "-" and not starts_word):
            continue
        # A word processor makes one dash of two hyphens.
        if (
            plain == "-"
            and job.text[at - 1] != "-"
            and re.match(r"\w\w", job.text[at + 1 : at + 3])
        ):
            plain = "--"
        yield Hit(
            job.line_at(at),
            f"This line has a pasted {unicodedata.name(match[0]).lower()} (U+{ord(match[0]):04X}), "
            "which is read as part of a word.",
            f"Retype it as {plain!r}." if plain else "Delete it.",
            # On a line of its own, it is only a command that is not found.
            bool(PASTED.sub("", _line_around(job.text, at)).strip()),
            (Edit(at, at + 1, plain),),
        )


@rule(
    "error",
    fires=[
        f"cd run &amp;&amp; {ALONE} 2&gt;err",
        f"\x1b[1;32mexport\x1b[0m A=1\n{ALONE}",
        f"> #!/bin/bash\n>\n> {ALONE}",
        f"1  #!/bin/bash\n2  {ALONE}",
    ],
    silent=[
        f"sed 's/&amp;/and/' in\n{ALONE}",
        f"echo '\x1b[1mgo\x1b[0m'\n{ALONE}",
        f"> old.log\n{ALONE}",
    ],
)
def pasted_markup(job: Subject) -> Iterator[Hit]:
    """The script still holds a web page's escapes, a terminal's colour codes or a quoted margin."""
    if is_html_escaped(job.text):
        found, what = list(ENTITY.finditer(job.text)), "HTML escapes such as &amp;"
    elif is_coloured(job.text):
        found, what = list(COLOUR.finditer(job.text)), "a terminal's colour codes"
    elif (margin := margin_of(job.text)) and "\n" in job.text.strip():
        found, what = list(margin.finditer(job.text)), "a margin before every line"
    else:
        return
    yield Hit(
        job.line_at(found[0].start()),
        f"The script holds {what}, which the shell reads as code, so other findings may be wrong.",
        "Copy the plain file instead.",
        edits=tuple(
            Edit(*each.span(), html.unescape(each[0]) if each.re is ENTITY else "")
            for each in found
        ),
    )


@rule(
    "error",
    fires=[
        f"{ALONE} \\ \n  --lr 1",
        f"{ALONE} \\  # rate\n  --lr 1",
        f"{ALONE} \\\n  # --epochs 3 \\\n  --lr 1",
        f"{ALONE}\n  --lr 1",
    ],
    silent=[f"{ALONE} \\\n  --lr 1", f"# a \\ \n{ALONE}", "A=(\n --lr 1\n)\npython t.py ${A[@]}"],
)
def broken_continuation(job: Subject) -> Iterator[Hit]:
    """A command ends early, and its remaining arguments run as a command of their own."""
    explained = set()
    for match in re.finditer(r"(?m)\\(?<!\\\\)[ \t]+$", job.code):
        line, commented = job.line_at(match.start()), "#" in job.text[slice(*match.span())]
        following = _line_around(job.code, match.end() + 1).strip()
        explained.add(line + 1)
        yield Hit(
            line,
            f"A {'comment' if commented else 'space'} follows the backslash, so the line is not "
            "continued: the command ends here, with a stray blank argument.",
            "Make the backslash the last character of the line.",
            bool(following) and not _only_prints(job, match.start()),
            (Edit(*match.span(), "\\"),) if following.startswith("-") and not commented else (),
        )
    for command in job.trace.commands:
        first = command.words[0] if command.words else None
        if not first or command.line in explained or not re.match(r"--?[A-Za-z]", first.shape):
            continue
        if not command.wrappers or command.context.parent:
            yield Hit(
                first.line or command.line,
                f"`{first.text}` runs as a command, because the line before it is not continued, "
                "and the arguments from here on are lost.",
                "End the line before it with a backslash, with no comment or blank line between.",
                not first.assumed and not first.variables,
            )


@rule(
    "error",
    fires=[
        slurm(SOUND, "--account=<project>"),
        slurm(SOUND, "--account={FILL}"),
        slurm(SOUND, "--gres=gpu:{GPUS}"),
        f"conda activate <env name>\n{ALONE}",
    ],
    silent=[
        f"{ALONE} --out {{NAME}}",
        f"# use <project>\n{ALONE} --token '<pad>'",
        f"sort <in >out\n{ALONE}",
    ],
)
def placeholder(job: Subject) -> Iterator[Hit]:
    """A template's placeholder was never filled in."""
    for match in _in_code(job, PLACEHOLDER, _PLACEHOLDER_HINT):
        line = _line_around(job.text, match.start())
        # Outside a directive, single braces are likelier a program's own template.
        is_template = re.fullmatch(r"\{\w+\}", match[0]) and not line.startswith("#")
        if "mktemp" not in line and not is_template:
            yield Hit(
                job.line_at(match.start()),
                f"{match[0]} looks like a placeholder that was never filled in.",
                "Replace it with your own value.",
                bool(match["sure"]) and not re.search(r"mail|#PBS -M|job-name|^\s*echo", line),
            )


@rule(
    "error",
    fires=[f"if true; then\n{ALONE}", f'{ALONE} --name "run', f"{ALONE}\nfi", f"done\n{ALONE}"],
    silent=[f"if true; then\n{ALONE}\nfi"],
)
def syntax_error(job: Subject) -> Iterator[Hit]:
    """The shell cannot parse the script."""
    for span in job.trace.syntax_errors[:1]:
        where = f"line {span.line} of {span.file}" if span.file else "this line"
        yield Hit(
            1 if span.file else span.line,
            f"The shell syntax is broken at or before {where}, so later findings may be missing.",
            "Look for an unclosed quote, bracket, `if` or loop; `bash -n FILE` gives bash's view.",
            # tree-sitter rejects some valid bash, so only what is plainly left open is sure.
            span.file is None and _is_unbalanced(job.code),
        )


@rule(
    "warning",
    fires=[f"#!/bin/sh\nsource env/bin/activate\n{ALONE}"],
    silent=[f"#!/bin/sh\n. env/bin/activate\n{ALONE}", slurm(f"A=(1 2)\n{SOUND}")],
)
def bash_syntax_under_sh(job: Subject) -> Iterator[Hit]:
    """A script for `sh` uses what only bash has."""
    shebang = re.match(r"#![ \t]*(/usr)?/bin/(env )?sh\b", job.text)
    if shebang and (match := _BASHISM.search(job.code)):
        yield Hit(
            job.line_at(match.start()),
            f"`{match[0].strip()}` needs bash, but the script asks for sh, which may be dash.",
            "Start the script with #!/bin/bash.",
            edits=(Edit(0, shebang.end(), "#!/bin/bash"),),
        )
