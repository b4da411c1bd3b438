"""Short science questions with sound answers, which stand for the other domains of a real pool."""

from ade.records.base import digest_of
from ade.records.problems import Problem
from ade.tasks.testbed.arithmetic import ID_DIGITS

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
