import re
from itertools import islice
from typing import NamedTuple

import pytest

from ade.data.testbed.arithmetic import other_exercises
from ade.data.testbed.chains import FILLERS, Flaw, write_solution
from ade.data.testbed.dice import Dice


class Reading(NamedTuple):
    text: str
    steps: list[str]
    valid: bool
    last_result: int | None
    answer: int | None


def read(text):
    steps = re.findall(r"\d+ [-+*/] \d+ = \d+", text)
    box = re.search(r"\\boxed\{(\d+)\}$", text)
    return Reading(
        text=text,
        steps=steps,
        valid=all(eval(step.replace("=", "==")) for step in steps),
        last_result=int(steps[-1].split()[-1]) if steps else None,
        answer=int(box[1]) if box else None,
    )


@pytest.fixture(scope="module")
def chains():
    return [exercise.chain for exercise in islice(other_exercises(range(1, 7), Dice("solutions")), 300)]


def written(chains, flaw):
    dice = Dice(flaw)
    return [(chain, read(write_solution(chain, flaw, dice))) for chain in chains]


@pytest.mark.parametrize("flaw", [Flaw.SOUND, Flaw.PADDING])
def test_sound_and_padded_work_is_complete_and_right(chains, flaw):
    for chain, solution in written(chains, flaw):
        assert solution.valid
        assert len(solution.steps) == len(chain.operations)
        assert solution.answer == solution.last_result == chain.answer()
        assert any(filler in solution.text for filler in FILLERS) == (flaw is Flaw.PADDING)


def test_a_slip_carries_through_to_a_wrong_answer(chains):
    for chain, solution in written(chains, Flaw.SLIP):
        assert not solution.valid
        assert solution.answer == solution.last_result != chain.answer()


def test_a_guess_is_wrong_and_shows_no_work(chains):
    for chain, solution in written(chains, Flaw.GUESS):
        assert solution.steps == []
        assert solution.answer not in (None, chain.answer())


def test_a_lucky_guess_is_right_against_its_own_work(chains):
    for chain, solution in written(chains, Flaw.LUCKY_GUESS):
        assert not solution.valid
        assert solution.answer == chain.answer() != solution.last_result


def test_a_skipped_step_leaves_the_others_valid(chains):
    for chain, solution in written(chains, Flaw.SKIPPED_STEP):
        assert solution.valid
        assert len(solution.steps) == len(chain.operations) - 1
        assert solution.answer is not None


def test_a_loop_repeats_and_never_answers(chains):
    for _, solution in written(chains, Flaw.LOOP):
        assert len(set(solution.steps[-5:])) == 1 < len(solution.steps)
        assert solution.answer is None


def test_a_cut_off_is_the_start_of_the_sound_solution(chains):
    for (_, solution), (_, sound) in zip(written(chains, Flaw.CUT_OFF), written(chains, Flaw.SOUND), strict=True):
        assert solution.steps
        assert sound.text.startswith(solution.text)
        assert solution.answer is None
