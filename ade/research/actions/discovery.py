"""Reaching outside the Run. Nothing that comes back is shown before it has been screened."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import JsonValue
from pydantic_core import from_json, to_json

from ade.records.research import discovery as actions
from ade.records.research import events as rev
from ade.research.actions.call import Blocked, Call, perform
from ade.research.discovery import github, papers, web
from ade.research.discovery.fetching import DiscoveryFailed, Document, Fetcher, Hits, Pace
from ade.research.discovery.hub import Hub, Split
from ade.research.screening import PAGE_PASSAGES, page_without_items, passages_of, without_items
from ade.roles.prompting.excerpts import clip, clip_strings, compact

PACE = Pace()
"""A service limits this machine or its key, so all the Runs of a process keep one pace."""
HIT_CHARACTERS = 800
CELL_CHARACTERS = 1500
SHOWN_COLUMNS = 40
PAGE_LINES = 100
NAME_BYTES = 200

Result = dict[str, JsonValue]


@perform.register
def _search_datasets(action: actions.SearchDatasets, call: Call) -> object:
    with _outside(call) as fetcher:
        return _hits(call, Hub(fetcher).search(action.query, action.page))


@perform.register
def _inspect_dataset(action: actions.InspectDataset, call: Call) -> object:
    with _outside(call) as fetcher:
        hub = Hub(fetcher)
        if action.kind == "card":
            return _text(call, hub.card(action.dataset, action.revision), action.page)
        if action.kind == "splits":
            return _lines(call, "splits", [each.model_dump() for each in hub.splits(action.dataset)], action.page)
        listing = hub.listing(action.dataset, action.revision)
        files: list[JsonValue] = [{"file": each.name, "bytes": each.size} for each in listing.siblings]
        tags = without_items(call.context, listing.tags[:PAGE_LINES])
        facts: Result = {
            "commit": listing.sha,
            "gated": bool(listing.gated),
            "tags": clip_strings(tags, HIT_CHARACTERS),
        }
        return facts | _lines(call, "files", files, action.page)


@perform.register
def _sample_dataset(action: actions.SampleDataset, call: Call) -> object:
    with _outside(call) as fetcher:
        split = Split(config=action.config, split=action.split)
        sample = Hub(fetcher).sample(action.dataset, split, action.start, action.count)
        rows = [_plain(each.row) for each in sample.rows[: action.count]]
        kept = without_items(call.context, rows)
        return {"rows": [*map(_short_row, kept)], "total": sample.num_rows_total, "withheld": len(rows) - len(kept)}


@perform.register
def _download_dataset(action: actions.DownloadDataset, call: Call) -> object:
    _require_download_left(call)
    with _outside(call) as fetcher:
        download = Hub(fetcher).download(action.dataset, action.revision, action.file)
        blob = call.store.files.put(download.content)
    _require_download_left(call)
    name = f"{action.dataset}/{action.file}".encode()[-NAME_BYTES:].decode(errors="ignore")
    key = call.next_key(rev.FileWritten)
    call.effects.append(
        rev.FileWritten(key=key, worker=call.actor, file=name, blob=blob, downloaded_from=download.origin)
    )
    return {"file": name, "origin": download.origin, "bytes": len(download.content), "sha256": blob}


@perform.register
def _search_web(action: actions.SearchWeb, call: Call) -> object:
    with _outside(call) as fetcher:
        return _hits(call, web.search_web(fetcher, action.query, action.page))


@perform.register
def _read_page(action: actions.ReadPage, call: Call) -> object:
    with _outside(call) as fetcher:
        return _text(call, web.read_page(fetcher, action.url), action.page)


@perform.register
def _search_github(action: actions.SearchGithub, call: Call) -> object:
    with _outside(call) as fetcher:
        return _hits(call, github.search_github(fetcher, action.kind, action.query, action.page))


@perform.register
def _read_readme(action: actions.ReadReadme, call: Call) -> object:
    with _outside(call) as fetcher:
        return _text(call, github.read_readme(fetcher, action.repository), action.page)


@perform.register
def _search_papers(action: actions.SearchPapers, call: Call) -> object:
    with _outside(call) as fetcher:
        return _hits(call, papers.search_papers(fetcher, action.kind, action.query, action.page))


@contextmanager
def _outside(call: Call) -> Iterator[Fetcher]:
    call.require_open()
    fetcher = Fetcher(call.research.settings.discovery, PACE, call.context.stop_if_halted)
    with call.unlocked():
        try:
            yield fetcher
        except DiscoveryFailed as error:
            said = f" It said: {clip(call.context.screened(error.said), HIT_CHARACTERS)}" if error.said else ""
            raise Blocked(error.kind, f"{error}{said}", error.category) from error


def _require_download_left(call: Call) -> None:
    # A forked Worker's copies have the origins of its parent's files.
    origins = {each.downloaded_from for each in call.store.all(rev.FileWritten)} - {None}
    if len(origins) >= (most := call.research.settings.discovery.downloads):
        raise Blocked("over_quota", f"This Run allows {most} downloads, and none is left. Use the pool.")


def _hits(call: Call, found: Hits) -> Result:
    rows: list[JsonValue] = []
    for hit in found.hits:
        fields = {"title": hit.title, "url": hit.url, "text": hit.text, **hit.facts}
        rows.append({name: value for name, value in fields.items() if value not in (None, "")})
    kept = without_items(call.context, rows)
    hits = clip_strings(kept, HIT_CHARACTERS)
    return {"hits": hits, "total": found.total, "more": found.more, "withheld": len(rows) - len(kept)}


def _text(call: Call, document: Document, page: int) -> Result:
    passages = passages_of(document.text)
    pages = _pages(len(passages), PAGE_PASSAGES, page)
    shown = page_without_items(call.context, passages, page)
    source = clip(call.context.screened(document.source), HIT_CHARACTERS)
    return {"source": source, "text": shown.text, "pages": pages, "withheld": shown.withheld}


def _lines(call: Call, name: str, lines: Sequence[JsonValue], page: int) -> Result:
    pages, asked = _pages(len(lines), PAGE_LINES, page), lines[(page - 1) * PAGE_LINES : page * PAGE_LINES]
    kept = without_items(call.context, asked)
    return {name: clip_strings(kept, HIT_CHARACTERS), "pages": pages, "withheld": len(asked) - len(kept)}


def _pages(count: int, each: int, asked: int) -> int:
    if asked > (pages := max(math.ceil(count / each), 1)):
        raise Blocked("not_found", f"The last page is {pages}.")
    return pages


def _plain(row: Result) -> JsonValue:
    """A table may hold NaN, which a record may not."""
    plain: JsonValue = from_json(to_json(row, inf_nan_mode="null"))
    return plain


def _short_row(row: JsonValue) -> JsonValue:
    assert isinstance(row, dict)
    short: Result = {}
    for name, cell in list(row.items())[:SHOWN_COLUMNS]:
        text = cell if isinstance(cell, str) else compact(cell)
        short[clip(name, HIT_CHARACTERS)] = cell if len(text) <= CELL_CHARACTERS else clip(text, CELL_CHARACTERS)
    return short
