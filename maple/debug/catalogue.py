"""Loading the failure signatures, and the marks that tell a log's other lines apart."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from maple.config import Home, read_toml
from maple.debug.patterns import PatternSet
from maple.debug.signature import Pattern, Signature
from maple.errors import MapleError, explain, suggest

BUILT_IN = Path(__file__).parent / "signatures"
_MARKS = Path(__file__).parent / "marks.toml"
_INHERITED = ("patterns", "role", "general", "gather", "detail", "fault", "source")
_CODES = ("code", "refines")
# How a rank prefix, a timestamp or a progress bar ends.
_MESSAGE_START = r"(?:^|\d\]:?|\d:|\d\)|>:|:\d\d\S*|[st]\]| -)[ \t]*"

Mark = Literal[
    "exception", "aside", "background", "warning", "recovery", "progress", "success", "suspect",
    "doubt", "harmless",
]  # fmt: skip


class Hit(NamedTuple):
    signature: Signature
    pattern: str


class Catalogue(Mapping[str, Signature]):
    """Every known failure, by code."""

    def __init__(self, signatures: dict[str, Signature], marks: dict[Mark, list[str]]) -> None:
        self._signatures = signatures
        self._meanings: dict[str, list[Hit | Mark]] = {}
        for signature in signatures.values():
            for pattern in signature.patterns:
                self._meanings.setdefault(pattern, []).append(Hit(signature, pattern))
        for mark, patterns in marks.items():
            for pattern in patterns:
                self._meanings.setdefault(pattern, []).append(mark)
        self._patterns = list(self._meanings)
        self._gates: dict[bool, PatternSet] = {}

    def __getitem__(self, code: str) -> Signature:
        return self._signatures[code]

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def require(self, code: str) -> Signature:
        """Raises MapleError for an unknown code."""
        if code not in self:
            raise MapleError(f"No known failure has the code {code[:60]!r}. {suggest(code, self)}")
        return self[code]

    def read(self, text: str) -> tuple[list[Hit], set[Mark]]:
        """The signatures and marks that match a line."""
        indices = sorted(self._set.matching(text))
        found = [each for index in indices for each in self._meanings[self._patterns[index]]]
        hits = [each for each in found if isinstance(each, Hit)]
        return hits, {each for each in found if not isinstance(each, Hit)}

    @cached_property
    def _set(self) -> PatternSet:
        return PatternSet(self._patterns, for_varied_text=True)

    def gate(self, for_varied_text: bool) -> PatternSet:
        """Matches whatever may matter in raw lines, which still have their rank prefixes."""
        if for_varied_text not in self._gates:
            quiet = (["harmless"], ["warning"], ["recovery"], ["doubt"])
            wanted = [pattern for pattern in self._patterns if self._meanings[pattern] not in quiet]
            raw = [_MESSAGE_START + p[1:] if p[0] == "^" else p for p in wanted]
            self._gates[for_varied_text] = PatternSet(raw, for_varied_text=for_varied_text)
        return self._gates[for_varied_text]


@cache
def built_in() -> Catalogue:
    return load_catalogue(BUILT_IN)


def in_use() -> Catalogue:
    """With the site's signatures, which a process reads once. Raises MapleError."""
    return _of_home(Home())


@lru_cache(maxsize=2)
def _of_home(home: Home) -> Catalogue:
    site = home.in_site("signatures")
    return load_catalogue(BUILT_IN, site) if site else built_in()


def load_catalogue(folder: Path, site: Path | None = None) -> Catalogue:
    """A signature of the site's replaces one with the same code.

    Raises MapleError, naming the file and the signature, if one is invalid.
    """
    marks = read_toml(_MARKS)
    local = [(path, entry | {"local": True}) for path, entry in _entries(site, marks["harmless"])]
    replaced = [entry.get("code") for _, entry in local]
    own = _entries(folder, marks["harmless"])
    entries = [(path, entry) for path, entry in own if entry.get("code") not in replaced] + local
    by_code = {entry.get("code"): entry for _, entry in entries}
    signatures: dict[str, Signature] = {}
    for path, entry in entries:
        signature = _validate(path, entry, by_code)
        if signatures.setdefault(signature.code, signature) is not signature:
            raise MapleError(f"In {path}: the code {signature.code} is taken. Choose another.")
    try:
        return Catalogue(signatures, TypeAdapter(dict[Mark, list[Pattern]]).validate_python(marks))
    except ValidationError as error:
        raise MapleError(f"In {site or folder}: {explain(error)}") from None


def _entries(folder: Path | None, harmless: list[str]) -> list[tuple[Path, dict[str, Any]]]:
    """Also adds the folder's harmless patterns to `harmless`."""
    entries = []
    for path in sorted(folder.glob("*.toml")) if folder else ():
        table = read_toml(path)
        if stray := set(table) - {"version", "harmless", "signature"}:
            raise MapleError(f"In {path}: {sorted(stray)} belong under a [[signature]].")
        tables, patterns = table.get("signature", []), table.get("harmless", [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            raise MapleError(f"In {path}: write [[signature]], with two brackets on each side.")
        if not isinstance(patterns, list):
            raise MapleError(f"In {path}: write harmless as a list of patterns, in brackets.")
        if not all(isinstance(each.get(key, ""), str) for each in tables for key in _CODES):
            raise MapleError(f"In {path}: write {' and '.join(_CODES)} as one word in quotes.")
        harmless += patterns
        entries += [(path, entry) for entry in tables]
    return entries


def _validate(path: Path, entry: dict[str, Any], by_code: dict[Any, dict[str, Any]]) -> Signature:
    where = f"In {path}, signature {entry.get('code')}"
    parent = by_code.get(entry["refines"]) if "refines" in entry else {}
    if parent is None:
        raise MapleError(f"{where}: it refines {entry['refines']!r}, which is no signature.")
    inherited = {key: parent[key] for key in _INHERITED if key in parent}
    if parent:
        # The plainer case is the nearest miss that there is.
        inherited["spares"] = parent.get("matches", [])[:1]
    try:
        return Signature.model_validate(inherited | entry | {"area": path.stem})
    except ValidationError as error:
        raise MapleError(f"{where}: {explain(error, Signature)}") from None
