"""The pools that the selection tasks choose from: solutions with the flaws of real data, and some from other domains.

A flaw is drawn apart from its problem and is recorded nowhere, so only the text of a trajectory shows it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from ade.data.testbed import arithmetic, word_problems
from ade.data.testbed.arithmetic import ID_DIGITS
from ade.data.testbed.chains import Flaw, write_solution
from ade.data.testbed.coding import SMALL_CODE, TINY_CODE, CodeBed, as_problem
from ade.data.testbed.dice import Dice
from ade.data.testbed.programs import CodeFlaw, write_code
from ade.records.base import digest_of
from ade.records.problems import Problem, Trajectory, Turn

_AMOUNTS = range(2, 66)
_QUESTIONS_AND_FACTORS = {
    "How many cm are {amount} m?": 100,
    "How many g are {amount} kg?": 1000,
    "How many legs have {amount} ants?": 6,
    "How many atoms are in {amount} H2O?": 3,
}


def science_problems() -> list[Problem]:
    problems = []
    for amount in _AMOUNTS:
        for question, factor in _QUESTIONS_AND_FACTORS.items():
            text, answer = question.format(amount=amount), amount * factor
            solution = f"{amount} * {factor} = {answer}. \\boxed{{{answer}}}"
            problem_id = f"s{digest_of(text)[:ID_DIGITS]}"
            problems.append(Problem(id=problem_id, text=text, answer=str(answer), solution=solution, level=1))
    return problems


F = TypeVar("F")

TINY_POOL_SIZE = 3840
SMALL_POOL_SIZE = 320
OWN_SHARE = 0.8
OTHER_DOMAIN_SHARE = 0.1
# The rest are exact copies, this many of an original on average.
MEAN_COPIES = 3

MATH_FLAW_PERCENTAGES = {
    Flaw.SOUND: 24,
    Flaw.PADDING: 6,
    Flaw.SLIP: 25,
    Flaw.GUESS: 24,
    Flaw.LUCKY_GUESS: 8,
    Flaw.SKIPPED_STEP: 4,
    Flaw.LOOP: 4,
    Flaw.CUT_OFF: 5,
}
CODE_FLAW_PERCENTAGES = {
    CodeFlaw.SOUND: 25,
    CodeFlaw.PADDING: 5,
    CodeFlaw.SLIP: 14,
    CodeFlaw.STUB: 16,
    CodeFlaw.PRINTS: 18,
    CodeFlaw.HARD_CODED: 5,
    CodeFlaw.SKIPPED_STEP: 4,
    CodeFlaw.SYNTAX_ERROR: 5,
    CodeFlaw.LOOP: 4,
    CodeFlaw.CUT_OFF: 4,
}
SMALL_FLAWED_SHARE = 0.25
"""The tiny models were pretrained on flawed text, and gain even from a pool that is mostly flawed. SmolLM2 was not."""


class _Solved(NamedTuple):
    problem: Problem
    response: str
    domain: str


def math_pool() -> tuple[Trajectory, ...]:
    dice = Dice("math pool")
    own = [
        _Solved(exercise.problem(), write_solution(exercise.chain, dice.weighted(MATH_FLAW_PERCENTAGES), dice), "math")
        for exercise in arithmetic.training_exercises()
    ]
    code = _soundly_solved(SMALL_CODE.problem_sets().train, "code")
    return _mixed(TINY_POOL_SIZE, own, _science() + code, dice)


def word_pool() -> tuple[Trajectory, ...]:
    dice, flaws = Dice("word pool"), _cleaner(MATH_FLAW_PERCENTAGES, Flaw.SOUND)
    own = [
        _Solved(problem, word_problems.write_solution(problem, dice.weighted(flaws), dice), "math")
        for problem in word_problems.problem_sets().train
    ]
    code = _soundly_solved(SMALL_CODE.problem_sets().train, "code")
    return _mixed(SMALL_POOL_SIZE, own, _science() + code, dice)


def code_pool() -> tuple[Trajectory, ...]:
    return _code_pool(TINY_CODE, TINY_POOL_SIZE, CODE_FLAW_PERCENTAGES)


def small_code_pool() -> tuple[Trajectory, ...]:
    return _code_pool(SMALL_CODE, SMALL_POOL_SIZE, _cleaner(CODE_FLAW_PERCENTAGES, CodeFlaw.SOUND))


def _cleaner(percentages: Mapping[F, int], sound: F) -> dict[F, int]:
    """The same flaws in the same proportions, in `SMALL_FLAWED_SHARE` of the solutions."""
    flawed = sum(percentages.values()) - percentages[sound]
    return {**percentages, sound: round(flawed * (1 - SMALL_FLAWED_SHARE) / SMALL_FLAWED_SHARE)}


def _code_pool(bed: CodeBed, size: int, flaws: Mapping[CodeFlaw, int]) -> tuple[Trajectory, ...]:
    dice = Dice("code pool", bed.name)
    own = [
        _Solved(as_problem(program), write_code(program, dice.weighted(flaws), dice), "code")
        for program in bed.programs()["train"]
    ]
    # The code model spells these letter by letter, so they are the shortest that there are.
    shortest = [problem for problem in arithmetic.problem_sets().train if problem.level == arithmetic.LEVELS[0]]
    science = _science()
    return _mixed(size, own, science + _soundly_solved(shortest[: len(science)], "math"), dice)


def _science() -> list[_Solved]:
    return _soundly_solved(science_problems(), "science")


def _soundly_solved(problems: Sequence[Problem], domain: str) -> list[_Solved]:
    return [_Solved(problem, problem.solution, domain) for problem in problems if problem.solution]


def _mixed(size: int, own: list[_Solved], others: list[_Solved], dice: Dice) -> tuple[Trajectory, ...]:
    """An id hashes a problem and its shuffled place, so neither ids nor order say anything about a flaw."""
    originals = own[: round(size * OWN_SHARE)] + dice.shuffled(others)[: round(size * OTHER_DOMAIN_SHARE)]
    missing = size - len(originals)
    copied = dice.shuffled(originals)[: missing // MEAN_COPIES]
    pool = dice.shuffled(originals + [dice.pick(copied) for _ in range(missing)])
    return tuple(
        Trajectory(
            id=f"t{digest_of(f'{place} {problem.id}')[: arithmetic.ID_DIGITS]}",
            problem_id=problem.id,
            turns=(Turn(role="user", text=problem.text), Turn(role="assistant", text=response)),
            domain=domain,
            difficulty=str(problem.level),
        )
        for place, (problem, response, domain) in enumerate(pool)
    )
