"""Choosing a grader from the reference answers, and testing any grader before it is trusted."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ade.data.labels import labeller
from ade.data.readers.code_layouts import TEST_COLUMNS
from ade.data.readers.conversations import CONVERSATION_NAMES
from ade.data.readers.dataset import Reading
from ade.data.readers.evaluation_files import problems_in
from ade.data.readers.rows import excerpt, name_key
from ade.data.readers.text_problems import column_names
from ade.data.readers.trajectories import trajectories_in
from ade.errors import InputError
from ade.records.config import Choice, RunConfig
from ade.records.problems import Problem
from ade.records.recipe import GraderKind, GraderSettings
from ade.scoring.graders.custom import CustomGrader, NoScore
from ade.scoring.graders.grades import Grade, Grader
from ade.scoring.graders.registry import reference_response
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
    *(("code", {name_key(name)}, "tests") for name in TEST_COLUMNS if "_" in name),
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
    names = column_names(file, data)
    if data.columns.keys() & {"tests", "test", "inputs"}:
        return Choice(key=KEY, value="code", reason="the rows have tests")
    for kind, columns, what in BY_COLUMNS:
        if columns <= names:
            return Choice(key=KEY, value=kind, reason=f"the rows have {what}")
    if _is_multiple_choice(file, config):
        return Choice(key=KEY, value="choice", reason="the rows have choices")
    if file == data.train and (data.trajectory_columns or names & set(CONVERSATION_NAMES)):
        return _by_answers(
            [each.turns[-1].text for each in trajectories_in(file, data.trajectory_columns, Reading.of(data)).rows],
            file,
        )
    as_written = config.with_choices([Choice(key=KEY, value="exact", reason="")])
    # A pool may be of another layout than the problems that score it.
    is_pool = data.train and (data.trajectory_columns or column_names(data.train, data) & set(CONVERSATION_NAMES))
    train, val, tests = read_given(as_written, None if is_pool else data.train, notes=[])
    return _by_answers([each.answer for found in (train, val, *tests) if found for each in found.problems], file)


def _is_multiple_choice(file: str, config: RunConfig) -> bool:
    try:
        return bool(problems_in(file, config.data.columns, "choice", Reading.of(config.data).first_look).rows)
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


Placed = tuple[Problem, str]
"""A problem, and where it stands in the user's files."""

JUNK_ROWS: dict[GraderKind, int] = {"code": 8, "judge": 2}
USUAL_JUNK_ROWS = 40
MOST_REFERENCES: dict[GraderKind, int] = {"code": 64, "judge": 4}
"""Of the graders that run a program or bill a request for each. The others get every reference."""
MOST_FOOLED = 0.5
"""Two rows may have answers that are rightly equal, so one lucky case proves nothing."""
MOST_OF_ONE_ANSWER = 0.98
ANSWERS_AT_ONCE = 8
MANY_WORKED = "many worked answers at once"
"""Only noted. A grader file may fairly look for a marked answer anywhere in a reply that shows its work."""


@dataclass(frozen=True)
class GraderTest:
    notes: tuple[str, ...]
    partial_credit: bool


@dataclass(frozen=True)
class _Case:
    problem: Problem
    place: str
    reference: str | None
    score: float


def probe_grader(grader: Grader, settings: GraderSettings, rows: Sequence[Placed]) -> GraderTest:
    """Raises `InputError` with the case, if a reference fails or junk scores as well as a real answer."""
    dice, prober = random.Random(0), _Prober(grader, settings)
    most = MOST_REFERENCES.get(settings.kind)
    cases = [prober.reference(*row) for row in (dice.sample(rows, min(most, len(rows))) if most else rows)]
    references = [case.reference for case in cases if case.reference is not None]
    counts = Counter(references)
    tried = dice.sample(cases, min(JUNK_ROWS.get(settings.kind, USUAL_JUNK_ROWS), len(cases)))
    junk: dict[str, list[tuple[_Case, str]]] = {}
    for case in tried:
        for name, reply in _junk(case, cases, counts, settings.kind, dice):
            junk.setdefault(name, []).append((case, reply))
    scores = {name: prober.junk(name, replies) for name, replies in junk.items()}
    best = max(scores, key=lambda name: scores[name])
    accepted = f"accepts {len(references):,} reference answers" if references else "has no reference answer to try"
    highest = f"the best was {best}, with {100 * scores[best]:.0f} of 100" if scores[best] else "each scored 0"
    note = f"The grader {prober.name} {accepted}. Of {len(scores)} kinds of junk, {highest}."
    return GraderTest((note, *prober.doubts), prober.partial_credit)


def require_several_answers(rows: Sequence[Placed], grader: GraderKind, file: str) -> None:
    counts = Counter(problem.answer.strip().casefold() for problem, _ in rows if problem.answer)
    if grader != "code" and counts and (top := counts.most_common(1)[0])[1] >= MOST_OF_ONE_ANSWER * len(rows):
        raise InputError(
            f"{rows[0][1]}: {top[1]:,} of the {len(rows):,} rows of {file} have the one answer {excerpt(top[0])}, so "
            "a model that always gave it would look perfect. Add rows with other answers, or name the right column "
            "with --column answer=NAME."
        )


def _junk(
    case: _Case, cases: Sequence[_Case], counts: Counter[str], grader: GraderKind, dice: random.Random
) -> Iterator[tuple[str, str]]:
    yield "an empty reply", ""
    yield "the prompt echoed", case.problem.text
    own = (case.reference or "").casefold()
    others = [answer for answer in counts if answer.casefold() != own]
    if not others or case.reference is None:
        return
    yield "another row's answer", dice.choice(others)
    if (commonest := max(counts, key=counts.__getitem__)).casefold() != own:
        yield "the commonest answer", commonest
    if grader == "custom" and case.reference != case.problem.answer:
        yield "many answers at once", _among([each.problem.answer for each in cases], case.problem.answer, dice)
        yield MANY_WORKED, _among(others, case.reference, dice)
    elif grader != "code":  # Functions of different names do not get in each other's way, and may stand together.
        yield "many answers at once", _among(others, case.reference, dice)


def _among(others: Sequence[str], right: str, dice: random.Random) -> str:
    """The right one is in the middle, because a grader may fairly read only the first or the last."""
    around = dice.choices(others, k=ANSWERS_AT_ONCE)
    return ", ".join([*around[: ANSWERS_AT_ONCE // 2], right, *around[ANSWERS_AT_ONCE // 2 :]])


class _Prober:
    def __init__(self, grader: Grader, settings: GraderSettings) -> None:
        self._grader = grader
        self._settings = settings
        self.name = grader.name if isinstance(grader, CustomGrader) else f"`{settings.kind}`"
        self.partial_credit = settings.kind in ("json", "judge")
        self.doubts: list[str] = []

    def reference(self, problem: Problem, place: str) -> _Case:
        reference = reference_response(problem, self._settings.kind)
        if reference is None:
            return _Case(problem, place, None, 1.0)
        if isinstance(self._grader, CustomGrader):
            try:
                reference = self._grader.reference(problem)
            except NoScore as error:
                raise InputError(f"{place}: {error}") from error
        score = self._score(problem, place, reference, "its reference answer")
        if score < self._settings.pass_mark:
            raise InputError(
                f"{place}: the grader {self.name} gives the reference answer {excerpt(reference)} a score of "
                f"{score:g}, so it would fail a right response too. Mend that answer or the grader, or give another "
                "--grader."
            )
        return _Case(problem, place, reference, score)

    def junk(self, name: str, replies: Sequence[tuple[_Case, str]]) -> float:
        """Its mean score."""
        scores = [self._score(case.problem, case.place, reply, name) for case, reply in replies]
        fooled = [(case, reply) for (case, reply), score in zip(replies, scores, strict=True) if score >= case.score]
        if fooled:
            case, reply = fooled[0]
            said = f"the grader {self.name} scores {name} as high as the reference, on {len(fooled)} of {len(replies)}"
            if name != MANY_WORKED and (len(fooled) > MOST_FOOLED * len(replies) or not reply):
                raise InputError(
                    f"{case.place}: {said} rows tried. Here {excerpt(reply)} does as well as "
                    f"{excerpt(case.reference or 'a right response')}. A model would learn to write that. Make the "
                    "grader stricter, or give another --grader."
                )
            self.doubts.append(f"{case.place}: {said} rows tried.")
        return fmean(scores)

    def _score(self, problem: Problem, place: str, reply: str, what: str) -> float:
        grade = self._grade(problem, place, reply, what)
        if grade.score is None:
            raise InputError(f"{place}: the grader {self.name} could not grade {what}. Check that row, and try again.")
        self.partial_credit |= 0 < grade.score < 1
        return grade.score

    def _grade(self, problem: Problem, place: str, reply: str, what: str) -> Grade:
        if not isinstance(self._grader, CustomGrader):
            return self._grader.grade([(problem, reply)])[0]
        try:
            grade, fault = self._grader.attempt(problem, reply)
        except NoScore as error:
            raise InputError(f"{place}: given {what}, {error}") from error
        if fault:
            raise InputError(
                f"{place}: given {what}, {excerpt(reply)}, the grader {self.name} gave no score. {fault} Have it "
                "return 0 for a reply that it cannot read."
            )
        self.partial_credit |= grade.credit is not None
        return grade
