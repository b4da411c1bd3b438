"""A Run's one source of truth: an append-only, hash-chained event log in SQLite."""

import errno
import hashlib
import json
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

from pydantic import ValidationError

from ade.errors import AdeError, InputError
from ade.memory.files import Files, write_atomically
from ade.records.base import digest_of, digest_of_json
from ade.records.events import Event, event_class

FORMAT = 1
DATABASE = "run.db"
SEAL = "run.db.sha256"
SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, body TEXT NOT NULL,
    hash TEXT NOT NULL, UNIQUE (kind, key)
);
CREATE TRIGGER never_updated BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
CREATE TRIGGER never_deleted BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
"""
RESTORE = "Restore the file from a copy of the Run."

E = TypeVar("E", bound=Event)
T = TypeVar("T")
_Row = tuple[float, str, str, str]


@dataclass(frozen=True)
class Entry:
    """A row of the log. Most readers need few of a long Run's events, so each is parsed when first asked for."""

    seq: int
    time: float
    kind: str
    key: str
    body: str

    @cached_property
    def event(self) -> Event:
        try:
            return event_class(self.kind).model_validate_json(self.body)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(
                f"Event {self.seq} of this Run ({self.kind} {self.key}) has a field, {place}, that this ADE cannot "
                "read. Open the Run with the version of ADE that wrote it."
            ) from error

    def digest_of(self, field: str) -> str:
        """Of what was stored, so that a field which a later version adds to the record leaves the hash as it was."""
        return digest_of_json(json.loads(self.body)[field])


class Store:
    """The log as it was when opened, plus what this object has appended or caught up with since."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = Files(folder)
        self.log: list[Entry] = []
        self.lock = threading.RLock()
        """Held across a check and the append that depends on it."""
        self.listener: Callable[[Event], None] | None = None
        self._index: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._head = ""
        self._settled: dict[Hashable, object] = {}
        self._folded: dict[Hashable, tuple[int, object]] = {}

    @classmethod
    def create(cls, folder: Path, *first: Event | Entry) -> "Store":
        """The database gets its name only once it holds `first`, so a folder has a whole Run or none.

        Another log's entries keep their time and their bytes, so a copy of its beginning has the same hashes.
        """
        store = cls(folder)
        scratch = folder / f".partial-{DATABASE}"
        for stale in (scratch, folder / f"{scratch.name}-journal"):
            stale.unlink(missing_ok=True)
        with _connect(scratch) as database:
            database.executescript(SCHEMA)
        store._write(scratch, map(_row, first))
        scratch.rename(folder / DATABASE)
        return store

    @classmethod
    def open(cls, folder: Path) -> "Store":
        if not (folder / DATABASE).is_file():
            raise InputError(f"{folder} holds no Run: it has no {DATABASE}. Give the folder that `ade run` printed.")
        store = cls(folder)
        if not store.catch_up():
            raise AdeError(f"{folder / DATABASE} is damaged: no event can be read from it. {RESTORE}")
        store._check_seal()
        return store

    def catch_up(self) -> bool:
        """Reads what has been committed since this object last looked, and says whether there was anything."""
        path = self.folder / DATABASE
        with self.lock:
            with _connect(path) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version < 1:
                    raise AdeError(f"{path} is empty or damaged. {RESTORE}")
                if version != FORMAT:
                    raise InputError(f"{path} has format {version}, and this ADE reads format {FORMAT}. Upgrade ADE.")
                rows = database.execute("SELECT * FROM events WHERE seq > ? ORDER BY seq", (len(self.log),)).fetchall()
            for *columns, stored in rows:
                entry = Entry(*columns)
                if entry.seq != len(self.log) + 1 or stored != _chain(self._head, entry):
                    raise AdeError(
                        f"{path}: event {entry.seq} ({entry.kind} {entry.key}) was changed after it was stored, or "
                        f"one before it was removed. {RESTORE}"
                    )
                self._keep(entry, stored)
        return bool(rows)

    def append(self, event: E) -> E:
        self.append_all([event])
        return event

    def append_all(self, events: Sequence[Event]) -> None:
        """In one transaction."""
        with self.lock:
            for event in events:
                if self.has(type(event), event.key):
                    raise AdeError(f"{type(event).__name__} {event.key} is already stored, and is never rewritten.")
            self._write(self.folder / DATABASE, map(_row, events))
            for event in events:
                if self.listener:
                    self.listener(event)

    def has(self, kind: type[Event], key: str) -> bool:
        return key in self._index[kind.__name__]

    def get(self, kind: type[E], key: str) -> E | None:
        entry = self._index[kind.__name__].get(key)
        return cast("E", entry.event) if entry else None

    def need(self, kind: type[E], key: str) -> E:
        return cast("E", self.entry(kind, key).event)

    def entry(self, kind: type[Event], key: str) -> Entry:
        """Where in the log, and when."""
        return self._index[kind.__name__][key]

    def all(self, kind: type[E]) -> list[E]:
        return [cast("E", entry.event) for entry in self.entries(kind)]

    def keys(self, kind: type[Event]) -> list[str]:
        with self.lock:
            return list(self._index[kind.__name__])

    def count(self, kind: type[Event]) -> int:
        return len(self._index[kind.__name__])

    def entries(self, *kinds: type[Event]) -> list[Entry]:
        """In the order of the log."""
        with self.lock:
            found = [entry for kind in kinds for entry in self._index[kind.__name__].values()]
        return sorted(found, key=lambda entry: entry.seq) if len(kinds) > 1 else found

    def last(self, *kinds: type[E]) -> E | None:
        with self.lock:
            ends = [next(reversed(own.values())) for kind in kinds if (own := self._index[kind.__name__])]
        return cast("E", max(ends, key=lambda entry: entry.seq).event) if ends else None

    def settled(self, name: Hashable, derive: Callable[[], T]) -> T:
        """Remembers a value that no later event can change. None means "not yet", and is derived again."""
        if self._settled.get(name) is None:
            self._settled[name] = derive()
        return cast("T", self._settled[name])

    def fold(self, step: Callable[[T, Entry], T], empty: Callable[[], T]) -> T:
        """Reduces the log by `step`, a module's function, going on from where its last call stopped."""
        with self.lock:
            done, value = cast("tuple[int, T]", self._folded.get(step) or (0, empty()))
            for entry in self.log[done:]:
                value = step(value, entry)
            self._folded[step] = (len(self.log), value)
        return value

    def seal(self) -> None:
        """Notes the database's digest, for what the chain cannot show: a lost tail, or a byte between rows."""
        with self.lock:
            write_atomically(self.folder / SEAL, self._seal())

    def faults(self) -> Iterator[str]:
        """Damage to the database that opening it does not show."""
        path = self.folder / DATABASE
        with _connect(path) as database:
            (finding,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            if finding != "ok":
                yield f"{path} is damaged ({' '.join(finding.split())}). {RESTORE}"

    def _check_seal(self) -> None:
        path, sealed = self.folder / DATABASE, self._read_seal()
        # Read twice, because an owner that starts meanwhile removes the seal and then writes.
        if sealed is not None and sealed != self._seal().encode() and sealed == self._read_seal():
            raise AdeError(f"{path} does not match {SEAL}: one of them was changed after the Run stopped. {RESTORE}")

    def _seal(self) -> str:
        with (self.folder / DATABASE).open("rb") as file:
            return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {DATABASE}\n"

    def _read_seal(self) -> bytes | None:
        try:
            return (self.folder / SEAL).read_bytes()
        except FileNotFoundError:
            return None

    def _write(self, path: Path, rows: Iterable[_Row]) -> None:
        chained, head = [], self._head
        for seq, row in enumerate(rows, len(self.log) + 1):
            entry = Entry(seq, *row)
            chained.append((entry, head := _chain(head, entry)))
        (self.folder / SEAL).unlink(missing_ok=True)
        with _connect(path) as database, database:
            database.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", [(*astuple(entry), head) for entry, head in chained]
            )
        for entry, head in chained:
            self._keep(entry, head)

    def _keep(self, entry: Entry, head: str) -> None:
        self._index[entry.kind][entry.key] = entry
        self._head = head
        self.log.append(entry)


def _row(event: Event | Entry) -> _Row:
    if isinstance(event, Entry):
        return event.time, event.kind, event.key, event.body
    return time.time(), type(event).__name__, event.key, event.model_dump_json()


def _chain(head: str, entry: Entry) -> str:
    return digest_of(f"{head}\n{entry.time!r}\n{entry.kind}\n{entry.key}\n{entry.body}")


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    # The rollback journal, not WAL: a Run at rest is then one file, which copies and opens read-only anywhere.
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, "No space left on device", str(path)) from error
        raise AdeError(f"{path}: {error}. Check that the disk has room and that the file is a whole Run.") from error
