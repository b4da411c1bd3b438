"""Choosing a grader from the reference answers, when the user names none."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean

from ade.data.labels import labeller
from ade.data.readers.conversations import CONVERSATION_NAMES
from ade.data.readers.evaluation_files import read_problems
from ade.data.readers.rows import excerpt
from ade.data.readers.text_problems import column_names
from ade.data.readers.trajectories import read_trajectories
from ade.errors import InputError
from ade.records.config import Choice, RunConfig
from ade.records.recipe import GraderKind
from ade.scoring.graders.text import folded, read_object
from ade.tasks.problem_files import read_given
from ade.tasks.task import Profile

KEY = "scoring.grader.kind"
NEARLY_ALL = 0.9
MOST_NUMBERS_AS_LABELS = 10
MOST_WORDS = 5
NUMBER = re.compile(r"[-+$]?\d[\d.,/ ]*%?")
ZERO_PADDED = re.compile(r"0\d+")
WORKED = re.compile(r"\\boxed|^####", re.MULTILINE)
FORMULA = re.compile(r"\\[a-z]{2}|\d\s*[-+*/^=]\s*[\d(a-z]|^\(-?\d")
BY_COLUMNS: tuple[tuple[GraderKind, set[str], str], ...] = (
    ("code", {"test", "entrypoint"}, "tests"),
    ("code", {"inputs", "outputs"}, "inputs and outputs"),
    ("judge", {"rubric"}, "a rubric"),
    ("judge", {"rubrics"}, "a rubric"),
    ("judge", {"criteria"}, "criteria"),
)
ASK = (
    "Say how to grade them: --grader exact (the same text), json, math, code, choice, judge (a language model "
    "compares), or FILE.py (your own `grade(problem, response)`)."
)


def choose_grader(config: RunConfig, profile: Profile) -> Choice:
    """Raises `InputError`, asking, where the answers leave it unclear."""
    data = config.data
    file = data.val or next(iter(data.test), None) or data.train
    if file is None:
        return _by_answers([problem.answer for problem in profile.problems().in_loop], "The profile's")
    names = column_names(file, data.columns)
    for kind, columns, what in BY_COLUMNS:
        if columns <= names:
            return Choice(key=KEY, value=kind, reason=f"the rows have {what}")
    if _is_multiple_choice(file, config):
        return Choice(key=KEY, value="choice", reason="the rows have choices")
    if file == data.train and (data.trajectory_columns or names & set(CONVERSATION_NAMES)):
        return _by_answers(
            [each.turns[-1].text for each in read_trajectories(file, data.trajectory_columns).rows], file
        )
    as_written = config.with_choices([Choice(key=KEY, value="exact", reason="")])
    # A pool may be of another layout than the problems that score it.
    is_pool = data.train and (
        data.trajectory_columns or column_names(data.train, data.columns) & set(CONVERSATION_NAMES)
    )
    train, val, tests = read_given(as_written, None if is_pool else data.train, notes=[])
    return _by_answers([each.answer for found in (train, val, *tests) if found for each in found.problems], file)


def _is_multiple_choice(file: str, config: RunConfig) -> bool:
    try:
        return bool(read_problems(file, config.data.columns, grader="choice").rows)
    except InputError:
        return False


def _by_answers(answers: Sequence[str], origin: str) -> Choice:
    def mostly(test: Callable[[str], object]) -> bool:
        return fmean(bool(test(answer)) for answer in answers) >= NEARLY_ALL

    def chosen(kind: GraderKind, what: str) -> Choice:
        return Choice(key=KEY, value=kind, reason=f"the reference answers are {what}")

    distinct = len(set(map(folded, answers)))
    if mostly(lambda answer: read_object(answer) is not None):
        return chosen("json", "JSON objects")
    if mostly(WORKED.search):
        return chosen("math", "worked solutions with a marked answer")
    if mostly(NUMBER.fullmatch):
        if distinct <= MOST_NUMBERS_AS_LABELS or any(map(ZERO_PADDED.fullmatch, answers)):
            raise _unclear(origin, answers, "numbers, which may be labels or the results of sums")
        return chosen("math", "numbers")
    if mostly(lambda answer: NUMBER.fullmatch(answer) or FORMULA.search(answer)):
        return chosen("math", "numbers and formulas")
    if labeller(answers, "exact") and mostly(lambda answer: len(answer.split()) <= 2 * MOST_WORDS):
        return chosen("exact", f"{distinct} labels")
    if mostly(lambda answer: len(answer.split()) <= MOST_WORDS and not FORMULA.search(answer)):
        return chosen("exact", "short texts")
    raise _unclear(origin, answers, "free text, or of several kinds")


def _unclear(origin: str, answers: Sequence[str], what: str) -> InputError:
    return InputError(f"{origin}: the reference answers, such as {excerpt(answers[0])}, are {what}. {ASK}")
