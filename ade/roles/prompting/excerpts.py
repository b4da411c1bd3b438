"""What a prompt shows of the things that grow with a Run: compactly, within a size, and marked as data."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import JsonValue

from ade.records.evidence import Fields
from ade.records.memory import KeptLesson, RunMemory
from ade.records.problems import Metric
from ade.records.views import AuditEntry, Dossier, PlanEntry, Ranked
from ade.roles.prompting.tables import ViewTables

MARKER = "quoted"
MARKER_OPENING = re.compile(rf"<(?=[\s/]*{MARKER})", re.IGNORECASE)
NOTICE_CHARACTERS = 30
"""Cutting less than the notice of the cut would make a text longer."""


def quoted(text: str, source: str) -> str:
    """Between markers that nothing in the text can close or imitate."""
    inert = MARKER_OPENING.sub("&lt;", text.strip("\n")).encode(errors="backslashreplace").decode()
    return f'<{MARKER} source="{source}">\n{inert}\n</{MARKER}>\n'


def compact(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def clip(text: str, most: int) -> str:
    """Keeps both ends, since a response's answer is at its end."""
    if len(text) <= most + NOTICE_CHARACTERS:
        return text
    tail = most // 4
    return f"{text[: most - tail]} [{len(text) - most} characters left out] {text[len(text) - tail :]}"


def clip_strings(value: JsonValue, most: int) -> JsonValue:
    if isinstance(value, str):
        return clip(value, most)
    if isinstance(value, list):
        return [clip_strings(each, most) for each in value]
    if isinstance(value, dict):
        return {name: clip_strings(each, most) for name, each in value.items()}
    return value


def rows(records: Mapping[str, Fields]) -> str:
    """A line for each record. Field names are written once where all the records share them."""
    layouts = {tuple(fields) for fields in records.values()}
    if len(layouts) != 1 or len(records) == 1:
        return "\n".join(f"{record} {compact(fields)}" for record, fields in records.items())
    lines = [["id", *layouts.pop()], *([record, *map(compact, fields.values())] for record, fields in records.items())]
    return "\n".join(" | ".join(line) for line in lines)


KEPT_FIRST = ("dead_end", "works", "bounded", "caution", "open", "observation")
LESSON_FRAME_CHARACTERS = 32
TOP, RECENT, MENTIONED, RANKED, AUDITS = 2, 2, 6, 6, 2
SAMPLE_CHARACTERS = 2600
SAMPLE_STRING_CHARACTERS = 500
MOST_SAMPLED = 48
RANKED_TABLES = ("/confusions",)
LABELLED_STRING_CHARACTERS = 16_000

T = TypeVar("T")


@dataclass(frozen=True)
class Room:
    """`share` falls below 1 after a context overflow. `sample_share` rises for a model that has no tools."""

    characters_per_token: float = 3.0
    share: float = 1.0
    sample_share: float = 1.0


class Excerpts:
    """The templates call these as `show.NAME(...)`."""

    def __init__(self, view_tables: ViewTables, memory_tokens: int, room: Room) -> None:
        self._view_tables = view_tables
        self._memory_characters = memory_tokens * room.characters_per_token * room.share
        self._room = room

    def lessons(self, memory: RunMemory) -> list[KeptLesson]:
        """Those that fit the budget, in their own order: dead ends before all others, and within a kind the newest."""
        kept, left = set(), self._memory_characters
        newest_first = memory.lessons[::-1]
        for lesson in sorted(newest_first, key=lambda lesson: KEPT_FIRST.index(lesson.kind)):
            left -= len(", ".join((lesson.text, *lesson.trials, *map(str, lesson.effects)))) + LESSON_FRAME_CHARACTERS
            if left < 0:
                break
            kept.add(lesson.id)
        return [lesson for lesson in memory.lessons if lesson.id in kept]

    def ranking(self, ranking: Sequence[Ranked]) -> list[tuple[int, Ranked]]:
        return list(enumerate(ranking[: self._most(RANKED)], start=1))

    def plans(self, catalog: Sequence[PlanEntry], ranking: Sequence[Ranked]) -> tuple[list[PlanEntry], list[PlanEntry]]:
        """The top and the most recent finished Plans, to show at length, and some more to mention."""
        finished = [entry for entry in catalog if entry.finished]
        by_trial = {trial.outcome.trial: entry for entry in finished for trial in entry.trials}
        return self._top_and_recent(finished, [by_trial[each.trial] for each in ranking if each.trial in by_trial])

    def dossiers(self, scope: Sequence[Dossier], order: tuple[Metric, Metric]) -> tuple[list[Dossier], list[Dossier]]:
        scores = {each.trial: each.outcome.score.rank(order) for each in scope if each.outcome.score}
        scored = [each for each in scope if each.trial in scores]
        return self._top_and_recent(scope, sorted(scored, key=lambda each: scores[each.trial], reverse=True))

    def audits(self, audits: Sequence[AuditEntry], ranking: Sequence[Ranked]) -> list[AuditEntry]:
        """The leader's and the latest."""
        of_leader = [audit for audit in audits if ranking and ranking[0].trial in audit.scope]
        return _among(audits, _distinct([*audits[-1:], *of_leader[-1:], *reversed(audits)])[: self._most(AUDITS)])

    def sample(self, table_id: str, share: float = 1.0) -> str:
        """A small table whole, and of a large one as many evenly spaced records as fit, or a ranking's first."""
        records = self._view_tables.table(table_id)
        room = round(SAMPLE_CHARACTERS * share * self._room.share * self._room.sample_share)
        longest = round(SAMPLE_STRING_CHARACTERS * self._room.sample_share)
        ids = list(records)
        for count in range(min(len(ids), MOST_SAMPLED), 0, -1):
            chosen = [ids[round(place * (len(ids) - 1) / max(count - 1, 1))] for place in range(count)]
            chosen = ids[:count] if table_id.endswith(RANKED_TABLES) else chosen
            text = rows({record: _clipped(records[record], longest) for record in chosen})
            if len(text) <= room or count == 1:
                return f"{table_id}: {count} of {len(ids)} records\n{clip(text, room)}"
        return f"{table_id}: no records"

    def record(self, fields: Fields) -> str:
        """For labelling: whole, unless a text in it is very long or the context has overflowed."""
        return compact(_clipped(fields, round(LABELLED_STRING_CHARACTERS * self._room.share**2)))

    def text(self, text: str, most: int) -> str:
        return clip(text, self._most(most))

    def _top_and_recent(self, items: Sequence[T], best_first: Sequence[T]) -> tuple[list[T], list[T]]:
        top = _distinct(best_first)[: self._most(TOP)]
        others = [item for item in reversed(items) if not _among([item], top)]
        recent, older = others[: self._most(RECENT)], others[self._most(RECENT) :]
        return _among(items, [*top, *recent]), _among(items, older[: self._most(MENTIONED)])

    def _most(self, count: int) -> int:
        return math.ceil(count * self._room.share)


def _clipped(fields: Fields, most: int) -> Fields:
    return {name: clip_strings(value, most) for name, value in fields.items()}


def _distinct(items: Iterable[T]) -> list[T]:
    return list({id(item): item for item in items}.values())


def _among(items: Sequence[T], chosen: Sequence[T]) -> list[T]:
    """The chosen, in the order of `items`."""
    return [item for item in items if any(item is each for each in chosen)]
