"""The evidence package: what a Trial did, as tables. It holds no Plan, comparator or checkpoint-selection score."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from ade.errors import AdeError
from ade.harness.blinding import blind
from ade.harness.context import Context
from ade.harness.experiments import load_responses, rerun
from ade.harness.figures import fields_of, figure, sample_fields
from ade.harness.jobs import binding_of, training_job
from ade.harness.methods.method import Done
from ade.memory.tables import store_table
from ade.records import events as ev
from ade.records.evidence import Fields, Table
from ade.records.problems import Problem, Response
from ade.tasks.contract import Training


def package(context: Context, trial: str) -> None:
    store, training = context.store, context.history.training(trial)
    if store.get(ev.EvidencePackaged, trial):
        return
    context.announce(trial, "packaging evidence")
    trained, evaluated = store.need(ev.Trained, training), store.need(ev.Evaluated, training)
    done = Done(training_job(context, training), trained.result, store.files.get(trained.rollouts))
    examined = context.method.examine(done, context.pool)
    responses = load_responses(store.files, evaluated)
    misses = [each for each in store.all(ev.AttemptFailed) if each.fault == "canary" and each.step.startswith(training)]
    validity = context.method.validity(trained.result, len(misses))
    recorded = Training(trained.result, examined.consumed, examined.groups, partial(rerun, context, training))
    tables = (
        _overview(evaluated, trained, responses),
        _slices(context.in_loop, responses),
        _responses(context.in_loop, responses),
        *examined.tables,
        *context.task.contract.evidence(binding_of(context, trial), context.bench_for(trial), recorded),
        Table("validity", "Health checks of the training.", {str(n): fields_of(row) for n, row in enumerate(validity)}),
    )
    if len({table.name for table in tables}) < len(tables):
        names = ", ".join(table.name for table in tables)
        raise AdeError(f"Two tables of evidence have one name: {names}. Rename the one that the contract adds.")
    store.append(
        ev.EvidencePackaged(
            key=trial,
            strategy=blind(store.need(ev.StrategyAdmitted, trial).strategy.source),
            tables=tuple(store_table(store.files, trial, table) for table in tables),
            realization=examined.realization,
            validity=validity,
        )
    )


def _overview(evaluated: ev.Evaluated, trained: ev.Trained, responses: Sequence[Response]) -> Table:
    score: Fields = {
        **fields_of(evaluated.score),
        "problems": len(responses) // evaluated.samples,
        "samples": evaluated.samples,
        "mean_tokens": figure(fmean(response.tokens for response in responses)),
        "truncated_percent": figure(100 * fmean(response.truncated for response in responses)),
        "checkpoint_step": trained.result.selected_step,
    }
    return Table("overview", "The final in-loop evaluation, in percent.", {"score": score})


def _slices(problems: Sequence[Problem], responses: Sequence[Response]) -> Table:
    by_id = {problem.id: problem for problem in problems}
    grades: dict[str, list[bool]] = {}
    for response in responses:
        problem = by_id[response.problem_id]
        for field, value in (("subject", problem.subject), ("level", problem.level)):
            if value is not None:
                grades.setdefault(f"{field} {value}", []).append(response.correct)
    records: dict[str, Fields] = {
        str(number): {"slice": name, "responses": len(each), "average": figure(100 * fmean(each))}
        for number, (name, each) in enumerate(sorted(grades.items()))
    }
    return Table("slices", "Average of the final evaluation by subject and by level.", records)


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
