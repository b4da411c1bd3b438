"""The commands that compare Runs or their parts: `study`, `fork`, `credit` and `ablate`."""

import argparse
import re
import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from ade.cli.options import TASK_HELP, Commands, add_command, add_run_folder, layers_of
from ade.errors import InputError
from ade.report.text import aligned

if TYPE_CHECKING:
    from ade.orchestrator.configuration import Layer
    from ade.records.study import Arm, StudyDesign, StudyResult

SEEDS = 5
DESIGN_FLAGS = ("mode", "agent", "arm", "seeds", "plans", "profile", "config", "set")
NAME_LENGTH = 60


def register(commands: Commands) -> None:
    command = add_command(commands, "study", "compare modes, agents or settings over repeated Runs")
    add = command.add_argument
    add("study", metavar="FOLDER", type=Path, help="the study's folder; alone, it goes on with the study there")
    add("--task", metavar="NAME", action="append", help=f"{TASK_HELP}; may be repeated")
    add("--mode", metavar="M", action="append", help="an arm for each mode; the first is what others are compared with")
    add("--agent", metavar="SPEC", action="append", help="an arm for each agent, in each mode")
    add("--arm", metavar=("NAME", "K=V"), nargs="+", action="append", help="a further arm: the first, with these keys")
    add("--seeds", metavar="N", type=int, help=f"Runs for each task and arm (default: {SEEDS})")
    add("--plans", metavar="N", type=int, help="Plans for each lane (default: 5)")
    add("--profile", metavar="P", help="tiny (the default) or small")
    add("--config", metavar="F", type=Path, help="a TOML or YAML file of settings for every Run")
    add("--set", metavar="K=V", action="append", help="one setting for every Run; may be repeated")
    add("--show", action="store_true", help="print the table so far, and run nothing")
    add("--csv", action="store_true", help="print the table as CSV")
    command.set_defaults(handler=_study)

    fork = add_command(commands, "fork", "branch a Run from just before a Plan, to try other guidance or another agent")
    add_run_folder(fork)
    add = fork.add_argument
    add("--before", metavar="PLAN", required=True, help="such as L1-P3")
    add("--out", metavar="RUN2", type=Path, required=True, help="the fork's folder")
    add("--guide", metavar="TEXT", action="append", default=[], help="guidance for this Plan and all later ones")
    add("--agent", metavar="SPEC", help="as for `ade run` (default: the Run's)")
    add("--plans", metavar="N", type=int, help=PLANS_HELP)
    add("--config", metavar="F", type=Path, help="a TOML or YAML file of settings to change")
    add("--set", metavar="K=V", action="append", default=[], help="one setting to change; may be repeated")
    add("--no-confirm", action="store_const", const=False, help="leave the held-out sets shut until `ade confirm`")
    add("--paused", action="store_true", help="make the fork, and leave it for `ade resume`")
    fork.set_defaults(handler=_fork)

    credit = add_command(commands, "credit", "value one Plan by playing out other choices in its place")
    add_run_folder(credit)
    add = credit.add_argument
    add("plan", metavar="PLAN", help="such as L1-P3")
    add("--others", metavar="N", type=int, default=4, help="other choices to play out (default: 4)")
    add("--plans", metavar="N", type=int, help=PLANS_HELP)
    add("--out", metavar="DIR", type=Path, help="where the playouts go (default: RUN.credit-PLAN)")
    credit.set_defaults(handler=_credit)

    command = add_command(commands, "ablate", "retrain an algorithm with each of its components switched off")
    add_run_folder(command)
    command.add_argument("trial", metavar="TRIAL", help="such as L1-P2-T1")
    command.add_argument("--seeds", metavar="N", type=int, help="for each variant (default: as many as the baseline)")
    command.set_defaults(handler=_ablate)


def _study(args: argparse.Namespace) -> int:
    if args.json and args.csv:
        raise InputError("Give one of --json and --csv.")
    given = [f"--{flag}" for flag in ("task", *DESIGN_FLAGS) if getattr(args, flag) is not None]
    if args.show and given:
        raise InputError(f"--show reads the study as it is. Leave out {', '.join(given)}.")
    if args.show:
        from ade.orchestrator.studies.study import study_result

        _print(study_result(args.study), args)
        return 0
    if given and not args.task:
        raise InputError(f"{given[0]} needs --task: give the whole design, or the folder alone to go on with a study.")
    from ade.cli.screens import watching
    from ade.orchestrator.studies.study import conduct_study

    design = _design(args) if args.task else None
    with watching() as watcher:
        result = conduct_study(args.study, design, watcher)
    _print(result, args)
    return 0 if result.complete else 1


def _design(args: argparse.Namespace) -> "StudyDesign":
    from ade.orchestrator.configuration import Layer
    from ade.records.study import StudyDesign

    if args.seeds is not None and args.seeds < 1:
        raise InputError(f"--seeds {args.seeds} would run nothing. Give 2 or more for intervals.")
    shared = [Layer.of_file(args.config)] if args.config else []
    shared += [Layer(key, {key: value}) for key in ("plans", "profile") if (value := getattr(args, key)) is not None]
    shared += map(Layer.of_assignment, args.set or ())
    return StudyDesign(
        tasks=tuple(str(Path(task).resolve()) if task.endswith(".py") else task for task in args.task),
        arms=tuple(_arms(args)),
        seeds=args.seeds or SEEDS,
        settings=_arm("shared", shared).settings,
    )


def _arms(args: argparse.Namespace) -> list["Arm"]:
    from ade.orchestrator.configuration import Layer

    arms = []
    for mode, agent in product(args.mode or [None], args.agent or [None]):
        keys = {key: value for key, value in (("mode", mode), ("agents.default", agent)) if value}
        name = "+".join(re.sub(r"[^A-Za-z0-9.]+", "-", value).strip("-.")[:NAME_LENGTH] for value in keys.values())
        arms.append(_arm(name or "default", (Layer.of_key(key, key, value) for key, value in keys.items())))
    for name, *assignments in args.arm or ():
        if not assignments:
            raise InputError(f"--arm {name} changes nothing. Write it as --arm NAME KEY=VALUE ..., with spaces.")
        arms.append(_arm(name, [Layer(name, arms[0].settings), *map(Layer.of_assignment, assignments)]))
    return arms


def _arm(name: str, layers: Iterable["Layer"]) -> "Arm":
    from functools import reduce

    from pydantic import ValidationError

    from ade.orchestrator.configuration import merged
    from ade.records.study import Arm

    try:
        return Arm(name=name, settings=reduce(merged, (layer.values for layer in layers), merged({}, {})))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("name",):
            raise InputError(f"{name!r} cannot name an arm. Use up to 80 letters, digits, `-`, `_` or `.`.") from error
        raise InputError(f"{error.errors()[0]['input']!r} is no value for a setting. Put it in quotes.") from error


def _print(result: "StudyResult", args: argparse.Namespace) -> None:
    from ade.report.study import METHOD, PAGE_FILE, arms_sheet, study_notes, study_rows
    from ade.report.text import aligned, printable

    if args.json:
        print(result.model_dump_json(indent=2))
    elif args.csv:
        print(arms_sheet(result).as_csv(), end="")
    else:
        for task in dict.fromkeys(arm.task for arm in result.arms):
            print(printable(f"{task}\n{aligned(study_rows(result, task))}\n"))
        print(printable("\n".join([METHOD, *study_notes(result), f"Plots: {args.study / PAGE_FILE}"])))


if TYPE_CHECKING:
    from ade.records.study import Credit

PLANS_HELP = "Plans for each lane, counting those before the fork (default: the Run's at that Plan)"


def _fork(args: argparse.Namespace) -> int:
    from ade.cli.screens import print_leaderboard, watching
    from ade.orchestrator.studies.forking import Branch, fork

    run = fork(args.run, Branch(args.before, args.guide, layers_of(args)), args.out)
    if not args.paused:
        with watching() as watcher:
            watcher.say(f"Run {args.out}: forked from {args.run} before {args.before}.")
            run.resume(watcher=watcher)
    print_leaderboard(run, args.json)
    return 0


def _credit(args: argparse.Namespace) -> int:
    from ade.cli.screens import watching
    from ade.orchestrator.studies.credit import Question, credit
    from ade.report.text import printable

    with watching() as watcher:
        found = credit(Question(args.run, args.plan, args.others, args.plans), args.out, watcher)
    print(found.model_dump_json(indent=2) if args.json else printable(_text(found)))
    return 0 if found.credit else 1


def _text(found: "Credit") -> str:
    from ade.report.cost import dollars
    from ade.report.text import duration

    metric, playouts = found.metric.capitalize(), (found.original, *found.others)
    rows = [["playout", f"its {found.plan}", "which scored", "best at the end", "by"]]
    for each in playouts:
        figures = ("-" if score is None else f"{score:.1f}" for score in (each.own, each.final))
        rows.append([each.name, " ".join((each.title or "-").split()), *figures, each.winner or "-"])
    verdict = f"{found.plan} cannot be valued: that takes the original and two other choices played out to the end."
    if credit := found.credit:
        reading = "better than" if credit.low > 0 else "worse than" if credit.high < 0 else "within noise of"
        count = sum(each.failure is None for each in found.others)
        verdict = f"{found.plan} is {reading} {count} other choices: {credit} points of in-loop {metric} at the end."
    failures = [f"{each.name} is left out. {each.failure}" for each in playouts if each.failure]
    tokens, usd = sum(each.tokens for each in playouts), dollars(each.usd for each in playouts)
    bill = (f", {tokens:,} tokens" if tokens else "") + (f", ${usd:.2f}" if usd else "")
    spent = f"The playouts took {duration(sum(each.engine_seconds for each in playouts))} in the engine{bill}."
    return "\n".join([verdict, "", aligned(rows), "", *failures, f"{spent} The held-out sets stayed shut."])


COVERS = {
    "seeds_and_sampling": "cover seeds and sampling",
    "sampling_only": "cover sampling only; add --seeds 3 or more to cover the luck of training",
}


def _ablate(args: argparse.Namespace) -> int:
    from ade.orchestrator.studies.ablation import ablate
    from ade.records.study import result_file

    found = ablate(args.run, args.trial, args.seeds, lambda line: print(line, file=sys.stderr))
    if args.json:
        print(found.model_dump_json(indent=2))
        return 0
    rows = [("component", "adds to the Average", "adds to the curve's mean")]
    rows += [(each.component, str(each.average), str(each.curve or "too few steps")) for each in found.contributions]
    print(f"{found.trial}, retrained whole, has an in-loop Average of {found.average:.1f}.")
    print(aligned(rows))
    print(f"The 95% intervals are paired, and {COVERS[found.contributions[0].average.covers]}.")
    print(f"Kept in {result_file(args.run, found.trial)}.")
    return 0
