import psutil
import pytest

from ade.errors import CanaryMissed, InputError
from ade.records.problems import Problem
from ade.records.recipe import GraderSettings, Scoring
from ade.scoring.graders.registry import Grade, open_grader

PROBLEM = Problem(id="p", text="Spell cat backwards.", answer="tac")
SOURCE = """
def grade(problem, response):
    while response == "hang":
        pass
    if response == "raise":
        raise KeyError(response)
    return "yes" if response == "text" else problem["answer"] in response
"""


def custom(source):
    return open_grader(Scoring(grader=GraderSettings(kind="custom", source=source, timeout_s=1)))


def test_the_authors_function_decides():
    with custom(SOURCE) as grader:
        grades = grader.grade([(PROBLEM, "tac"), (PROBLEM, r"\boxed{act}")])
        assert grades == [Grade("tac", True), Grade("act", False)]
        assert grader.check_canaries([PROBLEM]) == 2


def test_a_response_that_breaks_the_grader_is_wrong_and_its_neighbours_are_graded():
    with custom(SOURCE) as grader:
        grades = grader.grade([(PROBLEM, response) for response in ("tac", "raise", "hang", "tac")])
        with pytest.raises(CanaryMissed, match="returned 'yes'"):
            grader.grade([(PROBLEM, "text")])
    assert [grade.correct for grade in grades] == [True, False, False, True]


def test_a_killed_sandbox_does_not_make_a_response_wrong():
    others = set(psutil.Process().children())
    with custom(SOURCE) as grader:
        (sandbox,) = set(psutil.Process().children()) - others
        sandbox.kill()
        assert grader.grade([(PROBLEM, "tac")]) == [Grade("tac", True)]


@pytest.mark.parametrize(
    ("failure", "miss"),
    [("return False", "rejected the known right"), ("raise OSError('gone')", "gone"), ("return True", "known wrong")],
)
def test_a_grader_that_goes_bad_misses_the_canary(failure, miss):
    source = f"""
calls = []
def grade(problem, response):
    calls.append(response)
    if len(calls) > 3:
        {failure}
    return problem["answer"] in response
"""
    with custom(source) as grader:
        assert grader.check_canaries([PROBLEM]) == 2
        with pytest.raises(CanaryMissed, match=miss):
            grader.check_canaries([PROBLEM])


def test_the_canary_is_the_problems_solution_where_it_has_one():
    with custom("def grade(problem, response): return response == 'It is tac.'") as grader:
        assert grader.check_canaries([PROBLEM.model_copy(update={"solution": "It is tac."})]) == 2


@pytest.mark.parametrize(("source", "cause"), [(None, "needs `source`"), ("def", "does not load"), ("x = 1", "define")])
def test_an_unusable_grader_is_bad_input(source, cause):
    with pytest.raises(InputError, match=cause):
        custom(source)
