"""Sending a request through each API. `connection` holds options for the HTTP client."""

from typing import Any, Literal
from urllib.parse import urlsplit

from maple.llm.request import Refused, Request


def least_thinking(model: str) -> Literal[False, "low"]:
    """Thinking spends the tokens that the answer needs. GPT-OSS ignores False, and takes levels."""
    return "low" if "gpt-oss" in model.lower() else False


def ask_ollama(url: str, request: Request, connection: dict[str, Any]) -> str:
    import ollama

    with ollama.Client(url, **connection) as client:
        try:
            reply = client.chat(
                request.model,
                request.messages,
                format=request.schema,
                think=least_thinking(request.model),
                options={
                    "temperature": 0,
                    "num_ctx": request.context_tokens,
                    "num_predict": request.answer_tokens,
                },
            )
        except ollama.ResponseError as error:
            raise Refused(error.status_code, str(error.error)) from None
    return str(reply.message.content or "")


def ask_openai(url: str, request: Request, connection: dict[str, Any]) -> str:
    import httpx

    parts = urlsplit(url)
    address = parts._replace(path=f"{parts.path.rstrip('/') or '/v1'}/chat/completions").geturl()
    body = {
        "model": request.model,
        "messages": request.messages,
        "temperature": 0,
        "max_tokens": request.answer_tokens,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": request.schema},
        },
    }
    with httpx.Client(**connection) as client:
        reply = client.post(address, json=body)
        if reply.status_code == 400 and "max_completion_tokens" in reply.text:
            # Reasoning models know the limit by this name only, and take no temperature.
            body["max_completion_tokens"] = body.pop("max_tokens")
            del body["temperature"]
            reply = client.post(address, json=body)
    if not reply.is_success:
        raise Refused(reply.status_code, reply.text)
    return str(reply.json()["choices"][0]["message"]["content"] or "")
