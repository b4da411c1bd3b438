"""What a training did and how its checkpoint answered, as tables that agents can read and cite."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ade.data.labels import LONGEST_LABEL, MOST_DISTINCT, labeller, object_fields
from ade.experiment.context import Context
from ade.experiment.episode_validity import episode_rows
from ade.experiment.figures import EPISODES, fields_of, figure, sample_fields
from ade.experiment.methods import METHODS
from ade.experiment.methods.method import Done, Examined, TrainingJob
from ade.experiment.retries import canary_misses
from ade.experiment.training import episodes_in, load_responses
from ade.records import events as ev
from ade.records.evidence import Fields, Table
from ade.records.ids import TrainingId
from ade.records.problems import Problem, Response
from ade.records.recipe import GraderKind
from ade.records.verdicts import ValidityRow
from ade.tasks.contract import Pool

MOST_CONFUSIONS = 25
NO_ANSWER = "(no answer)"


def breakdown_tables(problems: Sequence[Problem], responses: Sequence[Response], grader: GraderKind) -> list[Table]:
    label = labeller([problem.answer for problem in problems], grader)
    by_id = {problem.id: problem for problem in problems}
    answered = [(by_id[response.problem_id], response) for response in responses if not response.is_lost]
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


@dataclass(frozen=True)
class Gathered:
    evaluation: tuple[Table, ...]
    examined: Examined
    validity: tuple[ValidityRow, ...]

    def tables(self, *more: Table) -> tuple[Table, ...]:
        rows = {str(number): fields_of(row) for number, row in enumerate(self.validity)}
        return *self.evaluation, *self.examined.tables, *more, Table("validity", "Health checks of the training.", rows)


def gather(
    context: Context, training: TrainingId, problems: Sequence[Problem], job: TrainingJob, pool: Pool
) -> Gathered:
    """The evidence and the validity rows of a training that has been scored on `problems`."""
    store, method = context.store, METHODS[job.kind]
    trained = store.need(ev.Trained, training)
    examined = method.examine(Done(job, trained.result, store.files.get(trained.rollouts)), pool)
    validity = (*method.validity(trained.result, canary_misses(store, training)), *examined.validity)
    return Gathered(evaluation_tables(context, training, problems), examined, (*validity, *played(context, training)))


def played(context: Context, training: TrainingId) -> tuple[ValidityRow, ...]:
    """The validity rows of its in-loop episodes, if it has any."""
    return episode_rows(
        episodes_in(context, [context.store.need(ev.Evaluated, training)]), bool(context.config.prompt.tools)
    )


def evaluation_tables(context: Context, training: TrainingId, problems: Sequence[Problem]) -> tuple[Table, ...]:
    evaluated, trained = context.store.need(ev.Evaluated, training), context.store.get(ev.Trained, training)
    responses = load_responses(context.store.files, evaluated)
    grader = context.config.scoring.grader.kind
    parts = breakdown_tables(problems, responses, grader)
    return _overview(evaluated, trained, responses), *parts, _responses(problems, responses, grader)


def _overview(evaluated: ev.Evaluated, trained: ev.Trained | None, responses: Sequence[Response]) -> Table:
    score: Fields = {
        **fields_of(evaluated.score),
        "problems": len(responses) // evaluated.samples,
        "samples": evaluated.samples,
        "mean_tokens": figure(fmean(response.tokens for response in responses)),
        "truncated_percent": figure(100 * fmean(response.truncated for response in responses)),
        "checkpoint_step": trained.result.selected_step if trained else None,
    }
    return Table("overview", "The final in-loop evaluation, in percent.", {"score": score})


def _responses(problems: Sequence[Problem], responses: Sequence[Response], grader: GraderKind) -> Table:
    label = labeller([problem.answer for problem in problems], grader)
    labels = {label(problem.answer) for problem in problems} if label else set()
    by_id = {problem.id: problem for problem in problems}
    records: dict[str, Fields] = {}
    for number, response in enumerate(responses):
        problem = by_id[response.problem_id]
        records[str(number)] = {
            "problem_id": problem.id,
            "problem": problem.text,
            "reference": problem.answer,
            "subject": problem.subject,
            "level": problem.level,
            **sample_fields(response),
            **({"unknown_label": label(response.answer or "") not in labels} if label else {}),
        }
    description = "Every response of the final evaluation, with its grade."
    description += EPISODES if any(each.episode for each in responses) else ""
    description += " `unknown_label` marks an answer that is no problem's reference." if label else ""
    return Table("responses", description, records, review_share=1.0)
