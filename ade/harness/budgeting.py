"""What a Run's trainings will cost and could detect, and how many of them fit into its time."""

import math
import time
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pydantic import JsonValue

from ade import stats
from ade.experiment.attempts import checkpoint_bytes
from ade.experiment.context import Context
from ade.experiment.methods.method import Forecast
from ade.harness.training import FIRST_RATES, sweeps
from ade.records import events as ev
from ade.records.config import Choice, RunConfig
from ade.records.jobs import TrainResult
from ade.stats.intervals import MOST_BORROWED_FREEDOM

ASSUMED_SEED_SD = 1.0
"""Points by which a pair's difference varies between seeds, beyond sampling noise. Nothing has measured that yet."""
BYTES_PER_STORED_SAMPLE = 120
COPIES_WHILE_TRAINING = 4
"""Weights, the best checkpoint and two optimizer moments."""
HARNESS_SECONDS_A_TRIAL = 3.0
"""To admit a strategy, package its evidence and analyze it, with the built-in researcher."""
SAVES_AT_THE_END = 1.5
"""Writing, hashing and storing the kept weights, in units of one save of the state to resume from."""
FORWARD_SHARE = 0.3
"""Of an update's time."""
LONG_TRAINING_S = 1800
"""From here on a pilot comes first."""


class Design(NamedTuple):
    baseline_seeds: int
    replications_a_trial: float
    pairs: int
    controls: list[JsonValue]


DESIGNS = (
    Design(3, 1, 6, ["placebo", "tuning", "parts"]),
    Design(3, 1, 4, ["placebo", "tuning", "parts"]),
    Design(3, 1, 4, ["placebo", "parts"]),
    Design(3, 0.5, 4, []),
    Design(2, 0, 3, []),
)
"""The fullest first. The last is the least that can give a verdict, and is taken even where it does not fit."""


class Pace(NamedTuple):
    """Seconds for one sample of an evaluation."""

    untrained: float
    trained: float


@dataclass(frozen=True)
class Costs:
    """From pre-flight's updates. All of it holds if nothing is cached and the winner needs every stage."""

    context: Context
    forecast: Forecast
    rehearsed: TrainResult
    pace: Pace

    def choices(self) -> list[Choice]:
        """Of the settings that are left to ADE."""
        config = self.context.config
        limit = min(config.search.time_s, config.limits.max_time_s or math.inf)
        for design in DESIGNS:
            fits = self.seconds(config.with_choices(self._chosen(design, ""))) <= limit
            if fits:
                break
        hours = f"{limit / 3600:.2g} h"
        return self._chosen(design, f"to fit into {hours}" if fits else f"the least that will do, though over {hours}")

    def _chosen(self, design: Design, reason: str) -> list[Choice]:
        config = self.context.config
        values: dict[str, JsonValue] = {
            "baseline.seeds": design.baseline_seeds,
            "search.replications": math.ceil(design.replications_a_trial * config.trainings().trials),
            "confirm.seeds": design.pairs,
            "confirm.controls": design.controls,
        }
        choices = [Choice(key=key, value=value, reason=reason) for key, value in values.items()]
        if self._training > LONG_TRAINING_S:
            choices.append(Choice(key="search.pilot", value=True, reason="a training takes over half an hour"))
        return [each for each in choices if each.key in config.automatic]

    def detectable(self, config: RunConfig) -> tuple[float, float | None]:
        """In the loop, for a Trial with its share of the replications; and held out, at the last stage."""
        started, budget, variance = self.context.history.started, config.trainings(), self.forecast.sample_variance
        residual = 2 * variance / config.evaluation.in_loop_samples / started.in_loop.count
        borrowed = min(budget.baseline - 1 + budget.replications, MOST_BORROWED_FREEDOM)
        seeds = 1 + budget.replications // budget.trials
        in_loop = stats.Noise(ASSUMED_SEED_SD**2, 0, residual).detectable(seeds, borrowed_freedom=borrowed)
        if not budget.confirmation:
            return in_loop, None
        responses = [each.count * config.evaluation.samples_on(each.name) for each in started.held_out]
        residual = 2 * variance * fmean(1 / count for count in responses) / len(responses)
        return in_loop, stats.Noise(ASSUMED_SEED_SD**2, 0, residual).detectable(budget.confirmation // 2)

    def seconds(self, config: RunConfig) -> float:
        context, budget, pace, workers = self.context, config.trainings(), self.pace, config.compute.workers
        scoring = self._in_loop_samples * pace.trained
        searching = self._training + scoring
        a_trial = searching + (self._training / 4 + scoring if config.search.pilot else 0)
        first_seeds = budget.trials / min(config.lanes, workers) * a_trial
        # What does not wait for a Trial's first seed can run beside it.
        others = budget.replications * searching + (budget.confirmation + budget.controls) * self._training
        others += self._held_out_looks(config) * self._held_out_samples * pace.trained
        others += config.confirm.enabled * self._held_out_samples * (pace.untrained - pace.trained)
        beside = budget.confirmation // 2 * self._training if workers > config.lanes else 0
        parts = [
            context.history.seconds_until(time.time()),
            math.ceil(budget.baseline / workers) * searching,
            first_seeds + (budget.trials + 1) * HARNESS_SECONDS_A_TRIAL,
            (others - min(beside, first_seeds)) / workers,
        ]
        if sweeps(context):
            halved = self.forecast.update_seconds / 2 + self._saving * (1 + SAVES_AT_THE_END)
            parts.append(math.ceil((FIRST_RATES + 1) / workers) * (halved + scoring))
        if config.data.features and not context.store.has(ev.RowsMeasured, ev.RUN):
            row_seconds = FORWARD_SHARE * self.forecast.update_seconds / self.forecast.stored_samples
            parts.append(len(context.pool.tokens) * row_seconds / workers)
        return sum(parts)

    def disk_bytes(self, config: RunConfig) -> int:
        budget = config.trainings()
        trainings = budget.search + budget.confirmation + budget.controls
        held = trainings if config.operator.keep_best is None else budget.baseline + budget.trials + budget.confirmation
        weights = checkpoint_bytes(self.context.history) * (held + COPIES_WHILE_TRAINING * config.compute.workers)
        samples = trainings * (self.forecast.stored_samples + self._in_loop_samples)
        return round(
            weights + (samples + self._held_out_looks(config) * self._held_out_samples) * BYTES_PER_STORED_SAMPLE
        )

    def _held_out_looks(self, config: RunConfig) -> float:
        """About log2(n) of n Trials take the lead in turn, and each is scored, as the untrained model is."""
        budget = config.trainings()
        selected = 1 + budget.baseline + math.log2(budget.trials + 1)
        return selected + budget.confirmation + budget.controls if config.confirm.enabled else 0

    @property
    def _saving(self) -> float:
        done = self.rehearsed
        updating = sum(step.seconds for step in done.steps) + sum(step.seconds for step in done.sft_steps)
        return max(done.seconds - updating, 0)

    @property
    def _training(self) -> float:
        context, checkpoints = self.context, self.forecast.checkpoints
        picks = context.history.started.in_loop.count * checkpoints * context.config.evaluation.pick_samples
        return (
            self.forecast.update_seconds + self._saving * (checkpoints + SAVES_AT_THE_END) + picks * self.pace.trained
        )

    @property
    def _in_loop_samples(self) -> int:
        return self.context.history.started.in_loop.count * self.context.config.evaluation.in_loop_samples

    @property
    def _held_out_samples(self) -> int:
        evaluation = self.context.config.evaluation
        return sum(each.count * evaluation.samples_on(each.name) for each in self.context.history.started.held_out)
