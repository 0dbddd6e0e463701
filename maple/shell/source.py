"""Turning what a user pasted into the text of a script."""

import re
from typing import NamedTuple

from maple.errors import MapleError
from maple.shell.pasted import COLOUR, margin_of, without_indent

MAX_BYTES = 1_000_000
MAX_NESTING = 40

_DIRECTIVE = r"#(?:SBATCH|PBS)[ \t]+-"
_SHEBANG = r"#![ \t]*/\S*(?:sh\b|env[ \t])"
_FENCE = re.compile(r"(?m)(?:```+|^~~~+)[\w-]*[ \t]*$")
_HEADER = re.compile(f"{_SHEBANG}|{_DIRECTIVE}")
_SHELL_LINE = re.compile(
    r"""[ \t]*(?:
        [A-Za-z_]\w*\+?=\S | (?:export|unset|source|cd|mkdir|echo|set|ulimit|eval|exec|\.)[ \t]+\S
      | (?:module|ml)[ \t]+(?:load|purge|use|add|reset|restore|swap|unload|--) | conda[ \t]+activate
      | (?:\S*/)?(?:srun|mpirun|mpiexec|ibrun|aprun|torchrun|deepspeed|python[\d.]*)[ \t]+
        (?:[-$\\"]|\S+\.(?:py|sh)\b|python|torchrun|bash|accelerate)
      | accelerate[ \t]+launch | (?:apptainer|singularity)[ \t]+(?:exec|run) | uv[ \t]+run
      | (?:if|while)[ \t]+[\[(!] | for[ \t]+\w+[ \t]+in\b.*[$;{] | (?:fi|done|do|then|wait)[ \t]*$
      | --[\w-]+ | \w+[ \t]*\(\)
    )""",
    re.VERBOSE,
)
_SENTENCE = re.compile(r"[^\W\d][\w']*,?(?:[ \t]+[^\s=$|&<>\\#]+)*[ \t]*")
_MAX_CLOSING_LINES = 12
_WORDS_ALONE = re.compile(r"(?:[^\W\d][^=$|&<>\\#{}]{0,1000})?")
_CLOSING = re.compile(
    r"""(?!Rscript)[A-Z][a-z]*(?:['\u2019][a-z]+)?(?:[,!]|\.$|[ ][A-Za-z][a-z']*(?:[ ,.?!]|$))
    | (?i:thanks|please|how|why|what)\b
    | (?i:(?:can|could|would)[ ](?:you|i)|(?:move|port)[ ](?:it|this))\b""",
    re.VERBOSE,
)


class Source(NamedTuple):
    """A script with Unix line ends. Every span and line number refers to `text`."""

    text: str
    # The sentences before and after the script.
    prose: str = ""
    had_crlf: bool = False
    had_bom: bool = False


def normalise(text: str) -> Source:
    """Raises MapleError for empty, binary or oversized input."""
    script, prose = _separate(checked(text))
    if not script.strip():
        raise MapleError("The script is empty. Pass the text of a job script.")
    script = _with_whole_directives(script)
    return Source(script, prose, had_crlf="\r" in text, had_bom="\ufeff" in text)


def checked(text: str) -> str:
    """The text with Unix line ends. Raises MapleError if it is binary or oversized."""
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise MapleError("The script is over 1 MB. Pass the job script alone, without its data.")
    if _is_binary(text):
        raise MapleError("This is binary data, not a job script. Pass a text file in UTF-8.")
    return unix_text(text)


def unix_text(text: str) -> str:
    return (
        text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    )


def looks_like_script(text: str) -> bool:
    """Whether the text holds a script, rather than a sentence that at most quotes a command."""
    text = COLOUR.sub("", unix_text(text[:MAX_BYTES])).strip()
    if re.search(rf"(?m)^[ \t>]*+(?:{_DIRECTIVE}|{_SHEBANG})", text):
        return True
    if re.search(rf"{_SHEBANG}.{{0,80}}\n", text):
        return True
    joined = re.sub(r"\\[ \t]*+\n", " ", _separate(text)[0])
    lines = [line for line in joined.split("\n") if line.strip()]
    code = [line for line in lines if not line.lstrip().startswith("#")]
    shell = sum(1 for line in code if _SHELL_LINE.match(line))
    return shell >= 2 and shell * 2 > len(code)


def too_deep() -> MapleError:
    return MapleError(
        f"The script nests more than {MAX_NESTING} levels deep, which is past what Maple reads. "
        "Pass a flatter script."
    )


def _with_whole_directives(script: str) -> str:
    """qsub continues a #PBS line after a backslash. Later lines keep their numbers here."""

    def joined(match: re.Match[str]) -> str:
        return re.sub(r"\\[ \t]*+\n", "", match[0]) + "\n" * match[0].count("\n")

    if "#PBS" not in script:
        return script
    line = r"[ \t]*+#PBS[ \t](?:[^\\\n]++|\\[ \t]*+\n|\\)*+"
    header = re.match(rf"(?:{line}\n?|[ \t]*+(?:#.*+)?\n)*+", script)
    end = header.end() if header else 0
    return re.sub(rf"(?m)^{line}", joined, script[:end]) + script[end:]


def _is_binary(text: str) -> bool:
    odd = re.findall(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\ufffd\ud800-\udfff]", text[:8192])
    return "\x00" in text or len(odd) > max(8, len(text[:8192]) // 10)


def _separate(text: str) -> tuple[str, str]:
    if margin_of(text):
        # The first line's margin is no sentence.
        return text, ""
    header = _HEADER.search(text)
    fence = _FENCE.search(text) if "```" in text or "~~~" in text else None
    if fence and _is_prose(text[: fence.start()]) and not (header and header.end() < fence.end()):
        body = text[fence.end() + 1 :]
        close = re.search(r"(?m)^[ \t]*(?:```+|~~~+)", body)
        after = body[close.end() :].strip() if close else ""
        prose = f"{text[: fence.start()].strip()} {after}".strip()
        return without_indent(body[: close.start()] if close else body), prose
    script, closing = _without_closing(text)
    script, opening = _without_opening(script, header)
    return script, f"{opening} {closing}".strip()


def _without_closing(text: str) -> tuple[str, str]:
    """Split off the sentences and the signature that follow an unfenced script."""
    lines = text.rstrip().rsplit("\n", _MAX_CLOSING_LINES)
    start = len(lines)
    for at in range(len(lines) - 1, 0, -1):
        line = lines[at].strip()
        if not _WORDS_ALONE.fullmatch(line) or _SHELL_LINE.match(line):
            break
        if _CLOSING.match(line) and not lines[at - 1].endswith("\\"):
            start = at
    script, closing = "\n".join(lines[:start]), "\n".join(lines[start:]).strip()
    delimiters = re.findall(r"<<\W{0,3}(\w+)", script) if closing else []
    is_quoted = closing.count('"') % 2 or closing.endswith("'")
    if not closing or is_quoted or set(delimiters) & set(closing.split("\n")):
        return text, ""
    return f"{script.rstrip()}\n", closing


def _without_opening(text: str, header: re.Match[str] | None) -> tuple[str, str]:
    if header and _is_prose(before := text[: header.start()]) and before.strip():
        return text[header.start() :], before.strip()
    first, _, rest = text.lstrip("\n").partition("\n")
    if rest and first.rstrip().endswith((":", "?")) and _SENTENCE.fullmatch(first[:500]):
        return (rest.lstrip("\n"), first.strip()) if _is_prose(first) else (text, "")
    return text, ""


def _is_prose(text: str) -> bool:
    lines = [line for line in text.split("\n") if line.strip()]
    return not any(re.search(r"^\s*#|<<", line) or _SHELL_LINE.match(line) for line in lines)
