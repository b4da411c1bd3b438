"""A Ray cluster of the job's own over the nodes that it has leased. ADE's cluster has already booked their GPUs."""

import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ade.engine.external.environment import Environment
from ade.engine.external.process import EngineProcess, Heartbeat
from ade.engine.lease import Lease
from ade.engine.verl.overrides import gpus_a_node, ray_cpus
from ade.engine.verl.wire import AMD_GPUS, CLUSTER_VARIABLE
from ade.errors import JobFailed
from ade.records.compute import Compute, Launch

# Ray's fixed ports would clash with those of ADE's cluster, and with other jobs' on the same node.
ANY_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")


@contextmanager
def cluster(compute: Compute, environment: Environment, launch: Launch, beat: Heartbeat) -> Iterator[dict[str, str]]:
    """Yields the variables by which the plug-in finds it. On one node the plug-in starts Ray itself."""
    with _token() as credentials:
        if compute.nodes == 1:
            yield {}
            return
        lease = Lease.current()
        if lease is None or len(lease.addresses) != compute.nodes:
            raise JobFailed("model", f"This job holds no lease of {compute.nodes} nodes. Give --executor ray.")
        port, log = _free_port(), launch.log.with_name("ray.log")
        with tempfile.TemporaryDirectory(prefix="ade-", ignore_cleanup_errors=True) as sessions:
            head, *joining = ray_commands(compute, environment, lease.addresses, port, sessions)
            with EngineProcess(launch.model_copy(update={"command": head, "files": {}, "log": log}), beat):
                lease.launch(joining, environment.variables() | credentials)
                yield {CLUSTER_VARIABLE: f"{lease.addresses[0]}:{port}"}
                # Without their head they would fail, and crash a job that has yet to score its checkpoints.
                lease.launch([("true",)] * len(joining))


def ray_commands(
    compute: Compute, environment: Environment, addresses: Sequence[str], port: int, sessions: str
) -> list[tuple[str, ...]]:
    """One for each node. The first is the head."""
    first, *others = addresses
    sizes = (f"--num-gpus={gpus_a_node(compute)}", f"--num-cpus={ray_cpus(compute)}")
    start = (
        "env",
        "-u",
        AMD_GPUS,
        environment.program("ray"),
        "start",
        "--block",
        "--disable-usage-stats",
        *sizes,
        *ANY_PORTS,
    )
    head = ("--head", "--include-dashboard=false", f"--port={port}", f"--temp-dir={sessions}")
    joining = [(*start, f"--address={first}:{port}", f"--node-ip-address={each}") for each in others]
    return [(*start, *head, f"--node-ip-address={first}"), *joining]


@contextmanager
def _token() -> Iterator[dict[str, str]]:
    """Whoever reaches Ray's ports can run code. Children inherit the token: a command line would show it to all."""
    credentials = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    earlier = {name: os.environ[name] for name in credentials if name in os.environ}
    os.environ.update(credentials)
    try:
        yield credentials
    finally:
        for name in credentials:
            del os.environ[name]
        os.environ.update(earlier)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
