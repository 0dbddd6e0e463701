"""What a request rules out, so that no default brings it back."""

from maple.extract.sentence.choice import Choices
from maple.extract.sentence.lexicon import ENVIRONMENTS, words
from maple.extract.sentence.reading import BREAKS, HINTED, Mention, Reading, Token
from maple.extract.sentence.stance import is_refused
from maple.job import ANY, Refusals

_QUEUE_NOUNS = words("queue queues partition partitions qos")
_AFTER_QUEUE = _QUEUE_NOUNS | words("and for with on please nodes")
_PREEMPT = ("preempt", "pre-empt")
_VENDORS = words("amd intel nvidia")
_MOST_LISTED = 12
_KEPT = (
    *("cluster", "queue", "gpu_type", "account", "framework", "strategy", "launcher"),
    *("container", "container_runtime", "conda_env", "venv"),
)


def read_refusals(reading: Reading) -> None:
    """Words that name a queue or a GPU only under a negation, as in "anything but debug"."""
    says_queue, previous = reading.says(_QUEUE_NOUNS), None
    for at in reading.free("name", "modifier"):
        token, after = reading.tokens[at : at + 2]
        end = at + 1 + (after.key in _QUEUE_NOUNS)
        if token.key.startswith("non") and token.key[3:].lstrip("-").startswith(_PREEMPT):
            reading.add("queue", "preempt", at, end).stance = "refused"
            continue
        if token.key in _VENDORS and after.kind in BREAKS | {"gpu", "node", "or"}:
            mention = Mention("gpu_type", token.key, start=at, end=end)
        elif _may_be_queue(reading, token, after, says_queue):
            name = token.text if token.key in reading.vocabulary.queues else "preempt"
            mention = Mention("queue", name, start=at, end=end)
        else:
            continue
        if is_refused(reading, mention, previous):
            previous = reading.add(mention.field, mention.value, at, end)
            previous.stance = "refused"


def _may_be_queue(reading: Reading, token: Token, after: Token, says_queue: bool) -> bool:
    if token.key.startswith(_PREEMPT):
        return True
    closes = after.kind in BREAKS | {"or", "not"} or after.key in _AFTER_QUEUE
    # "This is not normal" is about no queue.
    is_clear = says_queue or token.key == "debug" or not token.key.isalpha()
    return token.key in reading.vocabulary.queues and closes and is_clear


def narrow_refusals(reading: Reading) -> None:
    """ "Not the 40 GB A100s" rules out that size of the model, and leaves its others."""
    sizes = [m for m in reading.mentions if m.field == "gpu_memory"]
    for model in (m for m in reading.mentions if m.field == "gpu_type") if sizes else ():
        for size in sizes:
            is_beside = size.end == model.start or 0 <= size.start - model.end <= 1
            if is_beside and "refused" in (size.stance, model.stance):
                model.value = f"{model.value} {size.value}gb"
                model.stance = size.stance = "refused"
                break


def refusal_notes(refused: Refusals) -> list[str]:
    """So that a refusal which was misread does not pass unseen."""
    listed = [
        f"any {field}" if value == ANY else f"{field} {value[:80]}"
        for field, values in refused.items()
        for value in values
    ]
    return [f"Read as ruled out: {', '.join(listed[:_MOST_LISTED])}."] if listed else []


def refused_values(choices: Choices) -> dict[str, tuple[str, ...]]:
    """By field, less what the request goes on to ask for."""
    reading, refused = choices.reading, dict[str, tuple[str, ...]]()
    for name in _KEPT:
        mentions = [m for m in choices.mentions[name] if m.stance == "refused"]
        if name in ("launcher", "strategy"):
            # "No srun" and "not DataParallel" only resemble one.
            mentions = [m for m in mentions if m.firmness > HINTED]
        values = dict.fromkeys(m.value for m in mentions if m.value != choices.fields.get(name))
        if values:
            refused[name] = tuple(values)
    for at in reading.free("label"):
        name, key = reading.tokens[at].value, reading.tokens[at].key
        is_kind = name in ENVIRONMENTS and (name != "container" or key == name)
        if is_kind and is_refused(reading, Mention(name, ANY, start=at, end=at + 1), None):
            refused[name] = (ANY,)
    return refused
