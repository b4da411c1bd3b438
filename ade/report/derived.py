"""The files beside the store that people read. They are derived, and rewritten as the Run moves."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Self

from ade.memory.files import write_atomically
from ade.memory.history import History
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.summary import Summary
from ade.report import markdown
from ade.report.kinds import reports_of
from ade.report.layout import PAGE_FILE, PATCH_FILE, REPORT_FILE, SUMMARY_FILE, simpler_files, strategy_file
from ade.report.pages.site import PageBundler
from ade.report.records import Records
from ade.report.summary import seconds_left, summarize
from ade.report.trials.facts import revisions
from ade.report.trials.verdict import lead_notice

SHORTEST_REST_S = 1.0
REST_FACTOR = 20
"""After a rewrite the thread rests this many times the CPU time that it took, so a long Run pays a twentieth."""


class Derived:
    """Within `with`, a thread keeps the files close behind the store, and on leaving they are made true.

    It reads through a `Store` of its own, so it sees whole moments and never holds up the Run.
    """

    def __init__(self, folder: Path, standing: Callable[[Summary, float | None], None] | None = None) -> None:
        self._history = History(Store.open(folder))
        self._standing = standing
        self._bundler, self._records = PageBundler(), Records(self._history)
        self._written: dict[str, Hashable] = {}
        self._versions_written = 0
        self._events_written = 0
        self._writing = threading.Lock()
        self._noticed, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._follow, name="reports", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed.set()
        self._noticed.set()
        self._thread.join()
        # What stopped the Run, a full disk perhaps, matters more than that it also stops this.
        with suppress(*([Exception] if kind else [])):
            self.write()

    def notice(self) -> None:
        """The store has grown."""
        self._noticed.set()

    def write(self, live: bool = True) -> None:
        """Makes every file true now. `live` is whether a process is running the Run."""
        with self._writing:
            history = self._history
            history.store.catch_up()
            if self._events_written == len(history.store.log):
                return
            summary = summarize(history, live)
            if self._standing:
                self._standing(summary, seconds_left(history))
            self._put(SUMMARY_FILE, summary.model_dump_json(indent=2) + "\n")
            self._write_trials()
            for name, control in simpler_files(summary.confirmation).items():
                self._put(name, control.simpler or "")
            self._write_memories()
            self._put(REPORT_FILE, reports_of(history).report(history, summary))
            self._put(PAGE_FILE, self._bundler.bind(reports_of(history).site(history, summary, self._records, False)))
            self._events_written = len(history.store.log)

    def _follow(self) -> None:
        rest = SHORTEST_REST_S
        while not self._closed.wait(rest) and self._noticed.wait() and not self._closed.is_set():
            self._noticed.clear()
            began = time.thread_time()
            with suppress(Exception):  # The last write meets the same fault, and raises it.
                self.write()
            rest = max(SHORTEST_REST_S, REST_FACTOR * (time.thread_time() - began))

    def _write_trials(self) -> None:
        history, latest = self._history, revisions(self._history)
        for trial in reports_of(history).trials(history):
            revision = latest.get(trial), lead_notice(history, trial)
            if self._written.get(trial) != revision:
                if strategy := history.strategy(trial):
                    self._put(strategy_file(trial), strategy.source)
                if patch := history.patch(trial):
                    self._put(f"trials/{trial}/{PATCH_FILE}", patch)
                self._put(f"trials/{trial}/{REPORT_FILE}", markdown.trial_report(history, trial, self._records))
                self._written[trial] = revision

    def _write_memories(self) -> None:
        history = self._history
        for published in history.store.all(ev.RunMemoryPublished)[self._versions_written :]:
            self._put(f"memory/run-v{published.version}.md", markdown.run_memory(history, published.version))
            if update := history.store.get(ev.PlanMemoryPublished, published.key):
                text = markdown.plan_memory(history, update.plan, update.version)
                self._put(f"memory/{update.plan}-v{update.version}.md", text)
            self._versions_written += 1

    def _put(self, name: str, text: str) -> None:
        path, content = self._history.store.folder / name, text.encode()
        if not path.is_file() or path.read_bytes() != content:
            write_atomically(path, content)


def write_everything(history: History, live: bool = True) -> None:
    Derived(history.store.folder).write(live)
