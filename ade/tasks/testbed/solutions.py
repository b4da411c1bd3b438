"""Written solutions to a chain: sound ones, and ones with the flaws of real model output."""

from enum import StrEnum
from typing import assert_never

from ade.tasks.testbed.chains import VALUES, Chain
from ade.tasks.testbed.dice import Dice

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
