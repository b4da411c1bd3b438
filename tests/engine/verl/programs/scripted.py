"""`scripted.py BEHAVIOUR SCRIPT OVERRIDE...` says what the plug-in would, without verl, or goes wrong in one way."""

import json
import os
import shutil
import sys
from multiprocessing.connection import Client
from pathlib import Path

import numpy as np

from ade.engine.verl import wire

behaviour, script, *overrides = sys.argv[1:]
settings = {key: value.strip('"') for key, _, value in (each.partition("=") for each in overrides)}
script = json.loads(Path(script).read_text())
first = int(settings.get("trainer.resume_from_path", "_0").rpartition("_")[2]) + 1
if behaviour == "dies at once":
    sys.exit("ImportError: libcudart.so.13")


def siblings(problem_id):
    responses = [
        wire.Response(tuple(each), np.zeros(len(each)), np.ones(len(each), bool))
        for each in script["responses"][problem_id]
    ]
    return wire.Siblings(problem_id, (1,), responses[1:] if behaviour == "loses a response" else responses)


with Client(os.environ[wire.SOCKET_VARIABLE]) as step_server:
    for step, batch in list(enumerate(script["schedule"], start=1))[first - 1 :]:
        groups = [siblings(problem_id) for problem_id in batch]
        step_server.send(wire.Drawn(step, groups))
        credited = step_server.recv().responses
        width = max((len(groups[each.group].responses[each.sample].tokens) for each in credited), default=0)
        step_server.send(wire.Scored(*np.zeros((3, len(credited), width), np.float32)))
        order = step_server.recv()
        with Path(script["orders"]).open("a") as orders:
            print(step, type(order).__name__, file=orders)
        if behaviour == "runs out of memory":
            sys.exit("torch.OutOfMemoryError: CUDA out of memory.")
        sign = -1 if behaviour == "inverts advantages" else 1
        norm = float("inf") if behaviour == "overflows" else 1.0
        step_server.send(wire.Updated([sign * each.advantage for each in credited], loss=0.5, grad_norm=norm))
        if step % int(settings["trainer.save_freq"]) == 0 or step == len(script["schedule"]):
            checkpoint = Path(settings["trainer.default_local_dir"], f"global_step_{step}")
            shutil.copytree(settings["actor_rollout_ref.model.path"], checkpoint / "actor" / "huggingface")
            if behaviour == "dies while saving" and step == 4:
                sys.exit("OSError: No space left on device")
            step_server.send(wire.Saved(step))
sys.exit("Segmentation fault" if behaviour == "dies while leaving" else 0)
