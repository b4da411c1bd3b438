"""What share of this machine's rate of matrix products does a training pass reach?

python -m benchmarks.efficiency
"""

import argparse
import os
import random
import time
from collections.abc import Callable
from statistics import median

from ade.engine.processes import HUGE_PAGES

SEQUENCES, PROMPT_TOKENS, RESPONSE_TOKENS = 8, 64, 64
ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    args = parser.parse_args()
    os.environ |= HUGE_PAGES  # As in a worker. PyTorch reads it once.
    import torch

    from ade.engine.common.tokens import Exchange
    from ade.engine.local.models import load
    from ade.engine.local.products import linear
    from ade.engine.local.sft import accumulate_gradient

    torch.set_num_threads(1)
    model, dice = load(args.model, torch.device(args.device), args.precision), random.Random(0)
    policy, shape = model.policy.copy(), model.shape
    rows = [tuple(dice.choices(range(shape.vocabulary), k=PROMPT_TOKENS + RESPONSE_TOKENS)) for _ in range(SEQUENCES)]
    batch = [[Exchange(row[:PROMPT_TOKENS], row[PROMPT_TOKENS:])] for row in rows]
    tokens, head = sum(len(each.inputs) for (each,) in batch), shape.vocabulary * shape.width
    body = shape.layers * shape.width * (2 * shape.query_width + 2 * shape.key_width + 3 * shape.mlp_width)
    # Forward, and two products backward. Attention's own products are left out, which understates the share.
    operations = 6 * (body * tokens + head * SEQUENCES * RESPONSE_TOKENS)
    inputs, weight = (
        torch.randn(size, shape.width).to(args.device, policy.dtype) for size in (tokens, shape.mlp_width)
    )
    repeats = operations // (20 * tokens * weight.numel())

    def products() -> None:
        with torch.no_grad():
            for _ in range(repeats):
                made = linear(inputs, weight)
            made[0, 0].item()

    rates = []
    for _ in range(ROUNDS + 1):
        policy.model.zero_grad()
        training = operations / seconds(lambda: accumulate_gradient(batch, policy, tokens))
        rates.append((training, 2 * tokens * weight.numel() * repeats / seconds(products)))
    training, most = (median(each) / 1e9 for each in zip(*rates[1:], strict=True))
    print(f"A training pass: {training:.1f} GFLOP/s. Products alone: {most:.1f}. Share: {training / most:.0%}.")


if __name__ == "__main__":
    main()
