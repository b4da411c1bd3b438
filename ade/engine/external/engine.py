"""An engine that hands training, sampling or both to other processes, and leaves the rest to the local engine."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from ade.engine.common.adapters import is_adapter
from ade.engine.common.language import read_language
from ade.engine.common.responses import Spending, evaluated
from ade.engine.external import gpus
from ade.engine.external.environment import Environment
from ade.engine.external.process import Heartbeat
from ade.engine.external.scorer import Scorer
from ade.engine.external.trainer import Trainer, Training
from ade.engine.external.workdir import close_workdir, open_workdir
from ade.engine.faults import naming_faults
from ade.engine.local.engine import LocalEngine
from ade.engine.local.models import merge_in_place
from ade.engine.protocols import Report
from ade.engine.vllm import evaluation as served
from ade.engine.vllm.client import Served
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.records.jobs import (
    MODEL_FOLDER,
    EvalJob,
    EvalResult,
    GrpoJob,
    Job,
    MeasureJob,
    MeasureResult,
    Result,
    SftJob,
    TrainResult,
)
from ade.records.problems import Response
from ade.records.recipe import MethodName
from ade.scoring.graders.registry import Grader


class HeavyEngine:
    """Between jobs it holds no model, because the next job's process needs the memory."""

    def __init__(
        self, compute: Compute, trainers: Mapping[MethodName, Trainer], environments: Sequence[Environment]
    ) -> None:
        self._compute = compute
        self._trainers = trainers
        self._environments = environments
        last_gpu = max(len(gpus.held(compute)) - 1, 0)
        self._local = LocalEngine(compute, gpu=last_gpu)
        # A model that is trained in shards need not fit on one GPU in float32.
        self._measuring = LocalEngine(compute.for_measuring()) if trainers else self._local

    def run(self, job: Job, folder: Path, report: Report) -> Result:
        try:
            with naming_faults():
                return self._run(job, folder, report)
        except JobFailed as failure:
            failure.usage = failure.usage or Spending(folder).take()
            raise
        finally:
            self._local.release()
            self._measuring.release()

    def _run(self, job: Job, folder: Path, report: Report) -> Result:
        match job:
            case MeasureJob():
                return self._measure(job, folder, report)
            case EvalJob():
                return self._evaluate(job, folder, report)
            case GrpoJob() | SftJob() if job.kind in self._trainers:
                return self._train(self._trainers[job.kind], job, folder, report)
        return self._local.run(job, folder, report)

    def _measure(self, job: MeasureJob, folder: Path, report: Report) -> MeasureResult:
        """The first job of a Run, and the first to see a worker's own GPUs."""
        on_gpu = gpus.on_gpu(self._compute)
        if lacking := [lack for each in self._environments for lack in each.lacks(on_gpu)]:
            raise JobFailed("model", "\n".join(lacking))
        if url := self._compute.engine.vllm.url:
            served.require_serving(url, job.model)
        result = self._measuring.run(job, folder, report)
        assert isinstance(result, MeasureResult)
        engines = [each.describe() for each in self._environments]
        hardware = f"{self._compute.gpus} x {gpus.kind()}" if on_gpu else "no GPU"
        settings = f"engine settings {self._compute.engine.digest()[:12]}"
        own = {"device": self._local.device(), "precision": self._local.precision(job)} if self._trainers else {}
        return result.model_copy(update={"platform": "; ".join([result.platform, *engines, hardware, settings]), **own})

    def _evaluate(self, job: EvalJob, folder: Path, report: Report) -> EvalResult:
        url = self._compute.engine.vllm.url
        theirs = served.users_server(url, job.model) if url and not job.adapter else None
        held = gpus.held(self._compute)
        return evaluated(job, folder, lambda grader: self._respond(job, held, theirs, grader, folder, report))

    def _score(self, account: Spending, job: EvalJob, folder: Path, report: Report) -> tuple[Response, ...]:
        with account.grader(job) as grader:
            return self._respond(job, gpus.for_scoring(self._compute), None, grader, folder, report)

    def _respond(
        self, job: EvalJob, held: gpus.Gpus, theirs: Served | None, grader: Grader, folder: Path, report: Report
    ) -> tuple[Response, ...]:
        settings = self._compute.engine
        if theirs or settings.sampler == "vllm":
            return served.respond(job, settings.vllm, held, theirs, grader, folder, report)
        return self._local.respond(job, grader, report)

    def _train(self, trainer: Trainer, job: GrpoJob | SftJob, folder: Path, report: Report) -> TrainResult:
        language = read_language(job.model).with_tokens(job.recipe.added_tokens if isinstance(job, SftJob) else ())
        heartbeat, score = Heartbeat(report), partial(self._score, Spending(folder))
        open_workdir(job, folder)
        with Scorer(job, folder, score, language.dress, heartbeat, gpus.overlaps(self._compute)) as scorer:
            result = trainer.train(job, Training(folder.absolute(), language, scorer, heartbeat))
        if job.merges_adapter and is_adapter(folder / MODEL_FOLDER):
            merge_in_place(job.model, folder / MODEL_FOLDER)
        close_workdir(folder)
        return result.model_copy(update={"judge_usage": result.judge_usage + Spending(folder).take()})
