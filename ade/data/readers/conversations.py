"""The turns of a conversation in one cell: OpenAI messages or ShareGPT, as a list or written out as text."""

import ast
import json
import re
import warnings
from typing import Any

from ade.data.readers.dataset import Notes
from ade.data.readers.json_rows import JsonText
from ade.data.readers.marks import MARK_KEYS, REASONING_NAMES, is_learned, with_reasoning
from ade.data.readers.rows import Row, excerpt, is_blank, name_key, plain_value
from ade.errors import InputError
from ade.records.episodes import ToolCall
from ade.records.problems import Speaker, Turn

CONVERSATION_NAMES = ("messages", "conversations", "conversation", "turns", "dialogue", "chat")
ROLE_KEYS = ("role", "from", "speaker")
TEXT_KEYS = ("content", "value", "text")
TOOL_KEYS = ("tool_calls", "function_call")
TEXT_PART_TYPES = ("text", "input_text", "output_text")
SPEAKERS: dict[str, Speaker] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "tool": "tool",
}

_WRITTEN_LIST = re.compile(r"""\s*\[\s*\{\s*["']""")
_PRINTED_LIST = re.compile(r"\s*\[\s*(?:\{\s*'|[\[(])")


def trimmed(text: str) -> str:
    """Without the space around it, but with the indentation that a piece of code may start with."""
    content = text.lstrip()
    indentation = text[: len(text) - len(content)].rpartition("\n")[2]
    is_code = indentation.startswith(("  ", "\t"))
    return (indentation + content if is_code else content).rstrip()


def holds_conversation(row: Row, column: str) -> bool:
    cell = row.cell(column)
    return isinstance(cell, list) or (isinstance(cell, str) and _WRITTEN_LIST.match(cell) is not None)


def read_turns(row: Row, column: str, notes: Notes, opener: Speaker = "user", episode: bool = False) -> list[Turn]:
    """Only an `episode` may call tools."""
    cell = row.cell(column)
    if isinstance(cell, str) and holds_conversation(row, column):
        cell = _parsed(row, column, cell)
    if not isinstance(cell, list) or not cell:
        raise row.error('expected a list of turns, such as [{"role": "user", "content": ...}, ...].', column)
    turns = [_turn(row, column, index, message, notes) for index, message in enumerate(cell)]
    due = [opener]
    for index, turn in enumerate(turns):
        if index == 0 and turn.role == "system" and opener == "user":
            continue
        if turn.calls and not episode:
            raise row.error("a problem cannot hold tool calls. Give only its question.", f"{column}[{index}]")
        if turn.role != due[0]:
            message = f"expected the {due[0]}'s turn, found the {turn.role}'s."
            cure = "After one optional system turn, user and assistant must alternate."
            cure = "Each call needs one `tool` turn after it." if "tool" in (turn.role, due[0]) else cure
            raise row.error(f"{message} {cure}", f"{column}[{index}]")
        after: list[Speaker] = ["tool"] * len(turn.calls)
        due = due[1:] or after or ["user" if turn.role == "assistant" else "assistant"]
    if turns[-1].role == "system":
        raise row.error("the conversation has no user turn. Add one, or remove the row.", column)
    if not turns[0].text:
        notes.add("Left out empty system turns", row.place)
        return turns[1:]
    return turns


def read_history(row: Row, column: str, notes: Notes) -> list[Turn]:
    """Alpaca's earlier exchanges: a list of [question, reply] pairs."""
    cell = row.cell(column)
    if is_blank(cell):
        return []
    pairs = _parsed(row, column, cell) if isinstance(cell, str) else cell
    shape = "expected a list of [question, reply] pairs, each with text. Repair it, or empty the cell."
    if not isinstance(pairs, list):
        raise row.error(shape, column)
    turns = []
    for index, pair in enumerate(pairs):
        where = f"{column}[{index}]"
        if not isinstance(pair, list | tuple) or len(pair) != 2 or any(map(is_blank, pair)):
            raise row.error(shape, where)
        question, reply = (trimmed(row.as_text(text, where, notes)) for text in pair)
        turns += [Turn(role="user", text=question), Turn(role="assistant", text=reply)]
    return turns


def _parsed(row: Row, column: str, text: str) -> object:
    try:
        cursor = JsonText(row.source, text, 1)
        value = cursor.value()
        if cursor.ended:
            return value
    except InputError:
        pass
    # pandas writes a list into a CSV cell as Python would print it.
    if _PRINTED_LIST.match(text):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text.strip().replace("}\n {", "}, {"))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            pass
    raise row.error("the conversation in this cell is not valid JSON, or is cut off. Repair or remove it.", column)


def _turn(row: Row, column: str, index: int, message: object, notes: Notes) -> Turn:
    where = f"{column}[{index}]"
    if not isinstance(message, dict):
        raise row.error("a turn must be an object with `role` and `content`, or `from` and `value`.", where)
    # Parquet gives every turn the keys of all turns, with nulls.
    filled = {str(key): value for key, value in message.items() if not is_blank(value) and value != []}
    role_key = _only_key(row, where, filled, ROLE_KEYS)
    if role_key is None:
        raise row.error("the turn has no `role` or `from`. Add one.", where)
    tag = row.as_text(filled.pop(role_key), f"{where}.{role_key}", notes)
    role = SPEAKERS.get(tag.strip().casefold())
    if role is None:
        raise row.error(f"unknown role {excerpt(tag)}. Use one of: {', '.join(SPEAKERS)}.", f"{where}.{role_key}")
    tool_key = _only_key(row, where, filled, TOOL_KEYS) if role == "assistant" else None
    calls = _calls(row, f"{where}.{tool_key}", filled.pop(tool_key)) if tool_key else ()
    for name in ("name", "tool_call_id") if role == "tool" else ():
        filled.pop(name, None)
    text_key = _only_key(row, where, filled, TEXT_KEYS)
    text, thought = ("", "") if text_key is None else _content(row, f"{where}.{text_key}", filled.pop(text_key), notes)
    if not (text.strip() or calls) and role not in ("system", "tool"):
        raise row.error("the turn has no text in `content` or `value`. Fill it in, or remove the row.", where)
    marks = {key: filled.pop(key) for key in list(filled) if name_key(key) in MARK_KEYS}
    learned = role != "assistant" or all(is_learned(row, key, mark, f"{where}.{key}") for key, mark in marks.items())
    if role == "assistant" and (key := _only_key(row, where, filled, REASONING_NAMES)):
        thought = row.as_text(filled.pop(key), f"{where}.{key}", notes)
    if thought:
        notes.add("Put each reply's reasoning before it, in <think> tags")
    for key in filled:
        notes.add(f"Did not use the key {excerpt(key)} of turns", row.place)
    return Turn(
        role=role, text=text if role == "tool" else with_reasoning(thought, trimmed(text)), learned=learned, calls=calls
    )


def _calls(row: Row, where: str, given: object) -> tuple[ToolCall, ...]:
    def call(each: Any) -> ToolCall:
        function = each.get("function") or each
        arguments = function.get("arguments") or {}
        # Parquet gives every call the arguments of all calls, with nulls.
        given = (
            json.loads(arguments)
            if isinstance(arguments, str)
            else {key: value for key, value in arguments.items() if value is not None}
        )
        return ToolCall(name=function["name"], arguments=given)

    try:
        return tuple(call(plain_value(each)) for each in (given if isinstance(given, list) else [given]))
    except (AttributeError, KeyError, ValueError):
        raise row.error(
            'a call must be {"function": {"name": ..., "arguments": {...}}}. Mend it, or remove the row.', where
        ) from None


def _only_key(row: Row, where: str, message: dict[str, object], names: tuple[str, ...]) -> str | None:
    keys = {name_key(name) for name in names}
    found = [key for key in message if name_key(key) in keys]
    if any(message[key] != message[found[0]] for key in found[1:]):
        raise row.error(f"the turn has both {' and '.join(map(excerpt, found))}, and they differ. Keep one.", where)
    return found[0] if found else None


def _content(row: Row, where: str, content: object, notes: Notes) -> tuple[str, str]:
    """The text, and the reasoning that stands in parts of its own."""
    if not isinstance(content, list):
        return row.as_text(content, where, notes), ""
    texts, thoughts = [], []
    for index, part in enumerate(content):
        if isinstance(part, dict) and (kind := part.get("type")) in ("thinking", "reasoning"):
            thoughts.append(row.as_text(part.get(kind) or part.get("text"), f"{where}[{index}]", notes))
            continue
        if not isinstance(part, dict) or part.get("type") not in TEXT_PART_TYPES or "text" not in part:
            raise row.error('only text parts, {"type": "text", "text": ...}, are read. Remove it.', f"{where}[{index}]")
        texts.append(row.as_text(part["text"], f"{where}[{index}].text", notes))
    if len(texts) > 1:
        notes.add("Joined the text parts of a turn with newlines", row.place)
    return "\n".join(texts), "\n".join(thoughts)
