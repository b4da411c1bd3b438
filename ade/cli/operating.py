"""The commands that act on a Run from another terminal: `pause`, `finish`, `cancel`, `guide`, `exp` and `mcp`."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ade.cli.options import Commands, add_command, add_run_folder
from ade.errors import InputError

SUMMARIES = {
    "pause": "stop a Run now, so that `ade resume` goes on from there",
    "finish": "let the running Trials end, then close the Run and confirm its winner",
    "cancel": "end a Run now, cancelling its running Trials",
    "guide": "tell a Run's Coordinators something, for the Plans to come",
}

if TYPE_CHECKING:
    from ade.research.outside import RemoteActionApi


def register(commands: Commands) -> None:
    for action, summary in SUMMARIES.items():
        command = add_command(commands, action, summary)
        add_run_folder(command)
        if action == "guide":
            command.add_argument("text", metavar="TEXT", help="in quotes")
        command.set_defaults(handler=_steer, action=action)

    exp = add_command(commands, "exp", "take one action in an open Run: JSON in, JSON out")
    exp.add_argument("action", metavar="ACTION", nargs="?", help="without one, print the role's brief and actions")
    exp.add_argument("arguments", metavar="JSON", nargs="?", default="{}", help="an object, or - for standard input")
    exp.add_argument("--run", metavar="RUN", type=Path, help="the Run's folder; a command: agent needs none")
    exp.add_argument("--as", dest="actor", metavar="ACTOR", default="operator", help=f"{ACTOR_HELP} (the default)")
    exp.set_defaults(handler=_exp)

    mcp = commands.add_parser("mcp", help="serve tools to an MCP client, over standard input and output")
    mcp.add_argument(
        "run", metavar="RUN", type=Path, nargs="?", help="an open Run to act in; without one, tools to operate any Run"
    )
    mcp.add_argument("--as", dest="actor", metavar="ACTOR", help=f"{ACTOR_HELP} (default: the next free Worker)")
    mcp.set_defaults(handler=_mcp)


def _steer(args: argparse.Namespace) -> int:
    from ade.cli.screens import PlainLines
    from ade.orchestrator.runs import Run
    from ade.report.text import printable

    run = Run(args.run)
    actions: dict[str, Callable[[], str]] = {
        "pause": run.pause,
        "finish": lambda: run.finish(watcher=PlainLines()),
        "cancel": run.cancel,
        "guide": lambda: run.guide(args.text),
    }
    message = actions[args.action]()
    print(json.dumps({"state": run.summary.state, "message": message}) if args.json else printable(message))
    return 0


ACTOR_HELP = "a Worker such as W1, or operator"


def _exp(args: argparse.Namespace) -> int:
    """Exits with 1 if the action was blocked."""
    from ade.records.research.outside import OutsideCall
    from ade.roles.action_socket import ask, own_socket

    try:
        arguments = json.loads(sys.stdin.read() if args.arguments == "-" else args.arguments)
        # Python also reads NaN and halves of surrogate pairs.
        json.dumps([args.action, arguments], ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'The arguments are not JSON: {error}. Write one object in quotes: \'{{"entry": "D1"}}\'.'
        ) from error
    if not args.run and args.action and (own := own_socket()):
        reply = ask(own, OutsideCall(actor=None, action=args.action, arguments=arguments))
    elif not args.run:
        raise InputError("Name the Run and an action: ade exp check_quota --run RUN.")
    elif not args.action:
        print(json.dumps(_actions(args).briefing().model_dump(mode="json"), indent=2))
        return 0
    else:
        reply = _actions(args).act(args.action, arguments)
    print(json.dumps(reply.model_dump(mode="json"), indent=2))
    return 0 if reply.ok else 1


def _mcp(args: argparse.Namespace) -> int:
    if args.run:
        from ade.research.mcp_server import serve

        serve(_actions(args))
    elif args.actor:
        raise InputError("--as needs a Run: ade mcp RUN --as ACTOR.")
    else:
        from ade.cli import mcp_tools

        mcp_tools.serve()
    return 0


def _actions(args: argparse.Namespace) -> "RemoteActionApi":
    from ade.memory.history import History
    from ade.memory.store import Store
    from ade.orchestrator.kinds import kind_of

    history = History(Store.open(args.run))
    return kind_of(history.config).actions(history, args.actor)
