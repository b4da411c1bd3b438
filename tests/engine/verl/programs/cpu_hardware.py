"""Lets verl's own FSDP workers run on a CPU, with recorded responses in the place of vLLM.

verl imports this in each of its processes, through VERL_USE_EXTERNAL_MODULES.
"""

import json
import os
import sys
from collections import defaultdict, deque
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import ray
import torch
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import set_platform


class Device:
    """What verl asks of `torch.cuda`."""

    def get_device_name(self):
        return "CPU"

    def mem_get_info(self):
        return 1, 1

    def __getattr__(self, name):
        return lambda *arguments, **options: 0


class Cpu(PlatformCUDA):
    device_name = "cpu"
    device_module = property(lambda self: Device())

    def is_available(self):
        return True

    def current_device(self):
        return torch.device("cpu")

    def set_allocator_settings(self, settings):
        pass


def with_gloo(start, backend=None, **options):
    return start(backend="gloo", **options)


set_platform(Cpu())
os.environ["VERL_ENGINE_DEVICE"] = "cuda"
torch.distributed.init_process_group = partial(with_gloo, torch.distributed.init_process_group)


class Adapter:
    """A worker's handle on its sampler. It has the weights gathered, as vLLM's would."""

    def __init__(self, **settings):
        if ray.is_initialized():  # verl names its socket for weights after this, and any new cluster's is 01000000.
            assert len(ray.get_runtime_context().get_job_id()) == 16

    async def resume(self, tags):
        pass

    async def update_weights(self, weights, **options):
        assert list(weights)


class RecordedSampler:
    """Gives each prompt the responses that it got in the recording, one after another."""

    def __init__(self, path, after_step):
        self.waiting, self.begun = defaultdict(deque), {}
        for turns in json.loads(Path(path).read_text()):
            if turns[0]["step"] > after_step:
                self.waiting[tuple(turns[0]["prompt"])].append(turns)

    async def generate(self, request_id, prompt_ids, sampling_params):
        if not self.begun.get(request_id):
            self.begun[request_id] = self.waiting[tuple(prompt_ids)].popleft()
        response = self.begun[request_id].pop(0)
        assert prompt_ids == response["prompt"], "A later turn must follow the very tokens that it did locally."
        asked = {name: sampling_params[name] for name in response["asked"]}
        assert asked == response["asked"], asked
        versions = dict.fromkeys(["min_global_steps", "max_global_steps"], response["step"] - 1)
        return SimpleNamespace(
            token_ids=response["tokens"], log_probs=response["logprobs"], stop_reason="completed", extra_fields=versions
        )


def register():
    """These modules ask for the platform as they load."""
    from torch.distributed import fsdp
    from verl.workers.engine.fsdp import transformer_impl
    from verl.workers.rollout.base import _ROLLOUT_REGISTRY

    # There is no device to move weights to or from.
    fsdp.CPUOffload = lambda offload_params: None
    fsdp._init_utils._check_module_states_for_sync_module_states = lambda states: None
    fsdp._flat_param.FlatParamHandle.to_cpu = lambda handle: nullcontext()
    transformer_impl.load_fsdp_model_to_gpu = lambda model: None
    _ROLLOUT_REGISTRY["vllm", "async"] = "cpu_hardware.Adapter"
    # verl asks vLLM whether it serves an adapter's rank.
    sys.modules["verl.workers.rollout.vllm_rollout.utils"] = SimpleNamespace(get_vllm_max_lora_rank=int)


register()
