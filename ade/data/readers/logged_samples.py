"""Per-problem results that another program has logged, such as lm-evaluation-harness's `--log_samples`."""

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ade.data.readers.dataset import Reading
from ade.data.readers.rows import Row, is_blank, name_key
from ade.data.readers.table import Table
from ade.errors import InputError

IDS = ("doc_hash", "doc_id", "problem_id", "task_id", "id")
"""The first that a file has. A hash of the problem also matches it where two logs number their problems otherwise."""
SCORES = ("score", "correct", "is_correct", "passed", "acc", "exact_match")
HARNESS_FILE = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT[\d.-]+\.jsonl")
ONE_SET = "samples"
Scores = dict[str, float]
"""By problem, from 0 to 1."""


class Logged(NamedTuple):
    scores: Scores
    measure: str | None
    """The harness's metric and filter. Any other file calls its one score what it likes."""


def harness_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("samples_*.jsonl") if HARNESS_FILE.fullmatch(path.name))


def read_logged(source: str, metric: str | None, chosen_filter: str | None, reading: Reading) -> dict[str, Logged]:
    """By set: one for a file, and one for each task in a folder of the harness's."""
    if not Path(source).is_dir():
        return {ONE_SET: _scores(source, metric, chosen_filter, reading)}
    files: dict[str, Path] = {}
    for path in harness_files(Path(source)):
        if (first := files.setdefault(HARNESS_FILE.sub(r"\1", path.name), path)) != path:
            raise InputError(f"{first} and {path} are of the same task. Give one of them, or a folder with one.")
    return {task: _scores(str(path), metric, chosen_filter, reading) for task, path in files.items()}


def _scores(source: str, metric: str | None, chosen_filter: str | None, reading: Reading) -> Logged:
    table = Table(source, set(map(name_key, (*IDS, *SCORES, metric or "id"))), reading)
    columns = {name_key(name): name for name, filled in table.names.items() if filled}
    if not (ids := [columns[key] for key in map(name_key, IDS) if key in columns]):
        raise InputError(f"{source} does not say which problem a row is of. Name that column `id`.")
    scored = _score_column(source, table, columns, metric)
    filters = list(dict.fromkeys(str(row.cells.get("filter")) for row in table.rows)) if "filter" in table.names else []
    if (filters[1:] or (filters and chosen_filter)) and chosen_filter not in filters:
        what = f"has no filter {chosen_filter}" if chosen_filter else "scores each problem under several filters"
        raise InputError(f"{source} {what}. Give --filter {' or '.join(filters)}.")

    def record(row: Row, _: str) -> tuple[str, float] | None:
        if filters[1:] and str(row.cells.get("filter")) != chosen_filter:
            return None
        return row.required_text(ids[0], table.notes).strip(), _score(row, scored)

    samples: dict[str, list[float]] = {}
    for problem, score in table.read({}, record).rows:
        samples.setdefault(problem, []).append(score)
    measure = f"{scored} under the filter {chosen_filter or filters[0]}" if filters else None
    is_named = "metrics" in table.names or name_key(scored) in map(name_key, ("acc", "exact_match"))
    means = {problem: fmean(scores) for problem, scores in samples.items()}
    return Logged(means, measure or (scored if is_named else None))


def _score_column(source: str, table: Table, columns: dict[str, str], metric: str | None) -> str:
    listed = table.rows[0].cells.get("metrics")
    usual: Iterable[str] = map(str, listed) if isinstance(listed, list) else SCORES
    found = [columns[key] for key in map(name_key, [metric] if metric else usual) if key in columns]
    if len(found) != 1:
        what = f"several scores: {', '.join(found)}" if found else f"no column {metric or 'of scores'}"
        choices = " or ".join(found) or f"NAME, of: {', '.join(list(columns.values())[:20])}"
        raise InputError(f"{source} has {what}. Give --metric {choices}.")
    return found[0]


def _score(row: Row, column: str) -> float:
    cell = row.cells.get(column)
    text = "" if is_blank(cell) else str(cell).strip().lower()
    try:
        score = float({"true": "1", "false": "0"}.get(text, text.replace(",", ".") if row.decimal_commas else text))
    except ValueError:
        score = -1
    if not 0 <= score <= 1:
        raise row.error(f"the score is {text[:40] or 'missing'}. Give true, false or a number from 0 to 1.", column)
    return score
