import json
from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from maple.config import ModelSettings
from maple.llm import ModelError, ask
from maple.llm.asking import connection_options
from maple.llm.request import simplify
from tests.scripted_server import TRICKLE, chat_reply, refusing_url, scripted_server

GOOD = (200, chat_reply('{"nodes": 2}'))
either_api = pytest.mark.parametrize("api", ["ollama", "openai"])


class Size(BaseModel):
    nodes: int = Field(le=4)


def ask_size(url, text="two nodes", **settings):
    return ask(ModelSettings(url=url, **settings), "tiny", "Count.", text, Size, answer_tokens=50)


def test_ollama_gets_the_schema_and_the_limits():
    with scripted_server(GOOD) as server:
        assert ask_size(server.url, context_tokens=1024) == Size(nodes=2)
    (request,) = server.requests
    assert request.path == "/api/chat"
    assert request.body["options"] == {"temperature": 0, "num_ctx": 1024, "num_predict": 50}
    assert request.body["format"]["properties"] == {"nodes": {"type": "integer"}}
    assert [message["content"] for message in request.body["messages"]] == ["Count.", "two nodes"]


@pytest.mark.parametrize(("given", "base"), [("", "/v1"), ("/", "/v1"), ("/llm/v2/", "/llm/v2")])
def test_a_compatible_endpoint_gets_the_schema_and_the_limits(given, base):
    with scripted_server(GOOD) as server:
        assert ask_size(server.url + given, api="openai") == Size(nodes=2)
    (request,) = server.requests
    assert request.path == f"{base}/chat/completions"
    assert (request.body["temperature"], request.body["max_tokens"]) == (0, 50)
    assert request.body["response_format"]["json_schema"]["schema"]["required"] == ["nodes"]


def test_a_reasoning_model_is_asked_again_in_its_own_terms():
    with scripted_server((400, "Use 'max_completion_tokens' instead."), GOOD) as server:
        assert ask_size(server.url, api="openai") == Size(nodes=2)
    assert server.requests[1].body["max_completion_tokens"] == 50
    assert not {"max_tokens", "temperature"} & server.requests[1].body.keys()


@pytest.mark.parametrize(("model", "think"), [("qwen3:4b", False), ("gpt-oss:20b", "low")])
def test_a_model_is_told_to_think_as_little_as_it_can(model, think):
    with scripted_server(GOOD) as server:
        ask(ModelSettings(url=server.url), model, "Count.", "two nodes", Size)
    assert server.requests[0].body["think"] == think


def test_a_fenced_answer_is_read():
    with scripted_server((200, chat_reply('```json\n{"nodes": 3}\n```'))) as server:
        assert ask_size(server.url, api="openai") == Size(nodes=3)


@either_api
@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, TRICKLE), "did not answer within 2 s"),
        ((200, "<html>a login page</html>"), "does not answer as the"),
        ((200, "[]"), "does not answer as the"),
        ((200, chat_reply('{"nodes": ')), "did not answer in the form"),
        ((200, chat_reply('{"nodes": 64}')), "did not answer in the form"),
        ((200, chat_reply(None)), "did not answer in the form"),
        ((401, "{}"), "refused access"),
        ((404, "page not found"), "status 404"),
        ((500, '{"error": "out of memory"}'), "out of memory"),
    ],
)
def test_each_fault_is_explained(api, reply, message):
    seconds = 2 if reply[1] is TRICKLE else 20
    with scripted_server(reply) as server, pytest.raises(ModelError, match=message):
        ask_size(server.url, api=api, timeout_seconds=seconds)


@either_api
def test_a_server_that_is_down_is_named_without_its_password(api):
    with refusing_url() as url, pytest.raises(ModelError) as raised:
        ask_size(url.replace("//", "//me:secret@"), api=api)
    assert f"Cannot reach the model server at {url}." in str(raised.value)


@either_api
def test_the_key_is_sent_and_never_shown(api, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "made-up-key\n")
    with scripted_server((500, "bad made-up-key")) as server, pytest.raises(ModelError) as raised:
        ask_size(server.url, api=api, api_key_variable="LAB_KEY")
    assert server.requests[0].headers["Authorization"] == "Bearer made-up-key"
    assert "made-up-key" not in str(raised.value)


@either_api
@pytest.mark.parametrize(("login", "sent"), [("", None), ("me:p%40ss@", "Basic bWU6cEBzcw==")])
def test_a_server_gets_only_the_credentials_configured_for_it(api, login, sent, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "made-up-key")
    with scripted_server(GOOD) as server:
        ask_size(server.url.replace("//", f"//{login}"), api=api)
    assert server.requests[0].headers["Authorization"] == sent


def test_ollamas_own_service_gets_ollamas_key(monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "made-up-key")
    authorise = connection_options(ModelSettings(url="https://ollama.com"), 1)["auth"]
    assert authorise(SimpleNamespace(headers={})).headers["Authorization"] == "Bearer made-up-key"


def test_a_urls_query_follows_the_whole_path():
    with scripted_server(GOOD) as server:
        ask_size(f"{server.url}/llm?api-version=1", api="openai")
    assert server.requests[0].path == "/llm/chat/completions?api-version=1"


@either_api
def test_a_local_server_is_not_reached_through_the_site_proxy(api, monkeypatch):
    with scripted_server(GOOD) as proxy, scripted_server(GOOD) as server:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        ask_size(server.url, api=api)
    assert (len(proxy.requests), len(server.requests)) == (0, 1)


def test_nothing_is_sent_when_the_request_cannot_work(monkeypatch):
    monkeypatch.delenv("LAB_KEY", raising=False)
    with scripted_server(GOOD) as server:
        with pytest.raises(ModelError, match="LAB_KEY holds no API key"):
            ask_size(server.url, api_key_variable="LAB_KEY")
        with pytest.raises(ModelError, match="Raise context_tokens"):
            ask_size(server.url, text="word " * 5000)
        with pytest.raises(ModelError, match="http://HOST:PORT"):
            ask_size(server.url.removeprefix("http://"))
    assert server.requests == []


def test_a_simplified_schema_keeps_only_the_shape():
    class Step(BaseModel):
        pattern: str = Field(pattern=r"\d+", description="digits")

    class Plan(BaseModel):
        kind: Literal["edit"]
        steps: list[Step] | None = None

    schema = simplify(Plan.model_json_schema())
    assert schema["required"] == ["kind", "steps"]
    assert schema["properties"]["kind"]["enum"] == ["edit"]
    step = schema["properties"]["steps"]["anyOf"][0]["items"]
    assert step["properties"] == {"pattern": {"type": "string"}}
    assert "$" not in json.dumps(schema)
