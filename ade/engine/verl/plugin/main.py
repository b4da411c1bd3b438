"""`python -m ade.engine.verl.plugin.main OVERRIDE...` trains as `verl.trainer.main_ppo` does, but in this process.

verl would run its trainer in a Ray actor on any node. Here it stays beside ADE, which it talks to over a Unix socket.
"""

import os
import secrets
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Client
from pathlib import Path

import ray
import torch
import transfer_queue as tq
from omegaconf import DictConfig, OmegaConf
from verl.trainer.constants_ppo import get_ppo_ray_runtime_env
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.utils.logging_utils import configure_verl_logging

from ade.engine.faults import leaving_failure
from ade.engine.verl.plugin import job_id
from ade.engine.verl.plugin.config import fit_to_model, load
from ade.engine.verl.plugin.trainer import ServedTrainer
from ade.engine.verl.wire import AMD_GPUS, CLUSTER_VARIABLE, SOCKET_VARIABLE
from ade.errors import JobFailed

JOIN_TIMEOUT_S = 300


def configure(overrides: Sequence[str]) -> DictConfig:
    config = load(overrides)
    fit_to_model(config)
    OmegaConf.resolve(config)
    return config


def train(config: DictConfig) -> None:
    configure_verl_logging()
    with Client(os.environ[SOCKET_VARIABLE]) as step_server:
        _start_ray(config)
        tq.init(config.transfer_queue)
        trainer = ServedTrainer(config, step_server)
        trainer.init()
        samplers = AgentLoopManagerTQ.create(
            config=config,
            llm_client=trainer.get_llm_client(),
            teacher_client=trainer.get_teacher_client(),
            reward_loop_worker_handles=trainer.get_reward_handles(),
        )
        trainer.fit(samplers)
    tq.close()
    ray.shutdown()


def _start_ray(config: DictConfig) -> None:
    """Always a cluster of the job's own: TransferQueue has one name in a cluster, so two jobs would swap rollouts."""
    os.environ.pop(AMD_GPUS, None)
    runtime = get_ppo_ray_runtime_env(config)
    runtime["env_vars"] |= {"TRANSFER_QUEUE_ENABLE": "1", job_id.VARIABLE: secrets.token_hex(8)}
    runtime["worker_process_setup_hook"] = f"{job_id.__name__}.install"
    nodes = config.trainer.nnodes
    if nodes == 1:
        cpus, gpus = config.ray_kwargs.ray_init.num_cpus, config.trainer.n_gpus_per_node
        ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, runtime_env=runtime)
        return
    # The other nodes have verl's environment, but ADE's package lies in a cache that they need not share.
    ray.init(os.environ[CLUSTER_VARIABLE], runtime_env={**runtime, "py_modules": [Path(__file__).resolve().parents[3]]})
    deadline = time.monotonic() + JOIN_TIMEOUT_S
    while (joined := sum(node["Alive"] for node in ray.nodes())) < nodes:
        if time.monotonic() > deadline:
            raise JobFailed(
                "crash",
                f"Only {joined} of {nodes} nodes joined verl's Ray cluster in {JOIN_TIMEOUT_S} s. Check that they "
                "reach each other on any port.",
            )
        time.sleep(1)


if __name__ == "__main__":
    with leaving_failure():
        if not torch.cuda.is_available():
            raise JobFailed("model", f"torch {torch.__version__} finds no GPU for verl. Check nvidia-smi.")
        train(configure(sys.argv[1:]))
