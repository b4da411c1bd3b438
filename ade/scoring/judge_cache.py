"""Scores that a model has given, on disk, so that no other worker or later Run pays for them again."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from pydantic import JsonValue

from ade.caching import cache_folder
from ade.scoring.judge_prompt import Scores

FILE = "judge.sqlite"


class ScoreCache:
    """It only ever saves money: a damaged file is a miss, and one that cannot be written is ignored."""

    def __init__(self) -> None:
        self._path = cache_folder() / FILE

    def read(self, keys: Iterable[str]) -> dict[str, JsonValue]:
        found = {}
        with suppress(OSError, ValueError, sqlite3.Error), self._connection() as database:
            for key in keys:
                if row := database.execute("SELECT scores FROM judged WHERE key = ?", (key,)).fetchone():
                    found[key] = json.loads(row[0])
        return found

    def write(self, scores: Mapping[str, Scores]) -> None:
        rows = [(key, json.dumps(each)) for key, each in scores.items()]
        with suppress(OSError, sqlite3.Error), self._connection() as database:
            database.executemany("INSERT OR REPLACE INTO judged VALUES (?, ?)", rows)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS judged (key TEXT PRIMARY KEY, scores TEXT) WITHOUT ROWID")
            yield database
