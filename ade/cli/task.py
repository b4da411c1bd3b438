"""`ade task list`, `new` and `check`."""

import argparse
import json
import shlex
from dataclasses import asdict
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

from ade.cli.options import TASK_HELP, Commands, add_command
from ade.errors import InputError
from ade.report.text import printable

if TYPE_CHECKING:
    from ade.tasks.task import Task

NO_PLAYBOOK = "It has no playbook, so it needs a model agent (--agent)."


def register(commands: Commands) -> None:
    task = commands.add_parser("task", help="list the tasks, start a new one, or check one")
    actions = task.add_subparsers(dest="action", metavar="ACTION", required=True)
    add_command(actions, "list", "list the built-in and the installed tasks").set_defaults(handler=_list)

    new = add_command(actions, "new", "write a working task, with a test, to start from")
    new.add_argument("name", metavar="NAME", help="such as my-sums")
    new.add_argument("--out", metavar="DIR", type=Path, help="a new or empty folder (default: NAME)")
    new.set_defaults(handler=_new)

    check = add_command(actions, "check", "run the conformance suite on a task; nothing is trained")
    check.add_argument("name", metavar="NAME", help=TASK_HELP)
    check.add_argument("--profile", metavar="P", help="whose model and data to use (default: the first)")
    check.set_defaults(handler=_check)


def _list(args: argparse.Namespace) -> int:
    """One broken package does not hide the other tasks."""
    from ade.tasks.registry import find_task, task_names

    names = task_names()
    width = max(map(len, names))
    entries: list[object] = []
    lines = []
    for name in names:
        try:
            task = find_task(name)
        except InputError as error:
            entries.append({"name": name, "fault": str(error)})
            lines.append(f"{name:{width}}  Broken. {error}")
            continue
        contract, profiles = task.contract.name, list(task.profiles)
        facts = {"description": task.description, "contract": contract, "profiles": profiles}
        entries.append({"name": name, "fault": None, **facts, "playbook": task.playbook is not None})
        lines.append(f"{name:{width}}  {task.description}")
        lines.append(f"{'':{width}}  Contract: {contract}. Profiles: {', '.join(profiles)}. {_who_searches(task)}")
    print(json.dumps({"tasks": entries}) if args.json else printable("\n".join(lines)))
    return 0


def _who_searches(task: "Task") -> str:
    if task.playbook:
        return f"Playbook of {len({move.name for move in task.playbook.moves})} moves."
    return NO_PLAYBOOK if _needs_a_model(task) else "The built-in researcher can play every role."


def _needs_a_model(task: "Task") -> bool:
    """A goal makes a Run an open one, in which the built-in researcher uses no playbook."""
    return task.playbook is None and not all(each.settings.get("goal") for each in task.profiles.values())


def _new(args: argparse.Namespace) -> int:
    from ade.tasks.scaffold import write_task

    written = write_task(args.name, args.out or Path(args.name))
    if args.json:
        print(json.dumps({"files": [str(path) for path in written]}))
        return 0
    file, folder = shlex.quote(str(written[0])), shlex.quote(str(written[0].parent.resolve()))
    lines = [
        f"Wrote {', '.join(map(str, written))}. Next:",
        f"  ade task check {file}",
        f"  ade run --task {file}",
        f"After `pip install -e {folder}`, --task {args.name} finds it too.",
    ]
    print(printable("\n".join(lines)))
    return 0


def _check(args: argparse.Namespace) -> int:
    from ade.engine.executors import LocalExecutor
    from ade.orchestrator.checking import TOKEN_COUNTING, task_checks
    from ade.tasks.registry import find_task

    task, checks = find_task(args.name), []
    with LocalExecutor(TOKEN_COUNTING) as executor:
        for check in task_checks(task, executor, args.profile):
            checks.append(check)
            if not args.json:
                fault = "\n" + indent(check.fault, " " * len("FAIL  ")) if check.fault else ""
                print(printable(f"{'FAIL' if fault else 'ok':4}  {check.promise}.{fault}"), flush=True)
    conforms = not any(check.fault for check in checks)
    if args.json:
        print(json.dumps({"task": task.name, "conforms": conforms, "checks": [asdict(check) for check in checks]}))
    else:
        verdict = f"{task.name} {'conforms' if conforms else 'does not conform'}."
        print(f"{verdict} {NO_PLAYBOOK}" if _needs_a_model(task) else verdict)
    return 0 if conforms else 1
