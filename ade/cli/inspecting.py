"""The commands that read a Run: `status`, `show`, `report`, `audit`, `export` and `serve`."""

import argparse
import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ade.cli.options import Commands, add_command, add_run_folder
from ade.errors import InputError
from ade.report.layout import RUNS_FOLDER


def register(commands: Commands) -> None:
    status = add_command(commands, "status", "print a Run's leaderboard and verdict")
    add_run_folder(status)
    status.set_defaults(handler=_status)

    show = add_command(commands, "show", "print the report of a Run, or whatever a report cites")
    add_run_folder(show)
    show.add_argument(
        "subject", metavar="ID", nargs="?", help="L1-P2, L1-P2-T1, M1.1, L1-P2-T1/F4, L1-P2-T1/responses/17; E3, W1, R1"
    )
    show.add_argument("--calls", action="store_true", help="print the requests to models, and their replies")
    show.set_defaults(handler=_show)

    report = add_command(commands, "report", "rebuild a Run's report.html, or print one of its tables as CSV")
    add_run_folder(report)
    report.add_argument(
        "--table", metavar="NAME", help="leaderboard, held-out, memory, cost, ledger, or one such as L1-P2-T1/steps"
    )
    report.set_defaults(handler=_report)

    audit = add_command(commands, "audit", "verify a Run's hashes and invariants from its folder alone")
    add_run_folder(audit)
    audit.set_defaults(handler=_audit)

    export = add_command(commands, "export", "write the winning strategy, and its model for transformers")
    add_run_folder(export)
    export.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    which = export.add_mutually_exclusive_group()
    which.add_argument("--trial", help="another Trial than the best")
    which.add_argument("--merge-top", metavar="N", type=int, help="merge the best N checkpoints, and score the merge")
    export.add_argument(
        "--for", dest="trainer", choices=("trl", "verl"), help="the strategy in that trainer's terms, and no model"
    )
    export.add_argument("--adapter", action="store_true", help="a LoRA adapter for peft, in place of the merged model")
    export.add_argument(
        "--merge-method", choices=("linear", "slerp", "ties", "dare"), help="with --merge-top (default: linear)"
    )
    export.set_defaults(handler=_export)

    serve = add_command(commands, "serve", "show every Run in a folder in the browser, live and read-only")
    serve.add_argument("folder", metavar="FOLDER", nargs="?", type=Path, help="default: runs, or else this folder")
    serve.add_argument("--port", metavar="N", type=int, default=8765, help="default: 8765; 0 takes any free port")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on; there is no password")
    serve.set_defaults(handler=_serve)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Reading a long Run makes very many objects and no cycles, so searching them for cycles is all waste."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_collecting()
def _status(args: argparse.Namespace) -> int:
    # Not through `Run`, whose imports alone take longer than reading a Run of 500 Trials.
    from ade.cli.screens import print_summary
    from ade.memory.history import History
    from ade.memory.ownership import is_owned
    from ade.memory.store import Store
    from ade.report.summary import summarize

    live = is_owned(args.run)
    print_summary(args.run, summarize(History(Store.open(args.run)), live), args.json)
    return 0


def _show(args: argparse.Namespace) -> int:
    from ade.cli.screens import print_markdown
    from ade.report.showing import show, show_calls

    shown = (show_calls if args.calls else show)(args.run, args.subject)
    if args.json:
        print(json.dumps(shown.data, indent=2))
    else:
        print_markdown(shown.markdown)
    return 0


@_without_collecting()
def _report(args: argparse.Namespace) -> int:
    from ade.report.showing import rebuild, sheet

    if args.table is not None:
        found = sheet(args.run, args.table)
        print(found.as_json() if args.json else found.as_csv(), end="")
        if not found.rows:
            print(f"The table {args.table} has no rows yet.", file=sys.stderr)
    else:
        page = rebuild(args.run)
        print(json.dumps({"report": str(page)}) if args.json else f"Wrote {page}.")
    return 0


def _audit(args: argparse.Namespace) -> int:
    from ade.cli.screens import integrity_line
    from ade.orchestrator.runs import audit
    from ade.report.text import printable

    found = audit(args.run)
    faults, integrity = found.faults, found.integrity
    if args.json:
        print(json.dumps({"faults": faults} | (integrity.model_dump(mode="json") if integrity else {}), indent=2))
    else:
        sound = "nothing is flagged" if integrity else "the five invariants hold"
        print(printable("\n".join(faults) or f"{args.run}: every hash matches, and {sound}."))
        if integrity:
            print(integrity_line(integrity))
    return 1 if faults else 0


def _export(args: argparse.Namespace) -> int:
    from ade.orchestrator.runs import Run

    if args.trainer and (args.adapter or args.merge_top is not None):
        raise InputError("--for writes no model. Leave out --adapter and --merge-top.")
    if args.merge_top is not None:
        return _export_merged(args)
    if args.merge_method:
        raise InputError("--merge-method needs --merge-top N.")
    run = Run(args.run)
    trial = (
        run.export_for(args.trainer, args.folder, args.trial)
        if args.trainer
        else run.export(args.folder, args.trial, adapter=args.adapter)
    )
    if args.json:
        print(json.dumps({"trial": trial, "folder": str(args.folder)}))
    else:
        print(
            f"Wrote {trial} to {args.folder}. The README.md there says how to {'run' if args.trainer else 'load'} it."
        )
    return 0


def _export_merged(args: argparse.Namespace) -> int:
    if args.adapter:
        raise InputError("A merge of several checkpoints is a whole model. Leave out --adapter.")
    from ade.memory.history import History
    from ade.memory.store import Store
    from ade.orchestrator.merged_export import export_merged

    merged = export_merged(History(Store.open(args.run)), args.folder, args.merge_top, args.merge_method or "linear")
    if args.json:
        print(json.dumps({"folder": str(args.folder), **merged.model_dump(mode="json")}, indent=2))
    else:
        print(f"{merged.describe()}\nWrote it to {args.folder}.")
    return 0


def _serve(args: argparse.Namespace) -> int:
    from ade.report.serving import Server

    folder = args.folder or (RUNS_FOLDER if RUNS_FOLDER.is_dir() else Path())
    server = Server(folder, args.host, args.port)
    if args.json:
        print(json.dumps({"url": server.url}), flush=True)
    else:
        warning = "" if server.private else " Anyone who can reach that address can read them."
        print(f"The Runs in {folder} are at {server.url}{warning}\nCtrl-C stops.", flush=True)
    server.run()
    return 0
