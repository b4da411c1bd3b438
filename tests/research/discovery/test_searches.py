"""What each search asks its service, and what it makes of an answer in the documented form."""

import pytest

from ade.research.discovery.fetching import Hit
from ade.research.discovery.github import read_readme, search_github
from ade.research.discovery.papers import search_papers
from ade.research.discovery.web import search_web

FEED = """<?xml version="1.0" encoding="UTF-8"?>{doctype}
<feed xmlns="http://www.w3.org/2005/Atom" xmlns:opensearch="http://a9.com/-/spec/opensearch/1.1/">
<opensearch:totalResults>21</opensearch:totalResults>
<entry><id>{id}</id><title>A
  title</title><summary>{summary}</summary><published>2024-02-05T18:55:32Z</published>
<author><name>First</name></author><author><name>Second</name></author></entry></feed>"""
REPOSITORY = {"full_name": "o/r", "html_url": "u", "description": None, "stargazers_count": 3}
ISSUE = {"title": "Slow", "html_url": "u", "body": "It is.", "state": "open"}
CODE = {"path": "a.py", "html_url": "u", "repository": REPOSITORY, "text_matches": [{"fragment": "x = 1"}]}


def test_searxng_gets_the_query_as_text(fetcher, server):
    server.serve("/search", {"results": [{"url": "u", "title": "T", "content": "C"}, {"url": None}]})
    assert search_web(fetcher(), "!!g a&format=csv #b :fr", 2).hits == [Hit("T", "u", "C")]
    assert server.requests[0].query == {"q": "g a&format=csv #b fr", "format": "json", "pageno": "2"}


def test_brave_needs_its_key_and_counts_its_offset_in_pages(fetcher, failure, server, monkeypatch):
    brave = fetcher(searxng_url=None)
    server.serve("/res/v1/web/search", {"web": {"results": [{"url": "u", "title": "T", "description": "a &amp; b"}]}})
    assert "BRAVE_API_KEY" in str(failure(search_web, brave, "q", 1))
    monkeypatch.setenv("BRAVE_API_KEY", "key")
    assert search_web(brave, "q", 3).hits == [Hit("T", "u", "a & b")]
    (asked,) = server.requests
    assert (asked.query["offset"], asked.query["count"], asked.headers["X-Subscription-Token"]) == ("2", "10", "key")


@pytest.mark.parametrize(
    ("kind", "path", "query", "item", "shown", "pace"),
    [
        ("repositories", "repositories", "q", REPOSITORY, ("o/r", None), 2),
        ("code", "code", "q", CODE, ("o/r: a.py", "x = 1"), 6),
        ("issues", "issues", "is:issue q", ISSUE, ("Slow", "It is."), 2),
        ("pull_requests", "issues", "is:pull-request q", ISSUE, ("Slow", "It is."), 2),
        ("users", "users", "q", {"login": "me", "html_url": "u", "type": "User"}, ("me", None), 2),
    ],
)
def test_github_is_searched_by_kind(fetcher, server, waits, monkeypatch, kind, path, query, item, shown, pace):
    monkeypatch.setenv("GITHUB_TOKEN", "key")
    server.serve(f"/search/{path}", {"total_count": 20, "items": [item]})
    one = fetcher()
    first, last = (search_github(one, kind, "q", page) for page in (1, 2))
    assert ((first.hits[0].title, first.hits[0].text), first.more, last.more, waits) == (shown, True, False, [pace])
    asked = server.requests[1]
    assert asked.query == {"q": query, "per_page": "10", "page": "2"}
    assert (asked.headers["Authorization"], "text-match" in asked.headers["Accept"]) == ("Bearer key", kind == "code")


def test_github_without_a_key_is_slower_and_has_no_code_search(fetcher, failure, server, waits):
    server.serve("/search/users", {"total_count": 0, "items": []})
    server.serve("/repos/o/r/readme", "# Read me")
    one = fetcher()
    assert not any(search_github(one, "users", "q", 1).hits for _ in range(2))
    assert "GITHUB_TOKEN" in str(failure(search_github, one, "code", "q", 1))
    assert (read_readme(one, "o/r").text, waits) == ("# Read me", [6])
    assert server.requests[-1].headers["Accept"] == "application/vnd.github.raw+json"


def test_arxiv_gets_words_and_no_operators(fetcher, server, waits):
    server.serve("/api/query", FEED.format(doctype="", id="u", summary="Short."))
    one = fetcher()
    found = search_papers(one, "arxiv", 'self-play") OR (x', 2)
    assert found.hits == [Hit("A title", "u", "Short.", {"authors": "First, Second", "published": "2024-02-05"})]
    assert (found.total, found.more, search_papers(one, "arxiv_author", 'A "B', 3).more) == (21, True, False)
    asked = [(each.query["search_query"], each.query["start"]) for each in server.requests]
    assert (asked, waits) == ([('all:"self-play" AND all:"OR" AND all:"x"', "10"), ('au:"A B"', "20")], [3])


def test_arxiv_errors_and_entities_are_not_papers(fetcher, failure, server):
    server.serve("/api/query", FEED.format(doctype="", id="http://arxiv.org/api/errors#x", summary="Bad start."))
    server.serve("/api/query", FEED.format(doctype='<!DOCTYPE feed [<!ENTITY e "grown">]>', id="u", summary="&e;"))
    assert failure(search_papers, fetcher(), "arxiv", "q", 1).said == "Bad start."
    assert "documented form" in str(failure(search_papers, fetcher(), "arxiv", "q", 1))


def test_semantic_scholar_is_searched_without_hyphens(fetcher, server, monkeypatch):
    monkeypatch.setenv("S2_API_KEY", "key")
    paper = {"title": "T", "url": "u", "abstract": None, "authors": [{"name": "A"}], "year": 2020, "citationCount": 4}
    server.serve("/graph/v1/paper/search", {"total": 11, "offset": 10, "data": [paper]})
    (hit,) = search_papers(fetcher(), "scholar", "self-play", 2).hits
    assert hit == Hit("T", "u", None, {"authors": "A", "year": 2020, "venue": None, "citations": 4})
    (asked,) = server.requests
    assert (asked.query["query"], asked.query["offset"], asked.headers["x-api-key"]) == ("self play", "10", "key")


@pytest.mark.parametrize(
    ("kind", "path", "info", "shown"),
    [
        ("dblp", "publ", {"title": "T &amp; U", "authors": {"author": {"text": "A"}}}, ("T & U", "A", "")),
        ("dblp", "publ", {"title": "T", "authors": {"author": [{"text": "A"}, {"text": "B"}]}}, ("T", "A, B", "")),
        ("dblp_authors", "author", {"author": "A", "notes": {"note": {"text": "A school"}}}, ("A", "", "A school")),
        ("dblp_venues", "venue", {"venue": "A meeting", "acronym": "AM"}, ("A meeting", "", "")),
    ],
)
def test_dblp_writes_one_and_several_differently(fetcher, server, kind, path, info, shown):
    server.serve(f"/search/{path}/api", {"result": {"hits": {"@total": "11", "hit": [{"info": info | {"url": "u"}}]}}})
    server.serve(f"/search/{path}/api", {"result": {"hits": {"@total": "0"}}})
    (hit,) = search_papers(fetcher(), kind, "a|b", 2).hits
    assert (hit.title, hit.facts["authors"], hit.text) == shown
    assert server.requests[0].query == {"q": "a b", "format": "json", "h": "10", "f": "10", "c": "0"}
    assert not search_papers(fetcher(), kind, "none", 1).hits


@pytest.mark.parametrize("body", ["<html>Sign in</html>", "[]", '{"total": "many"}', ""])
def test_an_answer_of_another_form_is_a_typed_failure(fetcher, failure, server, body):
    for kind, path in {"arxiv": "/api/query", "scholar": "/graph/v1/paper/search", "dblp": "/search/publ/api"}.items():
        server.serve(path, body)
        words = "bot challenge" if kind == "dblp" and "html" in body else "documented form"
        assert words in str(failure(search_papers, fetcher(), kind, "q", 1))
