"""Leases on one machine, with a stand-in for `nvidia-smi`."""

import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from pydantic import ValidationError

from ade.engine import gpus
from ade.engine.executors import describe_compute, open_executor
from ade.errors import InputError
from ade.records.compute import Compute

LISTING = """\
GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-aa00)
GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-aa11)
GPU 2: NVIDIA H100 80GB HBM3 (UUID: GPU-bb22)
GPU 3: NVIDIA H100 80GB HBM3 (UUID: GPU-cc33)
  MIG 3g.40gb     Device  0: (UUID: MIG-dd44)
"""
HOLDER = """
import contextlib, pathlib, sys
from ade.engine import gpus
gpus.LOCKS = pathlib.Path(sys.argv[1])
with contextlib.ExitStack() as held:
    print(len(gpus.lease_gpus(gpus.Compute(workers=3), held)), "torch" in sys.modules, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def four_gpus(tmp_path, monkeypatch):
    command = tmp_path / "nvidia-smi"
    command.write_text(f"#!/bin/sh\nprintf '{LISTING}'\n")
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "LOCKS", tmp_path)
    return command


@pytest.fixture
def lease():
    with ExitStack() as held:
        yield lambda **keys: [",".join(gpu.name for gpu in each) for each in gpus.lease_gpus(Compute(**keys), held)]


@pytest.mark.parametrize(
    ("variable", "names"),
    [
        ("3, 1", ["3", "1"]),
        ("GPU-bb,0", ["2", "0"]),
        ("MIG-dd44", ["MIG-dd44"]),
        ("0,7,1", ["0"]),
        ("1,1", ["1"]),
        ("GPU-aa", []),
        ("-1", []),
        ("", []),
    ],
)
def test_only_the_visible_gpus_are_handed_out(variable, names, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert [gpu.name for gpu in gpus.visible_gpus()] == names


def test_each_worker_sees_its_own_gpus_until_the_executor_closes(lease, caplog):
    before = set(psutil.Process().children())
    with open_executor(Compute(workers=3, gpus=2)):
        supervisors = set(psutil.Process().children()) - before
        assert sorted(each.environ()["CUDA_VISIBLE_DEVICES"] for each in supervisors) == ["0,1", "2,3"]
        with pytest.raises(InputError, match="another Run holds"):
            lease()
    assert "room for 2 of the 3 workers" in caplog.text
    assert lease(gpus=4) == ["0,1,2,3"]


def test_a_run_gets_what_another_process_left_and_the_rest_when_that_is_killed(lease, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"3 False\n"
        with pytest.raises(InputError, match="Too few GPUs are free"):
            lease(gpus=2)
        assert lease(workers=4) == ["3"]
        run.kill()
    assert lease(workers=4) == ["0", "1", "2"]


def test_gpus_are_shared_only_among_runs_that_ask_to_share(lease):
    assert lease(workers=2) == ["0", "1"]
    assert lease(workers=3, jobs_per_gpu=2) == ["2", "3", "2"]
    with pytest.raises(InputError, match="jobs_per_gpu"):
        lease()
    assert lease(workers=3, jobs_per_gpu=2) == ["3"]


def test_too_few_gpus_are_reported_and_the_cpu_needs_none(lease, four_gpus):
    assert describe_compute(Compute()) == "4 x NVIDIA H100 80GB HBM3"
    with pytest.raises(InputError, match=r"needs 8, and `nvidia-smi -L` lists 4"):
        open_executor(Compute(gpus=8))
    with pytest.raises(InputError, match="--executor ray"):
        open_executor(Compute(gpus=4, nodes=2))
    assert lease(device="cpu", workers=2) == ["", ""]
    four_gpus.write_text("#!/bin/sh\necho 'NVIDIA-SMI has failed'; exit 9")
    assert lease(device="auto") == [""]
    with pytest.raises(InputError, match="lists 0"):
        open_executor(Compute(device="cuda"))


@pytest.mark.parametrize("keys", [{"gpus": 8, "nodes": 3}, {"gpus": 2, "jobs_per_gpu": 2}, {"shared_folder": "runs"}])
def test_settings_that_cannot_be_met_are_refused(keys):
    with pytest.raises(ValidationError, match=list(keys)[-1]):
        Compute(**keys)
