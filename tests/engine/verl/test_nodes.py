import os

import pytest

from ade.engine.external.process import Heartbeat
from ade.engine.lease import VARIABLE, Lease
from ade.engine.verl.nodes import cluster
from ade.engine.verl.trainer import VerlTrainer
from ade.errors import JobFailed
from ade.records.compute import Compute

TWO_NODES = Compute(device="cuda", gpus=4, nodes=2)


@pytest.fixture
def opening(jobs, tmp_path, monkeypatch):
    """With a `ray` that only writes down how it was called."""
    monkeypatch.setenv("ADE_VERL_PYTHON", str(tmp_path / "python"))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "of another cluster")
    os.mkfifo(tmp_path / "called")
    (tmp_path / "ray").write_text('#!/bin/sh\necho "$RAY_AUTH_TOKEN $*" > "$(dirname "$0")/called"\n')
    (tmp_path / "ray").chmod(0o700)
    launch = VerlTrainer(TWO_NODES).launch(jobs.grpo(), tmp_path)
    return cluster(TWO_NODES, VerlTrainer.environment, launch, Heartbeat(lambda progress: None))


def test_the_leased_nodes_join_a_new_head_under_a_token_that_no_command_shows(opening, tmp_path, monkeypatch):
    lease = Lease(addresses=("10.0.0.1", "10.0.0.2"), mailbox=tmp_path / "mailbox")
    monkeypatch.setenv(VARIABLE, lease.model_dump_json())
    with opening as found:
        token, *head = (tmp_path / "called").read_text().split()
        launched, [address] = lease.take_launch(), found.values()
        assert token == launched.environment["RAY_AUTH_TOKEN"] == os.environ["RAY_AUTH_TOKEN"]
    assert {"--head", f"--port={address.removeprefix('10.0.0.1:')}"} <= set(head)
    assert [f"--address={address}" in command for command in launched.commands] == [True]
    assert token not in str([head, launched.commands])
    assert os.environ["RAY_AUTH_TOKEN"] == "of another cluster"


def test_several_nodes_without_a_lease_are_refused(opening):
    with pytest.raises(JobFailed, match="--executor ray"), opening:
        pass
