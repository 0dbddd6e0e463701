import json
import sys

import mcp
import pytest
from mcp.shared.exceptions import MCPError
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS

from maple.server.app import create_server

SENTENCE = "FSDP on 8 GPUs across 2 Perlmutter nodes for 3 hours, account m1234, train.py --lr 3e-4"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_sentence_becomes_a_script_over_stdio(mode, maple_home):
    server = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "maple", "serve"], env={"MAPLE_HOME": str(maple_home)}
    )
    async with mcp.Client(server, mode=mode) as client:
        reply = await client.call_tool("write_launch_script", {"text": SENTENCE})
        result = reply.structured_content
        template = await client.read_resource(f"maple://templates/{result['template']}")
        spec = (await client.call_tool("extract_job_spec", {"text": SENTENCE})).structured_content
        found = await client.call_tool("retrieve_template", {"spec": spec["spec"]})
    assert (result["missing"], result["findings"]) == ([], [])
    assert result["cost"] == {"amount": 6, "unit": "node-hours"}
    assert "train.py --lr 3e-4" in result["script"]
    assert result["script"] in reply.content[0].text
    assert "strategy=fsdp" in template.contents[0].text
    assert found.structured_content["candidates"][0]["script"] == result["script"]


async def test_schemas_suit_strict_clients_and_small_models():
    async with mcp.Client(create_server()) as client:
        tools = (await client.list_tools()).tools
    definitions = json.dumps([[tool.name, tool.description, tool.input_schema] for tool in tools])
    assert len(definitions) < 10_000
    for tool in tools:
        schemas = json.dumps([tool.input_schema, tool.output_schema])
        assert "$ref" not in schemas and "oneOf" not in schemas
        assert tool.output_schema["type"] == "object"


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("write_launch_script", {"text": "x", "overides": {}}, "Did you mean 'overrides'"),
        ("write_launch_script", {"text": "x", "nodes": 2}, "put it in `overrides`"),
        ("write_launch_script", {"text": "x", "overrides": {"node": 2}}, "Did you mean 'nodes'"),
        ("write_launch_script", {}, "text: Field required"),
        ("retrieve_template", {"spec": {"cluster": "vsta"}}, "Did you mean 'vista'"),
        ("write_script", {}, "Did you mean 'write_launch_script'"),
    ],
)
async def test_a_mistake_is_a_tool_error_that_says_how_to_mend_it(tool, arguments, said):
    async with mcp.Client(create_server()) as client:
        reply = await client.call_tool(tool, arguments)
    assert reply.is_error
    assert said in reply.content[0].text


async def test_replies_stay_small():
    async with mcp.Client(create_server()) as client:
        clusters = json.loads((await client.read_resource("maple://clusters")).contents[0].text)
        for cluster in clusters:
            arguments = {"spec": {"cluster": cluster["id"]}, "limit": 50}
            reply = await client.call_tool("retrieve_template", arguments)
            for candidate in reply.structured_content["candidates"]:
                del candidate["script"]
            assert len(json.dumps(reply.structured_content) + reply.content[0].text) < 20_000
    assert len(clusters) == 15


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_no_notice_of_a_change_is_promised(mode):
    async with mcp.Client(create_server(), mode=mode) as client:
        offered = client.server_capabilities
    assert not offered.resources.subscribe
    assert not any(
        each.list_changed for each in (offered.tools, offered.prompts, offered.resources)
    )


@pytest.mark.parametrize(
    ("damaged", "uri", "code", "said"),
    [
        ("unread", "maple://clusters/vsta", INVALID_PARAMS, "Did you mean 'vista'"),
        ("unread", "maple://runs/r1", INVALID_PARAMS, "There is no run"),
        ("config.toml", "maple://clusters/vista", INTERNAL_ERROR, "not valid TOML"),
        ("runs.sqlite", "maple://runs/r1", INTERNAL_ERROR, "is damaged"),
    ],
)
async def test_only_an_absent_resource_is_called_absent(maple_home, damaged, uri, code, said):
    (maple_home / damaged).write_text("=" * 200)
    async with mcp.Client(create_server()) as client:
        with pytest.raises(MCPError, match=said) as raised:
            await client.read_resource(uri)
    assert raised.value.code == code


async def test_cluster_resources():
    async with mcp.Client(create_server()) as client:
        vista = json.loads((await client.read_resource("maple://clusters/vista")).contents[0].text)
        with pytest.raises(MCPError, match="Did you mean 'pytorch-ddp-torchrun'"):
            await client.read_resource("maple://templates/vista/pytorch-ddp-torchru")
    assert vista["queues"]["gh"]["max_nodes"] == 64
    assert "pytorch-ddp-torchrun" in vista["templates"]
