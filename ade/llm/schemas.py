"""Rewrites the JSON schemas that pydantic generates into the subsets that model APIs take."""

import json
from collections.abc import Callable

from pydantic import JsonValue

from ade.records.llm import JsonObject

# llama.cpp spells a length out as grammar rules, and refuses a grammar with thousands of them.
LONGEST_GRAMMAR_LIMIT = 1000

_NAMED_CHILDREN = ("properties", "$defs")
_LISTED_CHILDREN = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE_CHILDREN = ("items", "additionalProperties")
_SHAPES = ("type", "anyOf", "oneOf", "$ref", "enum", "const")
_STRICT_KEYWORDS = (*_SHAPES, *_NAMED_CHILDREN, *_SINGLE_CHILDREN, "required", "description", "title")


def portable(schema: JsonObject) -> JsonObject:
    """For a tool's parameters and for modes that are not strict. No valid value becomes invalid."""
    rewritten = _rewrite(_with_plain_root(schema), _portable_node)
    return {"type": "object", "properties": {}, **rewritten}


def is_closed(schema: JsonObject) -> bool:
    """Strict modes forbid every key that they were not told of, so there a dict-valued field could only be empty."""
    nodes: list[JsonObject] = []

    def collect(node: JsonObject) -> JsonObject:
        nodes.append(node)
        return node

    _rewrite(portable(schema), collect)
    return all(_is_closed_node(node) for node in nodes)


def strict(schema: JsonObject) -> JsonObject:
    """A closed schema for OpenAI's strict mode: every field is required, and limits move into the descriptions."""
    return _rewrite(portable(schema), _strict_node)


def _with_plain_root(schema: JsonObject) -> JsonObject:
    """The schema of a recursive model is a reference, where the APIs want an object."""
    reference, definitions = schema.get("$ref"), schema.get("$defs")
    if isinstance(reference, str) and isinstance(definitions, dict):
        root = definitions.get(reference.removeprefix("#/$defs/"))
        if isinstance(root, dict):
            return root | {"$defs": definitions}
    return schema


def _rewrite(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    def child(value: JsonValue) -> JsonValue:
        return _rewrite(value, change) if isinstance(value, dict) else value

    node = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED_CHILDREN and isinstance(value, dict):
            node[keyword] = {name: child(each) for name, each in value.items()}
        elif keyword in _LISTED_CHILDREN and isinstance(value, list):
            node[keyword] = [child(each) for each in value]
        elif keyword in _SINGLE_CHILDREN:
            node[keyword] = child(value)
    return change(node)


def _portable_node(node: JsonObject) -> JsonObject:
    node.pop("discriminator", None)
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "prefixItems" in node:
        node["items"] = {"anyOf": node.pop("prefixItems")}
    if node.get("type") == "array":
        node.setdefault("items", {})
    for keyword in ("maxLength", "maxItems"):
        limit = node.get(keyword)
        if isinstance(limit, int) and limit > LONGEST_GRAMMAR_LIMIT:
            node = _described(node, [keyword])
    return node


def _is_closed_node(node: JsonObject) -> bool:
    if node.get("type") == "object":
        return "properties" in node and node.get("additionalProperties", False) is False
    return any(keyword in node for keyword in _SHAPES)


def _strict_node(node: JsonObject) -> JsonObject:
    node = _described(node, [keyword for keyword in node if keyword not in _STRICT_KEYWORDS])
    if "$ref" in node and len(node) > 1:  # A reference may have nothing beside it.
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    if isinstance(properties := node.get("properties"), dict):
        node["required"] = list(properties)
        node["additionalProperties"] = False
    return node


def _described(node: JsonObject, keywords: list[str]) -> JsonObject:
    if not keywords:
        return node
    note = ", ".join(f"{keyword}: {json.dumps(node[keyword])}" for keyword in keywords)
    kept = {keyword: value for keyword, value in node.items() if keyword not in keywords}
    return kept | {"description": f"{node.get('description', '')} ({note})".strip()}
