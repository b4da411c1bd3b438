import time
from pathlib import Path

import pytest

from ade.engine.external.process import Heartbeat
from ade.engine.external.scorer import CANDIDATES, Scorer
from ade.engine.external.workdir import open_workdir
from ade.errors import JobFailed
from ade.records.jobs import MODEL_FOLDER
from ade.records.problems import Response


class Bench:
    """A checkpoint is a file that holds its step, and how many of four problems it solves."""

    def __init__(self, job, folder):
        self.job, self.folder, self.scored = job, folder, []
        self.workdir = open_workdir(job, folder)

    def scorer(self, overlap=True):
        return Scorer(self.job, self.folder, self.evaluate, lambda _: None, Heartbeat(print), overlap)

    def evaluate(self, job, folder, report):
        step, solved = map(int, (Path(job.model) / "weights").read_text().split())
        self.scored.append(step)
        if solved < 0:
            raise JobFailed("canary", "The grader is broken.")
        fields = {"sample": 0, "text": "", "tokens": 1, "truncated": False, "answer": None}
        return [Response(problem_id=str(place), correct=place < solved, **fields) for place in range(4)]

    def offer(self, scorer, *solved, first=1):
        for step, count in enumerate(solved, first):
            (self.folder / "new").mkdir()
            (self.folder / "new" / "weights").write_text(f"{step} {count}")
            scorer.offer(step, self.folder / "new")

    def kept(self):
        return int((self.folder / MODEL_FOLDER / "weights").read_text().split()[0])


def test_a_checkpoint_is_scored_while_training_goes_on_unless_it_has_no_gpu_of_its_own(jobs, tmp_path):
    bench = Bench(jobs.sft(patience=1), tmp_path)
    with bench.scorer(overlap=False) as scorer:
        bench.offer(scorer, 2, 1)
        assert scorer.wants_more()
    assert bench.scored == []
    with bench.scorer() as scorer:
        deadline = time.monotonic() + 60
        while scorer.wants_more() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert bench.scored == [1, 2]


def test_the_later_of_a_tie_is_kept_and_what_follows_the_end_of_patience_does_not_count(jobs, tmp_path):
    bench = Bench(jobs.sft(patience=2), tmp_path)
    with bench.scorer() as scorer:
        bench.offer(scorer, 1, 3, 3, 2, 4)
        standing = scorer.finish()
    assert (standing.selected_step, standing.stopped_at, bench.kept(), bench.scored) == (3, 4, 3, [1, 2, 3, 4])


def test_a_later_try_of_the_same_job_scores_nothing_twice_and_only_the_best_stays_on_disk(jobs, tmp_path):
    bench = Bench(jobs.grpo(), tmp_path)
    with bench.scorer() as scorer:
        bench.offer(scorer, 3, 1)
        scorer.finish()
    bench = Bench(jobs.grpo(), tmp_path)
    with bench.scorer() as scorer:
        bench.offer(scorer, 4, 2, first=2)
        assert [each.score.average for each in scorer.finish().checkpoints] == [75, 25, 50]
    assert (bench.scored, bench.kept()) == ([3], 1)
    assert [path.name for path in (bench.workdir / CANDIDATES).iterdir()] == ["1"]
    with Bench(jobs.grpo(seed=2), tmp_path).scorer() as scorer:
        assert scorer.finish().checkpoints == ()


def test_with_no_problems_the_last_checkpoint_is_kept_unscored(jobs, tmp_path):
    unscored = jobs.evaluation().model_copy(update={"problems": ()})
    bench = Bench(jobs.sft(selection=jobs.sft().selection.model_copy(update={"evaluation": unscored})), tmp_path)
    with bench.scorer() as scorer:
        bench.offer(scorer, 4, 1)
        assert scorer.finish().checkpoints == ()
    assert (bench.scored, bench.kept()) == ([], 2)


def test_a_failure_in_scoring_is_the_jobs(jobs, tmp_path):
    bench = Bench(jobs.sft(), tmp_path)
    with bench.scorer() as scorer, pytest.raises(JobFailed, match="broken"):
        bench.offer(scorer, 1, -1)
        scorer.finish()
