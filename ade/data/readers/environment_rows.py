"""The rows of an environment that gives its own reward. `reset` gets each whole, so none needs an answer or a text."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress

from pydantic import JsonValue

from ade.data.readers import problems
from ade.data.readers.columns import Columns, known_names
from ade.data.readers.conversations import holds_conversation, read_turns
from ade.data.readers.dataset import Dataset, Reading
from ade.data.readers.rows import Row, name_key, plain_value
from ade.data.readers.table import Table
from ade.errors import InputError
from ade.records.problems import Problem

ALIASES = {**problems.ALIASES, "text": [["prompt"]]}
"""As in TRL, only a `prompt` is shown to the model. Any other column may be a secret of the environment's."""


def read_environment_rows(source: str, columns: Mapping[str, str], reading: Reading) -> Dataset[Problem]:
    table = Table(source, known_names(problems.ALIASES, columns), reading)
    found = Columns(table, ALIASES, columns)
    for field in ("text", "id", "subject", "level"):
        found.choose(field)
    chosen, notes = found.chosen, table.notes

    def problem(row: Row, row_id: str) -> Problem:
        text = problems.question_and_reply(row, chosen, notes)[0] if "text" in chosen else ""
        return Problem(
            id=row_id,
            text=text,
            answer="",
            subject=row.text(chosen.get("subject"), notes),
            level=problems.level(row, chosen.get("level"), notes),
            columns=_whole(row),
        )

    return table.read(chosen, problem)


def whole_rows(source: str, asked: Set[str], reading: Reading) -> dict[str, dict[str, JsonValue]]:
    """By place. Another grader's reader keeps only some columns, and `reset` must get them all.

    A column such as `Task ID` takes the spelling that the environment `asked` for, or `reset` would use its default.
    """
    table = Table(source, known_names(problems.ALIASES, {}), reading)
    wanted = {name_key(name): name for name in sorted(asked - set(table.names)) if name.isidentifier()}
    spelled = {name: wanted.get(name_key(name), name) for name in table.names if name not in asked}
    return {row.place: {spelled.get(name, name): value for name, value in _whole(row).items()} for row in table.rows}


def shared_system(sources: Sequence[str], columns: Mapping[str, str], reading: Reading) -> str | None:
    """The system turn that all prompts begin with. A Run has one, so prompts that differ in it are refused."""
    firsts: dict[str | None, str] = {}
    for source in sources:
        table = Table(source, known_names(problems.ALIASES, columns), reading)
        for system, place in _system_turns(table, columns):
            firsts.setdefault(system, f"{source}, {place}")
    if len(firsts) > 1:
        one, other, *_ = firsts.values()
        raise InputError(
            f"{other} has another system turn than {one}, and a Run has one system prompt. Move what differs into "
            "the user's turn, or set prompt.system to replace them all."
        )
    return next(iter(firsts), None)


def _system_turns(table: Table, columns: Mapping[str, str]) -> Iterator[tuple[str | None, str]]:
    """With each row's place. A missing column or a bad row is left for the reader of problems to name or skip."""
    try:
        column = Columns(table, ALIASES, {"text": columns["text"]} if "text" in columns else {}).choose("text")
    except InputError:
        return
    for row in table.rows:
        with suppress(InputError):
            if column and holds_conversation(row, column):
                first = read_turns(row, column, table.notes)[0]
                yield first.text if first.role == "system" else None, row.place


def _whole(row: Row) -> dict[str, JsonValue]:
    return {name: plain_value(value) for name, value in row.record.items()}
