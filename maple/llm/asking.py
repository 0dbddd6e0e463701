"""Asking the configured model within a deadline, and explaining why it did not answer."""

import os
import re
import threading
from base64 import b64encode
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ValidationError

from maple.config import ModelSettings
from maple.llm.apis import ask_ollama, ask_openai
from maple.llm.request import ModelError, Refused, Request, simplify

if TYPE_CHECKING:
    import httpx

Answer = TypeVar("Answer", bound=BaseModel)

_TABLE = "under [model] in config.toml"
# Fewer than prose has, since paths and logs split into more tokens.
_CHARACTERS_PER_TOKEN = 3


def ask(
    settings: ModelSettings,
    model: str,
    instructions: str,
    text: str,
    answer: type[Answer],
    *,
    answer_tokens: int = 256,
) -> Answer:
    """The model's answer about `text`, within `settings.timeout_seconds`. Raises ModelError.

    The model is held to the shape of `answer` but may not see it: describe it in `instructions`.
    """
    # Ollama would cut a long prompt without a word.
    needed = (len(instructions) + len(text)) // _CHARACTERS_PER_TOKEN + answer_tokens
    if needed > settings.context_tokens:
        raise ModelError(
            f"The text is too long for {model}. Raise context_tokens {_TABLE} to {needed} or more."
        )
    messages = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": text.encode(errors="replace").decode()},
    ]
    schema = simplify(answer.model_json_schema())
    reply = _send(
        settings, Request(model, messages, schema, answer_tokens, settings.context_tokens)
    )
    try:
        # Servers that do not enforce the schema tend to fence the answer.
        return answer.model_validate_json(re.sub(r"^```\w*|```$", "", reply.strip()))
    except ValidationError:
        raise ModelError(
            f"{model} did not answer in the form asked for. Name a larger model {_TABLE}."
        ) from None


def room_for_text(settings: ModelSettings, instructions: str, answer_tokens: int) -> int:
    """The most characters that `ask` takes as its text."""
    return (settings.context_tokens - answer_tokens) * _CHARACTERS_PER_TOKEN - len(instructions)


def connection_options(settings: ModelSettings, seconds: float) -> dict[str, Any]:
    """Keyword arguments for an httpx or Ollama client. Raises ModelError for a bad url or key."""
    credentials = _credentials(settings)
    return {
        "timeout": seconds,
        "auth": lambda request: _authorised(request, credentials),
        "follow_redirects": False,
        # Clusters set a proxy for everything, and it cannot reach this machine's own ports.
        "trust_env": not re.fullmatch(r"localhost|127\.[\d.]+|::1|0\.0\.0\.0", _host(settings)),
    }


def _credentials(settings: ModelSettings) -> str:
    """The configured key, or the url's password, or Ollama's own key for Ollama's own service."""
    key, host, parts = _api_key(settings), _host(settings), urlsplit(settings.url)
    if not key and parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        return f"Basic {b64encode(login.encode()).decode()}"
    if not key and (settings.api, parts.scheme, host) == ("ollama", "https", "ollama.com"):
        key = os.environ.get("OLLAMA_API_KEY", "").strip()
    return key and f"Bearer {key}"


def _authorised(request: "httpx.Request", credentials: str) -> "httpx.Request":
    """Left to itself, Ollama's client sends $OLLAMA_API_KEY to any host, and no url's password."""
    request.headers.pop("Authorization", None)
    if credentials:
        request.headers["Authorization"] = credentials
    return request


def _send(settings: ModelSettings, request: Request) -> str:
    send = ask_ollama if settings.api == "ollama" else ask_openai
    connection = connection_options(settings, settings.timeout_seconds)
    reply: Future[str] = Future()

    def exchange() -> None:
        try:
            reply.set_result(send(settings.url.rstrip("/"), request, connection))
        except Exception as error:
            reply.set_exception(error)

    # The client's own timeout is per read, and leaves out name look-ups.
    threading.Thread(target=exchange, name="maple-model", daemon=True).start()
    try:
        return reply.result(settings.timeout_seconds)
    except Exception as error:  # Whatever is at the address can make a client raise anything.
        raise ModelError(explain_failure(error, settings, request.model)) from None


def _host(settings: ModelSettings) -> str:
    try:
        parts = urlsplit(settings.url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise ModelError(f"The url {_TABLE} is not an address. Write it as http://HOST:PORT.")


def _api_key(settings: ModelSettings) -> str:
    if settings.api_key_variable is None:
        return ""
    key = os.environ.get(settings.api_key_variable, "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        raise ModelError(
            f"${settings.api_key_variable} holds no API key. Set it where Maple is started."
        )
    return key


def explain_failure(error: Exception, settings: ModelSettings, model: str) -> str:
    import httpx

    server = re.sub(r"(?<=//)[^/]*@|\?.*", "", settings.url)  # Either part may hold a secret.
    is_ollama = settings.api == "ollama"
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return (
            f"{model} at {server} did not answer within {settings.timeout_seconds:g} s. "
            f"Try again once it has loaded, or name a smaller model {_TABLE}."
        )
    if isinstance(error, ConnectionError | httpx.TransportError):
        start = "Start it with `ollama serve`" if is_ollama else "Start it"
        return f"Cannot reach the model server at {server}. {start}, or mend the url {_TABLE}."
    if not isinstance(error, Refused):
        return f"{server} does not answer as the {settings.api} API does. Check the api {_TABLE}."
    if error.status in (401, 403):
        return f"{server} refused access. Check api_key_variable {_TABLE}, and the key in it."
    if error.status == 404 and "model" in str(error).lower():
        fetch = f"Run `ollama pull {model}`" if is_ollama else "Load it there"
        return f"{server} has no model {model}. {fetch}, or name another {_TABLE}."
    key = _api_key(settings)
    detail = " ".join((str(error).replace(key, "[key]") if key else str(error)).split())[:200]
    return (
        f"{server} answered with status {error.status} ({detail}). "
        f"Check the server's log, and the url and api {_TABLE}."
    )
