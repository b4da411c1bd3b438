"""Makes the packaged math model: `python -m scripts.pretrain_math`.

The model learns from solutions that are mostly flawed, so it can do the arithmetic but often does not, which leaves
post-training something to fix.
"""

from collections.abc import Iterator

from ade.data.testbed import MATH_MAX_TOKENS, MATH_MODEL
from ade.data.testbed.arithmetic import HARDER_LEVELS, LEVELS, SUBJECTS, other_exercises
from ade.data.testbed.chains import FILLERS, OPERANDS, VALUES, Flaw, pad, write_solution
from ade.data.testbed.dice import Dice
from scripts.pretraining import SEED, Course, Document, pretrain

STEPS = 2000
CORPUS_LEVELS = (1, *LEVELS, *HARDER_LEVELS)
FLAW_PERCENTAGES = {
    Flaw.SOUND: 11,
    Flaw.SLIP: 28,
    Flaw.GUESS: 54,
    Flaw.LUCKY_GUESS: 2,
    Flaw.SKIPPED_STEP: 2,
    Flaw.LOOP: 2,
    Flaw.CUT_OFF: 1,
}
# Drawn apart from the flaw. Were only sound solutions padded, filler would be a shortcut to a right answer.
PADDING_CHANCE = 0.25


def corpus() -> Iterator[Document]:
    dice = Dice("corpus", SEED)
    for exercise in other_exercises(CORPUS_LEVELS, dice):
        flaw = dice.weighted(FLAW_PERCENTAGES)
        solution = write_solution(exercise.chain, flaw, dice)
        if dice.chance(PADDING_CHANCE):
            solution = pad(solution, dice)
        yield Document(exercise.text(), solution, ends=flaw is not Flaw.LOOP)


def stock_phrases() -> list[str]:
    phrases = [". ", " = ", "\\boxed{", *FILLERS]
    phrases += [f" {sign} " for sign in OPERANDS]
    phrases += [str(value) for value in VALUES if len(str(value)) > 1]
    for subject in SUBJECTS:
        phrases += [f"{subject.opening} ", f". {subject.question}"]
        phrases += [f". {instruction} " for instruction in subject.instructions.values()]
    return phrases


def course() -> Course:
    return Course(corpus(), stock_phrases(), MATH_MAX_TOKENS, STEPS)


if __name__ == "__main__":
    pretrain(course(), MATH_MODEL, __doc__)
