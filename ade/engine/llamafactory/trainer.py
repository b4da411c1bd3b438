"""The LLaMA-Factory engine: one training process, followed from its first update to its last checkpoint."""

import json
import shutil
import time
from pathlib import Path
from typing import ClassVar

from ade.engine.common.adapters import WEIGHTS_FILE
from ade.engine.common.sft_schedule import steps_per_epoch
from ade.engine.external import gpus
from ade.engine.external.environment import Environment, expose_ade
from ade.engine.external.logs import Lines
from ade.engine.external.process import EngineProcess, free_port
from ade.engine.external.scorer import link_or_copy
from ade.engine.external.trainer import Training
from ade.engine.external.workdir import workdir_of
from ade.engine.files import write_whole
from ade.engine.lease import Lease
from ade.engine.llamafactory import commands, wire
from ade.engine.llamafactory.commands import LLAMAFACTORY, OUTPUT_FOLDER, Layout, Rendezvous
from ade.records.compute import Compute, Launch
from ade.records.config import RunConfig
from ade.records.jobs import CONSUMED_FILE, GrpoJob, Progress, SftJob, TrainResult
from ade.records.recipe import MethodName
from ade.scoring.graders.registry import open_grader

WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json")
OFFERED_FOLDER = "offered"


class LlamaFactory:
    method: ClassVar[MethodName] = "sft"
    environment: ClassVar[Environment] = LLAMAFACTORY

    def __init__(self, compute: Compute) -> None:
        self._compute = compute

    def refusals(self, config: RunConfig) -> list[str]:
        recipe, settings, faults = config.sft, config.compute.engine.llamafactory, []
        for token in recipe.added_tokens:
            if "," in token or token != token.strip():
                faults.append(f"LLaMA-Factory cannot add {token!r}, for its comma or outer space. Use --engine local.")
        if settings.offload and not settings.zero_stage:
            faults.append("compute.engine.llamafactory.offload needs DeepSpeed. Set zero_stage to 1, 2 or 3.")
        return faults

    def launch(self, job: GrpoJob | SftJob, folder: Path) -> Launch:
        """With no tokenizer at hand, every trajectory is taken to be as long as the recipe allows."""
        assert isinstance(job, SftJob)
        recipe, workdir = job.recipe, workdir_of(folder)
        layout = Layout.of(self.processes(), recipe.batch_size, recipe.max_tokens, recipe.micro_batch_tokens)
        first, *others = commands.train_launches(job, self._compute, workdir, layout, Rendezvous())
        return first.model_copy(update={"companions": tuple(others)})

    def processes(self) -> tuple[int, ...]:
        compute = self._compute
        further = compute.gpus_per_node if gpus.on_gpu(compute) else 1
        return (len(gpus.for_training(compute)) or 1, *[further] * (compute.nodes - 1))

    def train(self, job: GrpoJob | SftJob, training: Training) -> TrainResult:
        from ade.engine.llamafactory.rows import Rows

        assert isinstance(job, SftJob)
        started, workdir = time.perf_counter(), workdir_of(training.folder)
        with open_grader(job.scoring) as grader:  # A broken grader should end the job before a GPU is spent.
            scored = job.selection.evaluation.problems if job.selection else ()
            canaries = grader.check_canaries(scored) if scored else 0
        rows = Rows(job, training.language)
        layout = Layout.of(self.processes(), rows.most_in_an_update, rows.longest, job.recipe.micro_batch_tokens)
        follower = _Follower(job, training)
        earlier_seconds = sum(update.seconds for update in follower.updates)
        if follower.look():
            rows.save(workdir / commands.DATA_FOLDER)
            write_whole(workdir / wire.ORDERS_FILE, rows.orders(layout.rows_per_update).model_dump_json())
            self._run(job, training, layout, follower)
        best = training.scorer.finish()
        updates = follower.updates[: best.stopped_at]
        evidence = [rows.evidence(update, canaries if update.step == 1 else 0) for update in updates]
        lines = (each.model_dump_json() + "\n" for _, consumed in evidence for each in consumed)
        write_whole(training.folder / CONSUMED_FILE, "".join(lines))
        return TrainResult(
            steps=(),
            sft_steps=tuple(step for step, _ in evidence),
            checkpoints=best.checkpoints,
            selected_step=best.selected_step,
            seconds=earlier_seconds + time.perf_counter() - started,
        )

    def _run(self, job: SftJob, training: Training, layout: Layout, follower: "_Follower") -> None:
        workdir, lease = workdir_of(training.folder), Lease.current()
        expose_ade(workdir / commands.PLUG_IN_FOLDER)
        meeting = Rendezvous(lease.addresses[0], free_port()) if lease else Rendezvous()
        first, *further = commands.train_launches(job, self._compute, workdir, layout, meeting)
        with EngineProcess(first, training.report) as process:
            if lease:
                lease.launch([_on_its_node(launch) for launch in further])
            for _ in process.ticks():
                if not follower.look():
                    (workdir / wire.STOP_FILE).touch()
            if follower.look():
                raise process.failure(f"ended after {len(follower.updates)} of {follower.steps} updates")


class _Follower:
    """Opening one takes the workdir back to its last complete checkpoint, which LLaMA-Factory then resumes from."""

    def __init__(self, job: SftJob, training: Training) -> None:
        self._job = job
        self._training = training
        self._workdir = workdir = workdir_of(training.folder)
        self._offered = 0
        self.steps = job.recipe.epochs * steps_per_epoch(job)
        complete = self._complete()
        for stale in set((workdir / OUTPUT_FOLDER).glob("checkpoint-*")) - set(complete.values()):
            shutil.rmtree(stale)
        (workdir / wire.STOP_FILE).unlink(missing_ok=True)
        log = workdir / wire.UPDATES_FILE
        write_whole(log, b"".join(line + b"\n" for line in Lines(log).new()[: max(complete, default=0)]).decode())
        self._log = Lines(log)
        self.updates = list(map(wire.Update.model_validate_json, self._log.new()))

    def look(self) -> bool:
        """Takes in what is new, and says whether there is more to train."""
        self._report()
        for line in self._log.new():
            self.updates.append(wire.Update.model_validate_json(line))
            self._report()
        complete = self._complete()
        for step, checkpoint in complete.items():
            if step > self._offered:
                self._offer(step, checkpoint)
            if step != max(complete):
                (checkpoint / wire.COMPLETE_FILE).unlink()
                shutil.rmtree(checkpoint)
        return self._training.scorer.wants_more() and len(self.updates) < self.steps

    def _report(self) -> None:
        self._training.report(Progress(stage="train", done=len(self.updates), total=self.steps))

    def _complete(self) -> dict[int, Path]:
        marks = (self._workdir / OUTPUT_FOLDER).glob(f"checkpoint-*/{wire.COMPLETE_FILE}")
        return dict(sorted((int(mark.parent.name.split("-")[1]), mark.parent) for mark in marks))

    def _offer(self, step: int, checkpoint: Path) -> None:
        target = self._workdir / OFFERED_FOLDER
        shutil.rmtree(target, ignore_errors=True)
        if self._job.recipe.lora_rank:
            from ade.engine.local.lora import extract_adapter

            extract_adapter([checkpoint / WEIGHTS_FILE], target)
        else:
            target.mkdir()
            for file in (file for pattern in WEIGHT_FILES for file in checkpoint.glob(pattern)):
                link_or_copy(file, target / file.name)
            config = json.loads((checkpoint / "config.json").read_bytes()) | {"use_cache": True}  # Off for training.
            (target / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        self._training.scorer.offer(step, target)
        self._offered = step


def _on_its_node(launch: Launch) -> list[str]:
    variables = (f"{name}={value}" for name, value in launch.variables.items())
    return ["env", "-C", str(launch.log.parent), *variables, *launch.command]
