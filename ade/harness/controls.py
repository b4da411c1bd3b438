"""Why did it win? A confirmed winner beside a placebo, beside a tuned baseline, and beside itself less each part."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from ade import stats
from ade.errors import JobFailed
from ade.experiment.budget import BudgetSpent
from ade.experiment.confirmation import fresh_trainings
from ade.experiment.context import Context
from ade.experiment.draws import renamed, rows_of
from ade.experiment.held_out import evaluate_held_out, held_out_arm
from ade.experiment.methods.method import TrainingJob
from ade.experiment.training import evaluate
from ade.harness.bindings import binding_for, binding_of, drawn_from
from ade.harness.pruning import prune
from ade.harness.training import job_for, train, training_job
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.ids import TrainingId
from ade.records.jobs import ScriptJob
from ade.records.recipe import GrpoBinding, SftBinding
from ade.records.verdicts import BASELINE, Control, ControlKind, Interval
from ade.scoring.strategies.algorithm import read_card, switched_off
from ade.stats.hypotheses import is_bounded

T = TypeVar("T")
RATE_STEP = 2
MOST_RATE_STEPS = 3
JobOn = Callable[[TrainingId], TrainingJob]
"""A variation's job, on the seed of that training."""


def run_controls(context: Context, winner: str, confirmed_on: int) -> tuple[Control, ...]:
    is_script = context.task.contract.method == "script"
    asked = [kind for kind in context.config.confirm.controls if kind == "parts" or not is_script]
    bench = _Controls(context, winner, confirmed_on, min(context.config.confirm.control_seeds, confirmed_on))
    planned: list[tuple[ControlKind, str, Callable[[], Control]]] = [
        ("placebo", _placebo_name(context, winner), bench.placebo),
        ("tuning", "learning rate", bench.tuning),
        *(
            ("parts", name, partial(bench.without, number, name, source))
            for number, (name, source) in enumerate(_parts(context, winner).items(), start=1)
        ),
    ]
    return tuple(context.together(partial(_unless_it_fails, *each) for each in planned if each[0] in asked))


def _unless_it_fails(kind: ControlKind, name: str, run: Callable[[], Control]) -> Control:
    """The verdict stands without its controls."""
    try:
        return run()
    except (JobFailed, BudgetSpent) as failure:
        return Control(kind=kind, name=name, note=f"It could not be trained. {failure}")


@dataclass(frozen=True)
class _Controls:
    context: Context
    winner: str
    confirmed_on: int
    seeds: int

    def placebo(self) -> Control:
        context, binding = self.context, binding_of(self.context, self.winner)
        control = Control(kind="placebo", name=_placebo_name(context, self.winner))
        if isinstance(binding, GrpoBinding) and (binding.algorithm_source or binding.harness):
            what = "A harness" if binding.harness else "An algorithm"
            return control.model_copy(update={"note": f"{what} has no information that could be shuffled away."})
        baseline = fresh_trainings(BASELINE, self.seeds)
        is_generic = (
            context.config.baseline.source is None and drawn_from(context, fresh_trainings(BASELINE, 2)) == "rule"
        )
        if (
            isinstance(binding, SftBinding)
            and is_generic
            and len(rows_of(binding_of(context, BASELINE))) == len(rows_of(binding))
        ):
            return control.model_copy(update={"note": "The baseline is one, drawn afresh on each seed."})
        own, ours = self._trained(self.winner, "placebo", self._placebo_job), fresh_trainings(self.winner, self.seeds)
        if _weights(context, own) == _weights(context, ours):
            return control.model_copy(update={"note": "Shuffling changes nothing: it goes by the outcomes alone."})
        figures = {**self._against(own, baseline), "loss": self._gain(ours, own)}
        return control.model_copy(update=figures)

    def tuning(self) -> Control:
        def tuned(subject: str) -> tuple[float, list[TrainingId]]:
            rate = self._best_rate(subject)
            if rate == self._usual_rate:
                return rate, fresh_trainings(subject, self.seeds)
            return rate, self._trained(subject, f"rate-{rate:g}", partial(self._job_at, rate))

        (our_rate, ours), (their_rate, theirs) = self._together(
            partial(tuned, each) for each in (self.winner, BASELINE)
        )
        return Control(kind="tuning", name="learning rate", rates=(our_rate, their_rate), **self._against(ours, theirs))

    def without(self, number: int, name: str, source: str) -> Control:
        context, variation = self.context, f"without-{number}"

        def job(training: TrainingId) -> TrainingJob:
            return job_for(context, binding_for(context, training.varied(variation), source), training.seed_name)

        own = self._trained(self.winner, variation, job)
        loss = self._gain(fresh_trainings(self.winner, self.seeds), own)
        return Control(
            kind="parts",
            name=name,
            **self._against(own, fresh_trainings(BASELINE, self.seeds)),
            loss=loss,
            simpler=source if loss.low <= 0 and is_bounded(loss, context.config.search.smallest_gain) else None,
        )

    def _placebo_job(self, training: TrainingId) -> TrainingJob:
        context, rows = self.context, sorted(self.context.pool.tokens)
        shuffled = random.Random(derive_seed(context.config.seed, "placebo", training.seed_name)).sample(
            rows, len(rows)
        )
        binding = renamed(binding_for(context, training), dict(zip(rows, shuffled, strict=True)), context.pool)
        job = job_for(context, binding, training.seed_name)
        return (
            job.model_copy(update={"placebo": True})
            if isinstance(binding, GrpoBinding) and binding.reward_source
            else job
        )

    @property
    def _usual_rate(self) -> float:
        return float(getattr(self.context.config, self.context.task.contract.method).learning_rate)

    def _job_at(self, rate: float, training: TrainingId) -> TrainingJob:
        job = training_job(self.context, training)
        assert not isinstance(job, ScriptJob)
        return job.model_copy(update={"recipe": job.recipe.model_copy(update={"learning_rate": rate})})

    def _best_rate(self, subject: str) -> float:
        """Chosen in the loop, on the seed that both have there. It doubles while that helps, or else halves."""
        context, first = self.context, self.context.history.training(subject)

        def score(rate: float) -> float:
            training = first if rate == self._usual_rate else first.varied(f"rate-{rate:g}")
            try:
                self._train(training, partial(self._job_at, rate, first))
            except JobFailed:
                return -math.inf
            return evaluate(context, training).score.of(context.history.order[0])

        best = self._usual_rate
        for factor in (RATE_STEP, 1 / RATE_STEP):
            for _ in range(MOST_RATE_STEPS):
                if score(best * factor) <= score(best):
                    break
                best *= factor
            if best != self._usual_rate:
                break
        return best

    def _trained(self, subject: str, variation: str, job: JobOn) -> list[TrainingId]:
        def score(training: TrainingId) -> TrainingId:
            self._train(training.varied(variation), partial(job, training))
            evaluate_held_out(self.context, training.varied(variation))
            prune(self.context.history)
            return training.varied(variation)

        return self._together(partial(score, each) for each in fresh_trainings(subject, self.seeds))

    def _together(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """As `Context.together`, but a job that fails ends only this control, and does not halt the Run."""
        failures: list[Exception] = []

        def guarded(call: Callable[[], T]) -> T | None:
            try:
                return call()
            except (JobFailed, BudgetSpent) as failure:
                failures.append(failure)
                return None

        results = self.context.together(partial(guarded, call) for call in calls)
        if failures:
            raise failures[0]
        return cast("list[T]", results)

    def _train(self, training: TrainingId, job: Callable[[], TrainingJob]) -> None:
        if self.context.budget.out_of_time and not self.context.store.has(ev.Trained, training):
            raise BudgetSpent("The Run's time had run out.")
        train(self.context, training, job)

    def _against(self, ours: Sequence[TrainingId], baseline: Sequence[TrainingId]) -> dict[str, Any]:
        by_seed = (held_out_arm(self.context, ours) - held_out_arm(self.context, baseline)).seed_means
        return {"seeds": self.seeds, "gain": self._gain(ours, baseline), "by_seed": tuple(by_seed.tolist())}

    def _gain(self, ours: Sequence[TrainingId], theirs: Sequence[TrainingId]) -> Interval:
        """So few seeds say little of the spread, so it borrows that of the confirmation's pairs."""
        arm = partial(held_out_arm, self.context)
        confirmed = arm(fresh_trainings(self.winner, self.confirmed_on)) - arm(
            fresh_trainings(BASELINE, self.confirmed_on)
        )
        return stats.paired(arm(ours) - arm(theirs), stats.Spread.of(confirmed))


def _weights(context: Context, trainings: Sequence[TrainingId]) -> list[str]:
    return [context.store.need(ev.Trained, each).checkpoint for each in trainings]


def _placebo_name(context: Context, winner: str) -> str:
    binding = binding_of(context, winner)
    if isinstance(binding, SftBinding):
        return "a random subset of the same size"
    if not isinstance(binding, GrpoBinding):
        return "none"
    if binding.schedule:
        return "the same schedule over random problems"
    return "the same rewards, shuffled among siblings with one outcome" if binding.reward_source else "none"


def _parts(context: Context, winner: str) -> dict[str, str]:
    """For each part of the winner, the strategy without it. Empty if it has only one."""
    history, binding = context.history, binding_of(context, winner)
    playbook = context.task.playbook and context.task.playbook.fitting(context.config)
    strategy, plan = context.store.need(ev.StrategyAdmitted, winner).strategy, history.plan_of(winner).plan
    found: dict[str, str] = {}
    if playbook and strategy.moves:
        if len(strategy.moves) > 1:
            found = {
                each.move: playbook.write([other for other in strategy.moves if other != each])
                for each in strategy.moves
            }
    elif isinstance(binding, GrpoBinding) and (source := binding.algorithm_source):
        found = {name: switched_off(source, [name]) for name in read_card(source).components}
    elif plan.relation == "combine" and len(plan.sources) == 2:
        # Of code that an agent wrote, the two Trials that it combines are the only parts that ADE can name.
        for left_out, kept in zip(plan.sources, reversed(plan.sources), strict=True):
            if (trial := history.best_of_plan(kept)) and (alone := history.strategy(trial)):
                found[f"what it takes from {left_out}"] = alone.source
    return found if len(found) > 1 else {}
