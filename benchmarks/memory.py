"""How much memory does a training take, beside what was predicted?

    python -m benchmarks.memory

Each training runs in a worker of its own. With two sizes of model, it also gives the bytes for each further weight.
"""

import argparse
import tempfile
from pathlib import Path

from ade.engine import memory
from ade.engine.executors import open_executor
from ade.records.compute import Compute, Precision
from ade.records.jobs import GrpoJob, MeasureJob, SftJob
from ade.tasks.task import locate_model
from benchmarks.speed import work

MODELS = ("tiny-math", "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
WAYS: dict[str, tuple[str, int | None, Precision]] = {
    "sft": ("sft", None, "float32"),
    "sft-lora": ("sft", work.RANK, "float32"),
    "sft-bfloat16": ("sft", None, "bfloat16"),
    "sft-lora-bfloat16": ("sft", work.RANK, "bfloat16"),
    "grpo": ("grpo", None, "float32"),
    "grpo-lora": ("grpo", work.RANK, "float32"),
}


def measure(job: GrpoJob | SftJob, compute: Compute) -> tuple[int, int, int]:
    """The model's weights, and the predicted and the measured peak."""
    rows = (
        {"problems": job.problems} if isinstance(job, GrpoJob) else {"problems": (), "trajectories": job.trajectories}
    )
    counting = MeasureJob(model=job.model, prompting=job.prompting, precision=job.precision, **rows)
    with open_executor(compute) as executor, tempfile.TemporaryDirectory() as folder:
        counted = executor.run(counting, Path(folder), lambda _: None)
        peak = executor.run(job, Path(folder), lambda _: None).peak_bytes
    step = memory.work_of(job, counted.prompt_tokens or counted.trajectory_tokens, counted.shared_tokens)
    return (
        counted.shape.parameters,
        memory.plan(counted.shape, step, counted.precision, counted.device).peak_bytes,
        peak or 0,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", action="append")
    parser.add_argument("--way", choices=WAYS, action="append")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    args = parser.parse_args()
    print(
        "| training | model | predicted | measured | error | bytes for each further weight |",
        "| --- " * 6 + "|",
        sep="\n",
    )
    for way in args.way or WAYS:
        (method, rank, precision), smaller = WAYS[way], None
        for model in args.model or MODELS:
            profile = "tiny" if model == MODELS[0] else "small"
            job = work.grpo(profile, rank) if method == "grpo" else work.sft(profile, rank)
            job = job.model_copy(update={"model": locate_model(model), "precision": precision})
            weights, predicted, peak = measure(job, Compute(device=args.device, threads=1))
            further = f"{(peak - smaller[1]) / (weights - smaller[0]):.1f}" if smaller else ""
            cells = [way, model, *map(memory.gigabytes, (predicted, peak)), f"{predicted / peak - 1:+.0%}", further]
            print(f"| {' | '.join(cells)} |", flush=True)
            smaller = None if profile == "tiny" else (weights, peak)


if __name__ == "__main__":
    main()
