"""Searching the web by SearXNG or Brave, and reading a page as text."""

import codecs
import html
import re

import html_text
from pydantic import BaseModel

from ade.research.discovery.fetching import (
    PAGE_HITS,
    DiscoveryFailed,
    Document,
    Fetched,
    Fetcher,
    Hit,
    Hits,
    Params,
    Service,
    parsed,
)

INTERVAL_S = 1.0
SEARXNG_COMMAND = re.compile(r"(?<!\S)[!:<]+")
"""At the start of a word, these pick an engine, a language or a timeout, or redirect to another site."""
HTML_TYPES = ("text/html", "application/xhtml+xml")
TEXT_TYPE = re.compile(r"text/.*|application/(.*\+)?(json|xml)")
META_CHARSET = re.compile(rb"<meta[^>]+charset=[\"']?([\w-]+)", re.IGNORECASE)
META_BYTES = 1024


class _Result(BaseModel):
    url: str | None = None
    title: str = ""
    content: str | None = None
    description: str = ""


class _Results(BaseModel):
    results: list[_Result]


class _Brave(BaseModel):
    web: _Results | None = None


def search_web(fetcher: Fetcher, query: str, page: int) -> Hits:
    if searxng := fetcher.settings.searxng_url:
        return _searxng(fetcher, Service("SearXNG", searxng, INTERVAL_S), query, page)
    return _brave(fetcher, query, page)


def read_page(fetcher: Fetcher, address: str) -> Document:
    fetched = fetcher.page(address)
    kind = fetched.headers.get("content-type", "text/html").partition(";")[0].strip().lower()
    if kind in HTML_TYPES:
        return Document(str(fetched.url), html_text.extract_text(_decoded(fetched)))
    if TEXT_TYPE.fullmatch(kind):
        return Document(str(fetched.url), _decoded(fetched))
    raise DiscoveryFailed("failed", "That is neither HTML nor text. For a paper, try https://arxiv.org/html/ID.")


def _searxng(fetcher: Fetcher, service: Service, query: str, page: int) -> Hits:
    params: Params = {"q": SEARXNG_COMMAND.sub("", query), "format": "json", "pageno": page}
    found = parsed(_Results, fetcher.get(service, "/search", params), service.name).results
    # The instance sets the length of its pages.
    return Hits([Hit(each.title, each.url, each.content) for each in found[: 3 * PAGE_HITS] if each.url], more=None)


def _brave(fetcher: Fetcher, query: str, page: int) -> Hits:
    settings, headers = fetcher.settings, {"Accept": "application/json"}
    key_env = settings.brave_key_env
    service = Service("Brave Search", settings.brave_url, INTERVAL_S, key_env, "X-Subscription-Token", "", headers)
    service.require_key()
    # Its offset counts pages.
    params: Params = {"q": query, "count": PAGE_HITS, "offset": page - 1, "text_decorations": "false"}
    web = parsed(_Brave, fetcher.get(service, "/res/v1/web/search", params), service.name).web
    found = web.results[:PAGE_HITS] if web else []
    hits = [Hit(html.unescape(each.title), each.url, html.unescape(each.description)) for each in found if each.url]
    return Hits(hits, more=None)


def _decoded(fetched: Fetched) -> str:
    if fetched.body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return fetched.body.decode("utf-16", errors="replace")
    meta = META_CHARSET.search(fetched.body[:META_BYTES])
    try:
        text = fetched.body.decode(fetched.charset or (meta[1].decode() if meta else "utf-8"), errors="replace")
    except (LookupError, ValueError):
        text = fetched.body.decode(errors="replace")
    # Some encodings can spell half a surrogate pair, which no record can hold.
    return text.encode(errors="replace").decode("utf-8-sig")
