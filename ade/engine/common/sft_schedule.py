"""The batches and learning rates of an SFT job. Every engine follows them, so engines differ only by rounding."""

import math
import random

from ade.records.base import derive_seed
from ade.records.jobs import SftJob
from ade.records.recipe import Sft


def steps_per_epoch(job: SftJob) -> int:
    return math.ceil(len(job.trajectories) / job.recipe.batch_size)


def batches(job: SftJob, epoch: int) -> list[list[int]]:
    """Places in `job.trajectories`: each once, so the last batch may be short."""
    count, size = len(job.trajectories), job.recipe.batch_size
    order = random.Random(derive_seed(job.seed, "order", epoch)).sample(range(count), count)
    return [order[start : start + size] for start in range(0, count, size)]


def learning_rate(recipe: Sft, step: int, steps: int) -> float:
    """Linear to the peak, then a cosine that would reach zero one step after the last, so no update is wasted."""
    rising = max(1, math.ceil(recipe.warmup * steps))
    if step <= rising:
        return recipe.learning_rate * step / rising
    return recipe.learning_rate * (1 + math.cos(math.pi * (step - rising) / (steps - rising + 1))) / 2
