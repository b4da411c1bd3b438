"""An evaluation taken apart: its score by label, field and column, and the answers that it confuses."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from ade.harness.figures import figure
from ade.records.evidence import Fields, Table
from ade.records.problems import Problem, Response
from ade.records.recipe import GraderKind
from ade.tasks.labels import LONGEST_LABEL, MOST_DISTINCT, labeller, object_fields

MOST_CONFUSIONS = 25
NO_ANSWER = "(no answer)"


def breakdown_tables(problems: Sequence[Problem], responses: Sequence[Response], grader: GraderKind) -> list[Table]:
    label = labeller([problem.answer for problem in problems], grader)
    by_id = {problem.id: problem for problem in problems}
    answered = [(by_id[response.problem_id], response) for response in responses]
    columns = _columns_to_group_by(problems)
    scores: dict[str, list[float]] = {}
    for problem, response in answered:
        groups = [("subject", problem.subject), ("level", problem.level), ("label", label and label(problem.answer))]
        for name, value in [*groups, *((name, problem.columns.get(name)) for name in columns)]:
            if value not in (None, ""):
                scores.setdefault(f"{name} {value}", []).append(response.score)
        for name, right in _fields(problem, response) if grader == "json" else ():
            scores.setdefault(f"field {name}", []).append(right)
    slices: dict[str, Fields] = {
        str(number): {"slice": name, "responses": len(each), "average": figure(100 * fmean(each))}
        for number, (name, each) in enumerate(sorted(scores.items()))
    }
    description = "Average of the final evaluation for each subject, level, label, field or value of a column."
    return [Table("slices", description, slices), *([_confusions(answered, label)] if label else [])]


def _columns_to_group_by(problems: Sequence[Problem]) -> list[str]:
    """Those that take a few short values, and say something that the answer, the subject and the level do not."""
    found = []
    for name in dict.fromkeys(name for problem in problems for name in problem.columns):
        values = [str(problem.columns.get(name, "")).strip() for problem in problems]
        known = ([str(getattr(each, field)) for each in problems] for field in ("answer", "subject", "level"))
        few = 1 < len(set(values)) <= MOST_DISTINCT * len(problems) and max(map(len, values)) <= LONGEST_LABEL
        if few and values not in known:
            found.append(name)
    return found


def _fields(problem: Problem, response: Response) -> Iterator[tuple[str, bool]]:
    given = object_fields(response.answer or "")
    return ((".".join(path), given.get(path) == value) for path, value in object_fields(problem.answer).items())


def _confusions(answered: Sequence[tuple[Problem, Response]], label: Callable[[str], str | None]) -> Table:
    pairs: dict[tuple[str, str], list[int]] = {}
    for number, (problem, response) in enumerate(answered):
        due, given = str(label(problem.answer)), label(response.answer or "") or NO_ANSWER
        if not response.correct and due != given:
            pairs.setdefault((due, given), []).append(number)
    asked = Counter(label(problem.answer) for problem, _ in answered)
    commonest = sorted(pairs.items(), key=lambda pair: (-len(pair[1]), pair[0]))[:MOST_CONFUSIONS]
    records: dict[str, Fields] = {
        str(place): {
            "reference": due,
            "given": given,
            "responses": len(numbers),
            "asked": asked[due],
            "example": answered[numbers[0]][0].text,
        }
        for place, ((due, given), numbers) in enumerate(commonest)
    }
    return Table("confusions", "The commonest wrong answers: how often each was given, of the times asked.", records)
