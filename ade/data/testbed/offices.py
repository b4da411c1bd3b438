"""The problems of the `-tools` tasks: follow two or more links through an office that the model has never seen."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from ade.data.testbed import office_environment
from ade.data.testbed.dice import Dice
from ade.data.testbed.office_environment import PEOPLE, Office
from ade.records.problems import Problem, ProblemSets

ENVIRONMENT = Path(office_environment.__file__)
LINKS = ("boss", "mentor")
LEVELS, HARDER_LEVELS = (2, 3), (4,)
PRETRAINING_OFFICES, OFFICES = range(5000), range(5000, 10000)


def draw(office: int, levels: Sequence[int], dice: Dice) -> Problem:
    start, steps = dice.pick(PEOPLE), [dice.pick(LINKS) for _ in range(dice.pick(levels))]
    world = Office()
    text = world.reset(office, start, steps)
    row = {"office": office, "start": start, "steps": steps}
    return Problem.model_validate(
        {"id": f"office-{office}", "text": text, "answer": world.wanted, "level": len(steps), "columns": row}
    )


@cache
def problem_sets(
    train: int = 2048, in_loop: int = 256, held_out: int = 256, usual: Sequence[int] = LEVELS
) -> ProblemSets:
    dice = Dice("offices")
    offices: Iterator[int] = iter(dice.shuffled(OFFICES))

    def some(count: int, levels: Sequence[int] = usual) -> tuple[Problem, ...]:
        return tuple(draw(office, levels, dice) for office in islice(offices, count))

    return ProblemSets(
        some(train), some(in_loop), {"standard": some(held_out), "harder": some(held_out, (max(usual) + 1,))}
    )
