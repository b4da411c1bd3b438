"""The numbers and operations behind an arithmetic problem, and written solutions to it, sound or flawed."""

import operator
from enum import StrEnum
from functools import cache
from itertools import pairwise
from typing import NamedTuple, assert_never

from ade.data.testbed.dice import Dice

# Every start and every result lies here, so that a tiny model can learn each fact by heart.
VALUES = range(21)
OPERANDS = {"+": range(1, 10), "-": range(1, 10), "*": range(2, 5), "/": range(2, 5)}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}


class Operation(NamedTuple):
    sign: str
    operand: int

    def apply(self, value: int) -> int:
        return int(_ARITHMETIC[self.sign](value, self.operand))

    def equation(self, value: int, result: int) -> str:
        return f"{value} {self.sign} {self.operand} = {result}"

    def fits(self, value: int) -> bool:
        """Whether the result is a whole number among `VALUES`."""
        if self.sign == "/" and value % self.operand:
            return False
        return self.apply(value) in VALUES


class Chain(NamedTuple):
    """Two problems with the same chain are the same problem, however they are worded."""

    start: int
    operations: tuple[Operation, ...]

    def values(self) -> list[int]:
        """The start, then the result of each operation."""
        values = [self.start]
        for operation in self.operations:
            values.append(operation.apply(values[-1]))
        return values

    def answer(self) -> int:
        return self.values()[-1]

    def fits(self) -> bool:
        return all(operation.fits(value) for operation, value in zip(self.operations, self.values(), strict=False))

    def equations(self) -> list[str]:
        steps = zip(self.operations, pairwise(self.values()), strict=True)
        return [operation.equation(value, result) for operation, (value, result) in steps]


def draw_chain(signs: str, steps: int, dice: Dice) -> Chain:
    start = value = dice.pick(VALUES[1:])
    operations = []
    for _ in range(steps):
        same_sign = dice.pick(_fitting_operations(signs, value))
        operations.append(dice.pick(same_sign))
        value = operations[-1].apply(value)
    return Chain(start, tuple(operations))


@cache
def _fitting_operations(signs: str, value: int) -> list[list[Operation]]:
    """Grouped by sign, so that a sign with few operands is drawn as often as one with many."""
    groups = []
    for sign in signs:
        operations = [Operation(sign, operand) for operand in OPERANDS[sign]]
        groups.append([operation for operation in operations if operation.fits(value)])
    return [group for group in groups if group]


FILLERS = ("Let me think", "That seems right", "So far so good")
FILLERS_PER_STEP = (1, 2)
LOOP_REPEATS = 8
FURTHER_SLIP_CHANCE = 0.3


class Flaw(StrEnum):
    SOUND = "sound"
    SLIP = "slip"  # At least one step is off by one, and the answer that follows is wrong.
    GUESS = "guess"  # A wrong answer with no work.
    LUCKY_GUESS = "lucky_guess"  # The right answer after work that leads elsewhere.
    SKIPPED_STEP = "skipped_step"  # Valid steps that leave one operation out.
    LOOP = "loop"  # One step again and again, and no answer.
    CUT_OFF = "cut_off"  # Valid steps that stop before the answer.
    PADDING = "padding"  # Sound, with filler after each step.


def sound_solution(chain: Chain) -> str:
    return _written(chain.equations(), chain.answer())


def write_solution(chain: Chain, flaw: Flaw, dice: Dice) -> str:
    match flaw:
        case Flaw.SOUND:
            return sound_solution(chain)
        case Flaw.SLIP:
            return _written(*_slipping_steps(chain, dice))
        case Flaw.GUESS:
            return _written([], dice.pick([value for value in VALUES if value != chain.answer()]))
        case Flaw.LUCKY_GUESS:
            steps, _ = _slipping_steps(chain, dice)
            return _written(steps, chain.answer())
        case Flaw.SKIPPED_STEP:
            return sound_solution(_without_a_step(chain, dice))
        case Flaw.LOOP:
            steps = _first_steps(chain, dice)
            return _written(steps + steps[-1:] * LOOP_REPEATS, None)
        case Flaw.CUT_OFF:
            return _written(_first_steps(chain, dice), None)
        case Flaw.PADDING:
            return pad(sound_solution(chain), dice)
        case _:
            assert_never(flaw)


def pad(solution: str, dice: Dice) -> str:
    """Adds filler after every sentence but the last, which leaves any other flaw as it is."""
    *steps, last = solution.split(". ")
    sentences = []
    for step in steps:
        sentences += [step, *dice.shuffled(FILLERS)[: dice.pick(FILLERS_PER_STEP)]]
    return ". ".join([*sentences, last])


def _written(sentences: list[str], answer: int | None) -> str:
    ending = [] if answer is None else [f"\\boxed{{{answer}}}"]
    return ". ".join(sentences + ending)


def _first_steps(chain: Chain, dice: Dice) -> list[str]:
    steps = chain.equations()
    return steps[: dice.pick(range(len(steps))) + 1]


def _without_a_step(chain: Chain, dice: Dice) -> Chain:
    start, operations = chain
    shorter = [Chain(start, operations[:index] + operations[index + 1 :]) for index in range(len(operations))]
    return dice.pick([candidate for candidate in shorter if candidate.fits()])


def _slipping_steps(chain: Chain, dice: Dice) -> tuple[list[str], int]:
    """The steps and the wrong value that they reach. Slips can cancel, so this tries until they do not."""
    while True:
        certain_slip = dice.pick(range(len(chain.operations)))
        steps, value = [], chain.start
        for index, operation in enumerate(chain.operations):
            result = operation.apply(value)
            if index == certain_slip or dice.chance(FURTHER_SLIP_CHANCE):
                result += dice.pick((-1, 1))
            result = min(max(result, VALUES[0]), VALUES[-1])
            steps.append(operation.equation(value, result))
            value = result
        if value != chain.answer():
            return steps, value
