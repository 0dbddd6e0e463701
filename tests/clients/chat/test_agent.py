"""The loop's logic. The model is a stand-in with scripted answers; Maple's server is real."""

import json

import pytest

from maple.clients.chat.agent import MAX_ROUNDS
from maple.clients.chat.desk import Desk
from maple.clients.chat.guard import admit
from maple.clients.chat.history import tokens_in
from maple.clients.chat.model import ANSWER_TOKENS
from maple.config import Home
from maple.workflow.runs import calls as runs
from maple.workflow.workspace import Workspace
from maple.workflow.write import write_launch_script
from tests.clients.chat.harness import JOB, LOCAL_JOB, LOG, ScriptedKeyboard, calls, says

pytestmark = pytest.mark.slow

WRITE = calls("write_launch_script", text="message1")
VERIFY = calls("verify_on_cluster", script="script1", cluster="local")
DONE = says("There ", "you are.")
OWN_SCRIPT = "#!/bin/bash\n#SBATCH --nodes=77\nsrun python mine.py\n"


def names(chat):
    return [name for name, _ in chat.sent]


def test_a_script_is_shown_verbatim_and_the_model_has_only_its_handle(agent):
    chat = agent([JOB], [WRITE, calls("check_script", script="script1"), DONE])
    script = write_launch_script(JOB).script
    assert chat.scripts == script
    assert chat.sent[1] == ("check_script", {"script": script, "files": {}})
    assert "script1" in chat.results[0]
    assert "--nnodes" not in json.dumps(chat.requests)
    assert "tool: write_launch_script(text=message1)" in chat.screen
    assert "llama3.1:8b: There you are.\n" in chat.screen


def test_the_tools_are_the_servers_less_what_only_the_person_may_set(agent, connection):
    [request] = agent(["Hello"], [DONE]).requests
    tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in request["tools"]}
    assert tools.keys() == connection.tools.keys()
    assert not any({"approval", "online"} & each["properties"].keys() for each in tools.values())
    assert request["stream"] and request["options"]["num_ctx"] == 8192


def test_a_pasted_script_and_log_reach_the_tools_but_not_the_model(agent):
    diagnose = calls("search_troubleshooting", text="log1", script="script1")
    replies = [calls("check_script", script="script1"), DONE, diagnose, DONE]
    chat = agent([f"Is this right?\n{OWN_SCRIPT}", LOG], replies)
    assert chat.sent[1][1]["text"] == LOG and OWN_SCRIPT in chat.sent[1][1]["script"]
    assert chat.sent[1][1]["online"] is False
    prompts = [each["content"] for each in chat.requests[-1]["messages"] if each["role"] == "user"]
    assert "Is this right?" in prompts[0]
    assert "mine.py" not in prompts[0] and "line 9" not in prompts[1]


def test_questions_go_to_the_person(agent):
    chat = agent(["Run train.py on Perlmutter", "3", "3 nodes"], [WRITE, DONE])
    assert 'Say which: "3 nodes" or "3 GPUs"' in chat.screen
    assert "question: How many nodes" in chat.screen
    assert "--nodes=3" in chat.scripts


@pytest.mark.parametrize(
    "call",
    [
        calls("write_launch_script", text="message1", overrides={"account": "m999"}),
        calls("write_launch_script", text="message1", overrides='{"account": "m999"}'),
        calls("write_launch_script", text="train.py on 2 Perlmutter nodes, account m999"),
    ],
    ids=["override", "as a string", "reworded"],
)
@pytest.mark.parametrize("agrees", [False, True])
def test_a_value_of_the_models_own_needs_the_persons_yes(agent, call, agrees):
    chat = agent([JOB, agrees], [call, DONE])
    assert 'did not find in your words: account = "m999"' in chat.screen
    assert ("--account=m999" in chat.scripts) is agrees
    assert "--time=03:00:00" in chat.scripts


def test_values_that_the_person_gave_pass_in_any_spelling(agent):
    overrides = {"nodes": "4", "cluster": "Perlmutter", "walltime_seconds": 10800, "queue": None}
    change = calls("write_launch_script", text="message1", overrides=overrides)
    chat = agent([JOB, "Make it four nodes"], [WRITE, DONE, change, DONE])
    assert chat.asked == [] and "--nodes=4" in chat.scripts


def test_a_cluster_that_the_person_ruled_out_is_not_theirs(agent):
    verify = calls("verify_on_cluster", script="script1", cluster="polaris")
    chat = agent([f"{LOCAL_JOB}, not on Polaris", False], [WRITE, verify, DONE])
    assert names(chat) == ["write_launch_script"]
    assert "has not given the cluster" in chat.results[1]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (calls("verify_on_cluster", script=OWN_SCRIPT, cluster="local"), "Pass one of: script1"),
        (calls("check_script", script="script9"), "Pass one of: script1"),
        (calls("write_launch_script", text=OWN_SCRIPT), "never a script"),
        (calls("write_launch_script", text="message1", overrides={"before": ["ls"]}), "user typed"),
        (calls("check_script", script="script1", files={"env.sh": "ls"}), "sent with it"),
        (calls("verify_on_cluster", script="script1", cluster="local", approval="x"), "Only the"),
        (calls("search_troubleshooting", text="message1", online=True), "typing /online"),
        (calls("verify_on_cluster", script="script1", cluster="local", level="all"), "not one of"),
        (calls("verify_on_cluster", script="script1"), "'cluster' is a required"),
        (calls("write_launch_script", text={"nodes": 2}), "not of type 'string'"),
        (calls("write_launch_script", text="message1", nodes=2), "in `overrides`"),
        (calls("write_launch_script", text="message1", overrides={"node": 2}), "mean 'nodes'"),
        (calls("write_script", text="message1"), "mean 'write_launch_script'"),
        (WRITE, "already made"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_is_not_sent_and_the_model_is_told_why(agent, call, error):
    chat = agent([LOCAL_JOB], [WRITE, call, DONE])
    assert names(chat) == ["write_launch_script"]
    assert error in chat.results[1]


def test_the_model_may_reword_a_question_but_not_name_a_job(connection):
    desk = Desk(connection, ScriptedKeyboard([]))
    message = desk.shelf.typed("It ran out of memory")
    for text, sent in [("CUDA out of memory", "CUDA out of memory"), ("job 1234 failed", message)]:
        assert admit(desk, "search_troubleshooting", {"text": text}) == {"text": sent}


def test_the_servers_own_error_is_fed_back(agent):
    chat = agent(["How is my run?"], [calls("get_run", run_id="run-0"), DONE])
    assert chat.results[0].startswith("Error: ") and "run-0" in chat.results[0]


def test_a_script_that_the_model_writes_is_withheld_and_maple_writes_one(agent):
    chat = agent([JOB, "", False], [says("Try this:\n``", f"`bash\n{OWN_SCRIPT}", "```\nEnjoy.")])
    assert "77" not in chat.screen and "wrote itself is not shown" in chat.screen
    assert chat.scripts == write_launch_script(JOB).script


def test_the_person_is_asked_though_the_config_trusts_clients_and_a_no_ends_the_turn(agent):
    chat = agent([LOCAL_JOB, False], [WRITE, VERIFY, VERIFY])
    assert chat.asked == ["Run it?"]
    assert "The user declined, and nothing was run" in chat.screen
    assert len(chat.requests) == 2


def test_the_token_of_an_open_run_never_reaches_the_model(agent, chat_home):
    workspace = Workspace(Home(chat_home))
    script = write_launch_script("Run other.py on local with 2 ranks").script
    run = runs.open_run(runs.prepare(script, "local", workspace=workspace), workspace=workspace)
    chat = agent(["Is it done?"], [calls("get_run", run_id=run.run_id), DONE])
    assert "needs_approval" in chat.results[0]
    assert run.approval not in json.dumps(chat.requests)
    assert "torchrun" not in chat.results[0]


def test_a_tool_that_changes_something_needs_the_persons_yes(agent):
    chat = agent(["Tidy up", False], [calls("cancel_run", run_id="run-0")])
    assert chat.asked == ['Allow cancel_run(run_id="run-0")?'] and chat.sent == []


def test_the_loop_is_bounded(agent):
    chat = agent(["Hello"], [calls("nothing")])
    assert len(chat.requests) == MAX_ROUNDS
    assert "Stopped the model" in chat.screen


def test_old_turns_are_dropped_to_fit_the_context(agent):
    messages = [f"Remark {number}: {'and so on ' * 100}" for number in range(12)]
    chat = agent(messages, [DONE], context_tokens=6144)
    for request in chat.requests:
        assert request["options"]["num_ctx"] == 6144
        assert tokens_in([request["messages"], request["tools"]]) + ANSWER_TOKENS <= 6144
    system, first, *_, last = chat.requests[-1]["messages"]
    assert (system["role"], first["role"]) == ("system", "user")
    assert "Remark 0:" not in first["content"] and "Remark 11" in last["content"]


def test_the_context_is_no_larger_than_the_models_own(agent):
    card = {"capabilities": ["tools"], "model_info": {"llama.context_length": 5000}}
    chat = agent(["Hello"], [DONE], card=(200, json.dumps(card)))
    assert chat.requests[0]["options"]["num_ctx"] == 5000


@pytest.mark.parametrize(
    ("reply", "settings", "why"),
    [
        ((500, '{"error": "runner stopped"}'), {}, "runner stopped"),
        ((200, '{"error": "runner stopped"}'), {}, "runner stopped"),
        ((200, "<html>"), {}, "does not answer as the ollama API"),
        (DONE, {"context_tokens": 1024}, "Raise context_tokens"),
        (DONE, {"api": "openai"}, 'api = "ollama"'),
    ],
)
def test_when_the_model_fails_the_dialogue_takes_the_same_message(agent, reply, settings, why):
    chat = agent([JOB], [reply], **settings)
    assert why in chat.screen and "Going on without a model" in chat.screen
    assert "--nodes=2" in chat.scripts


def test_ctrl_c_at_a_question_ends_only_that_turn(agent):
    chat = agent(["Run train.py on Perlmutter", KeyboardInterrupt, "Hello"], [WRITE, DONE])
    assert "interrupted" in chat.screen and "There you are." in chat.screen
    assert [each["role"] for each in chat.requests[-1]["messages"]] == ["system", "user", "user"]
