"""`ade data check`."""

import argparse
import json
import sys


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    data = commands.add_parser("data", help="look at a data file as ADE reads it")
    actions = data.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "print a file's row count, columns, first rows, duplicates and overlap"
    check = actions.add_parser("check", help=summary, description=summary)
    check.add_argument("file", metavar="F", help="a data file, or hf:OWNER/NAME[:CONFIG][:SPLIT]")
    check.add_argument("--kind", choices=["problems", "trajectories"], required=True, help="what the file holds")
    check.add_argument(
        "--column",
        metavar="FIELD=NAME",
        type=_field_and_name,
        action="append",
        default=[],
        help="read FIELD from the column NAME; may be repeated",
    )
    check.add_argument("--against", metavar="F2", help="list the rows whose problem is also in F2")
    check.add_argument("--json", action="store_true", help="print one JSON document")
    check.set_defaults(handler=_check)


def _field_and_name(argument: str) -> tuple[str, str]:
    field, _, name = argument.partition("=")
    if not field or not name:
        raise argparse.ArgumentTypeError(f"expected FIELD=NAME, such as text=question, not {argument!r}")
    return field, name


def _check(args: argparse.Namespace) -> int:
    from ade.tasks.data.check import check_data, describe

    check = check_data(args.file, args.kind, dict(args.column), args.against)
    text = json.dumps(check.model_dump(), indent=2) if args.json else describe(check)
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    return 0
