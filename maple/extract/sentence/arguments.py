"""Finding where a program's arguments end and the prose resumes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from maple.extract.sentence.flags import is_job_flag
from maple.extract.sentence.lexicon import kind_of, words

QUOTATION = r"""(?:"(?:\\.|[^"\\\n]){0,2000}"|'[^'\n]{0,2000}')"""
# A list, a JSON object and an apostrophe keep their quotes.
_AS_WRITTEN = r"""\[[^][\s]{0,200}\]|\{"(?:[^{}\n]|\{[^{}\n]{0,400}\}){1,400}\}|(?<=\w)'(?=\w)"""
# In prose a quote opens only at a word's start or after "="; elsewhere it closes the user's own.
_PROSE_PIECE = re.compile(rf"""((?<![^\s=]){QUOTATION})|{_AS_WRITTEN}|[^\s"'`]""")
_CODE_PIECE = re.compile(rf"{_AS_WRITTEN}|({QUOTATION}|\\.)|[^\s`]")
_PROSE_WORD, _CODE_WORD = (
    re.compile(rf"[ \t]*((?:{piece.pattern})+)") for piece in (_PROSE_PIECE, _CODE_PIECE)
)
_LONE_MARK = re.compile(r"[ \t]+([:-])(?=[ \t]+--?[A-Za-z])")
_REDIRECTION = re.compile(r"[12&]?>|\|")
_FLAG = re.compile(r"--?[A-Za-z]")
_SETTING = re.compile(r"[+~]{0,2}[A-Za-z_][\w./@-]*=.")
_NEXT_LINE = re.compile(r"[ \t]*\n[ \t]*(?=--\w)")
_SWITCH = re.compile(
    r"--(?:(?:do|use|no|with|enable|disable|overwrite)[_-].*|[bf][fp]16|amp|compile|verbose|debug"
    r"|pretrained|wandb|eval|dry.run|gradient.checkpointing)"
)
_GLUE = words("word the article is or hedge not want fix past each per total vague here")
_UNITS = words("node gpu unit model rank task")
_NEVER_ARGUMENTS = ("walltime=", "cluster=", "account=", "queue=", "partition=", "--account", "-A")
_SHELL = words("&& & ; < <- -> #")


@dataclass(frozen=True)
class Word:
    """A shell word, less the punctuation of the sentence around it."""

    text: str
    end: int
    # Punctuation follows, so the command goes no further.
    last: bool
    quoted: bool

    @property
    def is_flag(self) -> bool:
        return not self.quoted and bool(_FLAG.match(self.text))


def word_at(text: str, at: int, verbatim: bool = False) -> Word | None:
    match = (_CODE_WORD if verbatim else _PROSE_WORD).match(text, at)
    if not match or match[1] in _SHELL or _REDIRECTION.match(match[1]):
        return None
    whole = match[1]
    raw = re.sub(r"(?<!\\);$", "", whole) if verbatim else _less_punctuation(whole)
    if not raw:
        return None
    bare = raw
    if any(mark in raw for mark in "\"'\\"):
        bare = (_CODE_PIECE if verbatim else _PROSE_PIECE).sub(_unquoted, raw)
    return Word(bare, match.start(1) + len(raw), raw != whole, raw[0] in "\"'")


def _less_punctuation(word: str) -> str:
    if word in ("-", "--"):
        return ""
    word = word if word in (".", "..") else word.rstrip(",;.!?:")
    for opening, closing in ("()", "[]", "{}"):
        if word.endswith(closing) and word.count(closing) > word.count(opening):
            word = word[:-1].rstrip(",;.!?")
    return word


def _unquoted(piece: re.Match[str]) -> str:
    text = piece[0]
    if not piece[1]:
        return text
    if text[0] == '"':
        return re.sub(r'\\([\\"`$])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1]


def read_arguments(
    text: str, at: int, *, verbatim: bool = False, job_keys_end: bool = False
) -> tuple[list[str], int]:
    """The arguments that start here, and where they end.

    `verbatim` is for code in backticks, where every word counts. `job_keys_end` is for a list of
    job settings, in which `nodes=2` or `--nodes 2` is the next setting.
    """
    found: list[str] = []
    while True:
        if next_line := _NEXT_LINE.match(text, at):
            at = next_line.end()
        if found and _awaits_value(found[-1]) and (mark := _LONE_MARK.match(text, at)):
            found.append(mark[1])
            at = mark.end()
        word = word_at(text, at, verbatim)
        if word is None or (job_keys_end and is_job_key(word.text)):
            return found, at
        if not found and not verbatim and word.text.startswith(_NEVER_ARGUMENTS):
            return found, at
        after = None if word.last else word_at(text, word.end)
        if not verbatim and not (
            _is_argument(word, found, after) or (found and _leads_to_flag(text, word))
        ):
            return found, at
        found.append(word.text)
        at = word.end
        if word.last:
            return found, at


def _awaits_value(word: str) -> bool:
    return bool(_FLAG.match(word)) and "=" not in word and not _SWITCH.fullmatch(word)


def cautions(written: str, found: list[str], rest: str) -> Iterator[str]:
    """Where the program will not get what a shell would give it for the `written` arguments."""
    if found and _awaits_value(found[-1]) and (mark := re.match(r" +([:,])(?!\S)", rest)):
        yield f"Did not pass {mark[1]!r} after {found[-1][:80]}. Quote it if it is the value."
    literal = [each for each in re.findall(QUOTATION, written) if each[0] == "'"]
    literal += re.findall(r"\\\$\S*", written)
    if variable := re.search(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})", " ".join(literal)):
        yield (
            f"Warning: {variable[1][:80]} expands on the cluster, however it is quoted. To pass "
            "it as text, change that argument in the script."
        )
    if "$(" in re.sub(r"'[^']*'", "", written):
        yield "Warning: $(...) in an argument is passed as text, not run. Only $NAME expands."


def is_job_setting(key: str) -> bool:
    return is_job_flag(key) and len(key) > 1


def is_job_key(word: str) -> bool:
    key, equals, _ = word.partition("=")
    return is_job_flag(key) if _FLAG.match(word) else bool(equals) and is_job_setting(key)


def _is_argument(word: Word, earlier: list[str], after: Word | None) -> bool:
    text = word.text
    if word.is_flag or word.quoted or _SETTING.match(text):
        return True
    previous = earlier[-1] if earlier else ""
    awaited = bool(_FLAG.match(previous)) and "=" not in previous
    flag_follows = after is not None and after.is_flag
    if text[0] == "(" and not awaited:
        return False
    if _counts_something(word, after) and (not awaited or _SWITCH.fullmatch(previous)):
        return False
    if awaited:
        if kind_of(text) in _GLUE and text not in ("train", "all", "python", "max", "no"):
            return (flag_follows or after is None) and text in ("on", "yes", "both", "full")
        if _SWITCH.fullmatch(previous) and text.isalpha():
            return flag_follows or text.lower() in ("true", "false")
        return text[0] != "(" or text[-1] == ")"
    if _is_number(text):
        return (
            after is None
            or flag_follows
            or _is_number(previous)
            or _is_number(after.text)
            or after.text == "on"
        )
    if re.search(r"^[$/~]+[\w{]|^\.+/|\w\.[a-z]{2,5}$", text) or ("/" in text and flag_follows):
        return True
    subcommand_follows = after is not None and bool(_SETTING.match(after.text)) and not earlier
    is_plain = kind_of(text) == "name" or text == "train"
    return is_plain and (flag_follows or subcommand_follows) and text.islower()


def _leads_to_flag(text: str, word: Word | None) -> bool:
    """Whether plain words run up to another flag, as the values of `--tasks a b c --seed 1` do."""
    for _ in range(8):
        if word is None or word.is_flag:
            return word is not None
        if word.last or kind_of(word.text) != "name" or not word.text.islower():
            return False
        word = word_at(text, word.end)
    return False


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d[\d.]*(?:e-?\d+)?", text))


def _counts_something(word: Word, after: Word | None) -> bool:
    is_count = word.text.isdigit() or kind_of(word.text) == "number"
    if is_count and after is not None:
        return kind_of(after.text) in _UNITS
    return bool(re.fullmatch(r"\d+(?:x\w+|-?(?:h|hrs?|min|gpus?|nodes?))", word.text.lower()))
