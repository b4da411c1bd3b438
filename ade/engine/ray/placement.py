"""A lease on the cluster: a placement group, which Ray grants whole or not at all, with an actor on each node.

They travel as arguments of calls. Ray would store those of a constructor or a `runtime_env`, and show them.
"""

import os
import secrets
import shutil
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ade.engine.ray.actors import FirstNodeActor, NodeActor
from ade.engine.ray.cluster import Room
from ade.engine.ray.folders import FolderChanged
from ade.engine.ray.identity import Identity
from ade.engine.vllm.commands import KEY_VARIABLE
from ade.errors import JobFailed
from ade.llm.endpoint import HOSTED, find_endpoint
from ade.records.compute import Compute
from ade.records.jobs import Job
from ade.records.recipe import Scoring


def for_worker(compute: Compute) -> dict[str, str]:
    return _values(["HF_TOKEN", *compute.pass_env, *([KEY_VARIABLE] if compute.engine.vllm.url else [])])


def for_job(job: Job) -> dict[str, str]:
    """The Judge's key, and never an agent's."""
    scoring: Scoring = getattr(job, "scoring", Scoring())
    provider = scoring.judge.model.partition(":")[0]
    if provider not in HOSTED:
        return {}
    variable = find_endpoint(scoring.judge.model, scoring.judge.llm).key_variable
    return _values([f"{provider.upper()}_BASE_URL", *([variable] if variable else [])])


def _values(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


END_WAIT_S = 10.0
LOOK_EVERY_S = 0.5
CALLS_AT_ONCE = 8

# The harness counts Attempts, so Ray must never try anything again by itself.
_actor = ray.remote(max_restarts=0, max_task_retries=0, max_concurrency=CALLS_AT_ONCE)  # type: ignore[call-overload]
_FIRST: Any = _actor(FirstNodeActor)
_FURTHER: Any = _actor(NodeActor)


class PlacementLease:
    """It is asked for at once, and granted when the cluster has room. Ray ends it if this process dies."""

    def __init__(self, compute: Compute, room: Room, installed: Identity) -> None:
        self._ending = threading.Lock()
        self._ended = False
        self._scratch = Path(compute.shared_folder, f"ade-{secrets.token_hex(8)}") if compute.shared_folder else None
        bundle = {"CPU": room.cpus, "GPU": room.gpus} if room.gpus else {"CPU": float(room.cpus)}
        self._group = placement_group([bundle] * compute.nodes, strategy="STRICT_SPREAD")
        self.actors = [
            (_FURTHER if rank else _FIRST)
            .options(
                num_cpus=room.cpus,
                num_gpus=room.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, rank),
            )
            .remote(compute, installed)
            for rank in range(compute.nodes)
        ]
        self.first, *self.further = self.actors
        self._held = [actor.hold.remote() for actor in self.actors]
        addresses = [actor.address.remote() for actor in self.actors]
        self.started = self.first.start.remote(self._scratch, for_worker(compute), *addresses)

    @property
    def granted(self) -> bool:
        return _any_done([self.started])

    @property
    def lost(self) -> bool:
        return self._ended or _any_done(self._held)

    def get(self, call: Any) -> Any:
        """What an actor returns. Once the lease has ended nothing is accepted from it, so no late result is."""
        while not self._ended:
            if _any_done([call], LOOK_EVERY_S) and not self._ended:
                try:
                    return ray.get(call)
                except RayTaskError as error:
                    if isinstance(error.cause, FolderChanged):
                        raise error.cause from None
                    raise JobFailed("crash", f"The job failed on its node: {error.cause}") from error
                except RayError as error:
                    cause = str(error).strip().splitlines()[-1]
                    raise JobFailed("crash", f"The job's Ray node was lost, or its actor killed. {cause}") from error
        raise JobFailed("crash", "The job's lease was ended.")

    def end(self) -> None:
        with self._ending:
            if self._ended:
                return
            self._ended = True
            if self.granted:  # So that the GPUs are empty before another job is given them.
                ending = [actor.end.remote() for actor in self.actors]
                ray.wait(ending, num_returns=len(ending), timeout=END_WAIT_S)
            for actor in self.actors:
                ray.kill(actor)
            remove_placement_group(self._group)
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)


def _any_done(calls: Sequence[Any], wait_s: float = 0) -> bool:
    return bool(ray.wait(list(calls), timeout=wait_s)[0])
