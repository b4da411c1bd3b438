"""The executor that a configuration names: warm workers on this machine, or a Ray cluster. Neither imports torch."""

import os
from collections import Counter
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from importlib.util import find_spec

from ade.engine.gpus import environment_for, lease_gpus, usable_gpus
from ade.engine.pool import WorkerPool
from ade.engine.processes import WorkerProcess
from ade.engine.protocols import Executor
from ade.errors import InputError
from ade.records.compute import Compute


class LocalExecutor(WorkerPool):
    """A warm worker keeps its model in GPU memory, so each holds its GPUs until the executor closes."""

    def __init__(self, compute: Compute) -> None:
        with ExitStack() as held:
            environments = [os.environ | environment_for(gpus) for gpus in lease_gpus(compute, held)]
            super().__init__(compute, [partial(WorkerProcess, compute, each) for each in environments])
            self._leases = held.pop_all()

    def close(self) -> None:
        super().close()
        self._leases.close()


def open_executor(compute: Compute) -> AbstractContextManager[Executor]:
    """Raises `InputError`, having started nothing, if no job could run."""
    if compute.executor == "local":
        return LocalExecutor(compute)
    _need_ray()
    from ade.engine.ray.executor import RayExecutor

    return RayExecutor(compute)


def describe_compute(compute: Compute) -> str:
    """What jobs would run on. It leases nothing, and raises `InputError` if no job could ever run there."""
    if compute.executor == "local":
        models = Counter(gpu.model for gpu in usable_gpus(compute))
        return ", ".join(f"{count} x {model}" for model, count in models.items()) or "this machine's CPU"
    _need_ray()
    from ade.engine.ray.cluster import survey

    room, installed = survey(compute)
    return (
        f"{len(room.nodes)} Ray nodes with {sum(node.gpus for node in room.nodes):g} GPUs and {installed.libraries}; "
        f"room for {room.jobs} of {compute.workers} workers"
    )


def executor_lacks(compute: Compute) -> list[str]:
    """What can be told without asking a cluster."""
    try:
        if compute.executor == "local":
            usable_gpus(compute)
        else:
            _need_ray()
    except InputError as error:
        return [str(error)]
    return []


def _need_ray() -> None:
    if find_spec("ray") is None:
        raise InputError('--executor ray needs Ray. In ADE\'s folder, run `pip install ".[ray]"`, on every node too.')
