"""A limit on the work of searching one log.

Work is estimated from counts, in units of about a microsecond, and never timed: a log gets the
same diagnosis on a busy machine as on an idle one.
"""

from dataclasses import dataclass

ADVANCE = 700_000
# A little more than an ordinary log needs, so that one of any size is searched in full.
PER_BYTE = 0.012
# A text is varied if it holds the words of more patterns than this.
VARIED = 200


@dataclass
class Budget:
    received_bytes: int = 0
    spent: float = 0
    # Passed over for want of budget, but for a look for Python's fatal tracebacks.
    skimmed_bytes: int = 0

    @property
    def left(self) -> float:
        return ADVANCE + PER_BYTE * self.received_bytes - self.spent

    def split(self, size: int, lines: int) -> None:
        self.spent += 0.004 * size + 0.18 * lines

    def pick(self, lines: int, picked: int) -> None:
        self.spent += 0.17 * lines + 0.5 * picked

    def uncolour(self, escapes: int) -> None:
        self.spent += 0.12 * escapes

    def screen(self, size: int, candidates: int, for_varied_text: bool) -> None:
        # The more patterns have their words in a text, the more states RE2 must build for it.
        passes, costly = (2, min(candidates, VARIED)) if for_varied_text else (1, candidates)
        self.spent += size * (0.005 * passes + (costly / 700) ** 2)

    def compile(self, patterns: int) -> None:
        self.spent += 150 * patterns

    def search(self, size: int, patterns: int) -> None:
        self.spent += size * (0.002 + (patterns / 170) ** 2)

    def match_line(self, size: int, candidates: int) -> None:
        self.spent += 3 + size * (0.05 + candidates / 700)

    def keep(self, size: int, lines: int) -> None:
        """Every line that is kept is read again, closely."""
        self.spent += 1.2 * size + 10 * lines
