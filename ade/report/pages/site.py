"""A Run's pages by route. Its own is at the empty one, and any Run has `record/ID` and `table/ID[/START]`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property

from markupsafe import Markup

from ade.errors import AdeError
from ade.memory.history import History
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE
from ade.report.pages.record_pages import record_page, table_page
from ade.report.pages.shell import render
from ade.report.records import Records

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
                return record_page(self._records, subject, subject.partition("/")[0] in self._whole)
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
