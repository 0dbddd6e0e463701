"""The online search, against stand-ins for both APIs."""

import json
import time
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import pytest

from maple.debug.search import limits, online
from maple.debug.search.anonymous import anonymous
from maple.workflow.diagnose import Circumstances, answer_text, troubleshoot
from tests.scripted_server import TRICKLE, scripted_server

pytestmark = pytest.mark.usefixtures("by_words")

QUERY = "FlumoxError zorblat refused"
NEXT = {"Link": '<http://127.0.0.1:1/elsewhere?page=2>; rel="next"'}


def issues(*numbers, title=QUERY, site="https://github.com"):
    fields = {
        "title": title,
        "body": f"Versions\n{title}\nUpgrade.",
        "state": "open",
        "comments": 2,
    }
    return json.dumps({"items": [fields | {"html_url": f"{site}/a/b/issues/{n}"} for n in numbers]})


def stack(*items, **fields):
    return json.dumps({"items": items, "has_more": False, "quota_remaining": 9} | fields)


QUESTION = {"question_id": 5, "title": f"{QUERY} &amp; more", "body": "<p>Why?</p>"}
ANSWER = {"question_id": 5, "is_accepted": True, "score": 3, "body": "<p>Use <code>a&lt;b</code>"}


@pytest.fixture
def sites(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as servers:

        def start(github=None, stack_exchange=None):
            replies = (github or [(200, issues())], stack_exchange or [(200, stack())])
            both = [servers.enter_context(scripted_server(*r)) for r in replies]
            monkeypatch.setattr(online, "GITHUB", both[0].url)
            monkeypatch.setattr(online, "STACK_EXCHANGE", both[1].url)
            return both

        start()
        yield start


def parameters(request):
    return {name: value for name, [value] in parse_qs(urlsplit(request.path).query).items()}


def test_only_the_anonymous_error_is_sent_and_only_when_asked(sites):
    github, overflow = sites([(200, issues(1))], [(200, stack(QUESTION)), (200, stack(ANSWER))])
    log = "cwd /home/alice/run\n[rank3]: FlumoxError: zorblat alice refused /data/x.pt 10.0.0.7\n"
    troubleshoot(log)
    troubleshoot("why is my secret project slow?", Circumstances(online=True))
    assert github.requests == overflow.requests == []
    answer = troubleshoot(log, Circumstances(online=True))
    assert parameters(github.requests[0])["q"] == f"{QUERY} is:issue"
    assert parameters(overflow.requests[0])["q"] == answer.sent == QUERY
    assert parameters(overflow.requests[1])["pagesize"] == "100"
    assert QUERY in answer.notes[0] and "Authorization" not in github.requests[0].headers
    assert [(each.source, each.text) for each in answer.passages] == [
        ("https://github.com/a/b/issues/1", f"open, 2 comments: {QUERY}\nUpgrade."),
        ("https://stackoverflow.com/q/5", "Answer, score 3: Use a<b"),
    ]
    assert answer_text(answer)[1].startswith("From the web, untrusted")


def test_a_second_page_is_read_from_the_same_host_if_the_first_falls_short(sites, tmp_path):
    github, overflow = sites(
        [(200, issues(1, title="other"), NEXT), (200, issues(2), NEXT)],
        [(200, stack(has_more=True))],
    )
    found = online.search_online(QUERY, tmp_path, 20)
    assert [entry.source[-1] for entry in found.entries] == ["2"]
    for server in (github, overflow):
        assert [parameters(request)["page"] for request in server.requests] == ["1", "2"]


THROTTLED = {"error_id": 502, "error_name": "throttle_violation", "error_message": "in 90 seconds"}
SPENT = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 9999)}


@pytest.mark.parametrize(
    ("github", "overflow"),
    [
        ((429, "{}", {"Retry-After": "90"}), (400, json.dumps(THROTTLED))),
        ((200, issues(1), SPENT), (200, stack(QUESTION, backoff=90, has_more=True))),
        ((403, "{}"), (200, stack(quota_remaining=0))),
    ],
)
def test_a_limit_holds_for_later_searches(sites, tmp_path, github, overflow):
    servers = sites([github], [overflow])
    online.search_online(QUERY, tmp_path, 20)
    later = online.search_online("another error", tmp_path, 20)
    assert [len(server.requests) for server in servers] == [1, 1]
    assert later.sent_to == [] and ["rate limit" in note for note in later.notes] == [True, True]


def test_a_search_is_not_repeated_within_a_minute(sites, tmp_path):
    github, _ = sites([(200, issues(1))])
    first, _, second = (online.search_online(q, tmp_path, 20) for q in (QUERY, "other", QUERY))
    assert first.entries == second.entries != [] and len(github.requests) == 2


def test_a_limit_that_another_process_met_meanwhile_is_kept(tmp_path):
    file = tmp_path / "online-v1.json"
    file.write_text(json.dumps({"GitHub": {"resume": 9e9, "query": "a", "at": 1, "found": []}}))
    limits.remember(file, {"GitHub": limits.Memory()})
    assert limits.recall(file)["GitHub"].resume == 9e9


def test_a_damaged_memory_is_forgotten(sites, tmp_path):
    sites([(200, issues(1))])
    (tmp_path / "online-v1.json").write_text('{"GitHub": {"resume": "soon"}}')
    assert online.search_online(QUERY, tmp_path, 20).entries


def test_the_last_request_of_a_quota_is_not_wasted(sites, tmp_path):
    sites(None, [(200, stack(QUESTION, has_more=True, quota_remaining=0))])
    [entry] = online.search_online(QUERY, tmp_path, 20).entries
    assert entry.text == "Question: Why?"


def test_a_missing_certificate_file_is_a_note(sites, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    assert "SSL_CERT_FILE" in online.search_online(QUERY, tmp_path, 20).notes[0]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((200, "<html>"), "documented form"),
        ((200, '{"items": [7]}'), "documented form"),
        ((200, '{"items": [], "incomplete_results": true}'), "timed out"),
        ((302, "", {"Location": "/moved"}), "status 302"),
        ((200, issues(1, site="https://github.com.example")), "nothing matches"),
        ((200, TRICKLE), "time|slow"),
    ],
)
def test_a_bad_answer_is_a_note(sites, tmp_path, reply, said):
    sites([reply])
    found = online.search_online(QUERY, tmp_path, 1 if reply[1] is TRICKLE else 20)
    assert found.entries == [] and any(word in found.notes[0] for word in said.split("|"))


@pytest.mark.parametrize(
    ("line", "sent"),
    [
        ("OSError: cannot open '/u/bob/my data/x.h5' or C:\\bob\\x", "OSError cannot open or"),
        ("Error: nid001234 login.example.edu fe80::1 10.1.2.3:29500 down", "Error down"),
        ("Error: no route to frodo for bob@example.org", "Error no route to for"),
        ("Error: user carol is not in project Genomics", "Error user is not in project"),
        ("Error: Dave cannot read https://example.org/x?key=1", "Error cannot read"),
        ("Error: erin denied", "Error denied"),
        ("lab.hidden.FooError: bad 9f86d081884c7d65 qWxZrTpLmNbVcXzAsDf", "FooError bad"),
        ("ImportError: 'torch._six' NOT \"my secret\" repo:a/b", "ImportError torch._six not"),
        ("CUBLAS_STATUS_NOT_SUPPORTED for bfloat16", "CUBLAS_STATUS_NOT_SUPPORTED for bfloat16"),
    ],
)
def test_names_paths_hosts_and_tokens_are_removed(line, sent):
    assert anonymous(line, 'File "/scratch/07/erin/train.py"', ["dave"]) == sent
