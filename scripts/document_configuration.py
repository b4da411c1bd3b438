"""Rewrites the table of keys in docs/configuration.md from the configuration's own types."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ade.records.config import RunConfig

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
HEADER = "| key | default | meaning |\n| --- | --- | --- |\n"
FILLED_BY_ADE = {"scoring.judge.llm"}


def rows(model: type[BaseModel] = RunConfig, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if prefix + name in FILLED_BY_ADE:
            continue
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
        else:
            default = "" if field.is_required() else f"`{json.dumps(to_jsonable_python(field.default))}`"
            yield f"| `{prefix}{name}` | {default} | {field.description} |\n"


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(HEADER)[0] + HEADER + "".join(rows())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
