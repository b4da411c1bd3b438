"""The graders that compare a reply with its reference as text: `exact` and `json`. Neither starts a process."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

from ade.errors import InputError
from ade.records.problems import Problem
from ade.scoring.graders.answers import visible_text
from ade.scoring.graders.grades import Canary, Grade, Grader, require_verdict

JsonObject = dict[str, object]
Path = tuple[str, ...]

_CANARY_PROBLEMS = 2
_CURE = "Check that problem's reference answer."
_OBJECT_START = re.compile(r'\{\s*["}]')
# Each failed try may read to the end of the reply.
_MOST_TRIES = 64


class _TextGrader(Grader):
    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        return [self._grade(problem, visible_text(response)) for problem, response in pairs]

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        known = problems[:_CANARY_PROBLEMS]
        canaries = [Canary(each, reply, bool(reply)) for each in known for reply in (each.answer, "")]
        for canary in canaries:
            require_verdict(canary, self._grade(canary.problem, canary.response).correct, _CURE)
        return len(canaries)

    def close(self) -> None:
        """It starts no process."""

    @abstractmethod
    def _grade(self, problem: Problem, reply: str) -> Grade: ...


class ExactGrader(_TextGrader):
    """Ignores case and surrounding space, and nothing more."""

    def _grade(self, problem: Problem, reply: str) -> Grade:
        return Grade(reply.strip() or None, folded(reply) == folded(problem.answer))


class JsonGrader(_TextGrader):
    """The score is the number of right fields, over the number that the reply or the reference has."""

    def _grade(self, problem: Problem, reply: str) -> Grade:
        reference = read_object(problem.answer)
        if reference is None:
            raise InputError(f"The `json` grader needs a JSON object as the answer of problem {problem.id}.")
        found = find_object(reply)
        if found is None:
            return Grade.of_score(None, 0.0)
        expected, given = fields(reference), fields(found[0])
        right = sum(path in given and _same(value, given[path]) for path, value in expected.items())
        return Grade.of_score(found[1], right / len(expected.keys() | given.keys()))


def folded(text: str) -> str:
    return text.strip().casefold()


def read_object(text: str) -> JsonObject | None:
    """The object that is all of the text."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        value = _DECODER.decode(text)
        return value if isinstance(value, dict) else None
    return None


def find_object(reply: str) -> tuple[JsonObject, str] | None:
    """The one object in a reply, with its text. Two that differ are no answer, or a model could offer them all."""
    found = list(_objects(reply))
    return found[0] if found and all(_same(found[0][0], other) for other, _ in found[1:]) else None


def fields(value: JsonObject, within: Path = ()) -> dict[Path, object]:
    """The leaves of nested objects, by their paths. A list is one leaf."""
    if not value:
        return {within: value}
    leaves: dict[Path, object] = {}
    for name, each in value.items():
        leaves |= fields(each, (*within, name)) if isinstance(each, dict) else {(*within, name): each}
    return leaves


def _objects(reply: str) -> Iterator[tuple[JsonObject, str]]:
    position = 0
    for _ in range(_MOST_TRIES):
        if not (start := _OBJECT_START.search(reply, position)):
            return
        try:
            value, position = _DECODER.raw_decode(reply, start.start())
            fields(value)
        except json.JSONDecodeError as error:
            position = max(error.pos, start.end())  # What lies inside a broken object is no answer by itself.
        except (ValueError, ArithmeticError, RecursionError):
            return
        else:
            yield value, reply[start.start() : position]


def _same(one: object, other: object) -> bool:
    """As JSON values: 1 is 1.0, but neither `true` nor "1"."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(value, other[name]) for name, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return type(one) is type(other) and one == other


def _without_repeats(pairs: list[tuple[str, object]]) -> JsonObject:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key stands twice")
    return dict(pairs)


def _refuse(constant: str) -> object:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=Decimal, parse_int=Decimal, parse_constant=_refuse
)
