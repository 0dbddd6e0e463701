"""What helps an assistant along: instructions, prompts, completion and progress."""

import asyncio
import re

import mcp
import pytest
from mcp.shared.exceptions import MCPError
from mcp.types import PromptReference, ResourceTemplateReference

from benchmarks.lab_client import call
from maple.server.app import INSTRUCTIONS, create_server
from maple.workflow.runs import calls
from maple.workflow.runs.record import Step
from maple.workflow.runs.setup import prepare_setup
from tests.workflow.runs.harness import launcher_doing, start

TEMPLATES = ResourceTemplateReference(uri="maple://templates/{cluster}/{name}")


async def prompt_text(client, name, **arguments):
    return (await client.get_prompt(name, arguments)).messages[0].content.text


async def test_instructions_and_prompts_name_only_tools_and_fields_that_exist():
    async with mcp.Client(create_server()) as client:
        tools = (await client.list_tools()).tools
        prompts = [prompt.name for prompt in (await client.list_prompts()).prompts]
        texts = [INSTRUCTIONS, *[await prompt_text(client, name) for name in prompts]]
    assert prompts == ["launch", "port", "debug"]
    known = {tool.name for tool in tools}
    known |= {field for tool in tools for field in tool.output_schema["properties"]}
    assert set(re.findall(r"[a-z]+(?:_[a-z]+)+", " ".join(texts))) <= known
    # Some clients cut longer instructions.
    assert len(INSTRUCTIONS) < 2000


async def test_a_prompt_carries_the_users_text_whole_and_asks_for_the_rest():
    script = "#!/bin/bash\necho '```'\nsrun python train.py {0} $HOME"
    async with mcp.Client(create_server()) as client:
        text = await prompt_text(client, "port", script=script)
        with pytest.raises(MCPError, match="Did you mean 'cluster'"):
            await prompt_text(client, "port", clustr="vista")
    assert f"````\n{script}\n````" in text
    assert "Take the new cluster from our conversation" in text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_names_are_completed(mode, maple_home):
    async def offered(reference, name, value, **chosen):
        result = await client.complete(reference, {"name": name, "value": value}, chosen)
        return result.completion.values

    async with mcp.Client(create_server(), mode=mode) as client:
        launch = PromptReference(name="launch")
        assert await offered(launch, "cluster", "Del") == ["delta", "deltaai"]
        assert await offered(launch, "request", "") == []
        names = await offered(TEMPLATES, "name", "fsdp", cluster="aurora")
        assert names and all("fsdp" in name for name in names)
        assert await client.read_resource(f"maple://templates/aurora/{names[0]}")
        assert await offered(TEMPLATES, "name", "", cluster="nowhere") == []
        (maple_home / "config.toml").write_text("[")
        assert await offered(launch, "cluster", "") == []


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_waiting_call_reports_the_runs_progress(mode, tmp_path):
    """The job ends only once the client has heard that it is running."""
    heard, release = [], tmp_path / "release"
    job = {"script": launcher_doing(tmp_path, f"until [ -e {release} ]; do sleep 0.1; done")}
    job |= {"cluster": "local", "overrides": {"workdir": str(tmp_path)}}

    async def agree(context, question):
        return mcp.types.ElicitResult(action="accept", content={"approve": True})

    async def hear(progress, total, message):
        heard.append(progress)
        if "is running" in message:
            release.touch()

    async with mcp.Client(create_server(), mode=mode, elicitation_callback=agree) as client:
        reply = await client.call_tool("verify_on_cluster", job, progress_callback=hear)
        await call(client, "cancel_run", run_id=reply.structured_content["run_id"])
    assert release.exists() and heard == sorted(set(heard))


@pytest.mark.slow
async def test_get_run_reports_progress_too(tmp_path):
    run = start(launcher_doing(tmp_path, "sleep 60"), "local")
    heard = []

    async def hear(progress, total, message):
        heard.append(message)
        await asyncio.to_thread(calls.cancel_run, run.run_id, wait=0)

    async with mcp.Client(create_server()) as client:
        reply = await client.call_tool("get_run", {"run_id": run.run_id}, progress_callback=hear)
        await call(client, "cancel_run", run_id=run.run_id)
    assert heard and reply.structured_content["state"] == "cancelled"


@pytest.mark.slow
async def test_a_set_up_run_reports_progress_too(tmp_path, monkeypatch):
    release = tmp_path / "release"
    step = Step(title="Wait", says="Waits.", script=f"until [ -e {release} ]; do sleep 0.1; done")
    monkeypatch.setattr(
        "maple.workflow.projects.prepare.prepare_cluster",
        lambda cluster, *_, **__: prepare_setup(cluster, [step]),
    )

    async def agree(context, question):
        return mcp.types.ElicitResult(action="accept", content={"approve": True})

    async def hear(progress, total, message):
        release.touch()

    async with mcp.Client(create_server(), elicitation_callback=agree) as client:
        asked = {"cluster": "local"}
        reply = await client.call_tool("prepare_cluster", asked, progress_callback=hear)
        await call(client, "cancel_run", run_id=reply.structured_content["run_id"])
    assert release.exists()
