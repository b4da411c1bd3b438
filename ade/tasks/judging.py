"""The Judge as a strategy sees it: `await judge(requests)`, on plain dicts, over the sandbox's pipe."""

from collections.abc import Mapping

from pydantic import JsonValue

from ade.errors import InputError, StrategyError
from ade.sandbox.process import Callback
from ade.sandbox.reasons import MAX_QUOTE, printable
from ade.scoring.judge import Judge, Judgement, JudgeRequest, read_request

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
