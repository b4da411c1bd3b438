"""The commands that check and prepare this machine: `doctor` and `engine`."""

import argparse
import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ade.cli.options import Commands, add_agent_options, add_command, add_compute_options, add_task_options, configured
from ade.errors import InputError, unknown

if TYPE_CHECKING:
    from ade.records.operating import Check


def register(commands: Commands) -> None:
    doctor = add_command(
        commands, "doctor", "check Python, torch, the device, the engine, the sandbox and the configured models"
    )
    add_task_options(doctor, default_task="reward-math", bare_train="make a few real updates of each kind")
    add_agent_options(doctor)
    add_compute_options(doctor)
    doctor.set_defaults(handler=_doctor)

    engine = commands.add_parser("engine", help="install and list the heavy engines")
    actions = engine.add_subparsers(dest="action", metavar="ACTION", required=True)
    install = add_command(actions, "install", "build an engine's own environment from pinned requirements")
    install.add_argument("names", metavar="NAME", nargs="+", help="verl, llamafactory, vllm or mergekit")
    install.add_argument("--cpu", action="store_true", help="a small one with ADE's own torch, to try without a GPU")
    install.set_defaults(handler=_install)
    add_command(actions, "list", "say which engines are ready on this machine").set_defaults(handler=_list)


def _doctor(args: argparse.Namespace) -> int:
    from ade.report.text import printable

    checks = []
    for check in _checks(args):
        checks.append(check)
        if not args.json:
            print(printable(f"{'ok' if check.ok else 'FAILED':<7}{check.name}: {check.detail}"), flush=True)
    if args.json:
        print(json.dumps([check.model_dump() for check in checks], indent=2))
    return 0 if all(check.ok for check in checks) else 1


def _checks(args: argparse.Namespace) -> "Iterable[Check]":
    if args.train is True:
        from ade.orchestrator.training_check import check_training

        args.train = None
        return check_training(configured(args)[1])
    from ade.orchestrator.doctor import examine

    return examine(*configured(args))


def _install(args: argparse.Namespace) -> int:
    from ade.engine.engines import ENVIRONMENTS
    from ade.engine.external.environment import install

    for name in args.names:
        if name not in ENVIRONMENTS:
            raise InputError(unknown("engine", name, ENVIRONMENTS))
    for name in args.names:
        install(ENVIRONMENTS[name], args.cpu, lambda line: print(line, file=sys.stderr if args.json else sys.stdout))
    if args.json:
        print(json.dumps({name: str(ENVIRONMENTS[name].folder) for name in args.names}, indent=2))
    return 0


def _list(args: argparse.Namespace) -> int:
    from ade.engine.engines import ENVIRONMENTS
    from ade.engine.external.gpus import present
    from ade.report.text import printable

    lacking = {name: each.lacks(on_gpu=bool(present()) and each.has("gpu")) for name, each in ENVIRONMENTS.items()}
    if args.json:
        listed = [
            {"name": name, "version": each.version, "python": str(each.python), "lacks": lacking[name]}
            for name, each in ENVIRONMENTS.items()
        ]
        print(json.dumps(listed, indent=2))
    else:
        for name, each in ENVIRONMENTS.items():
            print(printable(f"{name:<14}{each.version:<8}{' '.join(lacking[name]) or f'Ready: {each.python}'}"))
    return 0
