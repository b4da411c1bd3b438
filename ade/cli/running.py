"""The commands that run strategies: `run`, `try`, `check`, `resume` and `confirm`."""

import argparse
import json
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from ade.cli.options import (
    Commands,
    add_command,
    add_run_folder,
    add_script_options,
    add_task_options,
    add_training_options,
    configured,
)
from ade.errors import AdeError, Refused, StrategyError

if TYPE_CHECKING:
    from ade.orchestrator.runs import Run


def register(commands: Commands) -> None:
    run = add_command(commands, "run", "let agents propose, train and judge strategies")
    add_task_options(run)
    add_training_options(run)
    run.add_argument("--lanes", metavar="N", type=int, help="Coordinators that work at once (default: 1)")
    run.add_argument("--plans", metavar="N", type=int, help="Plans for each lane (default: 5)")
    run.add_argument("--mode", metavar="M", help="ade (default), independent, outcome-only, raw-evidence or unified")
    run.add_argument("--goal", metavar="TEXT", help="for --task posttrain: what the agents are to achieve")
    run.add_argument("--memory-from", metavar="RUN", help="start from an earlier Run's findings")
    run.set_defaults(handler=_run)

    trying = add_command(commands, "try", "train your own strategy and compare it with the baseline")
    trying.add_argument("strategy", metavar="STRATEGY.py", type=Path)
    add_task_options(trying)
    add_training_options(trying)
    trying.set_defaults(handler=_try)

    check = add_command(commands, "check", "say whether a strategy would be admitted, and if not, why")
    check.add_argument("strategy", metavar="STRATEGY.py", type=Path)
    add_task_options(check)
    add_script_options(check)
    check.set_defaults(handler=_check)

    resume = add_command(commands, "resume", "go on with a Run from where it stopped")
    add_run_folder(resume)
    resume.add_argument("--plans", metavar="N", type=int, help="extend it to N Plans a lane, counting those it has had")
    resume.set_defaults(handler=_resume)

    confirm = add_command(commands, "confirm", "retrain a Run's winner on fresh seeds and test it on held-out problems")
    add_run_folder(confirm)
    confirm.add_argument("--seeds", metavar="N", type=int, help="seeds an arm (default: the profile's)")
    confirm.set_defaults(handler=_confirm)


def _run(args: argparse.Namespace, strategy: str | None = None) -> int:
    from ade.cli.screens import watching
    from ade.orchestrator.configuration import Layer
    from ade.orchestrator.runs import start

    one_trial = Layer("ade try", {"strategy": strategy, "lanes": 1, "plans": 1, "trials_per_plan": 1})
    task, config = configured(args) if strategy is None else configured(args, one_trial)
    if args.dry_run:
        from ade.cli.dry_run import print_dry_run
        from ade.orchestrator.dry_run import dry_run

        print_dry_run(dry_run(task, config, args.out), args.json)
        return 0
    try:
        with watching() as watcher:
            run = start(task, config, args.out, watcher)
    except Refused as refusal:
        if not refusal.flags:
            raise
        raise AdeError(f"{refusal} For the first of these:\n  {_mended(args, refusal.flags)}") from refusal
    return ended(run, args)


def _mended(args: argparse.Namespace, flags: Sequence[str]) -> str:
    """The user's command with these flags in place of their own, and a folder that the refused Run has not taken."""
    pairs = zip(flags[::2], flags[1::2], strict=True)
    out = ["--out", next(name for n in count(2) if not Path(name := f"{args.out}-{n}").exists())] if args.out else []
    replaced, kept = {"--out"} | {_what_it_sets(*pair) for pair in pairs}, []
    words = iter(args.words)
    for word in words:
        flag, joined, value = word.partition("=")
        if flag not in ("--set", *replaced):
            kept.append(word)
            continue
        value = value if joined else next(words)
        leaves_grpo = "--task" in replaced and value.startswith("grpo.")
        if _what_it_sets(flag, value) not in replaced and not leaves_grpo:
            kept += [flag, value]
    return shlex.join(["ade", *kept, *flags, *out])


def _what_it_sets(flag: str, value: str) -> str:
    return value.partition("=")[0] if flag == "--set" else flag


def _try(args: argparse.Namespace) -> int:
    from ade.orchestrator.configuration import read_text

    try:
        return _run(args, read_text(args.strategy))
    except StrategyError as error:
        raise StrategyError(f"{args.strategy} is not admitted.\n{error}") from error


def _check(args: argparse.Namespace) -> int:
    from ade.orchestrator.checking import check_strategy
    from ade.orchestrator.configuration import read_text
    from ade.report.text import printable

    task, config = configured(args)
    reasons = None
    try:
        check_strategy(task, config, read_text(args.strategy))
    except StrategyError as error:
        reasons = str(error)
    if args.json:
        print(json.dumps({"admitted": reasons is None, "reasons": reasons}))
    else:
        verdict = f"is admitted for {task.name}." if reasons is None else f"is not admitted.\n{reasons}"
        print(printable(f"{args.strategy} {verdict}"))
    return 0 if reasons is None else 1


def _resume(args: argparse.Namespace) -> int:
    from ade.cli.screens import watching
    from ade.orchestrator.runs import open_run

    run = open_run(args.run)
    with watching() as watcher:
        run.resume(args.plans, watcher=watcher)
    return ended(run, args)


def _confirm(args: argparse.Namespace) -> int:
    from ade.cli.screens import watching
    from ade.orchestrator.runs import open_run

    run = open_run(args.run)
    with watching() as watcher:
        run.confirm(args.seeds, watcher=watcher)
    return ended(run, args)


def ended(run: "Run", args: argparse.Namespace) -> int:
    """A Run whose every Trial or Plan failed has failed its user, unless their own limit ended it."""
    from ade.cli.screens import print_leaderboard

    print_leaderboard(run, args.json)
    summary = run.summary
    if summary.arms:
        return int(any(arm.failure for arm in summary.arms))
    experiments = summary.research.experiments if summary.research else ()
    scored = any(trial.status == "scored" for trial in summary.trials) or any(each.score for each in experiments)
    return 0 if summary.limit_reached or scored else 1
