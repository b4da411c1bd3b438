import json
from dataclasses import astuple, dataclass
from pathlib import Path
from unittest import mock

import pytest

from ade.engine.external.engine import HeavyEngine
from ade.engine.local import grpo
from ade.engine.verl.trainer import VerlTrainer
from ade.records.compute import Compute
from ade.records.jobs import GrpoJob, TrainResult

PROGRAMS = Path(__file__).with_name("programs")
# Ray reaches for outside hosts even when told not to, so it runs only where there is nothing but loopback.
LOOPBACK_ONLY = ("unshare", "-Urn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


@dataclass(frozen=True)
class Recorded:
    """A training by the local engine, with every response that it sampled."""

    job: GrpoJob
    result: TrainResult
    folder: Path
    responses: Path


class Replaying(VerlTrainer):
    def __init__(self, compute, responses, home=None):
        super().__init__(compute)
        self.responses, self.home = responses, home

    def program(self):
        python = (str(self.environment.python), str(PROGRAMS / "replay.py"), str(self.responses))
        return (*LOOPBACK_ONLY, *python, "ray") if self.home else (*python, "no-ray")

    def launch(self, *arguments):
        launch = super().launch(*arguments)
        variables = launch.variables | {
            "PYTHONPATH": f"{launch.variables['PYTHONPATH']}:{PROGRAMS}",
            "VERL_USE_EXTERNAL_MODULES": "cpu_hardware",
            "OMP_NUM_THREADS": "1",
        }
        if self.home:
            (self.home / "ray_bootstrap_config.yaml").write_text("{}")
            del variables["CUDA_VISIBLE_DEVICES"]  # Ray would count no GPU to pretend with.
            variables |= {
                "HOME": str(self.home),
                "RAY_TMPDIR": str(self.home),
                "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_enable_worker_prestart": "0",
                "RAY_worker_niceness": "0",
                "GLOO_SOCKET_IFNAME": "lo",
            }
        return launch.model_copy(update={"variables": variables})


@pytest.fixture(scope="session")
def verl(installed):
    installed("verl")
    return VerlTrainer.environment


@pytest.fixture(scope="session")
def record(engine, tmp_path_factory):
    def record(job):
        folder, responses, roll_out = tmp_path_factory.mktemp("local"), [], grpo._Trainer._roll_out
        asked = {"temperature": job.recipe.temperature, "top_p": 1, "top_k": -1}

        def noting(trainer, step, draw, problems):
            groups = roll_out(trainer, step, draw, problems)
            for sample in (sample for group in groups for sample in group.samples):
                (prompt, tokens), start, turns = astuple(sample.exchange), 0, []
                lengths = [(each.tokens, each.read_tokens) for each in sample.episode.turns] if sample.episode else ()
                for wrote, read in lengths or [(len(tokens), 0)]:
                    written = {"tokens": tokens[start:][:wrote], "logprobs": sample.logprobs[start:][:wrote].tolist()}
                    room = {"max_tokens": job.max_tokens - start}
                    turns.append({"step": step, "prompt": prompt + tokens[:start], "asked": asked | room, **written})
                    start += wrote + read
                responses.append(turns)
            return groups

        with mock.patch.object(grpo._Trainer, "_roll_out", noting):
            result = engine.run(job, folder, lambda progress: None)
        (folder / "responses.json").write_text(json.dumps(responses))
        return Recorded(job, result, folder, folder / "responses.json")

    return record


@pytest.fixture(scope="session")
def replay(verl):
    """Trains through verl on the recorded responses. With several GPUs, which are CPU processes, it starts Ray."""

    def replay(recorded, folder, report=lambda progress: None, gpus=1, home=None):
        compute = Compute(device="cpu", threads=1, gpus=gpus, engine={"name": "verl"})
        engine = HeavyEngine(compute, {"grpo": Replaying(compute, recorded.responses, home)}, [verl])
        return engine.run(recorded.job, folder, report)

    return replay
