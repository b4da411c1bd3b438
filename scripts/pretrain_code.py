"""Makes the packaged code model: `python -m scripts.pretrain_code`.

The model learns from solutions that are mostly flawed, so it can write the functions but often does not, which leaves
post-training something to fix.
"""

from collections.abc import Iterator

from ade.data.testbed import CODE_MAX_TOKENS, CODE_MODEL
from ade.data.testbed.coding import HARDER_LEVELS, LEVELS, TINY_CODE
from ade.data.testbed.dice import Dice
from ade.data.testbed.programs import (
    CLOSING,
    CLOSING_FENCE,
    COMMENTS,
    NEW_LINE,
    OPENING,
    SLOT,
    STUBS,
    SUBJECTS,
    CodeFlaw,
    write_code,
)
from scripts.pretraining import SEED, Course, Document, pretrain

STEPS = 1400
CORPUS_LEVELS = (1, *LEVELS, *HARDER_LEVELS)
FLAW_PERCENTAGES = {
    CodeFlaw.SOUND: 19,
    CodeFlaw.PADDING: 3,
    CodeFlaw.STUB: 36,
    CodeFlaw.PRINTS: 24,
    CodeFlaw.SLIP: 10,
    CodeFlaw.SKIPPED_STEP: 2,
    CodeFlaw.SYNTAX_ERROR: 2,
    CodeFlaw.LOOP: 2,
    CodeFlaw.CUT_OFF: 2,
}


def corpus() -> Iterator[Document]:
    dice = Dice("code corpus", SEED)
    for program in TINY_CODE.other_programs(CORPUS_LEVELS, dice):
        flaw = dice.weighted(FLAW_PERCENTAGES)
        yield Document(program.text(), write_code(program, flaw, dice), ends=flaw is not CodeFlaw.LOOP)


def stock_phrases() -> list[str]:
    """What stands before and after the constant, in each instruction and in each line of code."""
    lines = [*STUBS, *COMMENTS]
    phrases = [OPENING, CLOSING_FENCE, f". {CLOSING}"]
    for subject in SUBJECTS:
        variable = subject.variable
        phrases += [subject.opening, f"({variable})"]
        lines += [f"return {variable}", f"print({variable})"]
        for action in subject.actions:
            phrases += f". {action.words}".split(SLOT)
            lines.append(f"{variable} = {action.code}")
    phrases += [piece for line in lines for piece in (NEW_LINE + line).split(SLOT)]
    return [phrase for phrase in phrases if len(phrase) > 1]


def course() -> Course:
    return Course(corpus(), stock_phrases(), CODE_MAX_TOKENS, STEPS)


if __name__ == "__main__":
    pretrain(course(), CODE_MODEL, __doc__)
