"""What ADE reuses between Runs: where it lies, and the cache of small answers from models."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path
from pydantic import JsonValue


def cache_folder() -> Path:
    return Path(os.environ["ADE_CACHE"]) if os.environ.get("ADE_CACHE") else user_cache_path("ade")


class AnswerCache:
    """JSON values by key. It only ever saves money: a damaged file is a miss, and an unwritable one is ignored."""

    def __init__(self, name: str) -> None:
        self._path = cache_folder() / f"{name}.sqlite"

    def read(self, keys: Iterable[str]) -> dict[str, JsonValue]:
        found = {}
        with suppress(OSError, ValueError, sqlite3.Error), self._connection() as database:
            for key in keys:
                if row := database.execute("SELECT answer FROM answers WHERE key = ?", (key,)).fetchone():
                    found[key] = json.loads(row[0])
        return found

    def write(self, answers: Mapping[str, object]) -> None:
        rows = [(key, json.dumps(each)) for key, each in answers.items()]
        with suppress(OSError, sqlite3.Error), self._connection() as database:
            database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer TEXT) WITHOUT ROWID")
            yield database
