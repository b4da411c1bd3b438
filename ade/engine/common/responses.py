"""From what a model wrote to an evaluation's graded responses and score, and what the job's Judge spent on them."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ade.engine.files import write_whole
from ade.errors import JobFailed
from ade.records.episodes import Episode
from ade.records.jobs import EXCHANGES_FILE, EvalJob, EvalResult, GrpoJob, SftJob
from ade.records.llm import Exchange, Usage
from ade.records.problems import Problem, Response, Score
from ade.records.recipe import JudgeSettings
from ade.scoring.graders.grades import SCORE_DIGITS, Grade
from ade.scoring.graders.registry import Grader, open_grader
from ade.scoring.judge.judges import Judge, open_judge

FILE = "unreported_usage.json"
LONGEST_ANSWER = 200
_ADDING = threading.Lock()
"""A checkpoint may be scored while training goes on, on the same account."""


class Spending:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    @property
    def unreported(self) -> Usage:
        with suppress(FileNotFoundError, ValueError):
            return Usage.model_validate_json(self._path.read_bytes())
        return Usage()

    def judge(self, job: EvalJob | GrpoJob | SftJob) -> Judge:
        """The job's Judge, on this account. A job that calls none gets the built-in one, which costs nothing."""
        allowance = None if job.judge_allowance is None else max(0, job.judge_allowance - self.unreported.total)
        return open_judge(job.scoring.judge if job.calls_judge else JudgeSettings(), allowance, on_spent=self.add)

    @contextmanager
    def grader(self, job: EvalJob | GrpoJob | SftJob) -> Iterator[Grader]:
        with self.judge(job) as judge, open_grader(job.scoring, judge) as grader:
            yield grader

    def add(self, exchange: Exchange) -> None:
        with _ADDING:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.with_name(EXCHANGES_FILE).open("a", encoding="utf-8") as file:
                file.write(exchange.model_dump_json() + "\n")
            write_whole(self._path, (self.unreported + exchange.reply.usage).model_dump_json())

    def take(self) -> Usage:
        """For a result or a failure to report, so that each token is billed once."""
        usage = self.unreported
        self._path.unlink(missing_ok=True)
        return usage


@dataclass(frozen=True)
class Written:
    text: str
    tokens: int
    """With the stop token, unless it was truncated."""
    truncated: bool
    episode: Episode | None = None


def grades_of(grader: Grader, drawn: Sequence[tuple[Problem, str, Episode | None]]) -> list[Grade]:
    """Of responses, or of episodes. One that has no reward of its environment's is graded by its final answer."""

    def own(episode: Episode | None) -> Grade | None:
        if episode and episode.ending == "lost":
            return Grade(None, None)
        if episode and episode.reward is not None:
            grade = Grade.of_score(episode.answer.strip()[:LONGEST_ANSWER] or None, episode.reward)
            return grade._replace(credit=None) if grade.credit in (0, 1) else grade
        return None

    known = [own(episode) for _, _, episode in drawn]
    open_ = (each for each, grade in zip(drawn, known, strict=True) if grade is None)
    graded = iter(grader.grade([(problem, episode.answer if episode else text) for problem, text, episode in open_]))
    return [grade or next(graded) for grade in known]


def evaluated(job: EvalJob, folder: Path, respond: Callable[[Grader], tuple[Response, ...]]) -> EvalResult:
    started, spending = time.perf_counter(), Spending(folder)
    with spending.grader(job) as grader:
        responses = respond(grader)
    return EvalResult(responses=responses, seconds=time.perf_counter() - started, judge_usage=spending.take())


def graded(
    grader: Grader, problems: Sequence[Problem], sample: Callable[[], Sequence[Sequence[Written]]]
) -> tuple[Response, ...]:
    """`sample` gives each problem's siblings. The grader faces its canaries before that, and after grading."""
    grader.check_canaries(problems)
    drawn = [
        (problem, number, written)
        for problem, group in zip(problems, sample(), strict=True)
        for number, written in enumerate(group)
    ]
    grades = grades_of(grader, [(problem, written.text, written.episode) for problem, _, written in drawn])
    responses = []
    for (problem, number, written), grade in zip(drawn, grades, strict=True):
        if grade.correct is None and not (written.episode and written.episode.ending == "lost"):
            cause = f"The grader died, or the Judge gave no score, on a response to {problem.id!r}"
            raise JobFailed("crash", f"{cause}, so this evaluation has no score. Run it again.")
        responses.append(
            Response(
                problem_id=problem.id,
                sample=number,
                text=written.text,
                tokens=written.tokens,
                truncated=written.truncated,
                answer=grade.answer,
                correct=bool(grade.correct),
                credit=grade.credit,
                episode=written.episode,
            )
        )
    grader.check_canaries(problems)
    return tuple(responses)


def score_of(responses: Sequence[Response]) -> Score:
    """Every problem has as many samples as any other. The sum is exact, so equal scores tie exactly."""
    responses = [each for each in responses if not each.is_lost]
    solved: defaultdict[str, bool] = defaultdict(bool)
    for response in responses:
        solved[response.problem_id] |= response.correct
    total = math.fsum(response.score for response in responses)
    return Score(average=100 * total / len(responses), pass_=100 * sum(solved.values()) / len(solved))


def by_problem(problems: Sequence[Problem], responses: Sequence[Response]) -> tuple[list[float], list[float]]:
    """For each problem, the sum of its scores and the count of its correct samples. Without a response, both are 0.

    A lost episode counts as the mean of its problem's others, or with none as the mean of all. A problem with no other
    counts as the share of all that have a correct sample.
    """
    totals, right, lost, kept = defaultdict[str, float](int), Counter[str](), Counter[str](), Counter[str]()
    for response in responses:
        (lost if response.is_lost else kept)[response.problem_id] += 1
        totals[response.problem_id] += response.correct if response.credit is None else response.credit
        right[response.problem_id] += response.correct
    usual = math.fsum(totals.values()) / max(kept.total(), 1)
    for name, count in lost.items():
        totals[name] += count * (totals[name] / kept[name] if kept[name] else usual)
    solved = sum(right[name] > 0 for name in kept) / max(len(kept), 1)
    passed = [solved if lost[each.id] and not kept[each.id] else right[each.id] for each in problems]
    return [round(totals[each.id], SCORE_DIGITS) for each in problems], passed
