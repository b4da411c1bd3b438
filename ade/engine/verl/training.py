"""One try of a verl training, from the schedule as Parquet rows for verl's loader to the result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ade.engine.common.prompts import Prompt
from ade.engine.common.responses import Spending
from ade.engine.external.environment import Environment
from ade.engine.external.process import EngineProcess
from ade.engine.external.trainer import Training
from ade.engine.verl import wire
from ade.engine.verl.nodes import cluster
from ade.engine.verl.overrides import gpus_a_node, steps_of
from ade.engine.verl.steps import DYING_S, Line, StepServer, listening
from ade.engine.verl.workdir import Files, Journal
from ade.records.compute import Compute, Launch
from ade.records.jobs import GrpoJob, Progress, TrainResult


def write_rows(path: Path, problem_ids: Sequence[str], prompts: Mapping[str, Prompt], stop_ids: Sequence[int]) -> None:
    rows = [
        {
            "data_source": "ade",
            "prompt": [{"role": "user", "content": ""}],  # The loader wants a chat, which nothing then reads.
            "extra_info": {
                "index": index,
                "problem_id": problem_id,
                "prompt_tokens": list(prompts[problem_id].tokens),
                "opens_thinking": prompts[problem_id].opens_thinking,
                "problem": problem.model_dump_json() if (problem := prompts[problem_id].problem) else "",
                "stop_ids": list(stop_ids),
            },
        }
        for index, problem_id in enumerate(problem_ids)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)


def train(
    job: GrpoJob, training: Training, compute: Compute, environment: Environment, launch_after: Callable[[int], Launch]
) -> TrainResult:
    steps, files, spending = steps_of(job), Files(training.folder), Spending(training.folder)
    journal = Journal(files, gpus_a_node(compute) * compute.nodes, training.scorer)
    training.report(Progress(stage="train", done=len(journal.steps), total=steps))
    with ExitStack() as resources:
        step_server = StepServer(job, training.language, spending, resources)
        if len(journal.steps) < steps:
            scheduled = [problem_id for batch in job.schedule[:steps] for problem_id in batch]
            write_rows(files.schedule, scheduled, step_server.prompts, training.language.stop_ids)
            write_rows(
                files.pool, [problem.id for problem in job.problems], step_server.prompts, training.language.stop_ids
            )
            launch = launch_after(len(journal.steps))
            found = resources.enter_context(cluster(compute, environment, launch, training.report))
            listener = resources.enter_context(listening())
            variables = launch.variables | found | {wire.SOCKET_VARIABLE: listener.getsockname()}
            process = EngineProcess(launch.model_copy(update={"variables": variables}), training.report)
            with process, closing(Line(listener, process, training.scorer.wants_more)) as line:
                _follow(job, step_server, line, journal, training)
                process.has_ended(DYING_S)  # Everything is saved, so it does not matter how Ray and vLLM shut down.
        probed = step_server.algorithm.probe() if step_server.algorithm else ()
    best = training.scorer.finish()
    return TrainResult(
        steps=tuple(journal.steps),
        checkpoints=best.checkpoints,
        selected_step=best.selected_step,
        probe_pushes=probed,
        seconds=journal.seconds,
        judge_usage=spending.take(),
    )


def _follow(job: GrpoJob, step_server: StepServer, line: Line, journal: Journal, training: Training) -> None:
    steps = steps_of(job)
    for step in range(len(journal.steps) + 1, steps + 1):
        journal.record(*step_server.step(step, line))
        if step % job.recipe.checkpoint_every == 0 or step == steps:
            line.receive(wire.Saved)
            journal.mark()
        training.report(Progress(stage="train", done=step, total=steps))
