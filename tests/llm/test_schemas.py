import copy
import json
from typing import Annotated, Literal

import pytest
from openai.lib._pydantic import _ensure_strict_json_schema
from pydantic import BaseModel, Field, JsonValue

from ade.llm.schemas import is_closed, portable, strict
from ade.records import deliveries
from ade.records.base import Record
from ade.records.llm import ChatRequest, ToolSpec, UserMessage


class Cat(Record):
    kind: Literal["cat"] = "cat"


class Dog(Record):
    kind: Literal["dog"] = "dog"


class Closed(Record):
    default: str = Field(default="x", min_length=1, max_length=5000, description="Named like a keyword.")
    cat: Cat = Field(description="Beside a reference.")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    span: tuple[int, str]
    notes: tuple[str, ...] = Field(default=(), max_length=3)
    share: float | None = Field(default=None, ge=0)


class WithDict(Record):
    scores: dict[str, float]


class WithAnything(Record):
    values: list[JsonValue]


class Tree(BaseModel):
    children: list["Tree"]


DELIVERIES = [
    model
    for model in vars(deliveries).values()
    if isinstance(model, type) and issubclass(model, Record) and model.__module__ == deliveries.__name__
]


def ask(model):
    schema = model.model_json_schema()
    tool = ToolSpec(name="deliver", description="Delivers.", parameters=schema)
    return ChatRequest(system="", messages=(UserMessage(text="Go."),), tools=(tool,), json_schema=schema)


@pytest.mark.parametrize("model", [Closed, Tree, *DELIVERIES])
def test_a_strict_schema_leaves_openais_own_rewriting_nothing_to_do(model):
    schema = model.model_json_schema()
    if is_closed(schema):
        ours, theirs = strict(schema), copy.deepcopy(strict(schema))
        assert _ensure_strict_json_schema(theirs, path=(), root=theirs) == ours
    assert portable(schema)["properties"].keys() == {field.alias or name for name, field in model.model_fields.items()}
    assert schema == model.model_json_schema()


def test_limits_and_defaults_move_into_descriptions():
    fields = strict(Closed.model_json_schema())["properties"]
    assert fields["default"] == {
        "type": "string",
        "title": "Default",
        "description": 'Named like a keyword. (maxLength: 5000) (minLength: 1, default: "x")',
    }
    assert fields["cat"] == {"anyOf": [{"$ref": "#/$defs/Cat"}], "description": "Beside a reference."}
    assert fields["span"]["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert "oneOf" not in json.dumps(fields)


def test_a_closed_schema_is_enforced(api, serve):
    server, client = serve(api, "{}")
    client.complete(ask(Closed))
    seen = server.requests[0]
    assert seen.request.json_schema["additionalProperties"] is False
    assert ("maxItems" in seen.request.json_schema["properties"]["notes"]) == (api == "chat")
    assert api != "responses" or seen.body["text"]["format"]["strict"]


@pytest.mark.parametrize("model", [WithDict, WithAnything])
def test_an_open_field_is_never_forced_to_be_empty(api, model, serve):
    server, client = serve(api, "{}")
    client.complete(ask(model))
    seen, schema = server.requests[0], model.model_json_schema()
    assert seen.request.json_schema == (None if api == "messages" else schema)
    assert seen.request.tools[0].parameters == schema
    assert api != "responses" or not seen.body["text"]["format"]["strict"]
    assert json.loads(seen.request.system[seen.request.system.index("{") :]) == schema
