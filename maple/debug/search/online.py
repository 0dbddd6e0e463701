"""Searching GitHub issues and Stack Overflow, anonymously. What comes back is strangers' text."""

import html
import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

from maple import __version__
from maple.debug.search.limits import MINUTE, Memory, Search, recall, remember
from maple.debug.search.markup import passages_in
from maple.debug.search.passages import Entry
from maple.index.documents import digest, words

GITHUB = "https://api.github.com"
STACK_EXCHANGE = "https://api.stackexchange.com"

_WANTED, _PAGE_SIZE, _PAGES = 3, 10, 2
# The most that a page may hold, lest one question's answers crowd out the others'.
_ANSWERS = 100
_MAX_REPLY_BYTES = 4_000_000
_TEXT_CHARACTERS = 700
_DAY = 86_400
_LATE = "it did not answer in time"
_ISSUE = re.compile(r"https://github\.com/[\w.-]+/[\w.-]+/issues/\d+", re.ASCII)


class _Stopped(Exception):
    """The message is a clause that says why the site gives no more."""


@dataclass
class _Site:
    """One search of one site. `memory` outlasts the process, as the sites' limits do."""

    name: str
    query: str
    memory: Memory
    ends_at: float
    asked: bool = False
    found: list[Entry] = field(default_factory=list)
    # Whether the site gave up on the search before its end.
    is_partial: bool = False
    note: str | None = _LATE

    def pause(self, seconds: float) -> None:
        until = time.time() + min(seconds, _DAY)
        self.memory.resume = max(self.memory.resume, until)

    def check_pause(self) -> None:
        if (left := self.memory.resume - time.time()) > 0:
            raise _Stopped(f"its rate limit allows no request for {left + 1:.0f} s")

    def get(self, url: str, query: Mapping[str, Any], **headers: str) -> tuple[httpx.Response, Any]:
        self.check_pause()
        if (seconds := self.ends_at - time.monotonic()) <= 0:
            raise _Stopped(_LATE)
        self.asked = True
        headers["User-Agent"] = f"maple-hpc/{__version__}"
        data = bytearray()
        try:
            with httpx.stream("GET", url, params=query, headers=headers, timeout=seconds) as reply:
                for chunk in reply.iter_bytes():
                    data += chunk
                    if len(data) > _MAX_REPLY_BYTES or time.monotonic() > self.ends_at:
                        raise _Stopped("its answer was too long or too slow")
        except httpx.TimeoutException:
            raise _Stopped(_LATE) from None
        # The last three come from a proxy or a certificate file that the environment names.
        except (httpx.HTTPError, httpx.InvalidURL, ImportError, OSError, ValueError):
            raise _Stopped(
                "it cannot be reached; check the network, https_proxy and SSL_CERT_FILE"
            ) from None
        try:
            return reply, dict(json.loads(data))
        except (ValueError, TypeError):
            return reply, {}

    def matches(self, text: str) -> bool:
        asked = set(words(self.query))
        return 2 * len(asked & set(re.findall(r"[^\W_]+", text.lower()))) > len(asked)


@dataclass(frozen=True)
class Found:
    entries: list[Entry]
    # The sites that were sent the query.
    sent_to: list[str]
    notes: list[str]


def search_online(query: str, cache_folder: Path, seconds: float) -> Found:
    """Both sites at once, within `seconds`. A failure is a note."""
    file = cache_folder / "online-v1.json"
    memory = recall(file)
    searches = {"GitHub": _github, "Stack Overflow": _stack_overflow}
    ends_at = time.monotonic() + seconds
    sites = [_Site(name, query, memory.setdefault(name, Memory()), ends_at) for name in searches]
    # The client's own timeout is per read, and leaves out name look-ups.
    threads = [
        threading.Thread(target=_search, args=(site, searches[site.name]), daemon=True)
        for site in sites
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, ends_at - time.monotonic()))
    remember(file, memory)
    return Found(
        [entry for site in sites for entry in site.found],
        [site.name for site in sites if site.asked],
        [f"{site.name}: {site.note}." for site in sites if site.note],
    )


def _search(site: _Site, search: Callable[[_Site], Iterator[Entry]]) -> None:
    key = digest(site.query)
    if earlier := site.memory.recent().get(key):
        site.found = earlier.found
        site.note = "not asked again within a minute; these are its last results"
        return
    try:
        for entry in search(site):
            site.found.append(entry)
        site.memory.searches[key] = Search(at=time.time(), found=site.found)
        nothing = "its search timed out; try again later" if site.is_partial else "nothing matches"
        site.note = None if site.found else nothing
    except _Stopped as reason:
        site.note = str(reason)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        site.note = "its answer was not in the documented form"


def _github(site: _Site) -> Iterator[Entry]:
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    for page in range(1, _PAGES + 1):
        query = {"q": f"{site.query} is:issue", "per_page": _PAGE_SIZE, "page": page}
        reply, body = site.get(f"{GITHUB}/search/issues", query, **headers)
        _heed_github(site, reply)
        site.is_partial |= bool(body.get("incomplete_results"))
        for issue in body["items"]:
            text = issue["body"] or ""
            if _ISSUE.fullmatch(issue["html_url"]) and site.matches(f"{issue['title']} {text}"):
                summary = f"{issue['state']}, {issue['comments']} comments: {_nearest(site, text)}"
                yield Entry(issue["title"][:200], summary, issue["html_url"], "web")
            if len(site.found) >= _WANTED:
                return
        if "next" not in reply.links:
            return


def _heed_github(site: _Site, reply: httpx.Response) -> None:
    headers = reply.headers
    if headers.get("retry-after", "").isdigit():
        site.pause(int(headers["retry-after"]))
    elif headers.get("x-ratelimit-remaining") == "0":
        site.pause(int(headers["x-ratelimit-reset"]) - time.time())
    elif reply.status_code in (403, 429):
        site.pause(MINUTE)
    if not reply.is_success:
        site.check_pause()
        raise _Stopped(f"it answered with status {reply.status_code}")


def _stack_overflow(site: _Site) -> Iterator[Entry]:
    questions: list[Any] = []
    for page in range(1, _PAGES + 1):
        query = {"q": site.query, "sort": "relevance", "answers": 1, "page": page}
        try:
            body = _ask_stack_exchange(site, "search/advanced", query)
        except _Stopped:
            if not questions:
                raise
            break
        questions += [q for q in body["items"] if site.matches(f"{q['title']} {q['body']}")]
        if len(questions) >= _WANTED or not body["has_more"] or "backoff" in body:
            break
    by_id = {int(question["question_id"]): question for question in questions[:_WANTED]}
    answers: list[Any] = []
    with suppress(_Stopped):
        method = f"questions/{';'.join(map(str, by_id))}/answers"
        query = {"sort": "votes", "pagesize": _ANSWERS}
        answers = _ask_stack_exchange(site, method, query)["items"] if by_id else []
    for number, question in by_id.items():
        own = [answer for answer in answers if answer["question_id"] == number]
        best = max(own, key=lambda answer: answer["is_accepted"], default=None)
        label = f"Answer, score {best['score']}" if best else "Question"
        text = next(passages_in((best or question)["body"][:50_000], ".html", ""), ("", ""))[1]
        title, source = html.unescape(question["title"]), f"https://stackoverflow.com/q/{number}"
        yield Entry(title[:200], f"{label}: {text[:_TEXT_CHARACTERS]}", source, "web")


def _ask_stack_exchange(site: _Site, method: str, query: Mapping[str, Any]) -> Any:
    fixed = {"site": "stackoverflow", "order": "desc", "filter": "withbody", "pagesize": _PAGE_SIZE}
    reply, body = site.get(f"{STACK_EXCHANGE}/2.3/{method}", {**fixed, **query})
    site.pause(body.get("backoff", 0))
    if body.get("quota_remaining") == 0:
        site.pause(_DAY - time.time() % _DAY)
    if body.get("error_name") == "throttle_violation" or reply.status_code in (429, 503):
        wait = re.search(r"(\d+) seconds", body.get("error_message", ""))
        site.pause(int(wait[1]) if wait else MINUTE)
    if not reply.is_success or "error_id" in body:
        site.check_pause()
        raise _Stopped(f"it answered with status {reply.status_code}")
    return body


def _nearest(site: _Site, text: str) -> str:
    """An issue's text from the line most like the query, past its template and version lists."""
    asked, lines = set(words(site.query)), text.splitlines() or [""]
    start = max(range(len(lines)), key=lambda number: len(asked & set(words(lines[number]))))
    return "\n".join(lines[start:])[:_TEXT_CHARACTERS]
