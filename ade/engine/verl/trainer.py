"""verl as one of ADE's trainers: what it refuses, and the process that it runs in."""

import base64
from pathlib import Path
from typing import ClassVar

import yaml

from ade.engine.external import gpus
from ade.engine.external.environment import Environment
from ade.engine.external.trainer import Training
from ade.engine.external.workdir import model_argument
from ade.engine.verl.overrides import AGENT_LOOP, gpus_a_node, overrides, steps_of
from ade.engine.verl.wire import Staging
from ade.engine.verl.workdir import Files
from ade.engine.vllm.commands import VARIABLES as VLLM_VARIABLES
from ade.errors import JobFailed
from ade.records.compute import Compute, Launch
from ade.records.config import RunConfig
from ade.records.jobs import GrpoJob, SftJob, TrainResult
from ade.records.recipe import Grpo, JudgeSettings, MethodName

PLUG_IN = "ade.engine.verl.plugin"
QUIET = {
    # Otherwise these two would call their makers.
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_DATASETS_OFFLINE": "1",
    # verl waits for a dead sampler for ever, and a line in its log each minute would pass for a sign of life.
    "VERL_REPLAY_BUFFER_DEBUG_INTERVAL_SECONDS": str(10**9),
}
MEMORY_ADVICE = (
    "If it was sampling, change compute.engine.verl.gpu_memory. Otherwise lower grpo.micro_batch_tokens (it counts "
    "down to prompt.max_tokens + max_tokens), set compute.engine.verl.offload=true, or raise compute.gpus. None of "
    "these changes the gradient."
)


class VerlTrainer:
    method: ClassVar[MethodName] = "grpo"
    environment: ClassVar[Environment] = Environment(
        "verl", "0.9.1", Path(__file__).with_name("requirements"), gpu_packages=("vllm",)
    )

    def __init__(self, compute: Compute) -> None:
        self._compute = compute

    def refusals(self, config: RunConfig) -> list[str]:
        compute, reasons = self._compute, self._misfits(config.grpo)
        if compute.device == "cpu" or (compute.executor == "local" and not gpus.on_gpu(compute)):
            reasons.append(
                f"verl trains only on GPUs, and compute.device={compute.device} gives it none here. Use --engine "
                "local, or a machine with a GPU and compute.device=cuda, which a dry run also takes."
            )
        if config.prompt.stop:
            reasons.append("verl's rollouts end only at a stop token. Unset prompt.stop, or use --engine local.")
        return reasons

    def launch(self, job: GrpoJob | SftJob, folder: Path, resumed_step: int = 0) -> Launch:
        assert isinstance(job, GrpoJob)
        compute, files = self._compute, Files(folder)
        loop = {"name": AGENT_LOOP, "_target_": f"{PLUG_IN}.sampling.TokenLoop", "thinking_budget": job.thinking_budget}
        if job.scoring.environment.name:
            scoring = job.scoring.model_copy(update={"judge": JudgeSettings()})
            staging = Staging(model=model_argument(job.model), prompting=job.prompting, scoring=scoring)
            # Encoded, because verl's loader would take a `${` in the environment's source for its own.
            loop |= {
                "_target_": f"{PLUG_IN}.episodes.EpisodeLoop",
                "staging": base64.b64encode(staging.model_dump_json().encode()).decode(),
            }
        variables = self.environment.variables() | gpus.for_training(compute).variables() | QUIET | VLLM_VARIABLES
        return Launch(
            name="verl",
            command=(*self.program(), *overrides(job, compute, files, resumed_step)),
            variables=variables | {"HF_DATASETS_CACHE": str(files / "cache")},
            files={files.agent_loop: yaml.safe_dump([loop], sort_keys=False)},
            inputs={
                files.schedule: f"The prompts of all {steps_of(job)} steps as tokens, in the schedule's order.",
                files.pool: f"The prompts of the pool's {len(job.problems)} problems, for dynamic sampling.",
            },
            log=files / "verl.log",
            memory_advice=MEMORY_ADVICE,
        )

    def program(self) -> tuple[str, ...]:
        return (str(self.environment.python), "-m", f"{PLUG_IN}.main")

    def train(self, job: GrpoJob | SftJob, training: Training) -> TrainResult:
        from ade.engine.verl.training import train

        assert isinstance(job, GrpoJob)
        reasons, size = self._misfits(job.recipe), job.recipe.prompts_per_step
        if odd := [step for step, batch in enumerate(job.schedule[: job.recipe.steps], start=1) if len(batch) != size]:
            reasons.append(
                f"verl takes {size} prompts at every step, and the schedule has {len(job.schedule[odd[0] - 1])} at "
                f"step {odd[0]}. Even the schedule out, or use --engine local."
            )
        if reasons:
            raise JobFailed("model", "\n".join(reasons))
        return train(
            job, training, self._compute, self.environment, lambda step: self.launch(job, training.folder, step)
        )

    def _misfits(self, recipe: Grpo) -> list[str]:
        ranks = gpus_a_node(self._compute) * self._compute.nodes
        if ranks < 1:
            return ["compute.engine.scoring_gpus leaves verl no GPU to train on. Lower it, or raise compute.gpus."]
        responses, copy = recipe.prompts_per_step * recipe.group_size, self._compute.engine.verl.tensor_parallel
        reasons = []
        if responses % ranks:
            able = max(count for count in range(1, ranks) if responses % count == 0)
            reasons.append(
                f"verl gives each GPU as many responses as any other, and a step's {responses} cannot be shared among "
                f"the {ranks} GPUs that train. Change compute.gpus or compute.engine.scoring_gpus so that {able} do."
            )
        if ranks % copy:
            reasons.append(
                f"The {ranks} GPUs that train cannot hold whole copies of the model at {copy} GPUs each. Change "
                "compute.engine.verl.tensor_parallel."
            )
        return reasons
