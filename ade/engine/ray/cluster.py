"""Joining a running cluster: how many jobs it has room for, and whatever is wrong with it, before a job starts."""

import json
import logging
import math
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ray
from ray._private.services import canonicalize_bootstrap_address
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ade.engine.engines import cluster_refusals
from ade.engine.ray.identity import Identity, identity
from ade.errors import InputError
from ade.records.compute import Compute

FINEST_SHARE = 10_000
"""Ray counts resources in ten-thousandths."""


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Room:
    cpus: int
    gpus: float
    """Of one job on each of its nodes, as `cpus` is."""
    nodes: tuple[Node, ...]
    """Those that can take a share of a job."""
    jobs: int


def find_room(compute: Compute, nodes: Sequence[Node]) -> Room:
    """Raises `InputError` if one job could not run even on the idle cluster."""
    on_gpus = compute.device == "cuda" or (compute.device == "auto" and any(node.gpus for node in nodes))
    cpus = compute.threads or 1
    share = math.floor(FINEST_SHARE / compute.jobs_per_gpu) / FINEST_SHARE
    gpus = compute.gpus_per_node * share if on_gpus else 0

    def places(node: Node) -> int:
        by_cpus, by_gpus = int(node.cpus) // cpus, int(node.gpus) // compute.gpus_per_node * compute.jobs_per_gpu
        return min(by_cpus, by_gpus) if on_gpus else by_cpus

    # A node can serve each job only once, however large it is.
    fitting = [
        jobs
        for jobs in range(1, compute.workers + 1)
        if sum(min(places(node), jobs) for node in nodes) >= jobs * compute.nodes
    ]
    if not fitting:
        with_gpus = sum(node.gpus >= compute.gpus_per_node for node in nodes)
        scarce, key = ("GPUs", "gpus") if on_gpus and with_gpus < compute.nodes else ("CPUs", "threads")
        present = "; ".join(f"{node.address} has {node.gpus:g} GPUs and {node.cpus:g} CPUs" for node in nodes)
        raise InputError(
            f"Too few {scarce} on the Ray cluster: each job needs {gpus:g} GPUs and {cpus} CPUs on each of "
            f"{compute.nodes} nodes, and {present}. Add nodes, or lower compute.{key} or compute.nodes."
        )
    return Room(cpus, gpus, tuple(filter(places, nodes)), max(fitting))


CONNECT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = 180
SET_UP = (
    "ADE never starts a cluster: docs/guides/scale-up.md shows how to, and RAY_ADDRESS names its head as HOST:PORT."
)


def survey(compute: Compute) -> tuple[Room, Identity]:
    """The room for jobs, and what its nodes have installed. Raises `InputError` if no job could run."""
    if faults := cluster_refusals(compute):
        raise InputError(faults[0])
    _connect()
    nodes = [
        Node(node["NodeID"], node["NodeManagerAddress"], *(node["Resources"].get(kind, 0) for kind in ("CPU", "GPU")))
        for node in ray.nodes()
        if node["Alive"]
    ]
    with _marker(compute.shared_folder) as marker:
        installed = _question(find_room(compute, nodes).nodes, compute, marker)
    if not installed:
        raise InputError("Every Ray node with room for a job was lost. `ray status` shows which nodes are up.")
    return find_room(compute, list(installed)), common_identity(installed)


def common_identity(installed: Mapping[Node, Identity]) -> Identity:
    """The owner trains nothing, so its libraries may differ from the nodes'."""
    first, common = next(iter(installed.items()))
    for node, theirs in installed.items():
        if theirs.ade != identity().ade:
            raise InputError(
                f"The Ray node {node.address} has ADE {theirs.ade}, and this machine {identity().ade}. "
                "Install the same ADE on every node."
            )
        if theirs != common:
            raise InputError(
                f"The Ray node {node.address} has {theirs.libraries}, and {first.address} has {common.libraries}. "
                "A score must not depend on its node: install the same versions on all."
            )
    return common


def _connect() -> None:
    if ray.is_initialized():
        return
    try:
        # Given no address, `ray.init` would start a cluster, and given a dead one it would try for minutes.
        address = canonicalize_bootstrap_address("auto")
    except (OSError, ValueError):
        address = None
    if address is None:
        raise InputError(f"No Ray cluster was found. {SET_UP}")
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_S).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"The Ray cluster at {address} cannot be reached ({error}). {SET_UP}") from None
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray has no one class for a wrong token, another version, and no node here.
        raise InputError(
            f"The Ray cluster at {address} cannot be joined: {str(error).strip()}\n"
            "Run ADE on one of its nodes, with the same Ray, Python and token."
        ) from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray's would exit without pausing the Run.


@contextmanager
def _marker(shared_folder: str | None) -> Iterator[str | None]:
    """A new file, since a node may have a folder of the same name that is its own."""
    if shared_folder is None:
        yield None
        return
    try:
        marker = tempfile.NamedTemporaryFile(dir=shared_folder, prefix="ade-")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write in compute.shared_folder, {shared_folder}: {error.strerror}.") from None
    with marker:
        yield marker.name


def _question(nodes: Sequence[Node], compute: Compute, marker: str | None) -> dict[Node, Identity]:
    arguments = ["-P", "-m", "ade.engine.ray.identity", compute.model_dump_json()]

    def answer() -> tuple[str, str, bool]:
        """Ray sends a nested function whole, so this one runs even where ADE is missing."""
        ran = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        return ran.stdout, ran.stderr.strip().rpartition("\n")[2], marker is None or Path(marker).exists()

    task = ray.remote(num_cpus=0, max_retries=0)(answer)
    asked = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, False)).remote() for node in nodes
    ]
    installed = {}
    for node, answering in zip(nodes, asked, strict=True):
        try:
            printed, complaint, sees_marker = ray.get(answering, timeout=ANSWER_TIMEOUT_S)
        except (TimeoutError, RayTaskError) as error:
            raise InputError(f"The Ray node {node.address} does not answer: {error}") from None
        except RayError:
            continue  # It was lost so lately that the cluster still listed it.
        if not printed:
            raise InputError(
                f"The Ray node {node.address} cannot run ADE ({complaint}). "
                "Install the same ADE in the environment that `ray start` runs from."
            )
        if not sees_marker:
            raise InputError(
                f"The Ray node {node.address} does not see what this machine writes in compute.shared_folder. "
                "Mount it there at the same path, or unset it."
            )
        theirs, lacking = json.loads(printed.splitlines()[-1])
        if lacking:
            raise InputError(f"On the Ray node {node.address}: {lacking[0]}")
        installed[node] = Identity(*theirs)
    return installed
