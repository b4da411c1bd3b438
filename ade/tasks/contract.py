"""The seam between a kind of strategy and the harness, and how a contract calls a strategy and lends it the Judge."""

import json
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from pydantic import JsonValue

from ade.errors import InputError, StrategyError
from ade.records.config import RunConfig
from ade.records.evidence import Table
from ade.records.jobs import TrainResult
from ade.records.problems import Group, Problem, RowFeatures, Trajectory
from ade.records.recipe import Binding, MethodName
from ade.records.verdicts import Realization
from ade.sandbox.process import Callback, Sandbox
from ade.sandbox.wire import MAX_QUOTE, printable
from ade.scoring.judge.judges import Judge, Judgement, JudgeRequest, read_request


@dataclass(frozen=True)
class Pool:
    """The training data that fits the token limit: problems for GRPO, trajectories for SFT."""

    problems: tuple[Problem, ...]
    tokens: Mapping[str, int]
    """By id: of a problem's prompt, or of a whole trajectory."""
    trajectories: tuple[Trajectory, ...] = ()
    features: Mapping[str, RowFeatures] = field(default_factory=dict)
    """By id, where `data.features` is set."""


@dataclass(frozen=True)
class Training:
    """What the engine recorded of one training."""

    result: TrainResult
    consumed: tuple[tuple[str, ...], ...]
    """For each update, the ids of the problems or trajectories that it drew."""
    rerun: Callable[[Binding], TrainResult | None]
    """Trains another binding on the same seed, unless that is done already. None if the training failed."""


@dataclass(frozen=True)
class Bench:
    """The fixed inputs that a strategy is probed on. It holds no evaluation problem."""

    config: RunConfig
    load_pool: Callable[[], Pool]
    judge: Callable[[], AbstractContextManager[Judge]]
    """Opens the configured Judge. What it spends is billed to the Run."""

    @cached_property
    def pool(self) -> Pool:
        # Counting tokens loads the model, which a contract that never reads the pool should not wait for.
        return self.load_pool()


class Contract(ABC):
    """Says what a strategy file must define, how it is probed, and how it binds to the engine."""

    name: ClassVar[str]
    method: ClassVar[MethodName | Literal["script"]] = "grpo"
    """How its strategies are trained. `bind` returns that method's binding."""
    judges: ClassVar[Literal["rollouts", "pool", "nothing"]] = "pool"
    """What a strategy may have the Judge read, from which a dry run counts its calls."""
    shapes_rewards: ClassVar[bool] = True
    """Whether a GRPO strategy may change the rewards, so that `scoring.sign_rule` applies."""
    version: ClassVar[int] = 1
    """Raise it when the same strategy would train differently. A Run resumes only under its own version."""

    @abstractmethod
    def guide(self, config: RunConfig) -> str:
        """The contract in Markdown, with an example, for whoever writes strategies."""

    @abstractmethod
    def baseline(self) -> str:
        """The source of the generic strategy."""

    @abstractmethod
    def bind(self, source: str, bench: Bench) -> Binding:
        """Admits a strategy, running it only in the sandbox, or raises `StrategyError` with what to mend."""

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        """What the strategy really does. `recorded` are groups that the untrained model wrote; SFT records none."""
        return Realization(report="The strategy was admitted.", fingerprint=binding.digest())

    def evidence(self, binding: Binding, bench: Bench, training: Training) -> Sequence[Table]:
        """The contract's own tables for the evidence package, which the Analyzer reads blind."""
        return ()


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


MOST_REQUESTS = 50_000
"""Different requests from one strategy: several rubrics over a large pool, but not an endless loop."""


class Judging:
    """Answers one strategy. A repeated request gets its first answer, so a second run sees the same Judge."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._answers: dict[str, Judgement] = {}

    @property
    def answers(self) -> Mapping[str, Judgement]:
        return self._answers

    def __call__(self, requests: JsonValue) -> list[JsonValue]:
        if not isinstance(requests, list):
            raise StrategyError('The Judge takes a list of requests: `[{"question", "response", "rubric"}, ...]`.')
        read = [_read(number, raw) for number, raw in enumerate(requests)]
        keys = [request.digest() for request in read]
        new = {key: request for key, request in zip(keys, read, strict=True) if key not in self._answers}
        if len(self._answers) + len(new) > MOST_REQUESTS:
            raise StrategyError(f"The Judge was asked more than {MOST_REQUESTS} different requests. Ask it less.")
        if new:
            self._answers.update(zip(new, self._judge.judge(list(new.values())), strict=True))
        return [self._answers[key].model_dump(mode="json") for key in keys]


def judge_callback(judge: Judge) -> Callback:
    """Pass the same callback to every run of one strategy: each request is then paid for once."""
    return Callback(Judging(judge))


def _read(number: int, raw: JsonValue) -> JudgeRequest:
    try:
        return read_request(raw)
    except InputError as error:
        raise StrategyError(printable(f"Request {number}: {str(error)[:MAX_QUOTE]}")) from error
