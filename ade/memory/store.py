"""A Run's one source of truth: an append-only, hash-chained event log in SQLite."""

import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from ade.errors import AdeError, InputError
from ade.memory.files import Files
from ade.records import events
from ade.records.base import digest_of
from ade.records.events import Event

FORMAT = 1
DATABASE = "run.db"
SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, body TEXT NOT NULL,
    hash TEXT NOT NULL, UNIQUE (kind, key)
);
CREATE TRIGGER never_updated BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
CREATE TRIGGER never_deleted BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
"""

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Entry:
    seq: int
    time: float
    event: Event


class Store:
    """The log as it was when opened, plus what this object has appended since."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = Files(folder)
        self.log: list[Entry] = []
        self.lock = threading.RLock()
        """Held across a check and the append that depends on it."""
        self.listener: Callable[[Event], None] | None = None
        self._index: dict[type[Event], dict[str, Event]] = defaultdict(dict)
        self._head = ""

    @classmethod
    def create(cls, folder: Path, first: Event) -> "Store":
        """The database gets its name only once it holds `first`, so a folder has a whole Run or none."""
        store = cls(folder)
        scratch = folder / f".partial-{DATABASE}"
        scratch.unlink(missing_ok=True)
        with _connect(scratch) as database:
            database.executescript(SCHEMA)
        store._write(scratch, first)
        scratch.rename(folder / DATABASE)
        return store

    @classmethod
    def open(cls, folder: Path) -> "Store":
        path = folder / DATABASE
        if not path.is_file():
            raise InputError(f"{folder} holds no Run: it has no {DATABASE}. Give the folder that `ade run` printed.")
        store = cls(folder)
        with _connect(path) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version != FORMAT:
                raise InputError(f"{path} has format {version}, and this ADE reads format {FORMAT}. Upgrade ADE.")
            rows = database.execute("SELECT seq, time, kind, key, body, hash FROM events ORDER BY seq").fetchall()
        for seq, moment, kind, key, body, stored in rows:
            if stored != _chain(store._head, moment, kind, key, body):
                raise AdeError(
                    f"{path}: event {seq} ({kind} {key}) was changed after it was stored, or one before it was "
                    "removed. Restore the file from a copy of the Run."
                )
            store._keep(Entry(seq, moment, getattr(events, kind).model_validate_json(body)), stored)
        return store

    def append(self, event: E) -> E:
        with self.lock:
            if self.get(type(event), event.key):
                raise AdeError(f"{type(event).__name__} {event.key} is already stored, and is never rewritten.")
            self._write(self.folder / DATABASE, event)
            if self.listener:
                self.listener(event)
        return event

    def get(self, kind: type[E], key: str) -> E | None:
        return cast("E | None", self._index[kind].get(key))

    def need(self, kind: type[E], key: str) -> E:
        return cast("E", self._index[kind][key])

    def all(self, kind: type[E]) -> list[E]:
        with self.lock:
            return cast("list[E]", list(self._index[kind].values()))

    def _write(self, path: Path, event: Event) -> None:
        row = (time.time(), type(event).__name__, event.key, event.model_dump_json())
        head, seq = _chain(self._head, *row), len(self.log) + 1
        with _connect(path) as database, database:
            database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", (seq, *row, head))
        self._keep(Entry(seq, row[0], event), head)

    def _keep(self, entry: Entry, head: str) -> None:
        self.log.append(entry)
        self._index[type(entry.event)][entry.event.key] = entry.event
        self._head = head


def _chain(head: str, moment: float, kind: str, key: str, body: str) -> str:
    return digest_of("\n".join((head, repr(moment), kind, key, body)))


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    # The rollback journal, not WAL: a Run at rest is then one file, which copies and opens read-only anywhere.
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            yield database
    except sqlite3.Error as error:
        raise AdeError(f"{path}: {error}. Check that the disk has room and that the file is a whole Run.") from error
