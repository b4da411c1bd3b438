"""Honest slips in open research: each is refused or fails alone, and the Run goes on."""

import pytest

from ade.errors import InputError, JobFailed
from ade.records.jobs import GrpoJob
from ade.records.problems import Problem
from ade.records.research.actions import Category
from ade.records.research.data import Row
from ade.records.research.events import Flagged
from tests.support.research import finished, marked_items, one_worker

BOXED = 'def grade(problem, response):\n    return "\\\\boxed{%d}" % int(problem["answer"]) in response\n'


def test_rows_that_fail_the_graders_canaries_fail_their_experiment_alone(lab):
    def worker(seat):
        rows = [{"prompt": f"Name the colour {word}.", "answer": word} for word in ("red", "blue")]
        entry = seat.do("add_data", name="colours", source="Written.", rows=rows)["entry"]
        seat.do("submit_grpo", why="To see.", start="base", entries=[entry], steps=1, prompts_per_step=2)
        assert "not in the form that it reads" in seat.do("sync_results")[0]["failure"]
        return finished()

    scoring = {"grader": {"kind": "custom", "source": BOXED}}
    run = lab.run(seats={"coordinator": one_worker(), "worker": worker}, scoring=scoring)
    assert (run.summary.state, run.summary.research.workers[0].state) == ("finished", "finished")


@pytest.mark.parametrize(("correct", "solution"), [(True, "Answer: 2"), (False, None)])
def test_an_accepted_response_is_a_problems_solution(correct, solution):
    row = Row.of_problem(Problem(id="1", text="1 + 1?", answer="2", solution="Answer: 2"))
    assert row.model_copy(update={"correct": correct}).problem("1").solution == solution


def test_a_row_that_cannot_be_graded_or_trained_on_is_refused(lab, tmp_path):
    def worker(seat):
        row = {"prompt": "Which planet is the largest?", "answer": "Jupiter", "response": "Jupiter"}
        refused = seat.blocked("add_data", name="planets", source="Written.", rows=[row])
        assert "cannot read a row's `answer`" in refused.message
        unpaired = row | {"answer": "A", "earlier": [{"role": "user", "text": "Hello."}]}
        assert "pairs" in seat.blocked("add_data", name="planets", source="Written.", rows=[unpaired]).message
        return finished()

    (tmp_path / "val.csv").write_text("question,A,B,answer\n1 + 1?,2,3,A\n2 + 2?,3,4,B\n")
    run = lab.run(
        seats={"coordinator": one_worker(), "worker": worker},
        scoring={"grader": {"kind": "choice"}},
        data={"train": None, "val": str(tmp_path / "val.csv"), "test": []},
    )
    assert (run.summary.research.workers[0].state, run.summary.research.integrity.blocked) == ("finished", 2)


def test_a_failed_experiment_is_no_start_even_once_it_has_a_flag(lab):
    def failing(job, run):
        if isinstance(job, GrpoJob):
            raise JobFailed("model", "It broke.")
        return run(job)

    def worker(seat):
        entry = seat.few_rows()
        seat.train(entry)
        seat.do("submit_grpo", why="To see.", start="E1", entries=["D1"], steps=1)
        seat.do("sync_results")
        store = seat._api.context.store
        store.append(Flagged(key="1", by="R1", experiment="E1", category=Category.UNKNOWN_DATA, reason="Doubtful."))
        assert "E2 is failed" in seat.blocked("submit_sft", why="To see.", start="E2", entries=[entry]).message
        return finished()

    run = lab.run(seats={"coordinator": one_worker(), "worker": worker}, around=failing)
    assert run.summary.research.workers[0].state == "finished"


def test_a_goal_that_quotes_an_item_is_refused_before_any_agent_reads_it(lab):
    out = lab.new_folder()
    with pytest.raises(InputError, match="The goal quotes an evaluation item"):
        lab.run(out, goal=f"Solve problems like this one: {marked_items()[5].text}")
    assert not out.exists()


def test_added_tokens_are_refused_since_every_checkpoint_would_be_flagged(lab):
    with pytest.raises(InputError, match=r"Leave out sft\.added_tokens"):
        lab.config(sft={"added_tokens": ["<think>"]})


def test_a_run_that_time_ended_says_so(lab):
    summary = lab.run(limits={"max_time_s": 0.01}).summary
    assert (summary.limit_reached, "The 0.01 s allowed had passed" in summary.verdict) == (True, True)
