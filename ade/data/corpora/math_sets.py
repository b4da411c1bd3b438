"""MATH, MATH-500, the MATH-S that mirrors it, and the AIME and HMMT contests."""

import re
from collections import Counter
from collections.abc import Sequence, Set

from ade.data.corpora.sources import Layout, Place, Reader, Source, content_id, lot
from ade.data.overlap.repeats import normal_form
from ade.data.readers.dataset import Notes
from ade.data.readers.reference import reference_answer
from ade.data.readers.rows import Row
from ade.errors import InputError
from ade.records.problems import Problem

MATH = Source("math", "hf:DigitalLearningGmbH/MATH-lighteval:train")
MATH_500 = Source("math-500", "hf:HuggingFaceH4/MATH-500", ("test.jsonl",))
AIME_2024 = Source("aime-2024", "hf:HuggingFaceH4/aime_2024:train")
AIME_2025 = Source("aime-2025", "hf:MathArena/aime_2025:train")
HMMT = Source("hmmt", "hf:MathArena/hmmt_feb_2025:train")
MATH_S = "math-s"


class _Answered(Layout):
    problem: str
    answer: str


class _Math500(_Answered):
    solution: str
    subject: str
    level: int


class _Math(Layout):
    problem: str
    solution: str
    type: str
    level: str


def contest(reader: Reader, source: Source) -> tuple[Problem, ...]:
    return tuple(
        _problem(f"{source.name}-{number}", place, row)
        for number, (place, row) in enumerate(reader.rows(source, _Answered), 1)
    )


def math_500(reader: Reader) -> tuple[Problem, ...]:
    return tuple(
        _problem(f"{MATH_500.name}-{number}", place, row).model_copy(
            update={"solution": row.solution, "subject": row.subject, "level": row.level}
        )
        for number, (place, row) in enumerate(reader.rows(MATH_500, _Math500), 1)
    )


def shuffled_math(reader: Reader, seed: int, evaluated: Set[str]) -> list[Problem]:
    """MATH's training split. `evaluated` holds the normal forms of the problems that it must not repeat."""
    by_lot: dict[str, Problem] = {}
    for place, row in reader.rows(MATH, _Math):
        drawn, level = lot(seed, row.problem), re.search(r"\d", row.level)
        if normal_form(row.problem) in evaluated:
            reader.notes.add("Left out MATH problems that repeat an evaluation problem", place.row)
        elif drawn in by_lot:
            reader.notes.add("Left out MATH problems that repeat an earlier one", place.row)
        elif (answer := _final_answer(place, row.solution)) is None:
            reader.notes.add("Left out MATH problems whose solution marks no final answer", place.row)
        else:
            by_lot[drawn] = Problem(
                id=content_id(MATH.name, row.problem),
                text=row.problem.strip(),
                answer=answer,
                solution=row.solution,
                subject=row.type,
                level=int(level[0]) if level else None,
            )
    return [problem for _, problem in sorted(by_lot.items())]


def matched(shuffled: Sequence[Problem], model: Sequence[Problem]) -> tuple[tuple[Problem, ...], list[Problem]]:
    """As many problems of each subject and level as `model` has, and then the rest."""
    wanted = Counter((problem.subject, problem.level) for problem in model)
    taken: list[Problem] = []
    rest: list[Problem] = []
    for problem in shuffled:
        wanted[problem.subject, problem.level] -= 1
        (taken if wanted[problem.subject, problem.level] >= 0 else rest).append(problem)
    for (subject, level), missing in (+wanted).items():
        raise InputError(
            f"{MATH.name} is {missing} short of the problems of {subject}, level {level}, that MATH-S needs to match "
            f"MATH-500. Give the whole of {MATH.hub}."
        )
    return tuple(taken), rest


def _problem(problem_id: str, place: Place, row: _Answered) -> Problem:
    for column, text in (("problem", row.problem), ("answer", row.answer)):
        if not text.strip():
            raise place.error("the value is empty. Download the file again.", column)
    # AIME writes 25 as 025.
    answer = re.sub(r"^0+(?=\d+$)", "", row.answer.strip()) if len(row.answer) == 3 else row.answer.strip()
    return Problem(id=problem_id, text=row.problem.strip(), answer=answer)


def _final_answer(place: Place, solution: str) -> str | None:
    try:
        reference = reference_answer(Row(place.file, place.row, {}, {}), "solution", solution, Notes(), stated=False)
    except InputError:
        return None
    return reference.answer if reference.extracted else None
