"""The flags that set a Run's configuration, and the layers that they make."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ade.errors import InputError, unknown

if TYPE_CHECKING:
    from ade.orchestrator.configuration import Layer
    from ade.records.config import RunConfig
    from ade.tasks.task import Task

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

TASK_HELP = "one of `ade task list`, or a task's .py file"
GRADER_KINDS = ("exact", "json", "math", "code", "choice", "judge")
GRADERS = f"{', '.join(GRADER_KINDS)} or FILE.py"
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
DURATION = re.compile(r"(\d+(?:\.\d+)?)([smhd])")
FLAG_KEYS = {
    "profile": "profile",
    "seed": "seed",
    "goal": "goal",
    "mode": "mode",
    "engine": "compute.engine.name",
    "executor": "compute.executor",
    "lanes": "lanes",
    "plans": "plans",
    "model": "model",
    "environment": "scoring.environment.name",
    "train": "data.train",
    "val": "data.val",
    "test": "data.test",
    "encoding": "data.encoding",
    "skip_bad_rows": "data.skip_bad_rows",
    "memory_from": "memory_from",
    "agent": "agents.default",
    "judge": "scoring.judge.model",
    "max_cost": "limits.max_cost",
    "max_time": "limits.max_time_s",
    "script_folder": "script.folder",
    "script_command": "script.command",
    "edit": "script.editable",
    "tune": "script.tune",
    "train_time": "script.time_s",
    "track": "operator.track",
    "no_confirm": "confirm.enabled",
    "unsafe_no_sandbox": "scoring.sandbox.unsafe",
}


def add_command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    command.add_argument("--json", action="store_true", help="print one JSON document")
    return command


def add_run_folder(command: argparse.ArgumentParser) -> None:
    command.add_argument("run", metavar="RUN", type=Path, help="a Run's folder")


def add_task_options(
    command: argparse.ArgumentParser,
    default_task: str | None = None,
    bare_train: str | None = None,
    required: bool = True,
) -> None:
    """`bare_train` says what `--train` does with no file, where it then does something."""
    add = command.add_argument
    add("--task", metavar="NAME", required=required and not default_task, default=default_task, help=TASK_HELP)
    add(
        "--profile",
        metavar="P",
        help="of a test bed: tiny (the default), small (the default with --model), gpu or paper",
    )
    add("--config", metavar="F", type=Path, help="a TOML or YAML file of settings")
    add("--set", metavar="K=V", action="append", default=[], help="one setting, such as grpo.steps=10; may be repeated")
    add("--model", metavar="ID_OR_DIR", help="a Hugging Face causal model")
    if bare_train:
        add("--train", metavar="F", nargs="?", const=True, help=f"with no file, {bare_train}; or your training data")
    else:
        add("--train", metavar="F", help="your training data; alone, it is split by seed")
    add("--environment", metavar="E", help="for episodes with tools: FILE.py, an OpenEnv address or reasoning-gym:NAME")
    add("--val", metavar="F", help="your in-loop problems")
    add("--test", metavar="F", action="append", help="a held-out set; may be repeated")
    add_file_options(command)
    add("--grader", metavar="G", help=f"{GRADERS} (default: the task's, or chosen from the reference answers)")
    add("--unsafe-no-sandbox", action="store_const", const=True, help="go on where strategies cannot be isolated")


def add_file_options(command: argparse.ArgumentParser) -> None:
    summary = "read FIELD, such as text or answer, from the column NAME, or from A+B joined; may be repeated"
    command.add_argument(
        "--column", metavar="FIELD=NAME", type=_field_and_name, action="append", default=[], help=summary
    )
    command.add_argument("--encoding", metavar="NAME", help="of the text files, if not UTF-8: cp1252, utf-16, gbk")
    summary = "leave out, count and list the rows that cannot be read"
    command.add_argument("--skip-bad-rows", action="store_const", const=True, help=summary)


def _field_and_name(argument: str) -> tuple[str, str]:
    field, _, name = argument.partition("=")
    if not field or not name:
        raise argparse.ArgumentTypeError(f"expected FIELD=NAME, such as text=question, not {argument!r}")
    return field, name


def columns_of(args: argparse.Namespace) -> dict[str, str]:
    columns: dict[str, str] = {}
    for field, name in getattr(args, "column", ()):
        if field == "ignore" and field in columns:
            columns[field] += f"+{name}"
        elif (first := columns.setdefault(field, name)) != name:
            cure = f"Leave out one, or join them: --column {field}={first}+{name}"
            raise InputError(f"--column names both {first!r} and {name!r} for `{field}`. {cure}.")
    return columns


def grader_settings(name: str) -> dict[str, str]:
    """What `--grader` or `--kind` stands for, under `scoring.grader`."""
    from ade.orchestrator.configuration import read_text

    if name.endswith(".py"):
        return {"kind": "custom", "source": read_text(Path(name)), "file": Path(name).name}
    if name not in GRADER_KINDS:
        raise InputError(unknown("grader", name, [*GRADER_KINDS, "FILE.py"]))
    return {"kind": name}


def add_agent_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--agent",
        metavar="SPEC",
        help="builtin (the default), openai:MODEL, anthropic:MODEL, claude-code, codex or command:CMD",
    )
    add("--judge", metavar="SPEC", help="builtin (the default), openai:MODEL or anthropic:MODEL")


def add_compute_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--engine", metavar="E", help="local, verl or llamafactory (default: the profile's)")
    add("--executor", metavar="X", help="local (the default), or ray for an existing cluster")


def add_script_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("for --task script").add_argument
    add("--folder", dest="script_folder", metavar="DIR", help="holds your script; it is copied, and never changed")
    add("--command", dest="script_command", metavar="CMD", help="trains on {seed}, and saves a model to {out}")
    add("--edit", metavar="FILE", action="append", help="a file of that folder that agents may change; may be repeated")
    add("--tune", metavar="NAME", action="append", help="a number in it for the built-in researcher; may be repeated")
    add("--train-time", metavar="TIME", type=duration, help="such as 10m: the longest that one training may take")


def add_track_option(command: argparse.ArgumentParser) -> None:
    summary = "send each training's curves, the leaderboard and the verdict there; may be repeated"
    command.add_argument("--track", choices=("tensorboard", "wandb"), action="append", help=summary)


def add_training_options(command: argparse.ArgumentParser) -> None:
    add_agent_options(command)
    add = command.add_argument
    add("--out", metavar="RUN", type=Path, help="the Run's folder (default: runs/TASK-N)")
    add("--seed", metavar="N", type=int, help="every other seed derives from it (default: 0)")
    add("--baseline", metavar="STRATEGY.py", type=Path, help="compare with this strategy, not the task's generic one")
    add("--no-confirm", action="store_const", const=False, help="leave the held-out sets shut until `ade confirm`")
    add("--max-cost", metavar="USD", type=float, help="end the Run before its models cost more")
    add("--max-time", metavar="TIME", type=duration, help="such as 90m or 2h: start no Trial that would end later")
    add_compute_options(command)
    add_track_option(command)
    add_script_options(command)
    add("--dry-run", action="store_true", help="list what the Run needs and write its commands; start nothing")


def duration(text: str) -> float:
    if not re.fullmatch(f"(?:{DURATION.pattern})+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time. Write it with a unit: 45s, 90m, 2h, 1h30m or 1d")
    return sum(float(count) * UNIT_SECONDS[unit] for count, unit in DURATION.findall(text))


def layers_of(args: argparse.Namespace) -> "list[Layer]":
    from ade.data.readers import problems, trajectories
    from ade.orchestrator.configuration import Layer, read_text, refuse_conflicts

    layers = [Layer.of_file(args.config)] if args.config else []
    for flag, key in FLAG_KEYS.items():
        if (value := getattr(args, flag, None)) is not None:
            layers.append(Layer.of_key(f"--{flag.removeprefix('script_').replace('_', '-')}", key, value))
    if getattr(args, "grader", None):
        layers.append(Layer.of_key(f"--grader {args.grader}", "scoring.grader", dict(grader_settings(args.grader))))
    for field, name in columns_of(args).items():
        of_a_pool = field in trajectories.ALIASES and field not in problems.ALIASES
        layers.append(Layer("--column", {"data": {"trajectory_columns" if of_a_pool else "columns": {field: name}}}))
    if getattr(args, "baseline", None):
        layers.append(Layer.of_key(str(args.baseline), "baseline.source", read_text(args.baseline)))
    layers += map(Layer.of_assignment, args.set)
    refuse_conflicts(layers[bool(args.config) :])
    return layers


def configured(args: argparse.Namespace, *extra: "Layer") -> "tuple[Task, RunConfig]":
    from ade.orchestrator.configuration import configure
    from ade.tasks.registry import find_task

    task = find_task(args.task)
    return task, configure(task, [*layers_of(args), *extra])
