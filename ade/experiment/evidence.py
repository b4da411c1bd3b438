"""The evidence package: what a training did, as tables. It holds no Plan, comparator or checkpoint-selection data."""

import ast
import io
import json
import tokenize
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean

from ade.data.labels import LONGEST_LABEL, MOST_DISTINCT, labeller, object_fields
from ade.errors import AdeError, JobFailed, StrategyError
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context
from ade.experiment.figures import fields_of, figure, sample_fields
from ade.experiment.methods.method import Done, Examined
from ade.experiment.retries import canary_misses
from ade.experiment.training import binding_of, load_responses, rerun, training_job
from ade.memory.contents import store_table
from ade.records import events as ev
from ade.records.bindings import Binding
from ade.records.evidence import Fields, Table
from ade.records.jobs import TrainResult
from ade.records.problems import Problem, Response
from ade.records.recipe import GraderKind
from ade.records.verdicts import BASELINE, RealizationCheck, ValidityRow
from ade.tasks.contract import Training


class _WithoutRemarks(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for block in ("body", "orelse", "finalbody"):
            statements = getattr(node, block, None)
            if isinstance(statements, list) and statements:
                setattr(node, block, [each for each in statements if not _is_remark(each)] or [ast.Pass()])
        return node


def _is_remark(statement: ast.AST) -> bool:
    """A docstring, or any other string that stands alone and so does nothing."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant | ast.JoinedStr)


def has_remarks(source: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return any(token.type == tokenize.COMMENT for token in tokens) or any(map(_is_remark, ast.walk(ast.parse(source))))


def blind(source: str) -> str:
    try:
        return ast.unparse(_WithoutRemarks().visit(ast.parse(source))) + "\n"
    except RecursionError as error:
        raise StrategyError("The strategy is nested too deeply to be read. Split its longest expression.") from error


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


REVIEW_TABLES = ("labels", "label_counts")
"""The review adds these later."""


def package(context: Context, trial: str) -> None:
    store, training = context.store, context.history.training(trial)
    if store.get(ev.EvidencePackaged, trial):
        return
    context.announce(trial, "packaging evidence")
    trained, evaluated = store.need(ev.Trained, training), store.need(ev.Evaluated, training)
    done = Done(training_job(context, training), trained.result, store.files.get(trained.rollouts))
    examined = context.method.examine(done, context.pool)
    responses = load_responses(store.files, evaluated)
    validity = (*context.method.validity(trained.result, canary_misses(store, training)), *examined.validity)
    recorded = Training(trained.result, examined.consumed, partial(_rerun, context, training))
    own = context.task.contract.evidence(binding_of(context, trial), context.bench_for(trial), recorded)
    tables = (
        *evaluation_tables(context.in_loop, evaluated, responses, context.config.scoring.grader.kind, trained),
        *examined.tables,
        *map(checked_table, own),
        validity_evidence(validity),
    )
    if len({table.name for table in tables}) < len(tables):
        names = ", ".join(table.name for table in tables)
        raise AdeError(f"Two tables of evidence have one name: {names}. Rename the one that the contract adds.")
    store.append(
        ev.EvidencePackaged(
            key=trial,
            strategy=blind(store.need(ev.StrategyAdmitted, trial).strategy.source),
            tables=tuple(store_table(store.files, trial, table) for table in tables),
            realization=_realization(context, trained, examined),
            validity=validity,
        )
    )


def _realization(context: Context, trained: ev.Trained, examined: Examined) -> RealizationCheck:
    """Training may have followed the strategy to the letter, and the strategy have changed nothing."""
    trial, _, seed_name = trained.key.partition("/")
    if trial == BASELINE or examined.realization.verdict != "verified":
        return examined.realization
    untested = "so this Trial is no test of its idea."
    if trained.checkpoint == context.store.need(ev.Trained, f"{BASELINE}/{seed_name}").checkpoint:
        return RealizationCheck(verdict="no_op", reason=f"It ended on the baseline's very weights, {untested}")
    unshaped = binding_of(context, trial).model_copy(update={"reward_source": None})
    if examined.plain_advantages and unshaped == binding_of(context, BASELINE):
        return RealizationCheck(verdict="no_op", reason=f"It changed no advantage in any group, {untested}")
    return examined.realization


def _rerun(context: Context, training: str, binding: Binding) -> TrainResult | None:
    """A Trial that has been trained and scored is not lost to a training that it is only compared with."""
    baseline = context.store.get(ev.Trained, f"{BASELINE}/{training.split('/')[1]}")
    if baseline and binding == binding_of(context, BASELINE):
        return baseline.result
    try:
        return rerun(context, training, binding)
    except (JobFailed, BudgetSpent):
        return None


def checked_table(table: object) -> Table:
    """A contract may be anyone's code, and a record that is stored in another shape could never be cited."""
    if not isinstance(table, Table):
        raise AdeError(f"The contract's `evidence` gave a {type(table).__name__}. Return a list of `ade.Table`.")
    where = f"The contract's table {table.name!r}"
    if not table.name.isidentifier() or table.name in REVIEW_TABLES:
        raise AdeError(f"{where} needs another name: one word, and none of {', '.join(REVIEW_TABLES)}.")
    if not (isinstance(table.records, dict) and all(isinstance(each, dict) for each in table.records.values())):
        raise AdeError(f"""{where} needs its records by key, as in `{{"0": {{"drawn": 3}}}}`.""")
    if table.review_share:
        raise AdeError(f"{where} sets `review_share`, which is for ADE's own tables. Leave it out.")
    try:
        json.dumps(table.records, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AdeError(f"{where} cannot be stored: {error}. Use plain values, and None for NaN.") from error
    return table


def evaluation_tables(
    problems: Sequence[Problem],
    evaluated: ev.Evaluated,
    responses: Sequence[Response],
    grader: GraderKind,
    trained: ev.Trained | None = None,
) -> tuple[Table, ...]:
    parts = breakdown_tables(problems, responses, grader)
    return _overview(evaluated, trained, responses), *parts, _responses(problems, responses)


def validity_evidence(validity: Sequence[ValidityRow]) -> Table:
    return Table(
        "validity", "Health checks of the training.", {str(n): fields_of(row) for n, row in enumerate(validity)}
    )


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


def _responses(problems: Sequence[Problem], responses: Sequence[Response]) -> Table:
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
        }
    return Table("responses", "Every response of the final evaluation, with its grade.", records, review_share=1.0)
