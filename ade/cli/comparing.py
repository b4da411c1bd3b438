"""`ade compare`."""

import argparse
from pathlib import Path

from ade.cli.options import (
    Commands,
    add_command,
    add_compute_options,
    add_task_options,
    add_track_option,
    duration,
    layers_of,
)

ARM_HELP = "a config or strategy file, a model, logged samples, or a command with {seed} and {out}; the reference first"


def register(commands: Commands) -> None:
    compare = add_command(commands, "compare", "say whether each arm is really better than the first")
    add = compare.add_argument
    add("arms", metavar="NAME=ARM", nargs="+", type=_name_and_arm, help=ARM_HELP)
    add_task_options(compare, required=False)
    add("--seeds", metavar="N", type=int, help="the most seeds of each arm (default: 6)")
    add("--train-time", metavar="TIME", type=duration, help="such as 2h: a command that takes longer has failed")
    add("--metric", metavar="NAME", help="of logged samples, the column that holds the score")
    add("--filter", metavar="NAME", help="of lm-evaluation-harness's samples, the filter to read")
    add("--judge", metavar="SPEC", help="for --grader judge: openai:MODEL or anthropic:MODEL")
    add("--out", metavar="RUN", type=Path, help="the Run's folder (default: runs/TASK-N)")
    add("--seed", metavar="N", type=int, help="every other seed derives from it (default: 0)")
    add_compute_options(compare)
    add_track_option(compare)
    compare.set_defaults(handler=_compare)


def _name_and_arm(argument: str) -> tuple[str, str]:
    name, _, arm = argument.partition("=")
    if not name or not arm:
        raise argparse.ArgumentTypeError(f"expected NAME=ARM, such as old=./model-a, not {argument!r}")
    return name, arm


def _compare(args: argparse.Namespace) -> int:
    from ade.cli.running import ended
    from ade.cli.screens import watching
    from ade.orchestrator.comparing import comparison
    from ade.orchestrator.configuration import Layer
    from ade.orchestrator.runs import start

    keys = {"seeds": "confirm.seeds", "metric": "compare.metric", "filter": "compare.filter"}
    own = [
        Layer.of_key(f"--{flag}", key, value)
        for flag, key in keys.items()
        if (value := getattr(args, flag)) is not None
    ]
    task, config = comparison(args.arms, args.task, [*layers_of(args), *own])
    with watching() as watcher:
        run = start(task, config, args.out, watcher)
    return ended(run, args)
