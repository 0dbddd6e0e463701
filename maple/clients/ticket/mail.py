"""Reading a saved or pasted e-mail: its words, without the envelope, and its attachments."""

import codecs
import email
import email.policy
import gzip
import io
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import parseaddr
from html.parser import HTMLParser

from maple.config import decode_leniently
from maple.shell.source import unix_text

MAX_BYTES = 50_000_000
_FIRST_HEADER = re.compile(rb"(?:From .*\n)?[\w-]+:[ \t]")
_ENVELOPE = re.compile(rb"(?im)^(?:from|subject|mime-version):")
_HEADER_LINE = re.compile(rb"(?m)^(?![\w-]+:|[ \t]|From ).+")


@dataclass
class Mail:
    body: str = ""
    subject: str = ""
    sender: str = ""
    attachments: dict[str, str] = field(default_factory=dict)
    # Pictures, archives and the like, by name.
    unread: list[str] = field(default_factory=list)
    # Compressed attachments of which only the start was read.
    cut_short: list[str] = field(default_factory=list)


def read_mail(data: bytes) -> Mail:
    # An editor or a shell that saved the message may have marked or re-encoded it.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = decode_leniently(data).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    head = re.split(rb"\r?\n\r?\n", data[:100_000], maxsplit=1)[0]
    if not (_FIRST_HEADER.match(head) and _ENVELOPE.search(head)):
        return Mail(_text(data))
    message = email.message_from_bytes(data, policy=email.policy.default)
    mail = Mail(subject=_header(message, "subject"), sender=parseaddr(_header(message, "from"))[0])
    if any(name.lower().startswith(("mime-", "content-")) for name in message):
        _add(message, mail)
    else:
        # Pasted from a mail reader, which declares no charset and may leave no blank line.
        first = _HEADER_LINE.search(head)
        mail.body = _text(data[first.start() if first else len(head) :])
    return mail


def _header(message: EmailMessage, name: str) -> str:
    try:
        return " ".join(str(message.get(name, "")).split())
    except (ValueError, IndexError, AttributeError):
        # The header parser's own errors, for a malformed address.
        return ""


def _add(part: EmailMessage, mail: Mail, repeats_body: bool = False) -> None:
    # The plainest alternative comes first, but Apple Mail puts attachments inside the last.
    has_alternatives = part.get_content_type() == "multipart/alternative"
    before = len(mail.body)
    for each in part.iter_parts():
        if isinstance(each, EmailMessage):
            has_words = bool(has_alternatives and mail.body[before:].strip())
            _add(each, mail, repeats_body or has_words)
    if part.is_multipart() or "signature" in part.get_content_subtype():
        return
    payload = part.get_payload(decode=True)
    data = payload if isinstance(payload, bytes) else b""
    name = re.split(r"[\\/]", part.get_filename() or "")[-1]
    if name or part.is_attachment() or part.get_content_maintype() != "text":
        _attach(mail, name or f"unnamed {part.get_content_type()}", data)
        return
    if repeats_body:
        return
    text = _text(data, part.get_content_charset())
    if part.get_content_subtype() == "html":
        text = _Html(text).text
    elif str(part.get_param("format")).lower() == "flowed":
        text = _unflowed(text, "" if str(part.get_param("delsp")).lower() == "yes" else " ")
    mail.body += f"{text}\n"


def _attach(mail: Mail, name: str, data: bytes) -> None:
    is_whole = True
    if data.startswith(b"\x1f\x8b"):
        data, is_whole = _gunzipped(data)
        if not (data or is_whole):
            mail.unread.append(name)
            return
        name = name.removesuffix(".gz")
    text = _text(data)
    # A log on a shared file system can hold a run of NULs, but not at its start.
    if "\0" in text[:512] or text.startswith("%PDF"):
        mail.unread.append(name)
        return
    while name in mail.attachments:
        # In front, since the ending tells a config from a log.
        name = f"~{name}"
    mail.attachments[name] = text
    mail.cut_short += [] if is_whole else [name]


def _gunzipped(data: bytes) -> tuple[bytes, bool]:
    """As much as is sound, up to MAX_BYTES, and whether that is all."""
    plain = bytearray()
    with suppress(OSError, EOFError, zlib.error), gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        while len(plain) <= MAX_BYTES:
            if not (piece := file.read1(1 << 16)):
                return bytes(plain), True
            plain += piece
    return bytes(plain[:MAX_BYTES]), False


def _text(data: bytes, charset: str | None = None) -> str:
    try:
        return unix_text(data.decode(charset) if charset else decode_leniently(data))
    except (UnicodeError, LookupError):
        return unix_text(decode_leniently(data))


def _unflowed(text: str, joint: str) -> str:
    """RFC 3676: a line that ends in a space goes on in the next, at the same depth of quoting."""
    lines: list[list[str]] = []
    open_depth = None
    for line in text.split("\n"):
        depth = len(line) - len(rest := line.lstrip(">"))
        rest = rest.removeprefix(" ")
        if open_depth != depth:
            lines.append([">" * depth + " " * bool(depth)])
        open_depth = depth if rest.endswith(" ") and rest != "-- " else None
        lines[-1].append(rest if open_depth is None else rest[:-1] + joint)
    return "\n".join(map("".join, lines))


class _Html(HTMLParser):
    """The lines as a mail reader shows them, with `>` before quoted ones."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self._lines = [""]
        self._open = dict.fromkeys(("blockquote", "pre", "style", "script", "title"), 0)
        self.feed(html)
        self.close()
        self.text = "\n".join(self._lines).replace("\xa0", " ")

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._pass(tag, 1)
        if tag == "br":
            self._lines.append("")

    def handle_endtag(self, tag: str) -> None:
        self._pass(tag, -1)

    def _pass(self, tag: str, step: int) -> None:
        if tag in self._open:
            self._open[tag] = max(0, self._open[tag] + step)
        if tag in ("p", "div", "pre", "li", "tr", "blockquote") and self._lines[-1]:
            self._lines.append("")

    def handle_data(self, data: str) -> None:
        if self._open["style"] or self._open["script"] or self._open["title"]:
            return
        pieces = data.split("\n") if self._open["pre"] else [re.sub(r"[ \t\n]+", " ", data)]
        for place, piece in enumerate(pieces):
            self._lines += [""] * bool(place)
            if self._lines[-1]:
                self._lines[-1] += piece
            elif start := piece if self._open["pre"] else piece.lstrip(" "):
                self._lines[-1] = "> " * self._open["blockquote"] + start
