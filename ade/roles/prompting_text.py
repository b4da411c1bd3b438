"""Writing evidence for a model: compactly, within a size, and marked as data."""

import json
import re
from collections.abc import Mapping

from pydantic import JsonValue

from ade.records.evidence import Fields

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
