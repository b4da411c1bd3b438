"""The local engine: sets the process up, and turns each kind of job into its result or a named failure."""

import gc
import math
import os
import platform
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from ade.engine.common.adapters import is_adapter
from ade.engine.common.language import Language, is_out_of_memory, quieten
from ade.engine.common.prompts import DATE_FUNCTION, Prompter
from ade.engine.common.responses import Spending, evaluated
from ade.engine.common.sft_examples import sft_examples
from ade.engine.common.thinking import THINK_OPEN
from ade.engine.common.tokens import Exchange
from ade.engine.external.gpus import on_gpu
from ade.engine.faults import naming_faults
from ade.engine.local import grpo, sft
from ade.engine.local.episodes import Samplers
from ade.engine.local.evaluation import evaluate
from ade.engine.local.lean import misfit
from ade.engine.local.logprobs import score_tokens
from ade.engine.local.models import LoadedModel, ModelCache, merge_in_place, parameters_of
from ade.engine.local.products import multiplies_bfloat16, prefers_onednn
from ade.engine.local.sampler import Sampler, shared_length
from ade.engine.memory import cpu_device
from ade.engine.merge.merging import merge
from ade.engine.protocols import Report
from ade.errors import JobFailed
from ade.records.compute import Compute, Device, Precision
from ade.records.jobs import (
    MODEL_FOLDER,
    EvalJob,
    GrpoJob,
    Job,
    MeasureJob,
    MeasureResult,
    MergeJob,
    Progress,
    Result,
    ScriptJob,
    SftJob,
    TrainResult,
)
from ade.records.problems import Response
from ade.records.recipe import Decoding
from ade.scoring.graders.registry import Grader

LIBRARIES = ("ade-research", "torch", "transformers", "tokenizers", "numpy")
FEWEST_FOR_BFLOAT16 = 10**7
"""Parameters. A smaller model spends its time between products, and would only lose precision."""
LARGEST_GAP = 0.1
"""Where the validity table turns red."""
PROBED_PROMPTS, PROBED_TOKENS = 4, 16


class LocalEngine:
    """One job at a time. Threads, logging and determinism are set for the whole process."""

    def __init__(self, compute: Compute, gpu: int = 0) -> None:
        quieten()
        if compute.threads is not None:
            torch.set_num_threads(compute.threads)
        self._compute = compute
        # A GPU that torch cannot use is still the device, so that the first job fails and says so.
        wants_gpu = on_gpu(compute) or (compute.device == "auto" and torch.cuda.is_available())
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

        with self._naming_memory(job), ExitStack() as resources:
            model = self._model(job)
            model = model.adapted(job.adapter) if job.adapter else model
            on_done(0)
            return evaluate(
                Samplers(job, model, resources),
                model.policy,
                Prompter(model, job.prompting),
                grader,
                job.evaluation,
                on_done,
            )

    @contextmanager
    def _naming_memory(self, job: Job) -> Iterator[None]:
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            self._models.clear()
            raise JobFailed("out_of_memory", self._memory_advice(job)) from error

    def device(self) -> Device:
        if self._device.type == "cpu":
            return cpu_device(self._compute)
        if not torch.cuda.is_available():
            cure = "Install a CUDA build of torch that suits the driver, or set compute.device to cpu."
            raise JobFailed(
                "model", f"The job is to run on a GPU, but PyTorch {torch.__version__} finds no GPU. {cure}"
            )
        total = torch.cuda.get_device_properties(self._device).total_memory
        return Device(is_gpu=True, memory_bytes=total // self._compute.jobs_per_gpu)

    def precision(self, job: Job) -> Precision:
        self.device()
        if (chosen := job.precision or self._compute.precision) != "auto":
            return chosen
        gains = multiplies_bfloat16(self._device) and parameters_of(job.model) >= FEWEST_FOR_BFLOAT16
        return "bfloat16" if gains else "float32"

    def _model(self, job: Job) -> LoadedModel:
        return self._models.get(job.model, self.precision(job))

    def _run(self, job: Job, folder: Path, report: Report) -> Result:
        match job:
            case MeasureJob():
                return self._measure(job, report)
            case EvalJob():
                self._model(job)  # Loading is no part of an evaluation's time, from which a Run's cost is forecast.
                return evaluated(job, folder, lambda grader: self.respond(job, grader, report))
            case MergeJob():
                return merge(job, folder, report)
            case ScriptJob():
                from ade.engine.script.running import run_script  # It needs the sandbox's libraries.

                self.release()
                return run_script(job, folder, self._compute, report)
            case GrpoJob() | SftJob():
                return self._train(job, folder, report)

    def _train(self, job: GrpoJob | SftJob, folder: Path, report: Report) -> TrainResult:
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(job, GrpoJob):
            result = grpo.train(job, self._model(job), self.device(), folder, report)
        else:
            model = self._model(job) if job.recipe.lora_rank else self._models.take(job.model, self.precision(job))
            result = sft.train(job, model, self.device(), folder, report)
        if job.merges_adapter and is_adapter(folder / MODEL_FOLDER):
            merge_in_place(job.model, folder / MODEL_FOLDER)
        return result.model_copy(update={"peak_bytes": self._peak_bytes()})

    def _peak_bytes(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def _agreeing(self, job: MeasureJob) -> tuple[LoadedModel, list[str]]:
        """The model in a precision in which its sampler and its trainer agree, and what to tell the user."""
        model, notes = self._model(job), []
        if model.precision == "bfloat16" and not job.precision and (gap := _logprob_gap(model, job)) > LARGEST_GAP:
            parted = f"In bfloat16 the sampler's log-probs for {job.model} are {gap:.2f} from the trainer's"
            if self._compute.precision != "auto":
                raise JobFailed("model", f"{parted}, which would bias every update. Set compute.precision to float32.")
            model = self._models.get(job.model, "float32")
            notes.append(f"{parted}, so it runs in float32.")
        if not model.policy.shares_prefixes:
            why = misfit(model.policy.model) or "the fast path does not give its logits"
            notes.append(f"{job.model} takes the slow path, through transformers' own forward pass: {why}.")
        return model, notes

    def _measure(self, job: MeasureJob, report: Report) -> MeasureResult:
        model, notes = self._agreeing(job)
        started = time.perf_counter()
        prompter = Prompter(model, job.prompting)
        texts = [problem.text for problem in job.problems]
        prompts, language = prompter.prompts(texts), model.with_tokens(job.added_tokens)
        examples = sft_examples(language, job.prompting, job.trajectories)
        first = examples[0].exchanges[-1] if examples else Exchange(prompts[0].tokens if prompts else (), ())
        first_prompt, first_target = language.decode([first.prompt, first.response])
        sequences = [*(each.tokens for each in prompts), *(each.exchanges[-1].inputs for each in examples)]
        losses = sft.losses(model.grown(job.added_tokens), examples, report) if job.losses else ()
        return MeasureResult(
            model_digest=model.digest,
            platform=f"{self._platform()}, {type(model.policy.network).__name__}, {model.precision}",
            checkpoint_bytes=4 * model.shape.parameters,
            context_tokens=model.context_tokens,
            prompt_tokens=tuple(len(prompt.tokens) for prompt in prompts),
            unknown_tokens=tuple(prompter.unknown_tokens(texts)),
            trajectory_tokens=tuple(example.length for example in examples),
            reply_tokens=tuple(max(len(each.response) for each in example.exchanges) for example in examples),
            losses=losses,
            shared_tokens=shared_length(model.policy, sequences),
            shape=model.shape,
            device=self.device(),
            precision=model.precision,
            notes=tuple(notes),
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
        if isinstance(job, GrpoJob | SftJob) and not job.recipe.lora_rank:
            cure = f"Train an adapter, with {job.kind}.lora_rank. Or: {cure}"
        return f"The {'GPU' if self._device.type == 'cuda' else 'machine'} ran out of memory with {job.model!r}. {cure}"


def _logprob_gap(model: LoadedModel, job: MeasureJob) -> float:
    """The mean, over the beginnings of a few responses to the job's own problems."""
    texts = [*(each.text for each in job.problems), *(each.prompt for each in job.trajectories)][:PROBED_PROMPTS]
    prompts = Prompter(model, job.prompting).prompts(texts)
    fitting = [
        each
        for each in prompts
        if 0 < len(each.tokens) < min(model.context_tokens or math.inf, job.prompting.max_tokens)
    ]
    if not fitting:
        return 0.0
    groups = Sampler(model, model.policy, Decoding(max_tokens=PROBED_TOKENS)).sample(fitting, 2, seed=0)
    samples = [sample for group in groups for sample in group]
    trained = score_tokens(model.policy, [each.exchange for each in samples], 1, "none").logprobs.cpu().numpy()
    return float(np.abs(trained - np.concatenate([each.logprobs for each in samples])).mean())


def _as_a_response(language: Language, job: MeasureJob) -> str:
    """The probe's target, as the sampler would hand it to the grader."""
    assert job.probe
    prompter = Prompter(language, job.prompting)
    [prompt] = prompter.prompts([job.probe.prompt])
    [text] = language.decode([prompter.replies([prompt], [job.probe.response])[0][:-1]])
    ended = prompt.ended(text)
    return (THINK_OPEN if prompt.opens_thinking else "") + (text if ended is None else ended)
