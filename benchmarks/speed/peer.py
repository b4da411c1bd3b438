"""The peer's side: TRL's trainers and `generate`, on the engine's own tokens and with its grader.

Activation checkpointing, logging, saving and the reference model are off, and AdamW is fused.
Precision and LoRA are the job's.
"""

import time
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import datasets
import torch
import transformers
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from ade.data.testbed.office_environment import Office
from ade.engine.common.language import Language, read_language
from ade.engine.common.prompts import Prompter
from ade.engine.common.sft_examples import sft_examples
from ade.records.compute import Compute
from ade.records.jobs import EvalJob, GrpoJob, SftJob
from ade.records.recipe import LORA_SCALE
from ade.scoring.graders.registry import open_grader
from benchmarks.speed.setups import Setup
from benchmarks.speed.work import Done, Work

IGNORED = -100


class Stopwatch(TrainerCallback):
    seconds = 0.0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self._started


def do(job: Work, compute: Compute, folder: Path, setup: Setup) -> Done:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    if compute.threads:
        torch.set_num_threads(compute.threads)
    language, on_gpu = read_language(job.model), compute.device == "cuda"
    tokenizer = language.tokenizer
    tokenizer.eos_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(language.stop_ids[0])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    narrow = job.precision == "bfloat16"
    rank = None if isinstance(job, EvalJob) else job.recipe.lora_rank
    frozen = narrow and (rank or isinstance(job, EvalJob))
    model: Any = AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.bfloat16 if frozen else torch.float32)
    model.generation_config = language.generation_config()
    if isinstance(job, EvalJob):
        return _evaluate(job, model.to(compute.device), language, setup)
    if rank:
        lora = LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules="all-linear", task_type="CAUSAL_LM")
        model = get_peft_model(model, lora)
    arguments = {
        "output_dir": str(folder),
        "use_cpu": not on_gpu,
        "bf16": narrow,
        "activation_checkpointing": False,
        "optim": "adamw_torch_fused",
        "learning_rate": job.recipe.learning_rate,
        "weight_decay": job.recipe.weight_decay,
        "max_grad_norm": job.recipe.max_grad_norm,
        "per_device_train_batch_size": setup.rows,
        "logging_strategy": "no",
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    if isinstance(job, GrpoJob):
        return _grpo(job, model, language, arguments, setup)
    return _sft(job, model, language, arguments, setup)


def _timed(trainer: Any) -> float:
    stopwatch = Stopwatch()
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(stopwatch)
    trainer.train()
    return stopwatch.seconds


def _grpo(job: GrpoJob, model: Any, language: Language, arguments: dict[str, Any], setup: Setup) -> Done:
    recipe, tokenizer = job.recipe, language.tokenizer
    lengths: list[int] = []
    config = GRPOConfig(
        **arguments,
        max_steps=recipe.steps,
        gradient_accumulation_steps=recipe.prompts_per_step * recipe.group_size // setup.rows,
        lr_scheduler_type="constant",
        num_generations=recipe.group_size,
        max_completion_length=job.max_tokens,
        temperature=recipe.temperature,
        beta=recipe.kl_weight,
        shuffle_dataset=False,
    )
    if job.scoring.environment.name:
        return _episodes(job, model, language, config)
    prompts = Prompter(language, job.prompting).prompts([problem.text for problem in job.problems])
    added = len(tokenizer("")["input_ids"])
    texts = language.decode([prompt.tokens[added:] for prompt in prompts])
    if tokenizer(texts)["input_ids"] != [list(prompt.tokens) for prompt in prompts]:
        raise SystemExit("TRL would read other tokens than the engine does, so the two cannot be compared.")
    with open_grader(job.scoring) as grader:

        def outcome(completions: list[str], completion_ids: list[list[int]], place: list[int], **_: Any) -> list[float]:
            lengths.extend(map(len, completion_ids))
            grades = grader.grade([(job.problems[at], text) for at, text in zip(place, completions, strict=True)])
            return [float(bool(grade.correct)) for grade in grades]

        data = datasets.Dataset.from_dict({"prompt": texts, "place": list(range(len(texts)))})
        seconds = _timed(GRPOTrainer(model, outcome, config, data, processing_class=tokenizer))
    return Done(seconds / recipe.steps, fmean(lengths))


def _episodes(job: GrpoJob, model: Any, language: Language, config: Any) -> Done:
    """TRL runs the environment in its own process, with no sandbox."""
    lengths: list[int] = []

    def counted(completion_ids: list[list[int]], **_: Any) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return [0.0] * len(completion_ids)

    config.max_tool_calling_iterations = job.scoring.environment.max_turns - 1
    rows = [{"prompt": [{"role": "user", "content": ""}], **each.columns} for each in job.problems]
    trainer = GRPOTrainer(
        model,
        counted,
        config,
        datasets.Dataset.from_list(rows),
        processing_class=language.tokenizer,
        environment_factory=Office,
    )
    return Done(_timed(trainer) / job.recipe.steps, fmean(lengths))


def _sft(job: SftJob, model: Any, language: Language, arguments: dict[str, Any], setup: Setup) -> Done:
    examples = sft_examples(language, job.prompting, job.trajectories)
    turns = list(chain.from_iterable(example.within(job.recipe.max_tokens) for example in examples))
    rows = [
        {"input_ids": [*each.prompt, *each.response], "labels": [IGNORED] * len(each.prompt) + list(each.response)}
        for each in turns
    ]
    config = SFTConfig(
        **arguments,
        num_train_epochs=1,
        gradient_accumulation_steps=job.recipe.batch_size // setup.rows,
        train_sampling_strategy="group_by_length" if setup.by_length else "random",
        padding_free=setup.padding_free,
        max_length=None,
    )
    trainer = SFTTrainer(model, config, None, datasets.Dataset.from_list(rows), processing_class=language.tokenizer)
    return Done(_timed(trainer), sum(len(each.response) for each in turns) / len(examples))


def _evaluate(job: EvalJob, model: Any, language: Language, setup: Setup) -> Done:
    started, asked, tokenizer = time.perf_counter(), job.evaluation, language.tokenizer
    prompts = Prompter(language, job.prompting).prompts([problem.text for problem in asked.problems])
    waiting = sorted(zip(prompts, asked.problems, strict=True), key=lambda pair: len(pair[0].tokens))
    size, lengths = setup.rows // asked.samples, []
    with open_grader(job.scoring) as grader, torch.inference_mode():
        for start in range(0, len(waiting), size):
            batch = waiting[start : start + size]
            ids = [{"input_ids": list(prompt.tokens)} for prompt, _ in batch]
            padded = tokenizer.pad(ids, padding_side="left", return_tensors="pt").to(model.device)
            written = model.generate(
                **padded,
                do_sample=True,
                temperature=asked.decoding.temperature,
                top_p=asked.decoding.top_p,
                top_k=0,
                max_new_tokens=asked.decoding.max_tokens,
                num_return_sequences=asked.samples,
            )[:, padded["input_ids"].shape[1] :]
            for row in written.tolist():
                lengths.append(next((at + 1 for at, token in enumerate(row) if token in language.stop_ids), len(row)))
            problems = [problem for _, problem in batch for _ in range(asked.samples)]
            grader.grade(list(zip(problems, tokenizer.batch_decode(written, skip_special_tokens=True), strict=True)))
    return Done(time.perf_counter() - started, fmean(lengths))
