"""From an e-mail to its question, script and log."""

import re
from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from maple.clients.ticket.mail import Mail
from maple.clients.ticket.passages import Kind, Passage, is_script, passages_of
from maple.errors import MapleError

# With its escapes, a request then stays under a server's usual 4 MB.
_LOG_CHARACTERS = 1_500_000
_FILE_CHARACTERS = 100_000
_SIGNATURE_LINES = 12
_EARLIER = re.compile(
    r"(?im)^(?:-{2,} ?(?:original|forwarded) message ?-{2,}|begin forwarded message:"
    r"|(?:_{10,}\n)?from: .*(?=\n(?:sent|date|to): ))"
    r"(?:\n+(?:from|sent|date|to|cc|subject): .*)*"
)
_ATTRIBUTION = re.compile(r"(?m)^(?:On|Am|Le) .{5,200}(?:\n.{0,100})?(?:wrote|schrieb.*|écrit) ?:$")
_QUOTE = re.compile(r"^ ?(?:> ?)+")
_SIGNATURE = re.compile(
    r"-- ?$|Sent from my |(?i:(?:many |best |kind |warm )?(?:thanks?(?: you)?|regards|cheers|best"
    r"|wishes|sincerely)(?: in advance| a lot| so much)?[,.!]?(?: [A-Z]\w+)?\s*$)"
)
_NO_SHELL = re.compile(r"(?i)\.(?:py|json|ya?ml|toml|cfg|ini)$")
_SOURCED = re.compile(r"(?i)\.(?:env|sh|bash)$")
_NEITHER = re.compile(r"(?i)\.(?:ipynb|vcf|ics|asc|html?)$")


class Ticket(BaseModel):
    question: str
    script: str | None
    log: str | None
    # Attachments that the script may refer to.
    files: dict[str, str]
    # The sentences of the thread's earlier messages.
    earlier: str
    sender: str
    unread: list[str]
    # For whoever answers it.
    notes: list[str]


def split(mail: Mail) -> Ticket:
    """The newest message wins: earlier ones supply only what it lacks.

    Raises MapleError if there is nothing to read.
    """
    if "\0" in mail.body[:512]:
        raise MapleError("The ticket is not text. Save the message as .eml, or paste its text.")
    newest, earlier = (list(passages_of(text)) for text in _without_quotes(mail.body))
    notes = [f"Only the start of {name} could be unpacked and read." for name in mail.cut_short]
    scripts, files, logs = _sorted(mail.attachments, notes)
    candidates = [*scripts, *_texts(newest, "script")]
    script = _job_script(candidates, _texts(earlier, "script"), notes)
    if not (logs := [*logs, *_texts(newest, "log")]) and (logs := _texts(earlier, "log")[:1]):
        notes.append("The log is from a quoted, earlier message.")
    files = {name: text for name, text in files.items() if text != script}
    large = [name for name, text in files.items() if len(text) > _FILE_CHARACTERS]
    notes += [f"{name} is too large, and was not read." for name in large]
    ticket = Ticket(
        question="\n".join([mail.subject, *_sentences(newest)]).strip(),
        script=script,
        log=_clipped("\n".join(logs), notes).strip("\n") or None,
        files={name: text for name, text in files.items() if name not in large},
        earlier="\n".join(_sentences(earlier)),
        sender=mail.sender,
        unread=mail.unread,
        notes=notes + [f"{name} is not text, and was not read." for name in mail.unread],
    )
    if not (ticket.question or ticket.script or ticket.log or ticket.earlier or ticket.unread):
        raise MapleError("The ticket is empty. Pass an .eml file, or the text of a message.")
    return ticket


def _sorted(
    attachments: dict[str, str], notes: list[str]
) -> tuple[list[str], dict[str, str], list[str]]:
    """The scripts, the files that a script may name, and the logs."""
    scripts, files, logs = [], {}, []
    for name, text in attachments.items():
        if _NEITHER.search(name):
            notes.append(f"{name} is no script, log or config, and was not read.")
        elif not _NO_SHELL.search(name) and is_script(text):
            scripts.append(text)
            files[name] = text
        elif _NO_SHELL.search(name) or _SOURCED.search(name):
            files[name] = text
        else:
            logs.append(text)
    return scripts, files, logs


def _without_quotes(body: str) -> tuple[str, str]:
    own, *older = _EARLIER.split(_ATTRIBUTION.sub("", body))
    newest: list[str] = []
    earlier: list[str] = []
    for is_quoted, line in _unquoted(own):
        (earlier if is_quoted else newest).append(line)
    earlier += [line for _, line in _unquoted("\n".join(older))]
    return _unsigned(newest), _unsigned(earlier)


def _unquoted(text: str) -> Iterator[tuple[bool, str]]:
    mark, before = "", ""
    for line in text.split("\n"):
        # On a continued line, a further `>` is a redirection.
        if not (before.endswith("\\") and line.startswith(mark)):
            mark = found[0] if (found := _QUOTE.match(line)) else ""
        yield bool(mark), line.removeprefix(mark)
        before = line


def _unsigned(lines: list[str]) -> str:
    text = "\n".join(lines).rstrip()
    body, mark, signature = text.rpartition("\n-- \n")
    return body if mark and signature.count("\n") < _SIGNATURE_LINES else text


def _texts(passages: Iterable[Passage], kind: Kind) -> list[str]:
    return [each.text for each in passages if each.kind == kind]


def _sentences(passages: Iterable[Passage]) -> list[str]:
    kept: list[str] = []
    has_begun = False
    for passage in passages:
        for line in filter(str.strip, passage.lines if passage.kind == "prose" else ()):
            # "Thanks!" at the top answers our last message, and closes nothing.
            if has_begun and _SIGNATURE.match(line):
                break
            has_begun = has_begun or len(line.split()) > 3
            kept.append(line)
    return kept


def _job_script(newest: list[str], earlier: list[str], notes: list[str]) -> str | None:
    """One with directives comes before a wrapper, or a command that is only mentioned."""
    candidates = list(dict.fromkeys([*newest, *earlier]))
    jobs = [text for text in candidates if re.search(r"(?m)^\s*#(?:SBATCH|PBS)\b", text)]
    whole = jobs or [text for text in candidates if is_script(text)]
    if not whole:
        return None
    if whole[0] not in newest:
        notes.append("The script is from a quoted, earlier message.")
    elif sum(text in newest for text in jobs) > 1:
        notes.append("The message has several job scripts. Only the first was read.")
    return whole[0]


def _clipped(log: str, notes: list[str]) -> str:
    if len(log) <= _LOG_CHARACTERS:
        return log
    notes.append("Only the start and end of the log were read. `maple diagnose` reads all of it.")
    return f"{log[: _LOG_CHARACTERS // 3]}\n{log[-_LOG_CHARACTERS * 2 // 3 :]}"
