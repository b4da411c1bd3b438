"""The JSON schemas and tools that agents are shown, and reading what they write back."""

import json
import re
from collections.abc import Collection, Iterable, Iterator

from pydantic import BaseModel, JsonValue
from pydantic_core import from_json

from ade.records.base import Record
from ade.records.llm import JsonObject, ToolSpec
from ade.records.research.actions import Action, Reply
from ade.records.research.views import OpenView
from ade.records.views import CoordinatorView, LabellingView, View

FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE)
THINKING = re.compile(r"\A\s*(?:<think>|(?![{`\s])).*?</think>", re.DOTALL)
"""A chat template may have opened the span. A delivery that comes first may quote the tag."""
OBJECT_START = re.compile(r'\{\s*"')
MOST_TRIES = 64


def delivery_schema(view: View, shape: type[Record]) -> JsonObject:
    if isinstance(view, LabellingView):
        return _labels_schema(view)
    offers_moves = view.task.moves if isinstance(view, OpenView) else isinstance(view, CoordinatorView) and view.moves
    return plain_schema(shape, without=() if offers_moves else ("moves",))


def plain_schema(shape: type[BaseModel], without: Collection[str] = ()) -> JsonObject:
    """With no titles, which only cost tokens, and no references, which some servers do not follow."""
    schema = shape.model_json_schema()
    definitions = schema.pop("$defs", {})

    def plain(node: JsonValue) -> JsonValue:
        if isinstance(node, list):
            return [plain(each) for each in node]
        return plain_object(node) if isinstance(node, dict) else node

    def plain_object(node: JsonObject) -> JsonObject:
        if isinstance(reference := node.get("$ref"), str):
            node = definitions[reference.rpartition("/")[2]] | node
        kept = {key: plain(value) for key, value in node.items() if key not in {"$ref", "title", "properties"}}
        if isinstance(properties := node.get("properties"), dict):
            kept["properties"] = {name: plain(each) for name, each in properties.items() if name not in without}
        return kept

    return plain_object(schema)


def _labels_schema(view: LabellingView) -> JsonObject:
    row = _closed({criterion.id: {"type": "string", "enum": list(criterion.labels)} for criterion in view.criteria})
    return _closed({"labels": _closed(dict.fromkeys(view.records, row))})


def _closed(properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


LABELS_SAMPLE = _closed({"labels": _closed({"record": _closed({"criterion": {"type": "string", "enum": ["a", "b"]}})})})


def read_object(text: str) -> JsonObject:
    """Raises ValueError, worded for the text's author, unless the text is one JSON object."""
    try:
        value = from_json(text.encode(errors="replace"))
        json.dumps(value, allow_nan=False)
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from error
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def find_object(text: str) -> JsonObject:
    """The JSON object in a reply, which may have a code fence, other braces or a smaller object around it."""
    if not (span := THINKING.match(text)) or not OBJECT_START.search(text, span.end()) or _quotes(text, span.end()):
        return _longest_object(text)
    return _longest_object(text[span.end() :])


def _quotes(text: str, place: int) -> bool:
    """Whether that place lies inside an object."""
    return any(start < place < end for start, end in _objects(text))


def _longest_object(text: str) -> JsonObject:
    if (fenced := FENCED.findall(text)) and OBJECT_START.match(fenced[-1].lstrip()):
        text = fenced[-1]
    if spans := list(_objects(text)):
        start, end = max(reversed(spans), key=lambda span: span[1] - span[0])
        return read_object(text[start:end])
    if "{" not in text:
        raise ValueError("it holds no JSON object")
    return read_object(text[text.find("{") : text.rfind("}") + 1 or None])


def _objects(text: str) -> Iterator[tuple[int, int]]:
    """A broken one takes all the rest, so that a part of it is not taken for the whole."""
    end = 0
    for _ in range(MOST_TRIES):
        if not (start := OBJECT_START.search(text, end)):
            return
        try:
            end = json.JSONDecoder().raw_decode(text, start.start())[1]
        except (ValueError, RecursionError):
            yield start.start(), len(text)
            return
        yield start.start(), end


DIGITS = 4


def tool_spec(name: str, shape: type[BaseModel]) -> ToolSpec:
    parameters = plain_schema(shape)
    return ToolSpec(name=name, description=str(parameters.pop("description")), parameters=parameters)


def action_specs(actions: Iterable[type[Action]]) -> tuple[ToolSpec, ...]:
    return tuple(tool_spec(action.action, action) for action in actions)


def reply_text(reply: Reply) -> str:
    """What is left comes first, where shortening a long result cannot lose it."""
    fields = reply.model_dump(mode="json", exclude_none=True, exclude={"ok"})
    shown = {name: fields[name] for name in ("id", "left", "messages", "error", "result") if fields.get(name)}
    return json.dumps(rounded(shown), ensure_ascii=False, separators=(",", ":"))


def rounded(value: JsonValue) -> JsonValue:
    if isinstance(value, list):
        return [rounded(each) for each in value]
    if isinstance(value, dict):
        return {name: rounded(each) for name, each in value.items()}
    return float(f"{value:.{DIGITS}g}") if isinstance(value, float) else value
