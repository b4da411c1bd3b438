"""The Runs under a folder, and their pages as they are now."""

import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from ade.errors import AdeError
from ade.memory.history import History
from ade.memory.store import DATABASE, Store
from ade.orchestrator.ownership import is_owned
from ade.records.summary import Summary
from ade.records.verdicts import Interval
from ade.report.kinds import kind_of
from ade.report.pages.index_page import Listed, gains_of, index_page
from ade.report.pages.shell import render
from ade.report.pages.site import Site
from ade.report.records import Records
from ade.report.summary import summarize
from ade.report.text import printable

DEPTH = 4
RUNS_HELD, PAGES_HELD, SUMMARIES_HELD = 4, 32, 1024


class Page(NamedTuple):
    title: str
    body: Markup


class _Moment(NamedTuple):
    """While this is the same, so is all that can be said of a Run."""

    folder: Path
    database: tuple[int, int, int]
    live: bool


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._known: dict[str, Path] = {}
        self._one_at_a_time = threading.Lock()
        self._site = lru_cache(RUNS_HELD)(_site)
        self._page = lru_cache(PAGES_HELD)(lambda moment, route: self._site(moment).page(route))
        self._summary = lru_cache(SUMMARIES_HELD)(_summary)

    def index(self) -> Page:
        with self._one_at_a_time:
            listed = [self._listed(name, folder) for name, folder in self._search().items()]
        name = self._folder.name
        return Page(f"Runs in {name}", index_page(name, listed))

    def page(self, name: str, route: str) -> Page | None:
        """A name is only ever looked up among those found by searching, so no request can name a path."""
        with self._one_at_a_time:
            folder = self._known.get(name) or self._search().get(name)
            try:
                body = self._page(_moment(folder), route) if folder else None
            except (AdeError, OSError) as error:
                body = render("unreadable", error=error)
        return Page(name, body) if body else None

    def _listed(self, name: str, folder: Path) -> Listed:
        try:
            moment = _moment(folder)
            return Listed(name, moment.database[2] / 1e9, *self._summary(moment))
        except (AdeError, OSError) as error:
            return Listed(name, 0.0, None, fault=str(error))

    def _search(self) -> dict[str, Path]:
        """It follows no link, and does not look inside a Run."""
        found = {}
        for path, folders, names in os.walk(self._folder):
            within = Path(path).relative_to(self._folder)
            if DATABASE in names:
                found[printable(within.as_posix() if within.parts else self._folder.name)] = Path(path)
            deeper = DATABASE not in names and len(within.parts) < DEPTH
            folders[:] = sorted(each for each in folders if deeper and not each.startswith("."))
        self._known = found
        return found


def _moment(folder: Path) -> _Moment:
    live, status = is_owned(folder), (folder / DATABASE).stat()
    return _Moment(folder, (status.st_ino, status.st_size, status.st_mtime_ns), live)


def _summary(moment: _Moment) -> tuple[Summary, dict[str, Interval]]:
    history = History(Store.open(moment.folder))
    summary = summarize(history, moment.live)
    return summary, gains_of(history, summary)


def _site(moment: _Moment) -> Site:
    history = History(Store.open(moment.folder))
    return kind_of(history).site(history, summarize(history, moment.live), Records(history), True)
