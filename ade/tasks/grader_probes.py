"""Testing a grader before it is trusted: it must accept the references, and refuse junk."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ade.data.readers.rows import excerpt
from ade.errors import InputError
from ade.records.problems import Problem
from ade.records.recipe import GraderKind, GraderSettings
from ade.scoring.graders.custom import CustomGrader, NoScore
from ade.scoring.graders.grades import Grade, Grader
from ade.scoring.graders.registry import reference_response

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
