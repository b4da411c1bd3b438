"""The local engine: sets the process up, and turns each kind of job into its result or a named failure."""

import gc
import logging
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch
import transformers

from ade.engine.common.language import Language, is_out_of_memory
from ade.engine.common.prompts import DATE_FUNCTION, Prompter
from ade.engine.common.responses import Spending, evaluated
from ade.engine.common.sft_examples import sft_examples
from ade.engine.common.thinking import THINK_OPEN
from ade.engine.common.tokens import Exchange
from ade.engine.faults import naming_faults
from ade.engine.local import grpo, sft
from ade.engine.local.evaluation import evaluate
from ade.engine.local.lean import prefers_onednn
from ade.engine.local.models import LoadedModel, ModelCache
from ade.engine.local.network import common_length
from ade.engine.merge.merging import merge
from ade.engine.protocols import Report
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.records.jobs import (
    EvalJob,
    GrpoJob,
    Job,
    MeasureJob,
    MeasureResult,
    MergeJob,
    Progress,
    Result,
    SftJob,
)
from ade.records.problems import Response
from ade.scoring.graders.registry import Grader

LIBRARIES = ("ade-research", "torch", "transformers", "tokenizers", "numpy")


class LocalEngine:
    """One job at a time. Threads, logging and determinism are set for the whole process."""

    def __init__(self, compute: Compute, gpu: int = 0) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        if compute.threads is not None:
            torch.set_num_threads(compute.threads)
        wants_gpu = compute.device == "cuda" or (compute.device == "auto" and torch.cuda.is_available())
        self._device = torch.device("cuda", gpu) if wants_gpu else torch.device("cpu")
        if wants_gpu:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats its results only with this.
            torch.use_deterministic_algorithms(True)
        self._models = ModelCache(self._device)

    def run(self, job: Job, folder: Path, report: Report) -> Result:
        try:
            with naming_faults(), self._naming_memory(job):
                return self._run(job, folder, report)
        except JobFailed as failure:
            failure.usage = Spending(folder).take()
            raise

    def release(self) -> None:
        """Gives back the memory of every loaded model, for another process to use."""
        self._models.clear()
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()

    def respond(self, job: EvalJob, grader: Grader, report: Report) -> tuple[Response, ...]:
        def on_done(problems: int) -> None:
            report(Progress(stage="evaluate", done=problems, total=len(job.evaluation.problems)))

        with self._naming_memory(job):
            model = self._model(job)
            on_done(0)
            return evaluate(model, model.policy, Prompter(model, job.prompting), grader, job.evaluation, on_done)

    @contextmanager
    def _naming_memory(self, job: Job) -> Iterator[None]:
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            self._models.clear()
            raise JobFailed("out_of_memory", self._memory_advice(job)) from error

    def _model(self, job: Job) -> LoadedModel:
        if self._device.type == "cuda" and not torch.cuda.is_available():
            message = "The device is `cuda`, but PyTorch finds no GPU. Set it to `cpu`, or install a CUDA build."
            raise JobFailed("model", message)
        return self._models.get(job.model)

    def _run(self, job: Job, folder: Path, report: Report) -> Result:
        match job:
            case MeasureJob():
                return self._measure(job, self._model(job), report)
            case EvalJob():
                self._model(job)  # Loading is no part of an evaluation's time, from which a Run's cost is forecast.
                return evaluated(job, folder, lambda grader: self.respond(job, grader, report))
            case MergeJob():
                return merge(job, folder, report)
            case GrpoJob():
                folder.mkdir(parents=True, exist_ok=True)
                return grpo.train(job, self._model(job), folder, report)
            case SftJob():
                folder.mkdir(parents=True, exist_ok=True)
                self._model(job)
                return sft.train(job, self._models.take(job.model), folder, report)

    def _measure(self, job: MeasureJob, model: LoadedModel, report: Report) -> MeasureResult:
        started = time.perf_counter()
        prompter = Prompter(model, job.prompting)
        texts = [problem.text for problem in job.problems]
        prompts, language = prompter.prompts(texts), model.with_tokens(job.added_tokens)
        examples = sft_examples(language, job.prompting, job.trajectories)
        first = examples[0].exchanges[-1] if examples else Exchange(prompts[0].tokens if prompts else (), ())
        first_prompt, first_target = language.decode([first.prompt, first.response])
        every = [prompt.tokens for prompt in prompts] if model.policy.network.shares_prefixes else []
        losses = sft.losses(model.grown(job.added_tokens), examples, report) if job.losses else ()
        return MeasureResult(
            model_digest=model.digest,
            platform=f"{self._platform()}, {type(model.policy.network).__name__}",
            checkpoint_bytes=model.weight_bytes,
            context_tokens=model.context_tokens,
            prompt_tokens=tuple(len(prompt.tokens) for prompt in prompts),
            unknown_tokens=tuple(prompter.unknown_tokens(texts)),
            trajectory_tokens=tuple(example.length for example in examples),
            reply_tokens=tuple(max(len(each.response) for each in example.exchanges) for example in examples),
            losses=losses,
            shared_tokens=common_length(min(every), max(every)) if len(every) > 1 else 0,
            parameters=model.policy.model.num_parameters(),
            has_chat_template=bool(model.tokenizer.chat_template),
            thinks=THINK_OPEN in str(model.tokenizer.chat_template),
            reads_date=DATE_FUNCTION in str(model.tokenizer.chat_template),
            probe_response=_as_a_response(language, job) if job.probe else None,
            first_prompt=first_prompt,
            first_target=first_target or None,
            seconds=time.perf_counter() - started,
        )

    def _platform(self) -> str:
        if self._device.type == "cuda":
            device = torch.cuda.get_device_name(self._device)
        else:
            device = f"cpu {platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
            device += " oneDNN" if prefers_onednn() else ""
        libraries = [f"{library} {version(library)}" for library in LIBRARIES]
        return ", ".join([*libraries, device, f"threads {torch.get_num_threads()}"])

    def _memory_advice(self, job: Job) -> str:
        cure = "Run fewer workers, shorten the responses (`max_tokens`), or use a smaller model."
        if isinstance(job, GrpoJob | SftJob):
            tokens = job.recipe.micro_batch_tokens
            cure = f"Lower `micro_batch_tokens` from {tokens}, which leaves the gradient as it is. {cure}"
        return f"The {'GPU' if self._device.type == 'cuda' else 'machine'} ran out of memory with {job.model!r}. {cure}"


def _as_a_response(language: Language, job: MeasureJob) -> str:
    """The probe's target, as the sampler would hand it to the grader."""
    assert job.probe
    prompter = Prompter(language, job.prompting)
    [prompt] = prompter.prompts([job.probe.prompt])
    [text] = language.decode([prompter.replies([prompt], [job.probe.response])[0][:-1]])
    ended = prompt.ended(text)
    return (THINK_OPEN if prompt.opens_thinking else "") + (text if ended is None else ended)
