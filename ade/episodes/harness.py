"""A harness strategy in its sandbox: what it is asked, and the checks on what it answers."""

import json
import reprlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Self

from pydantic import JsonValue

from ade.episodes.environment import storable
from ade.errors import StrategyError
from ade.records.episodes import AnsweredCall, Harness, Tool
from ade.records.recipe import SandboxSettings
from ade.sandbox.process import Sandbox

SYSTEM, TOOLS, FORMAT, STOP = FUNCTIONS = ("system_prompt", "choose_tools", "format_result", "should_stop")
REMEMBERED = 4096


class HarnessStrategy:
    """Without a source, or without one of its functions, things stay as the environment has them."""

    def __init__(self, source: str | None, settings: SandboxSettings) -> None:
        self._source = source or ""
        self._sandbox = Sandbox(source, settings) if source else None
        self.functions = self._sandbox.functions if self._sandbox else frozenset()
        # Siblings often repeat each other, and the contract promises the same output for the same arguments.
        self._ask = lru_cache(REMEMBERED)(self._call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._sandbox:
            self._sandbox.close()

    def harness(self, system: str | None, tools: Sequence[Tool]) -> Harness:
        """What it makes of the Run's own system prompt and tools."""
        if SYSTEM in self.functions:
            given = self._call(SYSTEM, json.dumps([system]))
            if not isinstance(given, str | None):
                raise _wrong(SYSTEM, given, "Return a string, or None for the model's own.")
            system = given and storable(given)
        return Harness(
            source=self._source, system=system, tools=self._chosen(tools) if TOOLS in self.functions else tuple(tools)
        )

    def formatted(self, call: AnsweredCall) -> str:
        if FORMAT not in self.functions:
            return call.result
        if not isinstance(text := self._ask(FORMAT, json.dumps([call.for_strategies])), str):
            raise _wrong(FORMAT, text, "Return the text that the model is to read.")
        return storable(text)

    def stops(self, calls: Sequence[AnsweredCall]) -> bool:
        if STOP not in self.functions:
            return False
        if not isinstance(stops := self._ask(STOP, json.dumps([[each.for_strategies for each in calls]])), bool):
            raise _wrong(STOP, stops, "Return True or False.")
        return stops

    def _chosen(self, tools: Sequence[Tool]) -> tuple[Tool, ...]:
        given = self._call(TOOLS, json.dumps([[each.model_dump() for each in tools]]))
        known, chosen = {each.name: each for each in tools}, {}
        for each in given if isinstance(given, list) else [None]:
            match each:
                case {"name": str(name), "description": str(description)} if name in known and name not in chosen:
                    chosen[name] = known[name].model_copy(update={"description": storable(description)})
                    if (
                        isinstance(each, dict)
                        and each.get("parameters", known[name].parameters) != known[name].parameters
                    ):
                        raise StrategyError(
                            f"`{TOOLS}` changed the parameters of `{name}`. Change only its description."
                        )
                case _:
                    names = ", ".join(known)
                    raise _wrong(
                        TOOLS, given, f"Return a list of some of its tools ({names}), each once, with a `description`."
                    )
        if tools and not chosen:
            raise StrategyError(f"`{TOOLS}` returned no tool. Keep at least one.")
        return tuple(chosen.values())

    def _call(self, name: str, arguments: str) -> JsonValue:
        assert self._sandbox
        return self._sandbox.call(name, *json.loads(arguments))


def _wrong(name: str, value: JsonValue, cure: str) -> StrategyError:
    return StrategyError(f"`{name}` returned {reprlib.repr(value)}. {cure}")
