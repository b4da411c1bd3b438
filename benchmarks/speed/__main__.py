"""How long do a GRPO step, an SFT epoch and an evaluation take, beside TRL and `generate`?

    python -m benchmarks.speed

The sides take turns, and the table gives the medians of the rounds.
"""

import argparse
from importlib.metadata import version
from statistics import median

from ade.records.compute import Compute
from benchmarks.speed.measuring import Measured, measure
from benchmarks.speed.setups import setups
from benchmarks.speed.work import KINDS, SIZES, Work

HEADER = "| profile | work | ADE | peer | times as fast (range) | ADE's peak | peer's peak | tokens | peer's set-up |"


def compare(job: Work, compute: Compute, rounds: int) -> list[str]:
    """The peer's first round is the best of its set-ups, which favours it."""
    ours = [measure(job, compute)]
    first, best = min((measure(job, compute, setup), setup) for setup in setups(job))
    paged = best._replace(huge_pages=True)
    first, best = min((first, best), (measure(job, compute, paged), paged))
    theirs = [first]
    for _ in range(rounds - 1):
        ours.append(measure(job, compute))
        theirs.append(measure(job, compute, best))
    ratios = [peer.seconds / own.seconds for own, peer in zip(ours, theirs, strict=True)]
    sides = [Measured(*map(median, zip(*each, strict=True))) for each in (ours, theirs)]
    return [
        *(f"{side.seconds:.3g} s" for side in sides),
        f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})",
        *(f"{side.gigabytes:.2f} GB" for side in sides),
        ", ".join(f"{side.tokens:.1f}" for side in sides),
        str(best),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--profile", choices=SIZES, action="append")
    parser.add_argument("--work", choices=KINDS, action="append")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl")), end="\n\n")
    print(HEADER, "| --- " * (HEADER.count("|") - 1) + "|", sep="\n")
    compute = Compute(device=args.device, threads=args.threads)
    for profile in args.profile or SIZES:
        for kind in args.work or KINDS:
            if kind == "episodes" and profile != "tiny":
                continue  # TRL refuses SmolLM2, whose chat template knows no tools.
            cells = compare(KINDS[kind](profile).model_copy(update={"precision": args.precision}), compute, args.rounds)
            print(f"| {' | '.join([profile, kind, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
