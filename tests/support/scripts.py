"""A training script that starts in a moment: it blurs the tiny model's weights, so a lower NOISE is truly better."""

import shlex
import sys

SCRIPT = """import shutil
import sys

import numpy as np
from safetensors.numpy import load_file, save_file

NOISE = 0.04  # How much harm it does.
model, seed, out = sys.argv[1:4]
# FIRST
shutil.copytree(model, out, dirs_exist_ok=True)
dice, weights = np.random.default_rng(int(seed)), load_file(f"{out}/model.safetensors")
noisy = {name: (each + dice.normal(0, NOISE, each.shape)).astype(each.dtype) for name, each in sorted(weights.items())}
save_file(noisy, f"{out}/model.safetensors", {"format": "pt"})
# LAST"""


def script(noise=0.04, first="pass", last="pass"):
    return SCRIPT.replace("0.04", str(noise)).replace("# FIRST", first).replace("# LAST", last)


def command(path):
    return f"{shlex.quote(sys.executable)} {shlex.quote(str(path))} {{model}} {{seed}} {{out}}"
