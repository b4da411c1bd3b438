"""Searching arXiv, Semantic Scholar and DBLP. A query is plain words, whatever operators the service has."""

import html
import re
from collections.abc import Iterable
from typing import Annotated, TypeVar
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree
from pydantic import AliasPath, BaseModel, BeforeValidator, Field

from ade.records.research.discovery import PaperKind
from ade.research.discovery.fetching import (
    PAGE_HITS,
    DiscoveryFailed,
    Fetcher,
    Hit,
    Hits,
    Params,
    Service,
    parsed,
    skipped,
    undocumented,
)

ARXIV_INTERVAL_S = 3.0
SCHOLAR_INTERVAL_S = 1.0
DBLP_INTERVAL_S = 2.0
NAMESPACES = {"": "http://www.w3.org/2005/Atom", "search": "http://a9.com/-/spec/opensearch/1.1/"}
SCHOLAR_FIELDS = "title,url,abstract,authors,year,venue,citationCount"
DBLP_PATHS = {"dblp": "publ", "dblp_authors": "author", "dblp_venues": "venue"}
SHOWN_AUTHORS = 8
WORD = re.compile(r"\w+(?:['.-]\w+)*")

T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
"""DBLP writes a list of one as its element."""


def search_papers(fetcher: Fetcher, kind: PaperKind, query: str, page: int) -> Hits:
    if not (words := WORD.findall(query)):
        raise DiscoveryFailed("malformed", "The query has no words. Give a few.")
    if kind == "arxiv":
        return _arxiv(fetcher, " AND ".join(f'all:"{word}"' for word in words), page)
    if kind == "arxiv_author":
        return _arxiv(fetcher, f'au:"{" ".join(words)}"', page)
    if kind == "scholar":
        return _scholar(fetcher, " ".join(words).replace("-", " "), page)  # It matches no hyphenated term.
    return _dblp(fetcher, DBLP_PATHS[kind], " ".join(words), page)


def _arxiv(fetcher: Fetcher, expression: str, page: int) -> Hits:
    service = Service("arXiv", fetcher.settings.arxiv_url, ARXIV_INTERVAL_S)
    params: Params = {"search_query": expression, "start": skipped(page), "max_results": PAGE_HITS}
    body = fetcher.get(service, "/api/query", {**params, "sortBy": "relevance"})
    try:
        feed = ElementTree.fromstring(body, forbid_dtd=True)
        hits = [_entry(each) for each in feed.iterfind("entry", NAMESPACES)]
        if hits and "/api/errors" in hits[0].url:
            raise DiscoveryFailed("failed", "arXiv refused the query. Ask otherwise.", hits[0].text or "")
        return Hits.counted(hits, page, int(_text(feed, "search:totalResults")))
    except (ParseError, DefusedXmlException, ValueError, LookupError) as error:
        raise undocumented(service.name) from error


def _entry(entry: Element) -> Hit:
    authors = _names(_text(each, "name") for each in entry.iterfind("author", NAMESPACES))
    title, url, summary, published = (_text(entry, name) for name in ("title", "id", "summary", "published"))
    return Hit(title, url, summary, {"authors": authors, "published": published[:10]})


def _text(element: Element, child: str) -> str:
    return " ".join(element.findtext(child, "", NAMESPACES).split())


class _Author(BaseModel):
    name: str | None = None


class _Paper(BaseModel):
    title: str | None = None
    url: str | None = None
    abstract: str | None = None
    authors: list[_Author] = []
    year: int | None = None
    venue: str | None = None
    citations: int | None = Field(default=None, alias="citationCount")

    def hit(self) -> Hit:
        facts = self.model_dump(include={"year", "venue", "citations"})
        authors = _names(each.name or "" for each in self.authors)
        return Hit(self.title or "", self.url or "", self.abstract, facts | {"authors": authors})


class _Papers(BaseModel):
    total: int
    data: list[_Paper] = []


def _scholar(fetcher: Fetcher, query: str, page: int) -> Hits:
    url, key_env = fetcher.settings.scholar_url, fetcher.settings.scholar_key_env
    service = Service("Semantic Scholar", url, SCHOLAR_INTERVAL_S, key_env, "x-api-key", "")
    params: Params = {"query": query, "offset": skipped(page), "limit": PAGE_HITS, "fields": SCHOLAR_FIELDS}
    found = parsed(_Papers, fetcher.get(service, "/graph/v1/paper/search", params), service.name)
    return Hits.counted([each.hit() for each in found.data], page, found.total)


class _Named(BaseModel):
    text: str


class _Record(BaseModel):
    """A publication, a person or a venue."""

    url: str
    title: str = ""
    author: str = ""
    venue: Several[str] = []
    authors: Several[_Named | str] = Field(default=[], validation_alias=AliasPath("authors", "author"))
    notes: Several[_Named | str] = Field(default=[], validation_alias=AliasPath("notes", "note"))
    year: str | None = None
    type: str | None = None
    doi: str | None = None
    acronym: str | None = None

    def hit(self) -> Hit:
        authors, notes, venue = (
            [html.unescape(each if isinstance(each, str) else each.text) for each in several]
            for several in (self.authors, self.notes, self.venue)
        )
        facts = self.model_dump(include={"year", "type", "doi", "acronym"})
        facts |= {"authors": _names(authors), "venue": ", ".join(venue)}
        return Hit(html.unescape(self.title or self.author) or ", ".join(venue), self.url, "; ".join(notes), facts)


class _DblpHit(BaseModel):
    info: _Record


class _Records(BaseModel):
    total: int = Field(validation_alias=AliasPath("result", "hits", "@total"))
    hits: Several[_DblpHit] = Field(default=[], validation_alias=AliasPath("result", "hits", "hit"))


def _dblp(fetcher: Fetcher, path: str, query: str, page: int) -> Hits:
    service = Service("DBLP", fetcher.settings.dblp_url, DBLP_INTERVAL_S)
    params: Params = {"q": query, "format": "json", "h": PAGE_HITS, "f": skipped(page), "c": 0}
    body = fetcher.get(service, f"/search/{path}/api", params)
    if body.lstrip()[:1] == b"<":
        raise DiscoveryFailed("failed", "DBLP answered with a bot challenge, which ADE does not pass. Search scholar.")
    found = parsed(_Records, body, service.name)
    return Hits.counted([each.info.hit() for each in found.hits], page, found.total)


def _names(authors: Iterable[str]) -> str:
    names = list(authors)
    return ", ".join(names[:SHOWN_AUTHORS]) + (" et al." if names[SHOWN_AUTHORS:] else "")
