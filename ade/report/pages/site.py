"""A Run's pages by route, the pages that a citation opens, and `report.html`, which binds them into one file."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import unquote

from markupsafe import Markup

from ade.errors import AdeError
from ade.memory.history import History
from ade.records.evidence import Fields
from ade.records.ids import Key, RecordId
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE
from ade.report.pages.shell import document, pack, render
from ade.report.records import Records
from ade.report.sheets import evidence_sheet

MOST_ROWS = 100
MOST_CHARACTERS = 40_000


def record_page(records: Records, record_id: str, with_table: bool) -> Markup | None:
    fields = records.record(record_id)
    if fields is None:
        return None
    table = records.reference(RecordId(record_id).table)
    return render("record", id=record_id, fields=fields, table=table, with_table=with_table)


def table_page(records: Records, table_id: str, start: int, served: bool) -> Markup | None:
    table = records.reference(table_id)
    if not table:
        return None
    every = list(records.table(table_id).items())
    rows = dict(every[start : _end_of_page(every, start)])
    previous = 0
    while (end := _end_of_page(every, previous)) < min(start, len(every)):
        previous = end
    sheet = evidence_sheet(table_id, rows)
    if len(rows) < len(every):
        sheet = replace(sheet, name=f"{sheet.name}-records-{start + 1}-to-{start + len(rows)}-of-{len(every)}")
    return render(
        "table",
        table=table,
        rows=rows,
        start=start,
        previous=previous,
        served=served,
        sheet=sheet,
        numbers=sheet.numbers,
    )


def _end_of_page(every: Sequence[tuple[str, Fields]], start: int) -> int:
    end, characters = start, 0
    while end < min(start + MOST_ROWS, len(every)) and characters <= MOST_CHARACTERS:
        characters += len(json.dumps(every[end][1]))
        end += 1
    return end


WHOLE = 25
TABLE = re.compile(r"([^/]+/[^/]+)(?:/([0-9]{1,9}))?")


class Site(ABC):
    """The pages of one moment. A file has the best results whole and the rest in brief; a server has everything."""

    def __init__(self, history: History, summary: Summary, records: Records, served: bool) -> None:
        self._history, self._summary, self._records, self._served = history, summary, records, served

    @property
    def title(self) -> str:
        return f"{self._summary.task}, seed {self._summary.seed}"

    def page(self, route: str) -> Markup | None:
        kind, _, subject = route.partition("/")
        try:
            if kind == "record":
                return record_page(self._records, subject, Key(subject).subject in self._whole)
            if kind == "table" and (table := TABLE.fullmatch(subject)):
                return table_page(self._records, table[1], int(table[2] or 0), self._served)
            return self._page(kind, subject)
        except AdeError as error:
            if not self._served:  # The file that is there is better than one with holes.
                raise
            return render("unreadable", error=error)

    def revision(self, route: str) -> Hashable:
        """A page is the same for as long as this is."""
        kind, subject, *_ = [*route.split("/"), ""]
        if kind in ("record", "table"):
            return subject in self._whole
        return len(self._history.store.log), self._summary.state

    @abstractmethod
    def _page(self, kind: str, subject: str) -> Markup | None: ...

    @abstractmethod
    def _best_first(self) -> Sequence[str]: ...

    @cached_property
    def _whole(self) -> set[str]:
        return {BASE, BASELINE, self._summary.best or BASE, *self._best_first()[: None if self._served else WHOLE]}

    @property
    def _in_brief(self) -> int:
        return len(set(self._best_first()) - self._whole)


LINK = re.compile(r' href="#/([^"@]*)')


@dataclass(frozen=True)
class _Rendered:
    revision: Hashable
    html: Markup | None
    links: tuple[str, ...]


class PageBundler:
    """It remembers what it has rendered and packed, so that binding a Run again costs only what has changed."""

    def __init__(self) -> None:
        self._pages: dict[str, _Rendered] = {}
        self._packed: dict[str, tuple[object, Markup]] = {}

    def bind(self, site: Site) -> str:
        self._pages = self._crawl(site)
        bundles: dict[str, dict[str, Markup]] = {}
        for route, page in self._pages.items():
            if route and page.html:
                bundles.setdefault([*route.split("/"), ""][1], {})[route] = page.html
        for name, pages in bundles.items():
            if name not in self._packed or self._packed[name][0] != pages:
                self._packed[name] = pages, pack(json.dumps(pages, sort_keys=True))
        return document(site.title, self._pages[""].html or Markup(), {name: self._packed[name][1] for name in bundles})

    def _crawl(self, site: Site) -> dict[str, _Rendered]:
        """Depth first, so that a Trial's records are rendered while its tables are at hand."""
        reached: dict[str, _Rendered] = {}
        waiting, seen = [""], {""}
        while waiting:
            route = waiting.pop()
            page, revision = self._pages.get(route), site.revision(route)
            if not page or page.revision != revision:
                html = site.page(route)
                page = _Rendered(revision, html, tuple(dict.fromkeys(map(unquote, LINK.findall(html or "")))))
            reached[route] = page
            waiting += [each for each in reversed(page.links) if each not in seen]
            seen.update(page.links)
        return reached
