"""Cutting a log of any size and encoding down to the lines that may matter, in one pass.

The start and the end are kept whole. Between them, a line is kept, with its neighbours, only if
it matches a pattern and differs from all earlier ones by more than its numbers. Where that
search would cost more than its budget, the log is only skimmed for fatal tracebacks.
"""

import codecs
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from io import BytesIO
from itertools import chain, islice

from maple.debug.budget import VARIED, Budget
from maple.debug.catalogue import Catalogue
from maple.debug.patterns import PatternSet
from maple.debug.typography import decoded, straightened

MAX_LINE_BYTES = 4000
_BLOCK_BYTES = 1 << 17
# At each end of the log.
_WHOLE_BLOCKS = 2
_MAX_WHOLE_LINES = 8000
_BEFORE, _AFTER = 40, 12
_LINES_PER_PATTERN = 40
_MAX_NEIGHBOUR_BYTES = 1 << 18
_MAX_SHAPE_BYTES = 1 << 25
_MAX_TOGETHER = 60
_UNSCREENED_BLOCKS = 15
# The outermost frame of an exception that nothing caught.
_TOP_FRAME = b", in <module>"
_MAX_CRASHES, _CRASH_BYTES = 6, 24_000
_DIGITS = b"0123456789"
# Ranks repeat a message with their own addresses and hashes too.
_HEX_DIGITS = _DIGITS + b"abcdef"
COLOUR = r"\x1b\[[0-9;?]{0,30}[A-Za-z]"
_COLOUR = re.compile(COLOUR.encode())
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def sift(
    log: str | Iterable[bytes], catalogue: Catalogue, budget: Budget | None = None
) -> list[str]:
    """The lines worth reading, in order. An overlong line comes in pieces."""
    sieve = _Sieve(catalogue, budget or Budget())
    blocks = _blocks(as_utf8(log))
    start = _lines(b"".join(islice(blocks, _WHOLE_BLOCKS)))
    tail = deque([b"\n".join([*start[_MAX_WHOLE_LINES:], b""])])
    for block in blocks:
        tail.append(block)
        if len(tail) > _WHOLE_BLOCKS:
            sieve.add_block(tail.popleft())
    end = _lines(b"".join(tail))
    sieve.add_block(b"\n".join(end[:-_MAX_WHOLE_LINES]))
    kept = chain(start[:_MAX_WHOLE_LINES], sieve.kept, end[-_MAX_WHOLE_LINES:])
    return list(map(decoded, kept))


class _Sieve:
    def __init__(self, catalogue: Catalogue, budget: Budget) -> None:
        self.kept: list[bytes] = []
        self._catalogue = catalogue
        self._budget = budget
        self._any_of = lru_cache(maxsize=8)(self._compile)
        self._candidates = 0
        self._is_varied = False
        self._unscreened = 0
        # The shapes of the top frames seen, and how much of the last traceback is still to come.
        self._crashes: set[bytes] = set()
        self._crash_bytes = 0
        self._kept_bytes = 0
        self._shapes: set[bytes] = set()
        self._shape_bytes = 0
        self._uses: Counter[int] = Counter()
        # The patterns that have had their share of lines.
        self._spent: set[int] = set()
        # The lines just passed over, and how many of the next are owed to the last match.
        self._passed: list[bytes] = []
        self._owed = 0

    @property
    def _gate(self) -> PatternSet:
        return self._catalogue.gate(self._is_varied)

    def add_block(self, block: bytes) -> None:
        self._budget.received_bytes += len(block)
        if not self._crash_bytes and (start := self._new_crash(block)) is not None:
            self._search(block[:start])
            self._keep(self._passed)
            block, self._crash_bytes = block[start:], _CRASH_BYTES
        if size := self._crash_bytes:
            end = len(block) if len(block) < size else block.rfind(b"\n", 0, size) + 1 or size
            self._keep(_lines(block[:end]))
            self._crash_bytes, self._passed, self._owed = max(0, size - len(block)), [], 0
            block = block[end:]
        self._search(block)

    def _new_crash(self, block: bytes) -> int | None:
        """Where a fatal traceback starts. It is kept whole, whatever has been spent."""
        if len(self._crashes) == _MAX_CRASHES or (found := block.find(_TOP_FRAME)) < 0:
            return None
        start = max(block.rfind(b"\n", 0, found) + 1, found - MAX_LINE_BYTES)
        shape = block[start:found].rpartition(b"File ")[2].translate(None, _DIGITS)
        if shape in self._crashes:
            return None
        self._crashes.add(shape)
        return start

    def _search(self, block: bytes) -> None:
        if not block:
            return
        if self._budget.left <= 0:
            self._budget.skimmed_bytes += len(block)
            self._passed, self._owed = [], 0
            return
        block = block.replace(b"\0", b"").replace(b"\r", b"\n")
        fresh = self._fresh(block) if self._is_worth_splitting(block) else b""
        if fresh and self._may_matter(fresh):
            self._add(block, _lines(fresh))
        elif self._owed:
            self._add(block, [])
        else:
            # Twice as many, since a line that ended in CRLF now has an empty one after it.
            last = block.rsplit(b"\n", 2 * _BEFORE + 1)[-2 * _BEFORE - 1 :]
            self._passed = (self._passed + _lines(b"\n".join(last)))[-_BEFORE:]

    def _is_worth_splitting(self, block: bytes) -> bool:
        # Where one block has matches, as with progress lines, the next ones will too.
        if self._unscreened:
            self._unscreened -= 1
            return True
        if self._may_matter(block):
            self._unscreened = _UNSCREENED_BLOCKS
        return bool(self._unscreened)

    def _add(self, block: bytes, fresh: list[bytes]) -> None:
        lines = _lines(block)
        self._budget.split(len(block), len(lines))
        position = min(self._owed, len(lines))
        self._keep(lines[:position])
        self._owed -= position
        for index in self._matches(lines, fresh):
            before, after = (_BEFORE, _AFTER) if self._kept_bytes < _MAX_NEIGHBOUR_BYTES else (0, 0)
            earlier = self._passed + lines[position:index]
            end = max(position, index + 1 + after)
            self._keep(earlier[max(0, len(earlier) - before) :] + lines[max(position, index) : end])
            self._passed, self._owed, position = [], max(0, end - len(lines)), end
        self._passed = (self._passed + lines[position:][-_BEFORE:])[-_BEFORE:]

    def _keep(self, lines: list[bytes]) -> None:
        self.kept += lines
        size = sum(map(len, lines))
        self._kept_bytes += size + 50 * len(lines)
        self._budget.keep(size, len(lines))

    def _matches(self, lines: list[bytes], fresh: list[bytes]) -> Iterator[int]:
        for index in _first_places(lines, fresh):
            self._budget.match_line(len(lines[index]), self._candidates)
            matching = self._gate.matching(straightened(_COLOUR.sub(b"", lines[index])))
            if not self._spent.issuperset(matching):
                self._spend(matching)
                yield index

    def _fresh(self, block: bytes) -> bytes:
        """The first line of each new shape. Most blocks have none, and cost only two passes."""
        if self._shape_bytes > _MAX_SHAPE_BYTES:
            self._shapes, self._shape_bytes = set(), 0
        shapes = BytesIO(block.translate(None, _HEX_DIGITS)).readlines()
        self._budget.split(len(block), len(shapes))
        if not (new := set(shapes) - self._shapes):
            return b""
        self._budget.pick(len(shapes), len(new))
        self._shapes |= new
        self._shape_bytes += sum(map(len, new)) + 100 * len(new)
        lines = BytesIO(block).readlines()
        return b"".join(map(lines.__getitem__, _first_places(shapes, new)))

    def _may_matter(self, text: bytes) -> bool:
        """False only if no pattern matches but the spent ones."""
        if b"\x1b" in text:
            self._budget.uncolour(text.count(b"\x1b"))
            text = _COLOUR.sub(b"", text)
        text = straightened(text)
        candidates = self._gate.candidates(text)
        self._candidates = len(candidates)
        self._budget.screen(len(text), len(candidates), self._is_varied)
        self._is_varied |= len(candidates) > VARIED
        wanted = frozenset(candidates - self._spent)
        if not 0 < len(wanted) <= _MAX_TOGETHER:
            return bool(wanted)
        self._budget.search(len(text), len(wanted))
        return bool(self._any_of(wanted)(text))

    def _compile(self, patterns: frozenset[int]) -> Callable[[bytes], object]:
        self._budget.compile(len(patterns))
        return self._gate.any_of(patterns)

    def _spend(self, patterns: list[int]) -> None:
        share = _LINES_PER_PATTERN if self._kept_bytes < 2 * _MAX_NEIGHBOUR_BYTES else 1
        self._uses.update(patterns)
        self._spent.update(pattern for pattern in patterns if self._uses[pattern] >= share)


def _first_places(lines: list[bytes], wanted: Iterable[bytes]) -> list[int]:
    first = dict(zip(reversed(lines), range(len(lines) - 1, -1, -1), strict=True))
    return sorted(set(map(first.__getitem__, wanted)))


def _lines(block: bytes) -> list[bytes]:
    # A carriage return ends a line too, which parts a progress bar from what is printed over it.
    lines = list(filter(None, block.replace(b"\0", b"").splitlines()))
    if max(map(len, lines), default=0) <= MAX_LINE_BYTES:
        return lines
    # The pieces overlap, so that a message that one cuts short is whole in the next.
    step = MAX_LINE_BYTES - 400
    return [
        line[start : start + MAX_LINE_BYTES]
        for line in lines
        for start in range(0, max(1, len(line) - 400), step)
    ]


def _blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut at line ends wherever there are any."""
    rest = b""
    for piece in pieces:
        block = rest + piece
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if len(block) - end > _BLOCK_BYTES:
            yield block
            rest = block[-400:]
        else:
            yield block[:end]
            rest = block[end:]
    if rest:
        yield rest


def as_utf8(log: str | Iterable[bytes]) -> Iterator[bytes]:
    """One file's bytes, whichever encoding its byte order mark names."""
    if isinstance(log, str):
        for start in range(0, len(log), _BLOCK_BYTES):
            text = log[start : start + _BLOCK_BYTES]
            yield (text if start else text.removeprefix("\ufeff")).encode(errors="replace")
        return
    pieces = _even_pieces([log] if isinstance(log, bytes) else log)
    first = next(pieces, b"")
    encoding = next((name for mark, name in _BOMS if first.startswith(mark)), None)
    # Without its mark, wide text still reads as ASCII once the zero bytes are dropped.
    pieces = chain([first.removeprefix(codecs.BOM_UTF8)], pieces)
    if encoding:
        pieces = (text.encode() for text in codecs.iterdecode(pieces, encoding, "replace"))
    yield from pieces


def _even_pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK_BYTES):
            pending += chunk[start : start + _BLOCK_BYTES]
            if len(pending) >= _BLOCK_BYTES:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending)
