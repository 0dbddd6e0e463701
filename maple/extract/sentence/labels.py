"""Values that a label introduces: the account, queue, job name, folder and environment."""

import re

from maple.extract.sentence.containers import read_container_words
from maple.extract.sentence.lexicon import words
from maple.extract.sentence.reading import BARE, BREAKS, HINTED, LABELLED, PLACED, Reading, Token

_LINKS = words(
    "id code number name to at in under of it should will use goes against ( hours time job"
)
_DOTTED = re.compile(r"[A-Za-z_]\w+(?:\.[A-Za-z_]\w+)+")
_FILE_TYPES = (".yaml", ".yml", ".json", ".txt", ".toml", ".csv", ".pt", ".log", ".h5", ".ckpt")
_DATA = words("data dataset datasets checkpoints checkpoint output outputs logs results weights")
_NOT_CHARGED = words("wandb mlflow comet github gitlab huggingface user login")
_REGISTRIES = ("docker://", "nvcr.io/", "nvcr.io#", "docker.io/", "ghcr.io/", "quay.io/")
_NO_QUEUE = words(
    "long slow short fast fastest shortest right best default cheapest usual any whichever "
    "whatever other another"
)


def read_labels(reading: Reading) -> None:
    tokens = reading.tokens
    read_container_words(reading)
    for at in reading.free("label"):
        if tokens[at].used or _is_inside_word(reading, at):
            continue
        if tokens[at].value == "account" and tokens[at - 1].key in _NOT_CHARGED:
            continue
        if tokens[at].value == "modules":
            _read_modules(reading, at)
        elif tokens[at].value == "queue":
            _read_queue(reading, at)
        elif not _read_value_after(reading, at):
            _read_value_before(reading, at)
    for at in reading.free("name"):
        _read_unlabelled(reading, at)


def _is_inside_word(reading: Reading, at: int) -> bool:
    return reading.joined(at) or (reading.joined(at - 1) and reading.tokens[at].value == "account")


def _word_end(reading: Reading, at: int) -> int:
    while reading.joined(at):
        at += 1
    return at + 1


def _is_path(text: str) -> bool:
    return text.startswith(("/", "~", "$", ".")) and len(text) > 1


def _is_coined(text: str) -> bool:
    """Whether a word looks made up, as "m1234", "ClimateFM" and "my_env" do."""
    return (
        any(map(str.isalpha, text))
        and not (text.isalpha() and text[1:].islower())
        and len(text) > 1
        and "'" not in text
    )


def _value_position(reading: Reading, label: int) -> tuple[int, bool]:
    """Where the label's value would be, and whether a colon or "=" leads to it."""
    at = label + 1
    while at < label + 5 and not reading.joined(at):
        token = reading.tokens[at]
        if token.key in (":", "="):
            return at + 1, True
        if token.kind not in ("is", "the", "hedge") and token.key not in _LINKS:
            break
        at += 1
    return at, False


def _read_value_after(reading: Reading, label: int) -> bool:
    tokens = reading.tokens
    name = tokens[label].value
    at, assigned = _value_position(reading, label)
    value, end = tokens[at], _word_end(reading, at)
    if value.used or value.kind in BREAKS or value.key in ("none", "null", "default"):
        return False
    if tokens[label].key == "name" and value.text.istitle() and tokens[end].text.istitle():
        return False  # A person's, on a form.
    if name == "job_name" and tokens[label - 2].key == "under":
        reading.add("account", value.text, label, end)
        return True
    if name in ("account", "environment") and value.kind == "cluster" and end == at + 1:
        return False
    if name == "environment":
        name = "venv" if "/" in value.text else "conda_env"
    if name == "port":
        fits = value.kind == "number" and (assigned or value.value > 999)
    elif name in ("entrypoint", "container", "workdir", "venv"):
        fits = _fits_location(name, value, assigned)
    else:
        fits = (assigned and tokens[label].key != "repo") or _fits_name(reading, label, at, end)
    if not fits or (name == "gpu_type" and value.kind == "model"):
        return False
    text = value.text.removesuffix("/bin/activate")
    is_firm = _is_coined(text) and tokens[label].key not in ("grant", "award")
    firmness = LABELLED if assigned else PLACED if is_firm else BARE
    # Where a form has both a project and an account, the scheduler takes the account.
    reading.add(name, text, label, end, firmness + (tokens[label].key == "account"))
    return True


def _fits_location(name: str, value: Token, assigned: bool) -> bool:
    if value.kind != "name":
        return False
    if name == "entrypoint":
        return _is_module(value.text)
    if name == "container":
        return assigned or any(mark in value.text for mark in ("/", ":", ".si", ".sqsh"))
    return assigned or "/" in value.text or _is_path(value.text) or name == "venv"


def _is_module(text: str) -> bool:
    return bool(_DOTTED.fullmatch(text)) and not text.endswith(_FILE_TYPES)


def _fits_name(reading: Reading, label: int, at: int, end: int) -> bool:
    """Whether the word after "project" names one, unlike in "my project studies proteins"."""
    tokens = reading.tokens
    value, key = tokens[at], tokens[label].key
    if key in ("name", "named") and tokens[label - 1].kind not in BREAKS | {"lifted"}:
        return False
    if key == "repo":
        return bool(re.fullmatch(r"[a-z]\d+(?:_g)?", value.key))
    if end > at + 1:
        return value.kind != "number" and _is_coined(value.text)
    if value.kind == "number":
        return bool(tokens[label].value == "account" and value.value > 9999)
    if value.kind != "name":
        names_freely = tokens[label].value in ("conda_env", "job_name") and " " in key
        return names_freely and value.kind in ("framework", "strategy", "cluster")
    if _is_coined(value.text) and not (value.text.isupper() and tokens[label].text.isupper()):
        return True
    if any(token.key in ("in", "at", "of") for token in tokens[label:at]):
        return False
    is_verb = at == label + 1 and value.key.endswith(("s", "ed")) and tokens[end].kind not in BREAKS
    if is_verb and tokens[label - 1].kind in ("the", "cluster", "centre"):
        return False
    is_ordinary_word = key in ("project", "grant", "award", "env", "environment", "acc", "bill")
    stands_alone = tokens[label - 1].kind != "name" and tokens[end].kind in BREAKS | {"lifted"}
    if is_ordinary_word and not stands_alone:
        return (
            tokens[label - 1].kind not in ("the", "article", "name") and tokens[end].kind != "name"
        )
    return tokens[end].kind != "name" or not is_ordinary_word


def _read_value_before(reading: Reading, label: int) -> None:
    """As in "the m1234 allocation", "m1234 is our project" and "my llm conda env"."""
    tokens = reading.tokens
    link = reading.skip(label - 1, ("the", "cluster", "centre"), -1)
    is_linked = tokens[link].key in ("is", "as", "(") or (
        tokens[link].key == "for" and link < label - 1
    )
    name, last = tokens[label].value, link - 1 if is_linked else label - 1
    start = last
    while reading.joined(start - 1):
        start -= 1
    value = tokens[start]
    if value.used or (value.kind != "name" and start == last):
        return
    if is_linked:
        fits = name in ("account", "conda_env", "job_name") and _is_coined(value.text)
        fits = fits and tokens[label].key not in ("repo", "name") and not reading.joined(label)
    elif name == "account":
        charged = tokens[start - 2].key in ("under", "to", "charge") and value.kind == "name"
        is_ours = tokens[start - 1].kind == "the" and tokens[label].key in ("allocation", "account")
        is_code = is_ours or any(map(str.isdigit, value.text))
        fits = charged or (_is_coined(value.text) and is_code)
    elif name in ("conda_env", "venv"):
        fits = tokens[start - 1].kind == "the" and value.key not in ("own", "usual")
    else:
        fits = name == "container" and "/" in value.text
    if fits:
        reading.add(name, value.text, start, last + 1, PLACED)
        reading.claim(label, label + 1)


def _read_queue(reading: Reading, label: int) -> None:
    tokens, queues = reading.tokens, reading.vocabulary.queues
    at, assigned = _value_position(reading, label)
    after, before = tokens[at], tokens[label - 1]
    follows = not after.used and after.kind not in BREAKS | {"not"}
    precedes = not before.used and not assigned
    if precedes and before.text.lower() in queues and not (follows and after.key in queues):
        reading.add("queue", before.text, label - 1, label + 1, PLACED)
    elif follows and (assigned or after.text.lower() in queues):
        reading.add("queue", after.text, label, _word_end(reading, at), PLACED)
    elif follows and after.kind == "name" and at == label + 1 and before.kind != "the":
        if tokens[at + 1].kind != "name" and before.kind != "name":
            reading.add("queue", after.text, label, at + 1)
    elif precedes and before.kind == "name" and before.key not in _NO_QUEUE:
        reading.add("queue", before.text, label - 1, label + 1)


def _read_modules(reading: Reading, label: int) -> None:
    tokens = reading.tokens
    at, assigned = _value_position(reading, label)
    if tokens[label].key == "module" and _is_module(tokens[at].text):
        reading.add("entrypoint", tokens[at].text, label, at + 1, PLACED)
        return
    if tokens[label].key == "module" and _is_module(tokens[label - 1].text):
        reading.add("entrypoint", tokens[label - 1].text, label - 1, label + 1, PLACED)
        return
    is_list = assigned or " " in tokens[label].key
    at += tokens[at].key == "["
    while not tokens[at].used and tokens[at].kind not in BREAKS:
        token, end = tokens[at], _word_end(reading, at)
        versioned = bool(re.fullmatch(r"[A-Za-z][\w+-]*/[\w./-]*\d[\w./-]*", token.text))
        named = token.kind in ("name", "framework", "backend") or token.key in ("python", "conda")
        is_plain = (is_list or tokens[end].key == "module") and named and tokens[end].key != ":"
        if not (versioned or (is_plain and not _is_path(token.text))):
            return
        reading.add("modules", token.text, at if tokens[label].used else label, end)
        is_list = is_list and (assigned or tokens[end].key != ",")
        at = end + (tokens[end].key in (",", "and"))


def _read_unlabelled(reading: Reading, at: int) -> None:
    """Words whose shape alone tells their field."""
    tokens = reading.tokens
    text, before = tokens[at].text, tokens[at - 1]
    if text.endswith((".sif", ".simg", ".sqsh")) or text.startswith(_REGISTRIES):
        reading.add("container", text, at, at + 1)
    elif text.endswith("/bin/activate"):
        reading.add("venv", text.removesuffix("/bin/activate"), at, at + 1)
    elif before.key in ("run", "launch") and _is_module(text):
        reading.add("entrypoint", text, at, at + 1, HINTED)
    elif before.key == "under" and _is_coined(text) and not _is_path(text):
        reading.add("account", text, at, at + 1, HINTED)
    elif _is_path(text) and before.key in ("from", "in", "directory", "folder", "dir"):
        lead = {token.key for token in reading.before(at, 6)}
        if lead & {"run", "launch", "start", "work", "code", "repo", "it"} and not lead & _DATA:
            reading.add("workdir", text, at, at + 1, HINTED)
