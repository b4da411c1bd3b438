"""One arm of a comparison: checking it before anything is trained, and training and scoring it on a seed."""

import json
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from ade.data.readers.dataset import Reading
from ade.data.readers.logged_samples import read_logged
from ade.engine.common.adapters import base_of, is_adapter
from ade.errors import AdeError, InputError, JobFailed, StrategyError
from ade.experiment.attempts import in_attempts, run_job
from ade.experiment.context import Context
from ade.experiment.draws import redrawn, rows_of
from ade.experiment.held_out import evaluate_held_out
from ade.experiment.methods import METHODS
from ade.experiment.methods.method import Method
from ade.experiment.rows import measure_rows
from ade.experiment.training import selection_for, train_and_store
from ade.experiment.tuning import measure, run_alone
from ade.memory.contents import load_features, load_problems, load_trajectories, store_problems, store_trajectories
from ade.memory.files import digest_of_folder
from ade.records import events as ev
from ade.records.arms import TRAINED, ArmSpec
from ade.records.base import derive_seed
from ade.records.comparing import ArmReady
from ade.records.config import RunConfig
from ade.records.episodes import Harness
from ade.records.ids import TrainingId
from ade.records.jobs import MeasureJob
from ade.records.problems import Problem
from ade.records.recipe import Binding, GrpoBinding
from ade.records.script import ScriptBinding
from ade.tasks.contract import Pool
from ade.tasks.pools import TrainingData
from ade.tasks.run_data import run_data
from ade.tasks.task import locate_model


@dataclass(frozen=True, kw_only=True)
class ArmContext(Context):
    """The Run as one arm sees it, with its own settings and its own training data."""

    arm: ArmSpec

    @classmethod
    def of(cls, context: Context, arm: ArmSpec) -> Self:
        own = cls(**{each.name: getattr(context, each.name) for each in fields(Context) if each.init}, arm=arm)
        object.__setattr__(own, "budget", context.budget)
        return own

    @property
    def config(self) -> RunConfig:
        return self.store.settled(("config", self.arm.name), partial(self.history.config.of_arm, self.arm))

    @property
    def finished_model(self) -> str | None:
        return locate_model(self.arm.given) if self.arm.kind == "model" else None

    @property
    def method(self) -> Method:
        return METHODS["script" if self.arm.kind == "command" else self.task.contract.method]

    @property
    def pool(self) -> Pool:
        ready, files = self.store.need(ArmReady, self.arm.name), self.store.files
        if not ready.train:
            return Pool((), {})
        problems, rows = ready.train, self.store.get(ev.RowsMeasured, self.arm.name)

        def load() -> Pool:
            data = TrainingData(load_problems(files, problems), load_trajectories(files, ready.trajectories))
            return data.pool(ready.tokens, load_features(files, rows))

        return self.store.settled(("pool", self.arm.name, bool(rows)), load)

    def harness_of(self, training: TrainingId) -> Harness | None:
        binding = self._admitted if self.arm.kind in ("settings", "strategy") else None
        return binding.harness if isinstance(binding, GrpoBinding) else None

    def trainings(self, seeds: int) -> list[TrainingId]:
        """A finished model has one evaluation, with the samples of the first seed."""
        return [TrainingId.fresh(self.arm.name, index) for index in range(seeds if self.arm.kind in TRAINED else 1)]

    def prepare(self) -> None:
        """Raises `InputError`, with the arm's name."""
        try:
            earlier = self.store.get(ArmReady, self.arm.name)
            if not earlier:
                self.store.append(self._ready())
            elif earlier.model_digest and earlier.model_digest != self._digest():
                raise AdeError(f"The model of {self.arm.name} has changed since this Run began. Restore it.")
            if self.arm.kind in ("settings", "strategy"):
                if self.arm.source or self.config.baseline.source:  # No generic strategy reads a feature.
                    measure_rows(self, self.arm.name)
                _ = self._admitted
        except (InputError, StrategyError, JobFailed) as error:
            raise InputError(f"The arm {self.arm.name}: {error}") from error

    def score(self, training: TrainingId) -> None:
        if self.arm.kind in TRAINED and not self.store.has(ev.Trained, training):
            seed_name, binding = training.seed_name, self._admitted
            if rows_of(binding):
                binding = redrawn(self, training, self._source) or binding
            seed = derive_seed(self.config.seed, "train", seed_name)
            train_and_store(
                self, training, self.method.job(self.config, self.pool, binding, selection_for(self, seed_name), seed)
            )
        evaluate_held_out(self, training)

    @property
    def _source(self) -> str:
        return self.arm.source or self.config.baseline.source or self.task.contract.baseline()

    @cached_property
    def _admitted(self) -> Binding:
        if self.arm.kind == "command":
            return ScriptBinding()
        return self.task.contract.bind(self._source, self.bench_for(self.arm.name))

    def _ready(self) -> ArmReady:
        config, files, name = self.config, self.store.files, self.arm.name
        if self.arm.kind == "samples":
            logged = read_logged(self.arm.given, config.compare.metric, config.compare.filter, Reading.of(config.data))
            blob = files.put(json.dumps({each: found.scores for each, found in logged.items()}))
            measures = {each: found.measure for each, found in logged.items() if found.measure}
            for other in self.store.all(ArmReady):
                if odd := [each for each in measures if other.measures.get(each, measures[each]) != measures[each]]:
                    theirs = f"those of {other.key} {other.measures[odd[0]]}"
                    raise InputError(
                        f"Its scores are {measures[odd[0]]}, and {theirs}. Give logs that share a measure."
                    )
            return ArmReady(key=name, tokens={}, blob=blob, measures=measures)
        if self.arm.kind == "model":
            return ArmReady(key=name, tokens={}, model_digest=self._digest())
        notes: list[str] = []
        data = self._data(notes)
        stored = {
            "train": store_problems(files, "train", data.problems),
            "trajectories": store_trajectories(files, data.trajectories),
        }
        if self.arm.kind == "command":
            ready = ArmReady.model_validate(
                {"key": name, **stored, "tokens": {each.id: 0 for each in data.problems or data.trajectories}}
            )
            job = self.method.job(config, Pool((), {}), ScriptBinding(), None, 0)
            with run_job(self, f"{name} check", self.method.rehearsal(job, Pool((), {}))):
                return ready
        measured = measure(partial(in_attempts, self, name), self.task, config, data, self._asked)
        found = {
            "tokens": measured.prompt_tokens,
            "model_digest": measured.model_digest,
            "notes": (*notes, *measured.notes),
        }
        return ArmReady.model_validate({"key": name, **stored, **found})

    def _data(self, notes: list[str]) -> TrainingData:
        if self.config.data == self.history.config.data:
            return self.training_data
        own = run_data(self.task, self.config, notes)
        if [each for problems in own.held_out.values() for each in problems] != self._asked:
            raise InputError("Its data gives other held-out problems than the first arm's. Give --val and --test.")
        return own.training

    @cached_property
    def _asked(self) -> list[Problem]:
        return [each for ref in self.history.started.held_out for each in load_problems(self.store.files, ref)]

    def _digest(self) -> str:
        model = self.finished_model or locate_model(self.config.model)
        adapter = digest_of_folder(Path(model)) if is_adapter(model) else ""
        job = MeasureJob(model=base_of(model) if adapter else model, prompting=self.config.prompt, problems=())
        return run_alone(partial(in_attempts, self, self.arm.name), job).model_digest + adapter
