"""What is found without a cluster. Nothing here starts Ray."""

import socket

import pytest

from ade.engine.executors import open_executor
from ade.engine.ray.cluster import Node, find_room
from ade.errors import InputError
from ade.records.compute import Compute


def nodes(*gpus, cpus=16):
    return [Node(str(number), f"10.0.0.{number}", cpus, count) for number, count in enumerate(gpus)]


@pytest.mark.parametrize(
    ("keys", "cluster", "jobs", "gpus"),
    [
        ({"gpus": 24, "nodes": 3}, nodes(0, *[8] * 8), 2, 8),
        ({"gpus": 4, "nodes": 2}, nodes(8, 2), 1, 2),
        ({"gpus": 3}, nodes(8, 4, 2), 3, 3),
        ({"jobs_per_gpu": 3}, nodes(1), 3, 0.3333),
        ({"threads": 8}, nodes(8), 2, 1),
        ({"device": "cpu", "threads": 16}, nodes(8, 0), 2, 0),
        ({}, nodes(0), 9, 0),
    ],
)
def test_a_cluster_has_room_for_whole_leases_only(keys, cluster, jobs, gpus):
    room = find_room(Compute(workers=9, **keys), cluster)
    assert (room.jobs, room.gpus) == (jobs, gpus)


@pytest.mark.parametrize(
    ("keys", "cluster", "scarce"),
    [({"gpus": 8}, nodes(4, 4), "GPUs"), ({"device": "cuda"}, nodes(0), "GPUs"), ({"threads": 32}, nodes(8), "CPUs")],
)
def test_a_cluster_too_small_for_one_job_is_described(keys, cluster, scarce):
    with pytest.raises(InputError, match=rf"Too few {scarce}.*10\.0\.0\.0 has"):
        find_room(Compute(**keys), cluster)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("ade.engine.executors.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[ray\]"'):
        open_executor(Compute(executor="ray"))


@pytest.mark.parametrize("address", ["127.0.0.2:{port}", "local", "ray://127.0.0.2:{port}", "127.0.0.2", "127.0.0.2:x"])
def test_a_run_without_a_cluster_is_refused_and_starts_none(address, quick, ade_command, tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ray"), "init", lambda *_, **__: pytest.fail("Ray was started."))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", 0))
        monkeypatch.setenv("RAY_ADDRESS", address.format(port=deaf.getsockname()[1]))
        code, _, error = ade_command("run", *quick.flags, "--executor", "ray", "--out", tmp_path / "run")
    assert (code, "RAY_ADDRESS" in error, (tmp_path / "run").exists()) == (2, True, False)
