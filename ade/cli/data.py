"""`ade data check`."""

import argparse
import json

from ade.cli.options import Commands, add_column_option, add_command, columns_of


def register(commands: Commands) -> None:
    data = commands.add_parser("data", help="look at a data file as ADE reads it")
    actions = data.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "print a file's row count, columns, first rows, duplicates and overlap"
    check = add_command(actions, "check", summary)
    check.add_argument("file", metavar="F", help="a data file, or hf:OWNER/NAME[:CONFIG][:SPLIT]")
    check.add_argument(
        "--kind",
        choices=["problems", "trajectories", "exact", "json", "choice", "code", "judge"],
        help="what the file holds; the last five are problems for those graders (default: whichever reads it)",
    )
    add_column_option(check)
    check.add_argument("--against", metavar="F2", help="list the rows that hold a problem of F2, even reworded")
    check.add_argument(
        "--embedding-model",
        metavar="M",
        help="a Hub name or folder for --against, or `none` for the weaker check (default: all-MiniLM-L6-v2)",
    )
    check.set_defaults(handler=_check)


def _check(args: argparse.Namespace) -> int:
    from ade.records.overlap import EMBEDDING_MODEL
    from ade.tasks.data.check import check_data, describe

    model = None if args.embedding_model == "none" else args.embedding_model or EMBEDDING_MODEL
    check = check_data(args.file, args.kind, columns_of(args), args.against, model)
    print(json.dumps(check.model_dump(), indent=2) if args.json else describe(check))
    return 0
