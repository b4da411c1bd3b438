"""Gives a verl job's processes a Ray job id that no other job on their machine has.

verl names the socket through which the trainer sends vLLM its weights after that id. Each job here has a Ray cluster of
its own, whose first id is always the same, so two jobs would send each other's samplers their weights.
"""

import os

from ray.runtime_context import RuntimeContext

VARIABLE = "ADE_VERL_JOB"


def install() -> None:
    """Ray calls it in every worker process, before any task."""
    RuntimeContext.get_job_id = lambda self: os.environ[VARIABLE]  # type: ignore[method-assign]
