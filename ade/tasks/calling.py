"""Running a strategy that answers once, before training: a curriculum, a selection, a mix."""

import json
import reprlib

from pydantic import JsonValue

from ade.errors import StrategyError
from ade.records.config import RunConfig
from ade.sandbox.process import Sandbox
from ade.sandbox.reasons import printable


def call_strategy(source: str, config: RunConfig, function: str, *arguments: object) -> JsonValue:
    """What `function` returns in the sandbox, if a second, fresh process returns the same. It may be async."""
    results = []
    for _ in range(2):
        with Sandbox(source, config.scoring.sandbox) as sandbox:
            results.append(sandbox.call(function, *arguments))
    first, second = results
    # As text, because NaN differs from itself and is a fault of another kind.
    if json.dumps(first, sort_keys=True) != json.dumps(second, sort_keys=True):
        raise StrategyError(
            f"`{function}` gave different results in two fresh processes. Use no clock, and seed all randomness, "
            "as in `random.Random(0)`."
        )
    return first


def shown(value: JsonValue) -> str:
    """A strategy's value, short and safe to print in a fault."""
    return printable(reprlib.repr(value))
