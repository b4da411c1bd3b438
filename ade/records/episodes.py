"""An environment's settings and tools, and the record of one episode in it."""

from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from ade.records.base import Record

GYM = "reasoning-gym:"
SERVED = ("http://", "https://", "ws://", "wss://")


class Tool(Record):
    name: str
    description: str
    parameters: dict[str, JsonValue]
    """A JSON Schema."""

    @property
    def for_template(self) -> dict[str, JsonValue]:
        return {"type": "function", "function": self.model_dump(mode="json")}


class EnvironmentSettings(Record):
    name: str | None = Field(
        default=None,
        description="`FILE.py`, `FILE.py:CLASS`, an OpenEnv server's address or `reasoning-gym:NAME`; "
        "`--environment` sets it.",
    )
    source: str | None = Field(default=None, description="The file's Python. ADE reads it when the Run begins.")
    options: dict[str, JsonValue] = Field(
        default={}, description="Keyword arguments for the class, the generator or the server's `reset`."
    )
    problems: int = Field(default=2000, ge=20, description="Drawn from seeds and split, where there is no `--train`.")
    max_turns: int = Field(default=8, gt=0, description="Turns of the model in one episode.")
    result_tokens: int = Field(default=256, gt=0, description="A longer tool result is cut, with a mark.")
    timeout_s: float = Field(default=10.0, gt=0, description="For one call. An episode that waits longer is masked.")
    rewards: tuple[float, float] = Field(
        default=(0.0, 1.0), description="The lowest and the highest reward, which score 0 and 1."
    )

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.rewards[0] >= self.rewards[1]:
            raise ValueError("`rewards` takes the lowest reward and then a higher one")
        return self

    @property
    def is_served(self) -> bool:
        return (self.name or "").startswith(SERVED)


class ToolCall(Record):
    name: str
    arguments: dict[str, JsonValue]


CallFault = Literal["malformed", "unknown_tool", "failed"]


class AnsweredCall(ToolCall):
    """A malformed one has no name."""

    result: str
    """As the model read it."""
    fault: CallFault | None = None
    repeated: bool = False
    """It is the same as the call just before it."""
    cut: bool = False

    @property
    def for_strategies(self) -> dict[str, JsonValue]:
        error = {"error": self.fault, "repeated": self.repeated}
        return {"name": self.name, "arguments": self.arguments, "result": self.result, **error}


class EpisodeTurn(Record):
    text: str
    """What the model wrote. Only its tokens carry a loss."""
    tokens: int
    calls: tuple[AnsweredCall, ...] = ()
    read: str = ""
    """What the model then read: the results, in its chat template."""
    read_tokens: int = 0


Ending = Literal["answer", "environment", "harness", "turn_limit", "token_limit", "lost"]


class Episode(Record):
    turns: tuple[EpisodeTurn, ...]
    ending: Ending
    reward: float | None = None
    """The environment's own, from 0 to 1, if it gives one."""
    reason: str | None = None
    """Why it was lost."""

    @property
    def calls(self) -> list[AnsweredCall]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def answer(self) -> str:
        """The last turn, unless that calls a tool."""
        return "" if not self.turns or self.turns[-1].calls else self.turns[-1].text

    @property
    def for_strategies(self) -> dict[str, JsonValue]:
        turns: list[JsonValue] = [
            {"text": turn.text, "tokens": turn.tokens, "calls": [each.for_strategies for each in turn.calls]}
            for turn in self.turns
        ]
        return {"turns": turns, "ending": self.ending}

    @property
    def transcript(self) -> str:
        return "".join(turn.text + turn.read for turn in self.turns)


class Harness(Record):
    """A harness strategy, with what it made of the system prompt and the tools when it was admitted."""

    source: str
    system: str | None
    tools: tuple[Tool, ...]


def file_and_class(name: str) -> tuple[str, str | None]:
    file, _, chosen = name.rpartition(".py:")
    return (f"{file}.py", chosen) if file else (name, None)
