"""The typed contents of a Run's blobs: problem sets, evidence tables and requests to models."""

import json
from collections.abc import Iterable, Sequence

from pydantic import TypeAdapter, ValidationError

from ade.memory.files import Files
from ade.records.events import Evaluation, ModelCalled, ProblemSetRef, RowsMeasured
from ade.records.evidence import Fields, Table, TableRef
from ade.records.ids import RecordId
from ade.records.llm import Exchange
from ade.records.problems import Metric, Problem, RowFeatures, Trajectory


def load_exchanges(files: Files, call: ModelCalled) -> list[Exchange]:
    exchanges = []
    for line in files.get(call.exchanges).splitlines():
        try:
            exchanges.append(Exchange.model_validate_json(line))
        except ValidationError as error:
            if error.errors()[0]["type"] != "json_invalid":  # A job that was killed may have left half a line.
                raise
    return exchanges


PROBLEMS = TypeAdapter(tuple[Problem, ...])
TRAJECTORIES = TypeAdapter(tuple[Trajectory, ...])
FEATURES = TypeAdapter(dict[str, RowFeatures])


def store_problems(files: Files, name: str, problems: Sequence[Problem]) -> ProblemSetRef:
    return ProblemSetRef(name=name, count=len(problems), blob=files.put(PROBLEMS.dump_json(tuple(problems))))


def load_problems(files: Files, problem_set: ProblemSetRef) -> tuple[Problem, ...]:
    return PROBLEMS.validate_json(files.get(problem_set.blob))


def store_trajectories(files: Files, trajectories: Sequence[Trajectory]) -> ProblemSetRef | None:
    if not trajectories:
        return None
    blob = files.put(TRAJECTORIES.dump_json(tuple(trajectories)))
    return ProblemSetRef(name="trajectories", count=len(trajectories), blob=blob)


def load_trajectories(files: Files, pool: ProblemSetRef | None) -> tuple[Trajectory, ...]:
    return TRAJECTORIES.validate_json(files.get(pool.blob)) if pool else ()


def points(files: Files, evaluation: Evaluation, metric: Metric) -> list[float]:
    """Each problem's score, from 0 to 100."""
    if metric == "average":
        return [100 * (total / evaluation.samples) for total in json.loads(files.get(evaluation.correct))]
    return [100.0 * min(count, 1) for count in json.loads(files.get(evaluation.passed or evaluation.correct))]


def store_features(files: Files, features: dict[str, RowFeatures]) -> str:
    return files.put(FEATURES.dump_json(features))


def load_features(files: Files, measured: RowsMeasured | None) -> dict[str, RowFeatures]:
    return FEATURES.validate_json(files.get(measured.blob)) if measured else {}


def store_table(files: Files, trial: str, table: Table) -> TableRef:
    return TableRef(
        trial=trial,
        name=table.name,
        description=table.description,
        count=len(table.records),
        fields=tuple(dict.fromkeys(field for fields in table.records.values() for field in fields)),
        review_share=table.review_share,
        compares=table.compares,
        blob=files.put(json.dumps(table.records, allow_nan=False)),
    )


class Evidence:
    """Reads the given tables and nothing else."""

    def __init__(self, tables: Iterable[TableRef], files: Files) -> None:
        self._tables = {table.id: table for table in tables}
        self._files = files
        self._loaded: dict[str, dict[str, Fields]] = {}

    def table(self, table_id: str) -> dict[str, Fields]:
        """The table's records by id; none if the table is not one of those given."""
        if table_id in self._tables and table_id not in self._loaded:
            records = json.loads(self._files.get(self._tables[table_id].blob))
            self._loaded[table_id] = {f"{table_id}/{key}": fields for key, fields in records.items()}
        return self._loaded.get(table_id, {})

    def record(self, record_id: str) -> Fields | None:
        return self.table(RecordId(record_id).table).get(record_id)
