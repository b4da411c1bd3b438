import json
import re
from contextlib import contextmanager

import pytest

from ade.data.testbed import MATH_MODEL
from ade.errors import AdeError, CanaryMissed, InputError, JobFailed
from ade.llm.wire import ModelUnavailable
from ade.records.jobs import EvalJob, Evaluation
from ade.records.problems import Problem
from ade.records.recipe import Decoding, GraderSettings, JudgeSettings, Prompting, Scoring
from ade.scoring.graders.judged import Requirement, Standard
from ade.scoring.graders.registry import Grade, open_grader
from ade.scoring.judge.judges import open_judge
from tests.servers.judging import items_of, scoring
from tests.servers.scripted import USAGE, HttpError, ScriptedServer, spec_for
from tests.support import runs

CRITERIA = (
    Requirement(text="Says rest", points=6),
    Requirement(text="Says water", points=2),
    Requirement(text="Says gin", points=-4),
)
ADVICE = Problem(id="1", text="I have a cold.", answer=Standard(criteria=CRITERIA).model_dump_json())
CAPITAL = Problem(id="2", text="Capital of Italy?", answer=Standard(reference="Rome").model_dump_json())


def reading(seen):
    """A Judge that looks in the response for the word that a criterion, or the reference, names."""
    system = seen.request.system
    words = dict(re.findall(r"`(c\d)`: Says (\w+)", system)) or {"c1": re.search(r"answer is:\n(\w+)", system)[1]}
    return json.dumps(
        {
            number: {"note": "", "scores": {name: int(word in item["response"]) for name, word in words.items()}}
            for number, item in items_of(seen).items()
        }
    )


@contextmanager
def grading(script, **grader):
    with ScriptedServer(script) as server:
        settings = JudgeSettings(model=spec_for("chat", "scripted"), llm=server.settings("chat"))
        with open_judge(settings) as judge:
            yield open_grader(Scoring(grader=GraderSettings(kind="judge", **grader), judge=settings), judge), judge


def test_points_become_credit_and_the_pass_mark_decides():
    responses = ["rest and water", "rest", "water", "rest, water and gin", "gin"]
    with grading(reading, pass_mark=0.75) as (grader, _):
        grades = grader.grade([(ADVICE, response) for response in responses])
    assert [grade.credit for grade in grades] == [1, 0.75, 0.25, 0.5, 0]
    assert [grade.correct for grade in grades] == [True, True, False, False, False]


def test_a_reference_decides_and_nothing_is_paid_for_thoughts_or_before_grading():
    with grading(reading) as (grader, judge):
        assert grader.check_canaries([CAPITAL]) == 0
        assert grader.grade([(CAPITAL, "<think>Rome</think>")]) == [Grade(None, False, 0)]
        assert judge.spent.total == 0
        assert [grade.correct for grade in grader.grade([(CAPITAL, "Rome."), (CAPITAL, "Milan.")])] == [True, False]
        assert grader.check_canaries([CAPITAL]) == grader.check_canaries([CAPITAL]) == 2
        assert judge.spent.total == 4 * USAGE.total


def test_a_judge_that_accepts_anything_misses_a_canary():
    with grading(scoring(lambda _: 1)) as (grader, _):
        grader.grade([(CAPITAL, "Milan.")])
        with pytest.raises(CanaryMissed, match="stronger"):
            grader.check_canaries([CAPITAL])


def test_no_score_is_guessed():
    with grading(lambda _: "I would rather not.") as (grader, _):
        assert grader.grade([(CAPITAL, "Rome.")]) == [Grade(None, None)]
    with grading(lambda _: HttpError(401)) as (grader, _), pytest.raises(ModelUnavailable):
        grader.grade([(CAPITAL, "Rome.")])


def test_the_builtin_judge_plain_answers_and_an_unbilled_call_are_refused():
    judged = GraderSettings(kind="judge")
    with pytest.raises(InputError, match="--judge openai:MODEL"):
        open_grader(Scoring(grader=judged))
    grader = open_grader(Scoring(grader=judged, judge=JudgeSettings(model="openai:any")))
    with pytest.raises(InputError, match="no reference or criteria"):
        grader.check_canaries([Problem(id="1", text="2 + 2?", answer="4")])
    with pytest.raises(AdeError, match="no Judge"):
        grader.grade([(CAPITAL, "Rome.")])


def test_an_evaluation_job_reports_what_its_judge_spent_and_keeps_to_its_allowance(tmp_path):
    evaluation = Evaluation(problems=(ADVICE, CAPITAL), samples=1, decoding=Decoding(max_tokens=8), seed=0)
    with ScriptedServer(reading) as server:
        judge = JudgeSettings(model=spec_for("chat", "scripted"), llm=server.settings("chat"))
        scored = Scoring(grader=GraderSettings(kind="judge"), judge=judge)
        job = EvalJob(model=str(MATH_MODEL), prompting=Prompting(), scoring=scored, evaluation=evaluation)
        with pytest.raises(JobFailed) as failure:
            runs.engine().run(job.model_copy(update={"judge_allowance": 10}), tmp_path, lambda _: None)
        assert (failure.value.fault, len(server.requests)) == ("allowance", 0)
        result = runs.engine().run(job, tmp_path, lambda _: None)
    assert [(each.correct, each.credit) for each in result.responses] == [(False, 0), (False, 0)]
    assert result.judge_usage.total == len(server.requests) * USAGE.total == 4 * USAGE.total
