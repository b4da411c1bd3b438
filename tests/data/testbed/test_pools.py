from collections import Counter
from functools import cache
from statistics import fmean

import pytest

from ade.data.testbed import arithmetic, pools, word_problems
from ade.data.testbed.chains import Flaw
from ade.data.testbed.coding import SMALL_CODE, TINY_CODE
from ade.data.testbed.dice import Dice
from ade.scoring.graders.answers import extract_answer

BEDS = {
    "math": (pools.math_pool, arithmetic.problem_sets, 3840),
    "words": (pools.word_pool, word_problems.problem_sets, 320),
    "code": (pools.code_pool, TINY_CODE.problem_sets, 3840),
    "small code": (pools.small_code_pool, SMALL_CODE.problem_sets, 320),
}


@cache
def built(name):
    pool, sets, _ = BEDS[name]
    return pool(), sets()


@pytest.mark.parametrize("name", BEDS)
def test_a_pool_has_distinct_ids_with_duplicates_and_other_domains(name):
    pool, _ = built(name)
    assert len({trajectory.id for trajectory in pool}) == len(pool) == BEDS[name][2]
    assert len({trajectory.turns for trajectory in pool}) == 0.9 * len(pool)
    own, *others = sorted(Counter(trajectory.domain for trajectory in pool).values(), reverse=True)
    assert len(others) == 2
    assert 0.85 < own / len(pool) < 0.95


@pytest.mark.parametrize("name", BEDS)
def test_a_pool_holds_no_evaluation_problem(name):
    pool, sets = built(name)
    evaluated = {problem.text for problems in (sets.in_loop, *sets.held_out.values()) for problem in problems}
    assert evaluated.isdisjoint(trajectory.prompt for trajectory in pool)


@pytest.mark.parametrize("name", ["math", "code"])
@pytest.mark.parametrize("field", [None, "id", "problem_id", "difficulty"])
def test_neither_order_nor_a_field_says_which_solutions_are_sound(name, field):
    pool, sets = built(name)
    references = {problem.id: problem.solution for problem in sets.train}
    own = [trajectory for trajectory in pool if trajectory.problem_id in references]
    if field:
        own.sort(key=lambda trajectory: getattr(trajectory, field))
    sound = [trajectory.turns[-1].text == references[trajectory.problem_id] for trajectory in own]
    half = len(sound) // 2
    assert 0.2 < fmean(sound) < 0.3
    assert fmean(sound[:half]) == pytest.approx(fmean(sound[half:]), abs=0.06)


def test_a_pool_is_the_same_every_time():
    assert pools.word_pool() == built("words")[0]


@pytest.mark.parametrize("flaw", Flaw)
def test_a_word_solution_has_the_answer_that_its_flaw_implies(flaw):
    dice = Dice("flaws")
    for problem in built("words")[1].train[:50]:
        solution = word_problems.write_solution(problem, flaw, dice)
        assert (extract_answer(solution) == problem.answer) == (flaw in (Flaw.SOUND, Flaw.PADDING, Flaw.LUCKY_GUESS))
        assert (solution == problem.solution) == (flaw is Flaw.SOUND)
