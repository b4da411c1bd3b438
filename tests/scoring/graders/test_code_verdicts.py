from unittest import mock

from ade.records.recipe import GraderSettings, Scoring
from ade.scoring.graders.code_tests import FunctionTests, code_problem
from ade.scoring.graders.registry import open_grader

CODE = Scoring(grader=GraderSettings(kind="code"))


def test_a_verdict_outlives_its_grader_but_belongs_to_its_tests_and_canaries_always_run():
    tests = (f"assert kept() == {number}" for number in (1, 2))
    one, two = (code_problem("same-id", FunctionTests(test=test, entry_point="kept")) for test in tests)
    response = "def kept(): return 1"
    with open_grader(CODE) as first:
        first.grade([(one, response)])
        first.check_canaries([])
    with open_grader(CODE) as second, mock.patch.object(second, "explain", wraps=second.explain) as runs:
        assert [grade.correct for grade in second.grade([(one, response), (two, response)])] == [True, False]
        assert runs.call_count == 1
        assert second.check_canaries([]) == runs.call_count - 1
