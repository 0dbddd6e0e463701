import json
import re

import mcp
import pytest
from mcp.shared.exceptions import MCPError

from maple.check.catalogue import RULES
from maple.config import ModelSettings
from maple.debug import diagnose
from maple.debug.accounting import FATES
from maple.debug.catalogue import built_in
from maple.debug.enquiry import is_prose, jobs_named
from maple.debug.opinion import ask_opinion
from maple.errors import MapleError
from maple.server.app import create_server
from maple.workflow.diagnose import MAX_TEXT_CHARACTERS, Circumstances, troubleshoot
from maple.workflow.diagnose.answer import answer_of
from maple.workflow.diagnose.codes import explain_code
from tests.needs import CASES, ROOT
from tests.ollama_server import MODEL, running_ollama
from tests.scripted_server import chat_reply, refusing_url, scripted_server

pytestmark = pytest.mark.usefixtures("by_words")

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TOKEN = "hf_" + "a1B2" * 8
UNKNOWN = f"loading\nFlumoxError: the zorblat refused {TOKEN}\n"
BROKEN = """#!/bin/bash
#SBATCH -N 2
#SBATCH --ntasks-per-node=1
srun torchrun --nnodes=2 --nproc_per_node=4 --master_addr=localhost train.py
"""


def codes(answer):
    return [diagnosis.code for diagnosis in answer.diagnoses]


def test_no_sample_log_is_taken_for_a_question_or_a_job():
    for line in (CASES / "logs.jsonl").read_text().splitlines():
        log = json.loads(line)["log"]
        assert codes(troubleshoot(log)) == codes(diagnose(log)), log


def test_nor_is_any_signatures_example():
    for signature in built_in().values():
        log = signature.matches[0]
        if isinstance(log, str) and (jobs_named(log) or is_prose(log)):
            assert codes(troubleshoot(log))[:1] == [signature.code]


@pytest.mark.parametrize(
    ("text", "cluster", "title"),
    [
        ("what is the longest job on Polaris?", None, "Polaris: time limits"),
        ("what is the longest job?", "vista", "Vista: time limits"),
        ("what is the longest job on delta ai?", "vista", "DeltaAI: time limits"),
        ("frontier proxy", None, "Frontier: internet"),
    ],
)
def test_a_question_gets_passages(text, cluster, title):
    answer = troubleshoot(text, Circumstances(cluster))
    assert (answer.diagnoses, answer.passages[0].title) == ([], title)


@pytest.mark.parametrize("text", ["why has my sourdough failed with an error?", "zorblat"])
def test_nothing_relevant_gets_nothing(text):
    answer = troubleshoot(text)
    assert (answer.diagnoses, answer.passages) == ([], [])
    assert "Nothing that Maple knows" in answer.notes[-1]


def test_a_question_that_quotes_a_known_error_is_diagnosed():
    assert codes(troubleshoot(f"why do I get {OOM}?")) == ["gpu-out-of-memory"]


def test_a_scripts_errors_count_only_when_the_log_says_nothing():
    given = Circumstances(script=BROKEN)
    silent = troubleshoot("starting\non two nodes\nwaiting\n", given)
    assert "localhost" in silent.diagnoses[0].evidence[0]
    for log, expected in [(OOM, ["gpu-out-of-memory"]), ("step 1 loss 2.5\n" * 9, [])]:
        answer = troubleshoot(log, given)
        assert codes(answer) == expected
        assert silent.diagnoses[0].code in answer.notes[0]


def test_bad_input_is_refused_with_advice():
    with pytest.raises(MapleError, match="maple diagnose FILE"):
        troubleshoot("x" * (MAX_TEXT_CHARACTERS + 1))
    with pytest.raises(MapleError, match="is empty"):
        troubleshoot(" \n")
    assert "left out" in troubleshoot(OOM, Circumstances(script="\0\0")).notes[0]


async def test_a_reply_is_small_and_keeps_no_secret():
    log = f"\x1b[31mFlumoxError: {TOKEN} " + '\U0001f600"' * 9000 + "\nFooError: " + "é" * 9000
    async with mcp.Client(create_server()) as client:
        reply = await client.call_tool("search_troubleshooting", {"text": log, "script": BROKEN})
        page = await client.read_resource("maple://troubleshooting/gpu-out-of-memory")
        with pytest.raises(MCPError, match="Did you mean 'gpu-out-of-memory'"):
            await client.read_resource("maple://troubleshooting/gpu-out-of-memry")
    whole = json.dumps(reply.structured_content) + reply.content[0].text
    assert reply.structured_content["diagnoses"][0]["evidence"][0].startswith("FlumoxError: [red")
    assert len(whole.encode()) < 20_000 and TOKEN not in whole
    assert "Fix: " in page.contents[0].text


def test_notes_that_do_not_fit_are_counted():
    answer = answer_of([], [], [f"Note {number}." for number in range(30)], None, None)
    assert answer.notes[-1].startswith("Shortened to fit: 6 more")


def test_every_code_is_explained():
    sources = [*(ROOT / "maple/workflow/runs").glob("*.py"), *(ROOT / "maple/verify").glob("*.py")]
    text = "".join(path.read_text() for path in sources)
    written = re.findall(r'(?:\bcode=|Problem\.of\(\s*)"([a-z-]+)"', text)
    assert "job-lost" in written and "wrong-hosts" in written
    for code in (*built_in(), *RULES, *FATES, *written, "unknown"):
        assert len(explain_code(code)) > len(code) + 40
        assert "{{" not in explain_code(code) or code in RULES


def configure(home, url, **more):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"url": url, **more}.items()]
    (home / "config.toml").write_text("\n".join(["[model]", *lines]))


def test_the_model_is_asked_only_about_the_unknown_and_only_shown(maple_home):
    said = {"cause": "A zorblat.", "fix": "touch ~/x\x1b[2J", "edit": {"kind": "set_variables"}}
    with scripted_server((200, chat_reply(json.dumps(said)))) as server:
        configure(maple_home, server.url, debug="oracle")
        assert troubleshoot(OOM).opinion is None
        assert troubleshoot("why is my job slow?").opinion is None
        answer = troubleshoot(UNKNOWN, Circumstances("perlmutter", BROKEN))
    [request] = server.requests
    prompt = request.body["messages"][1]["content"]
    assert "zorblat" in prompt and "--master_addr=localhost" in prompt and "# maple:" in prompt
    assert TOKEN not in prompt
    assert dict(answer.opinion) == {"model": "oracle", "cause": "A zorblat.", "fix": "touch ~/x"}
    assert codes(answer) == ["unknown"] and "rm -rf" not in answer.diagnoses[0].fix


def test_the_material_is_cut_to_the_context(maple_home):
    with scripted_server((200, chat_reply('{"cause": "a", "fix": "b"}'))) as server:
        configure(maple_home, server.url, context_tokens=1024)
        script = BROKEN.replace("srun", "export A=1\n" * 2000 + "srun")
        assert troubleshoot(UNKNOWN, Circumstances("polaris", script)).opinion
    prompt = server.requests[0].body["messages"][1]["content"]
    assert len(prompt) < 2000 and "FlumoxError" in prompt and "localhost train.py" in prompt


def test_a_model_that_is_down_is_a_note(maple_home):
    with refusing_url() as url:
        configure(maple_home, url)
        answer = troubleshoot(UNKNOWN)
    assert codes(answer) == ["unknown"] and "Cannot reach" in " ".join(answer.notes)


@pytest.mark.slow
@pytest.mark.thorough
def test_a_real_ollama_gives_an_opinion():
    with running_ollama() as url:
        # Past the config's limit, so that a busy machine does not fail the test.
        settings = ModelSettings(url=url, debug=MODEL).model_copy(update={"timeout_seconds": 180})
        opinion = ask_opinion(settings, {"First error": "FlumoxError: the zorblat is missing"})
    assert opinion.model == MODEL and opinion.cause
