"""Trajectories from a file: OpenAI messages, ShareGPT, Alpaca, or a question and a response in two columns."""

from collections.abc import Mapping
from os import PathLike, fspath

from ade.data.overlap.repeats import normal_form
from ade.data.readers.columns import Aliases, Columns, known_names
from ade.data.readers.conversations import CONVERSATION_NAMES, holds_conversation, read_history, read_turns, trimmed
from ade.data.readers.dataset import Dataset, Notes, Reading
from ade.data.readers.marks import REASONING_NAMES, choose_mark, is_left_out, with_reasoning
from ade.data.readers.rows import Row, name_key
from ade.data.readers.table import Table
from ade.errors import InputError
from ade.records.base import digest_of
from ade.records.problems import Trajectory, Turn

ALIASES: Aliases = {
    "id": [["trajectory_id"], ["id"], ["unique_id"], ["uid", "uuid"]],
    "problem_id": [["problem_id", "question_id", "prompt_id", "task_id"]],
    "conversation": [CONVERSATION_NAMES],
    "system": [["system", "system_prompt"]],
    "prompt": [["question", "problem"], ["prompt", "instruction", "query"], ["user", "human"], ["input"]],
    "input": [["input", "context"]],
    "history": [["history"]],
    "response": [["response", "output", "completion", "assistant"], ["solution"], ["answer"]],
    "reasoning": [REASONING_NAMES],
    "learn": [],
    "domain": [["domain"], ["subject"], ["category"]],
    "difficulty": [["difficulty"], ["level"]],
}
PLAIN_FIELDS = {"prompt", "input", "history", "response"}
PROBLEM_ID_CHARACTERS = 16


def read_trajectories(
    source: str | PathLike[str],
    columns: Mapping[str, str] = {},
    *,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> Dataset[Trajectory]:
    """`columns` maps any of the fields in `ALIASES` to a column of the file; the rest are found by name."""
    return trajectories_in(fspath(source), columns, Reading(encoding, skip_bad_rows))


def trajectories_in(source: str, columns: Mapping[str, str], reading: Reading) -> Dataset[Trajectory]:
    table = Table(source, known_names(ALIASES, columns), reading)
    chosen = _choose_columns(Columns(table, ALIASES, columns), table)
    return table.read(chosen, lambda row, row_id: _trajectory(row, row_id, chosen, table.notes))


def problem_id_of(prompt: str) -> str:
    return digest_of(normal_form(prompt))[:PROBLEM_ID_CHARACTERS]


def _choose_columns(columns: Columns, table: Table) -> dict[str, str]:
    plain = sorted(columns.chosen.keys() & PLAIN_FIELDS)
    if plain and "conversation" in columns.chosen:
        raise InputError(f"The fields 'conversation' and '{plain[0]}' belong to different layouts. Map only one.")
    if plain or columns.choose("conversation") is None:
        prompt = columns.choose("prompt")
        if prompt is None:
            raise columns.missing("prompt" if plain or columns.choose("response") else "conversation")
        if columns.choose("response") is None:
            raise columns.missing("response")
        if name_key(prompt) == "instruction":
            columns.choose("input")
        columns.choose("history")
        columns.complete("prompt")
    for field in ("system", "id", "problem_id", "domain", "difficulty", "reasoning"):
        columns.choose(field)
    choose_mark(columns, table.rows, with_label=True)
    columns.note_unused()
    return columns.chosen


def _trajectory(row: Row, row_id: str, chosen: Mapping[str, str], notes: Notes) -> Trajectory | None:
    if is_left_out(row, chosen, notes):
        return None
    if "conversation" in chosen:
        turns = read_turns(row, chosen["conversation"], notes, episode=True)
    else:
        turns = _plain_turns(row, chosen, notes)
    if turns[-1].role not in ("assistant", "tool"):
        message = "the conversation does not end with the assistant's turn. Add that turn, or remove the last one."
        raise row.error(message, chosen.get("conversation") or chosen["response"])
    if reasoning := row.text(chosen.get("reasoning"), notes):
        notes.add("Put each reply's reasoning before it, in <think> tags")
        turns[-1] = turns[-1].model_copy(update={"text": with_reasoning(reasoning, turns[-1].text)})
    if not all(turn.learned for turn in turns):
        notes.add("Replies that are marked as not to be learned carry no loss", row.place)
    while turns and not (turns[-1].role == "assistant" and turns[-1].learned):
        turns.pop()
    if not turns:
        notes.add("Left out conversations with no reply to learn", row.place)
        return None
    if system := row.text(chosen.get("system"), notes):
        if turns[0].role != "system":
            turns.insert(0, Turn(role="system", text=system))
        elif turns[0].text.strip() != system:
            raise row.error("the conversation has another system turn of its own. Keep one.", chosen["system"])
    if "problem_id" in chosen:
        problem_id = row.required_text(chosen["problem_id"], notes)
    else:
        problem_id = problem_id_of(next(turn.text for turn in turns if turn.role == "user"))
    return Trajectory(
        id=row_id,
        problem_id=problem_id,
        turns=tuple(turns),
        domain=row.text(chosen.get("domain"), notes),
        difficulty=row.text(chosen.get("difficulty"), notes),
    )


def _plain_turns(row: Row, chosen: Mapping[str, str], notes: Notes) -> list[Turn]:
    if holds_conversation(row, chosen["prompt"]):
        return _completed_turns(row, chosen, notes)
    prompt = row.required_text(chosen["prompt"], notes)
    if extra := row.text(chosen.get("input"), notes):
        prompt = f"{prompt}\n\n{extra}"
    history = read_history(row, chosen["history"], notes) if "history" in chosen else []
    return [*history, Turn(role="user", text=prompt), _response(row, chosen["response"], notes)]


def _completed_turns(row: Row, chosen: Mapping[str, str], notes: Notes) -> list[Turn]:
    """A prompt that is itself a list of turns, as TRL and verl store it."""
    # As in those trainers, a reply inside the prompt is context, and only the completion is learned.
    asked = read_turns(row, chosen["prompt"], notes)
    turns = [each.model_copy(update={"learned": False}) if each.role == "assistant" else each for each in asked]
    if turns[-1].role != "user":
        raise row.error("a prompt must end with the user's turn. Move the reply to the response.", chosen["prompt"])
    for field in ("input", "history"):
        if field in chosen and row.cell(chosen[field]):
            raise row.error("this cannot be joined to a prompt that is a list of turns. Move it there.", chosen[field])
    if holds_conversation(row, chosen["response"]):
        return turns + read_turns(row, chosen["response"], notes, opener="assistant", episode=True)
    return [*turns, _response(row, chosen["response"], notes)]


def _response(row: Row, column: str, notes: Notes) -> Turn:
    row.required_text(column, notes)
    return Turn(role="assistant", text=trimmed(row.as_text(row.cell(column), column, notes)))
