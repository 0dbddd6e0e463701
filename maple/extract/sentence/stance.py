"""Whether the writer wants each mention, refuses, waives or recalls it, or has corrected it."""

import re
from itertools import pairwise, takewhile

from maple.extract.sentence.lexicon import ENVIRONMENTS, words
from maple.extract.sentence.reading import BREAKS, HINTED, PLACED, Mention, Reading, Token

# What may stand between a negation and the thing that it negates.
_TRANSPARENT = words(
    "the article hedge want use using used on to with in at run running launch it need for any "
    "plain via be do longer under submit support like have access get allowed able go fit fits"
)
# These may too, but only after a plain "don't": "I can't get my job on X" refuses nothing.
_PLACING = words("put send sent job ever charge bill schedule pick choose select place into land")
# The field that "any NOUN but" excepts a value of.
_EXCEPTED = {
    **dict.fromkeys(words("queue partition qos"), "queue"),
    **dict.fromkeys(
        (*words("gpu gpus card cards node nodes"), "gpu type", "gpu model"), "gpu_type"
    ),
    **dict.fromkeys(words("cluster machine system site"), "cluster"),
    **{name: name for name in ("launcher", "strategy", "framework")},
}
_COUNTED = words("nodes gpus gpus_per_node total_gpus ranks ranks_per_node walltime_seconds")
_RUNNING = words("running using training on run working testing doing launching for")
_COMMANDS = words("run use launch put do submit rerun redo repeat write set adapt")
# These reach only to the end of their phrase, not of the sentence.
_BRIEF_PASTS = words(
    "had did already current existing wrote written developed old trained used took"
)
_PAUSES = words(", : and )")
_TURNS = words("now move moving migrate switch switching port adapt convert") | {"this time"}
_WISHES = words("want need scale") | {"would like", "i'd like"}
_AGO = words("earlier before previously yesterday originally") | {"last time", "last week"}
_FAILURES = words(
    "not won't can't cannot doesn't wouldn't never oom ooms memory fails crashes dies impossible"
)
_CRASHES = words("fails failed crashes crashed")
_NEGATIONS = words("don't dont not no never nothing can't cannot won't doesn't shouldn't")
_OMISSIONS = words("forget skip drop ignore avoid exclude")
_EXCEPTIONS = words("except than") | {
    *("anything but", "anywhere but", "anything besides", "other than", "apart from", "aside from")
}
# What may stand between the two negations of "don't use any GPU older than X".
_BEFORE_EXCEPTION = (
    _TRANSPARENT
    | _EXCEPTED.keys()
    | words("anything anywhere else queues older slower smaller weaker worse less fewer")
)
_METHODS = words("framework strategy launcher")
_FORBIDDEN = {"off limits", "not allowed", "isn't allowed", "not permitted"}
_MOVES = words("to onto into -> for")
_REPORTS = words(
    "says said shows recommends suggests assumes mentions contains suggested recommended allows "
    "limits permits offers"
)
_OTHERS = words("colleague colleagues labmate labmates friend coworker collaborator unlike")
_LATER = words("later eventually afterwards afterward someday ultimately")
_ENOUGH = words("do enough plenty fine suffice then")
_TAKES = words("afford take ask request get book start begin stick settle back")
_WAIVER = re.compile(
    r"((not|n't) (just|only|necessarily|(necessarily )?(have|need) to (be|use))|need ?(not|n't) be)"
    r"( (on|in|the|an?))*$"
)


def is_reported(reading: Reading, start: int) -> bool:
    """Whether the writer only reports a value, which then gives way to one that they ask for."""
    lead_at = reading.skip(start - 1, ("hedge", "to", "use", "me", "us"), -1)
    subject, lead = reading.tokens[lead_at - 1 : lead_at + 1]
    if lead.key == "has" and subject.kind in ("cluster", "site"):
        return True
    since_wish = takewhile(lambda token: token.kind != "want", reading.before(start, 8))
    return lead.key in _REPORTS or any(token.key in _OTHERS for token in since_wish)


def mark_stances(reading: Reading) -> None:
    reading.mentions.sort(key=lambda mention: (mention.start, -mention.end))
    _read_elliptical_counts(reading)
    rounds, pasts = _scan(reading)
    previous: Mention | None = None
    for mention in reading.mentions:
        mention.round = rounds[mention.start]
        if mention.stance == "refused" or is_refused(reading, mention, previous):
            mention.stance = "refused"
        elif _is_waived(reading, mention):
            mention.stance = "waived"
        elif fault := _fault(reading, mention):
            # A program that fails is often the very reason for the request.
            mention.stance = "past" if mention.field == "entrypoint" else "refused"
            if mention.field in _METHODS and fault in _CRASHES:
                # So is "DDP crashes", which must not rule out the default.
                mention.firmness = HINTED
        elif pasts[mention.start] or _is_left_behind(reading, mention):
            mention.stance = "past"
        elif _is_for_later(reading, mention):
            mention.firmness = HINTED
        if previous is None or mention.end > previous.end:
            previous = mention
    _mark_move(reading)


def _is_waived(reading: Reading, mention: Mention) -> bool:
    """Both "not just A100s" and "it need not be the debug queue" leave the choice open."""
    # "An A100" is a count as well as a model.
    is_model = mention.field == "gpus" and reading.tokens[mention.start].kind == "article"
    if not (is_model or mention.field in ("gpu_type", "queue")):
        return False
    lead = reading.tokens[max(0, mention.start - 7) : mention.start]
    return bool(_WAIVER.search(" ".join(token.key for token in lead)))


def _is_for_later(reading: Reading, mention: Mention) -> bool:
    """As in "64 nodes eventually" and "later I will go to X"."""
    ahead = reading.tokens[mention.end : mention.end + 4]
    clause = [*takewhile(lambda t: t.kind not in BREAKS | {"want"}, ahead)]
    clause += takewhile(lambda t: t.key not in ("but", "now"), reading.before(mention.start, 10))
    return mention.firmness > HINTED and any(token.key in _LATER for token in clause)


def _mark_move(reading: Reading) -> None:
    """In "I run on X. Now I want Y", what came before the turn is past, whatever its tense."""
    places = [m for m in reading.mentions if m.field == "cluster" and m.stance == "wanted"]
    if len(places) != 2 or places[0].value == places[1].value or places[1].firmness < PLACED:
        return
    cues = _TURNS | _WISHES if places[0].value == reading.vocabulary.here else _TURNS
    between = range(places[0].end, places[1].start)
    if turn := next((at for at in between if reading.tokens[at].key in cues), None):
        for mention in reading.mentions:
            if mention.start < turn and mention.stance == "wanted":
                mention.stance = "past"


def _scan(reading: Reading) -> tuple[list[int], list[bool]]:
    """For each token, the corrections before it and whether it lies in talk of the past."""
    tokens = reading.tokens
    rounds, pasts = [], []
    corrections, past, is_brief = 0, False, False
    for at, token in enumerate(tokens):
        is_lone_no = token.key == "no" and (
            tokens[at + 1].kind in BREAKS or tokens[at + 1].kind == "number"
        )
        thinks_again = token.key == "too" and tokens[at + 1].kind not in BREAKS
        if token.kind == "fix" or token.key in ("now", "this time") or is_lone_no or thinks_again:
            corrections, past = corrections + 1, False
        elif token.kind in ("past", "bad") and _recalls(reading, at):
            past, is_brief = True, _is_brief(token) and (is_brief or not past)
        elif past and (_turns_to_wish(reading, at) or (is_brief and token.key in _PAUSES)):
            past = False
        rounds.append(corrections)
        pasts.append(past)
    return rounds, pasts


def _is_brief(token: Token) -> bool:
    return token.kind == "bad" or token.key in _BRIEF_PASTS


def _recalls(reading: Reading, at: int) -> bool:
    """Whether a word tells of an earlier run, unlike "to be trained" or "was given"."""
    before, token, after = reading.tokens[at - 1 : at + 2]
    if token.kind == "bad":
        return after.key in ("on", "with", "at", "after")
    if token.key in ("was", "were", "been"):
        return after.key in _RUNNING or after.kind in ("number", "cluster")
    if reading.tokens[at - 2].key == "if":
        return False
    return token.key == "currently" or before.key not in ("be", "is", "pre", "being", "get", "it's")


def _leads_to_another_place(reading: Reading, comma: int) -> bool:
    """As in "tested locally, 2 nodes on X"."""
    if not any(token.kind in ("cluster", "here") for token in reading.before(comma, 8)):
        return False
    clause = takewhile(
        lambda token: token.kind not in BREAKS, reading.tokens[comma + 1 : comma + 9]
    )
    return any(token.kind == "cluster" for token in clause)


def _turns_to_wish(reading: Reading, at: int) -> bool:
    before, token = reading.tokens[at - 1], reading.tokens[at]
    if token.key == "," and _leads_to_another_place(reading, at):
        return True
    if token.kind in ("want", "stop") or (token.key == "port" and not token.used):
        return True
    return token.key in _COMMANDS and (before.kind in BREAKS or before.key in ("and", "to", "just"))


def is_refused(reading: Reading, mention: Mention, previous: Mention | None) -> bool:
    tokens = reading.tokens
    if previous and previous.end > mention.start:
        return previous.stance == "refused"
    if _is_waived(reading, mention):
        return False
    if _is_excepted(reading, mention) or _extends_refusal(reading, mention, previous):
        return True
    lead_at = reading.skip(mention.start - 1, _TRANSPARENT, -1)
    if tokens[lead_at].key in _PLACING and mention.field not in _COUNTED | {"entrypoint"}:
        further = reading.skip(lead_at, _TRANSPARENT | _PLACING, -1)
        lead_at = further if tokens[further].key in ("don't", "dont", "not", "never") else lead_at
    lead = tokens[lead_at]
    if lead.key == "over" and previous and previous.end == lead_at:
        return previous.field == mention.field
    if lead.key == "without" and _fails_otherwise(reading, lead_at):
        return False
    if lead.kind == "not" and _is_negated(reading, lead_at):
        return False
    if lead.kind == "not" and not _complains(reading, lead_at, mention):
        corrects = lead.key == "no" and mention.field in _COUNTED | {"cluster"} and previous
        if not (corrects and previous and previous.field == mention.field):
            return not any(token.key == "but" for token in tokens[lead_at : mention.start])
        mention.round += 1
    follows_refusal = previous and previous.end == lead_at and previous.stance == "refused"
    return lead.kind == "or" and bool(follows_refusal)


def _is_negated(reading: Reading, negation: int) -> bool:
    """Both "don't forget X" and "no GPU other than X" ask for X."""
    key, at = reading.tokens[negation].key, negation - 1
    if key in _EXCEPTIONS:
        at = reading.skip(at, _BEFORE_EXCEPTION, -1)
    return key in _EXCEPTIONS | _OMISSIONS and reading.tokens[at].key in _NEGATIONS


def _is_excepted(reading: Reading, mention: Mention) -> bool:
    """As in "any queue but debug"."""
    at = reading.skip(mention.start - 1, ("the", "article"), -1)
    quantifier, noun, link = (token.key for token in reading.tokens[at - 2 : at + 1])
    is_all = quantifier in ("any", "all", "every", "whichever")
    return link == "but" and is_all and _EXCEPTED.get(noun) == mention.field


def _extends_refusal(reading: Reading, mention: Mention, previous: Mention | None) -> bool:
    """As in "avoid X and Y" and "no X, Y or Z", unlike "not X, Y" and "no X and Y is fine"."""
    if not previous or previous.stance != "refused" or previous.field != mention.field:
        return False
    tokens, nouns = reading.tokens, ("node", "gpu")
    start, end = reading.skip(previous.end, nouns), reading.skip(mention.end, nouns)
    links = [token.key for token in tokens[start : mention.start][:4] if token.kind != "the"]
    if mention.field not in ("queue", "gpu_type", "cluster") or tokens[end].kind == "is":
        return False
    if links == [","]:
        goes_on = tokens[end + (tokens[end].key == ",")]
        return goes_on.key in ("or", "nor")
    return links in (["and"], ["or"], [",", "or"], ["/"])


def _fault(reading: Reading, mention: Mention) -> str | None:
    """The verdict of "X is down" and "X: off"."""
    at = reading.skip(mention.end, ("is", "was", "were", "keeps", "hedge", "under", "way"))
    return reading.tokens[at].key if _finds_fault(reading, mention, at) else None


def _finds_fault(reading: Reading, mention: Mention, verdict_at: int) -> bool:
    tokens = reading.tokens
    verdict = tokens[verdict_at]
    if verdict.key == "full":
        return verdict_at > mention.end and tokens[verdict_at + 1].kind not in ("name", "node")
    if verdict.key in ("no", "off", "none") and tokens[verdict_at - 1].key in (":", "="):
        return tokens[verdict_at + 1].kind in BREAKS
    if f"{verdict.key} {tokens[verdict_at + 1].key}" in _FORBIDDEN:
        return tokens[verdict_at + 2].key != "to"
    if verdict.key == "too":
        return tokens[verdict_at + 1].kind not in BREAKS
    return verdict.kind == "bad"


def _fails_otherwise(reading: Reading, without: int) -> bool:
    """Both "won't fit without X" and "without X it crashes" ask for X."""
    tokens = reading.tokens
    sides = (reversed(tokens[max(0, without - 7) : without]), tokens[without + 1 : without + 9])
    clause = (token for side in sides for token in takewhile(lambda t: t.kind not in BREAKS, side))
    return any(token.key in _FAILURES or token.kind == "bad" for token in clause)


def _complains(reading: Reading, negation: int, mention: Mention) -> bool:
    """Neither "I can't get train.py to run" nor "don't need more than 2 nodes" refuses."""
    between = {token.key for token in reading.tokens[negation + 1 : mention.start]}
    is_inability = reading.tokens[negation].key in ("can't", "cannot", "won't", "doesn't")
    is_limit = "more than" in between and "fit" not in between
    is_struggle = "get" in between and mention.field in _METHODS | ENVIRONMENTS
    is_program = mention.field == "entrypoint" and bool(between)
    return is_limit or (is_inability and (is_program or is_struggle))


def _is_left_behind(reading: Reading, mention: Mention) -> bool:
    """As in "from X to Y" and "X -> Y"."""
    tokens = reading.tokens
    if mention.field in ("framework", "strategy") and is_reported(reading, mention.start):
        return True
    if tokens[mention.end].key == "->" and mention.field in ("cluster", "strategy"):
        return tokens[mention.end + 1].kind == tokens[mention.start].kind
    lead = reading.skip(mention.start - 1, ("the", "centre", "using", "plain"), -1)
    if mention.field in ("workdir", "entrypoint", "container", "venv"):
        return False
    if tokens[lead].key in ("from", "off", "replace", "leaving", "change"):
        return True
    if tokens[lead].key == "like" and tokens[lead - 1].key == "(":
        return True
    if tokens[mention.end].key in _AGO and tokens[mention.end + 1].kind in BREAKS | {"want"}:
        return True
    ahead = tokens[mention.end : mention.end + 4]
    is_fronted = tokens[lead].key == "on" and tokens[lead - 1].kind in BREAKS
    if is_fronted and ahead[1].kind == "past" and ahead[0].kind in ("word", "the"):
        return True
    moves = any(a.key in _MOVES and b.kind == "cluster" for a, b in pairwise(ahead))
    return mention.field == "cluster" and moves


def _suffices(reading: Reading, at: int) -> bool:
    """As in "2 will do" and "4 is plenty"."""
    verdict = reading.tokens[reading.skip(at + 1, ("is", "will", "should", "would"))]
    return reading.tokens[at - 1].kind != "name" and verdict.key in _ENOUGH


def _read_elliptical_counts(reading: Reading) -> None:
    """Give the bare number of "4 nodes, sorry, 2" or "2 nodes, not 4" the field before it."""
    tokens = reading.tokens
    ends = {m.end: m for m in reading.mentions if m.field in _COUNTED}
    latest: Mention | None = None
    for at, token in enumerate(tokens):
        latest = ends.get(at, latest)
        if latest is None or token.kind != "number" or token.used or token.value % 1:
            continue
        lead_at = reading.skip(
            at - 1, ("hedge", "to", "it", "use", "do", "is", ",", "-", "with", "for"), -1
        )
        lead = tokens[lead_at]
        is_choice = lead.kind == "or" and lead_at - latest.end < 2
        is_wish = lead.kind == "want" or lead.key in _TAKES or _suffices(reading, at)
        is_cued = (
            is_choice or is_wish or lead.kind in ("fix", "not") or tokens[at + 1].kind == "fix"
        )
        if not is_cued or tokens[at + 1].kind in ("name", "cpu", "graph", "unit"):
            continue
        value = int(token.value)
        if latest.field == "walltime_seconds":
            units = [t.value for t in tokens[latest.start : latest.end] if t.kind == "unit"]
            value *= int(units[-1]) if units else 3600
        reading.add(latest.field, value, at, at + 1, latest.firmness + is_wish)
    reading.mentions.sort(key=lambda mention: (mention.start, -mention.end))
