from collections import Counter
from itertools import islice

import pytest

from ade.data.testbed.coding import SMALL_CODE, SMALL_PROMPTING, TINY_CODE, as_problem
from ade.data.testbed.dice import Dice
from ade.data.testbed.programs import SUBJECTS, CodeFlaw, Program, Step, sound_code, write_code
from ade.records.recipe import SandboxSettings
from ade.scoring.graders.code import CodeGrader
from ade.scoring.graders.code_blocks import extract_code
from ade.scoring.graders.code_tests import read_tests
from scripts import pretrain_code

BEDS = pytest.mark.parametrize("bed", [TINY_CODE, SMALL_CODE], ids=lambda bed: bed.name)


def all_problems(bed):
    sets = bed.problem_sets()
    return [*sets.train, *sets.in_loop, *(problem for problems in sets.held_out.values() for problem in problems)]


@BEDS
def test_every_reference_solution_passes_its_tests(bed):
    for problem in all_problems(bed):
        # These are the test bed's own solutions, so they need no sandbox.
        exec(f"{extract_code(problem.solution)}\n{read_tests(problem).test}", {})


@BEDS
def test_no_two_problems_have_the_same_id_text_or_tests(bed):
    problems = all_problems(bed)
    for field in ("id", "text", "answer"):
        assert len({getattr(problem, field) for problem in problems}) == len(problems)


@BEDS
def test_sets_are_balanced_over_subjects_and_the_harder_one_is_longer(bed):
    sets = bed.problem_sets()
    for problems in (sets.train, sets.in_loop, *sets.held_out.values()):
        counts = Counter(problem.subject for problem in problems)
        assert len(counts) == len(SUBJECTS)
        assert max(counts.values()) - min(counts.values()) <= 1
    assert min(problem.level for problem in sets.held_out["harder"]) > max(problem.level for problem in sets.train)


def test_no_problem_is_in_the_pretraining_corpus():
    pretrained = {document.problem for document in islice(pretrain_code.corpus(), 5000)}
    assert pretrained.isdisjoint(problem.text for problem in all_problems(TINY_CODE))


def test_no_problem_is_a_worked_example():
    texts = {problem.text for problem in all_problems(SMALL_CODE)}
    assert texts.isdisjoint(example.problem for example in SMALL_PROMPTING.examples)


@pytest.fixture(scope="module")
def grader():
    with CodeGrader(SandboxSettings()) as opened:
        yield opened


@pytest.mark.parametrize("flaw", CodeFlaw)
def test_the_sandbox_passes_sound_solutions_and_fails_flawed_ones(grader, flaw):
    dice = Dice("flaws")
    programs = SMALL_CODE.programs()["in_loop"][:5]
    grades = grader.grade([(as_problem(program), write_code(program, flaw, dice)) for program in programs])
    assert {grade.correct for grade in grades} == {flaw in (CodeFlaw.SOUND, CodeFlaw.PADDING)}


def test_a_program_that_no_slip_can_break_still_gets_a_wrong_solution(grader):
    lists = SUBJECTS[1]
    actions = {action.words: action for action in lists.actions}
    program = Program(lists, (Step(actions["Keep the first {k} items"], 7), Step(actions["Keep those below {k}"], 5)))
    responses = [sound_code(program), write_code(program, CodeFlaw.SLIP, Dice("flaws"))]
    assert [grade.correct for grade in grader.grade([(as_problem(program), each) for each in responses])] == [
        True,
        False,
    ]
