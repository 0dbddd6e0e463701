"""Lifting entry points, launch commands, arguments and variables out of the prose around them."""

import re
from bisect import bisect

from maple.extract.sentence.arguments import (
    QUOTATION,
    Word,
    cautions,
    is_job_key,
    is_job_setting,
    read_arguments,
    word_at,
)
from maple.extract.sentence.files import firmness_of_file, is_paired
from maple.extract.sentence.flags import is_job_flag, is_switch, restate
from maple.extract.sentence.lexicon import kind_of
from maple.extract.sentence.reading import HINTED, LABELLED, Mention

_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2212", "-")
    | dict.fromkeys("\u00a0\u202f\u2009\u3000\r\ufeff\u200b", " ")
    | dict.fromkeys("\uff0c\u3001", ",")
    | {"\u00d7": "x", "\u2192": " -> ", "\u2190": " <- ", "\u2026": "...", "\uff1a": ":"}
    | {"\u00bd": " half ", "\u3002": ". "}
)
_REPAIRS = (
    # Word processors turn a flag's two hyphens into a dash.
    (r"(?<!\S)[\u2013\u2014](?=[A-Za-z]\b)", "-"),
    (r"(?<!\S)[\u2013\u2014]-?(?=[A-Za-z])", "--"),
    (r"(?<=\w)\u2013(?=\d)", "-"),
    (r"[\u2013\u2014]", " - "),
    (r"\\ {0,9}\n", " "),
    # Markdown's bold, unlike data/**/*.txt and 2**20.
    (r"(?<![\w/])\*\*(?=\S)([^*\n]{1,300})\*\*(?!/)", r"\1"),
)
_DICTATION = (
    (r"(?i) dot (?:py|pie|p y)\b", ".py"),
    (" underscore ", "_"),
    (" slash ", "/"),
    ("dash dash ", "--"),
)
_ANCHOR = re.compile(
    r"(?<![\w$~./{}+@-])(?:"
    r"(?P<command>(?i:torchrun|accelerate launch|deepspeed|srun|mpiexec|mpirun|ibrun|sbatch|salloc"
    r"|qsub|pbs|python[\d.]*(?: -u)? -m torch\.distributed\.(?:run|launch)|python[\d.]*))(?= )"
    r"|(?P<file>[\w$~./][\w$~./{}+-]*\.(?i:py|sh|ipynb))(?![\w/-]|\.\w)"
    r"|(?P<flag>--?[A-Za-z])"
    r"|(?P<variable>[A-Z][A-Z0-9_]+)=(?=\S)"
    r"|(?P<setting>[a-z_][\w.]*)=(?=\S)"
    r"|(?P<intro>(?:script_|training_|--)?(?i:arg(?:ument)?s?|flags|options|overrides|params))\b"
    r"""["']?(?: is| are)? ?[:=]?[ \t]*"""
    r")"
)
# A list's numbers, a mail's date and the echo in "2 (two)" say nothing of the job.
_NOISE = re.compile(
    r"(?m)^\d{1,2}[.)] |^(?:Sent|Date): .*|^On .{0,80} wrote:$"
    r"|(?<=\d) \((?:one|two|three|four|five|six|eight|ten|twelve|sixteen)\)|(?<=[a-z]) \(\d+\)(?= )"
)
_VALUE_BELOW = re.compile(r":\n[ \t]+(?=[\w./-]+$)", re.MULTILINE)
_TABLE_ROW = re.compile(r"(?m)^\|([^|\n]*)\|([^|\n]*)\|$")
_LIST = re.compile(r"\[([^][]{0,4000})\]|((?:\n[ \t]*- [^\n]*)+)")
_LIST_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|(?!- )([^\s,]+)""")
_LISTED = re.compile(r"(?:--(?:script|entrypoint|entry|file)[ =]|\w=)$")
_QUOTED_VALUE = re.compile(rf"((?:(?<!\S)--?[A-Za-z][\w.-]{{0,80}} |\w=|\.py ))({QUOTATION})")
_FAN_OUT = ("srun", "mpiexec", "mpirun", "ibrun")


def lift_commands(text: str, notes: list[str], lists_settings: bool) -> list[str | Mention]:
    """The text as stretches of prose, and mentions where it held code.

    With `lists_settings`, job settings after a program's name are not its arguments.
    """
    return _Lifter(_tidied_around_values(text), notes, lists_settings).run()


def _tidied_around_values(text: str) -> str:
    """An argument in straight quotes is the user's own text, which no word processor touched."""
    values: list[str] = []

    def hold(match: re.Match[str]) -> str:
        values.append(match[2].replace("\r", " "))
        return f"{match[1]}\0{len(values) - 1}\0"

    text = text.replace("\0", " ")
    text = _tidied(_QUOTED_VALUE.sub(hold, text) if '"' in text or "'" in text else text)
    return re.sub(r"\x00(\d+)\x00", lambda held: values[int(held[1])], text) if values else text


def _tidied(text: str) -> str:
    text = text.translate(_PLAIN)
    repairs = _REPAIRS if not text.isascii() or "\\" in text or "**" in text else ()
    for pattern, plain in (*repairs, *(_DICTATION if " dot p" in text.lower() else ())):
        text = re.sub(pattern, plain, text)
    text = _VALUE_BELOW.sub(": ", _NOISE.sub("", text))
    if "|" in text:
        text = _TABLE_ROW.sub(r"\1: \2", text)
    return re.sub(r"```\w*", "\n", text)


class _Lifter:
    """Each `_read_*` method takes a position and returns where the prose resumes."""

    def __init__(self, text: str, notes: list[str], lists_settings: bool) -> None:
        self.text = text
        self.notes = notes
        self.pieces: list[str | Mention] = []
        self.backticks = [match.start() for match in re.finditer("`", text)]
        self.lists_settings = lists_settings
        # Where the latest file name ended, and how firmly it was the program.
        self.last_file: tuple[int, int] | None = None

    def run(self) -> list[str | Mention]:
        done = at = 0
        while match := _ANCHOR.search(self.text, at):
            held = len(self.pieces)
            end = self._read_anchor(match)
            if end > match.start():
                self.pieces.insert(held, self.text[done : match.start()])
                done = end
            at = max(end, match.end())
        return [*self.pieces, self.text[done:]]

    def _read_anchor(self, match: re.Match[str]) -> int:
        start = match.start()
        if match["command"]:
            return self._read_command(match["command"].lower(), start, match.end())
        if match["file"]:
            return self._read_file(match["file"], start, match.end())
        if match["intro"]:
            return self._read_introduced(match.end()) or start
        if match["flag"]:
            return self._read_loose_flag(start)
        name = match["variable"] or match["setting"]
        if name == "select" and (word := word_at(self.text, start)):
            self.pieces.append(f", {restate('-l', word.text, 'qsub') or ''},")
            return word.end
        if is_job_setting(name) or kind_of(name) != "name":
            self.lists_settings = True
        elif match["variable"] and (value := word_at(self.text, match.end())):
            self.pieces.append(Mention("env", (name, value.text)))
            return value.end
        elif self.text[max(start - 5, 0) : start] in ("with ", "pass "):
            return self._read_arguments(start, None, job_keys_end=True)
        return start

    def _is_code(self, at: int) -> bool:
        opened = bisect(self.backticks, at - 1)
        return opened % 2 == 1 and opened < len(self.backticks)

    def _read_command(self, command: str, start: int, at: int) -> int:
        word = word_at(self.text, at)
        runs_file = word is not None and word.text.endswith(".py")
        if word is None or not (word.is_flag or runs_file or word.text.startswith("python")):
            return start
        if command == "deepspeed" and not self._starts_command(start, word):
            return start
        if "torch" in command:
            self.pieces.append("torchrun")
        elif command in ("accelerate launch", "deepspeed"):
            self.pieces.append(f"{command.split()[0]} launch")
        while word and word.is_flag:
            if word.text in ("-m", "--module"):
                return self._read_module(word)
            at = self._read_flag(word, command)
            word = word_at(self.text, at)
        if word and word.text.endswith(".py"):
            if command in _FAN_OUT:
                self.pieces.append(Mention("launcher", "direct", HINTED))
            return self._read_entry(word.text, word.end, LABELLED)
        if word and command in _FAN_OUT and word.text.startswith("python"):
            self.pieces.append(Mention("launcher", "direct", HINTED))
        return at

    def _read_module(self, flag: Word) -> int:
        """In "run it with -m on Delta", the module is named elsewhere."""
        module = None if flag.last else word_at(self.text, flag.end)
        if module is None or module.text in ("on", "for", "with", "and", "as", "please"):
            return flag.end
        return self._read_entry(module.text, module.end, LABELLED)

    def _starts_command(self, start: int, word: Word) -> bool:
        """ "deepspeed train.py" is a command, but not in "2 nodes with deepspeed train.py"."""
        lead = self.text[max(start - 8, 0) : start].rstrip(" ").lower()
        opens = not lead or lead.endswith(("`", "\n", ":", "$", '"', "run"))
        return self.text[start] == "d" and (word.is_flag or opens)

    def _read_flag(self, word: Word, command: str) -> int:
        """One flag of a scheduler or launcher, with its value."""
        flag, _, value = word.text.partition("=")
        end = word.end
        if glued := re.fullmatch(r"(-[NnGtc])(\d.*)", flag):
            flag, value = glued[1], glued[2]
        elif not (value or word.last or is_switch(flag)) and flag != "-u":
            after = word_at(self.text, end)
            if after and not after.is_flag and (is_job_flag(flag) or _is_value(after.text)):
                value, end = after.text, after.end
        prose = restate(flag, value, command)
        if prose is not None:
            self.pieces.append(f", {prose},")
        elif flag != "-u":
            self.notes.append(f"Did not use {f'{flag} {value}'.strip()[:80]!r}.")
        return end

    def _read_loose_flag(self, at: int) -> int:
        word = word_at(self.text, at)
        if word is None:
            return at
        flag = word.text.partition("=")[0]
        if word.text == "-m":
            return self._read_module(word)
        if flag in ("--script", "--entrypoint", "--entry", "--file", "--args"):
            self.pieces.append(flag[2:])
            return at + len(flag) if flag != "--args" else self._read_introduced(at + 7)
        if self._is_passed_on(at):
            return self._read_arguments(at, None)
        if is_job_flag(flag) or re.match(r"-[NnGtc]\d|-c$|--(?:mem|cpus-per|mail|exclusive)", flag):
            return self._read_flag(word, "")
        if not flag.startswith("--") and len(flag) > 3:
            return at
        return self._read_arguments(at, None, self.lists_settings)

    def _is_passed_on(self, at: int) -> bool:
        """Whether flags that a scheduler would take are, here, for the program."""
        lead = self.text[max(at - 12, 0) : at]
        if lead.endswith(("pass ", "pass it ", "passing ", "takes ")):
            return True
        if self.lists_settings or not lead.endswith(".py with "):
            return False
        found, _ = read_arguments(self.text, at)
        return any(word.startswith("--") and not is_job_key(word) for word in found)

    def _read_file(self, path: str, start: int, end: int) -> int:
        lead = self.text[max(start - 50, 0) : start]
        if path.lower().endswith(".ipynb"):
            self.notes.append(f"A notebook cannot be launched; export {path[:80]} as a script.")
            return end
        if re.search(r"sourc(?:e|ing) $", lead):
            self.notes.append(f"Did not use 'source {path[:80]}'; add it to the set-up lines.")
            return end
        firmness = firmness_of_file(path, lead, self.text[end : end + 60])
        if self.last_file and is_paired(self.text[self.last_file[0] : start]):
            firmness = self.last_file[1]
        self.last_file = end, firmness
        listed = self.lists_settings or bool(_LISTED.search(lead))
        return self._read_entry(path, end, firmness, listed)

    def _read_entry(self, path: str, at: int, firmness: int, listed: bool = False) -> int:
        self.pieces.append(Mention("entrypoint", path, firmness))
        if self.text[at : at + 1] not in (" ", "\t", "\n"):
            return at
        return self._read_arguments(at, path, job_keys_end=listed)

    def _read_arguments(self, at: int, owner: str | None, job_keys_end: bool = False) -> int:
        is_code = self._is_code(at)
        found, end = read_arguments(
            self.text, at, verbatim=is_code, job_keys_end=job_keys_end and not is_code
        )
        if found:
            self.pieces.append(Mention("arguments", (owner, found)))
            self.notes += cautions(self.text[at:end], found, self.text[end : end + 8])
        return end if found else at

    def _read_introduced(self, at: int) -> int:
        """What follows "args:": a list, a quotation or bare words. Returns 0 if it is prose."""
        if listed := _LIST.match(self.text, at):
            items = ["".join(item) for item in _LIST_ITEM.findall(listed[1] or listed[2] or "")]
            self.pieces.append(Mention("arguments", (None, items)))
            return listed.end()
        opening = self.text[at : at + 1]
        if opening in ("'", '"', "`") and (close := self.text.find(opening, at + 1, at + 4000)) > 0:
            found, _ = read_arguments(self.text[at + 1 : close], 0, verbatim=True)
            self.pieces.append(Mention("arguments", (None, found)))
            self.notes += cautions(self.text[at + 1 : close], found, "")
            return close + 1
        end = self._read_arguments(at, None)
        return end if end > at else 0


def _is_value(word: str) -> bool:
    """Whether the word after an unknown flag is its value, rather than the program or prose."""
    is_program = word.endswith(".py") or word.startswith("python")
    return not is_program and kind_of(word) not in ("word", "launcher", "framework", "fan_out")
