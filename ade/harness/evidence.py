"""The evidence package: what a Trial did, as tables. It holds no Plan, comparator or checkpoint-selection score."""

from collections.abc import Sequence
from statistics import fmean

from ade.harness.blinding import blind
from ade.harness.context import Context
from ade.harness.experiments import load_responses, load_rollouts
from ade.harness.groups import groups_of
from ade.harness.jobs import training_job
from ade.harness.realization import check_realization
from ade.harness.validity import validity_table
from ade.memory.tables import store_table
from ade.records import events as ev
from ade.records.base import Record
from ade.records.evidence import Fields, Table
from ade.records.problems import Group, Problem, Response, Rollout

ROLLOUT_REVIEW_SHARE = 0.25
DIGITS = 4
"""Significant digits kept, so that a figure can be quoted exactly."""


def package(context: Context, trial: str) -> None:
    store, training = context.store, context.history.training(trial)
    if store.get(ev.EvidencePackaged, trial):
        return
    context.announce(trial, "packaging evidence")
    trained, evaluated = store.need(ev.Trained, training), store.need(ev.Evaluated, training)
    job = training_job(context, training)
    groups = groups_of(load_rollouts(store.files, trained.rollouts), job.problems, job.max_tokens)
    responses = load_responses(store.files, evaluated)
    misses = [each for each in store.all(ev.AttemptFailed) if each.fault == "canary" and each.step.startswith(training)]
    validity = validity_table(trained.result.steps, len(misses))
    tables = (
        _overview(evaluated, trained, responses),
        _slices(context.in_loop, responses),
        _responses(context.in_loop, responses),
        Table("steps", "Telemetry of each update.", {str(step.step): _fields(step) for step in trained.result.steps}),
        _groups(groups),
        Table("validity", "Health checks of the training.", {str(n): _fields(row) for n, row in enumerate(validity)}),
    )
    store.append(
        ev.EvidencePackaged(
            key=trial,
            strategy=blind(store.need(ev.StrategyAdmitted, trial).strategy.source),
            tables=tuple(store_table(store.files, trial, table) for table in tables),
            realization=check_realization(job, groups),
            validity=validity,
        )
    )


def _overview(evaluated: ev.Evaluated, trained: ev.Trained, responses: Sequence[Response]) -> Table:
    score: Fields = {
        **_fields(evaluated.score),
        "problems": len(responses) // evaluated.samples,
        "samples": evaluated.samples,
        "mean_tokens": _figure(fmean(response.tokens for response in responses)),
        "truncated_percent": _figure(100 * fmean(response.truncated for response in responses)),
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
        str(number): {"slice": name, "responses": len(each), "average": _figure(100 * fmean(each))}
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
            **_sample(response),
        }
    return Table("responses", "Every response of the final evaluation, with its grade.", records, review_share=1.0)


def _groups(groups: Sequence[Group]) -> Table:
    records: dict[str, Fields] = {
        str(number): {
            "step": group.rollouts[0].step,
            "problem_id": group.rollouts[0].problem_id,
            "problem": group.problem,
            "type": group.kind,
            "right": sum(rollout.correct is True for rollout in group.rollouts),
            "rollouts": [_rollout(rollout) for rollout in group.rollouts],
        }
        for number, group in enumerate(groups)
    }
    description = "Every training group: its siblings, their rewards and their advantages."
    return Table("groups", description, records, review_share=ROLLOUT_REVIEW_SHARE)


def _rollout(rollout: Rollout) -> Fields:
    judged: Fields = {"process": _fields(rollout.process)} if rollout.process else {}
    return {**_sample(rollout), **_fields(rollout, only={"reward", "advantage"}), **judged}


def _sample(sample: Response | Rollout) -> Fields:
    return {"response": sample.text, **_fields(sample, only={"answer", "correct", "tokens", "truncated"})}


def _fields(record: Record, only: set[str] | None = None) -> Fields:
    # Timings are left out: they differ from one machine to the next, and the same Run must give the same views.
    fields = record.model_dump(mode="json", include=only, exclude={"seconds"})
    return {name: _figure(value) if isinstance(value, float) else value for name, value in fields.items()}


def _figure(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")
