"""The commands that work on data outside any Run: `data check`, `grade`, `prepare` and `evaluator`."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from ade.cli.options import (
    GRADERS,
    TASK_HELP,
    Commands,
    add_command,
    add_file_options,
    columns_of,
    duration,
    grader_settings,
)
from ade.errors import InputError, unknown
from ade.report.text import printable

if TYPE_CHECKING:
    from ade.data.readers.dataset import Reading


def register(commands: Commands) -> None:
    data = commands.add_parser("data", help="look at a data file as ADE reads it")
    actions = data.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "print a file's row count, columns, first rows, duplicates and overlap"
    check = add_command(actions, "check", summary)
    check.add_argument(
        "file", metavar="F", help="a data file, a folder, a glob in quotes, or hf:OWNER/NAME[:CONFIG][:SPLIT]"
    )
    check.add_argument(
        "--kind",
        choices=["problems", "trajectories", "exact", "json", "choice", "code", "judge", "environment"],
        help=(
            "what the file holds; from exact on, problems for that grader or an environment (default: "
            "whichever reads it)"
        ),
    )
    add_file_options(check)
    check.add_argument("--against", metavar="F2", help="list the rows that hold a problem of F2, even reworded")
    check.add_argument(
        "--embedding-model",
        metavar="M",
        help="a Hub name or folder for --against, or `none` for the weaker check (default: all-MiniLM-L6-v2)",
    )
    check.set_defaults(handler=_check)

    grade = add_command(commands, "grade", "grade a file of responses, and print JSON Lines (id, correct, score)")
    grade.add_argument("file", metavar="F")
    grade.add_argument("--kind", "--grader", metavar="G", default="math", help=FIELDS_HELP)
    add_file_options(grade)
    grade.add_argument("--judge", metavar="SPEC", default="builtin", help="for judge: openai:MODEL or anthropic:MODEL")
    grade.add_argument("--unsafe-no-sandbox", action="store_true", help="go on where code cannot be isolated")
    grade.set_defaults(handler=_grade)

    prepare = add_command(commands, "prepare", "fetch and build the public data of a task's gpu and paper profiles")
    add = prepare.add_argument
    add("--task", metavar="NAME", required=True, help=TASK_HELP)
    add("--profile", metavar="P", help="gpu or paper, which share their data")
    add(
        "--from",
        metavar="SOURCE=PATH",
        dest="copies",
        type=_source_and_path,
        action="append",
        default=[],
        help="read a source from a file, a folder or hf:OWNER/NAME; may be repeated",
    )
    add("--list", action="store_true", help="name the sources, and fetch nothing")
    add("--seed", metavar="N", type=int, default=42, help="for drawing the sets (default: 42)")
    add("--tests-mb", metavar="N", type=_positive, default=4, help="room for one coding problem's tests (default: 4)")
    prepare.set_defaults(handler=_prepare)

    summary = "try an evaluator's command on one checkpoint: its scores out, as JSON Lines"
    evaluator = commands.add_parser("evaluator", help=summary, description=summary)
    evaluator.add_argument("checkpoint", metavar="CHECKPOINT", type=Path, help="a model's folder")
    evaluator.add_argument("words", metavar="COMMAND", help="in quotes, with {checkpoint} and {output}")
    evaluator.add_argument("--timeout", metavar="TIME", type=duration, default=3600.0, help="such as 90s (default: 1h)")
    evaluator.set_defaults(handler=_evaluate)


def _reading(args: argparse.Namespace) -> "Reading":
    from ade.data.readers.dataset import Reading

    return Reading(args.encoding, bool(args.skip_bad_rows))


def _check(args: argparse.Namespace) -> int:
    from ade.data.check import check_data, describe
    from ade.records.evidence import EMBEDDING_MODEL

    model = None if args.embedding_model == "none" else args.embedding_model or EMBEDDING_MODEL
    check = check_data(args.file, args.kind, columns_of(args), args.against, model, _reading(args))
    print(json.dumps(check.model_dump(), indent=2) if args.json else describe(check))
    return 0


FIELDS_HELP = (
    f"{GRADERS} (default: math). Each row has id, gold and response; for choice, also choices if you have them; for "
    "judge, also the question. For code: task_id, prompt, test, entry_point, response; or id, inputs, outputs, response"
)


def _grade(args: argparse.Namespace) -> int:
    from ade.data.grading import grade_file
    from ade.records.recipe import Scoring
    from ade.scoring.graders.code import NO_CODE

    settings = {"grader": grader_settings(args.kind), "judge": {"model": args.judge}}
    scoring = Scoring.model_validate({**settings, "sandbox": {"unsafe": args.unsafe_no_sandbox}})
    graded, notes = grade_file(args.file, scoring, columns_of(args), _reading(args))
    rows = [asdict(row) for row in graded]
    for document in [rows] if args.json else rows:
        print(json.dumps(document))
    for note in notes:
        print(note, file=sys.stderr)
    verdicts, scores = [row.correct for row in graded], [row.score for row in graded if row.score is not None]
    mean = f" The mean score is {fmean(scores):.3f}." if any(0 < score < 1 for score in scores) else ""
    ungraded = f" {verdicts.count(None)} could not be graded." if None in verdicts else ""
    print(f"{verdicts.count(True)} of {len(verdicts)} correct.{mean}{ungraded}", file=sys.stderr)
    if unread := [str(row["id"]) for row in rows if row.get("answer", "") is None or row.get("reason") == NO_CODE]:
        print(printable(f"{len(unread)} had no readable answer, such as id {', '.join(unread[:3])}."), file=sys.stderr)
    return 0


MEGABYTE = 1 << 20


def _source_and_path(argument: str) -> tuple[str, str]:
    source, _, path = argument.partition("=")
    if not source or not path:
        raise argparse.ArgumentTypeError(f"expected SOURCE=PATH, such as math-500=test.jsonl, not {argument!r}")
    return source, path


def _positive(argument: str) -> int:
    if not argument.isdecimal() or not int(argument):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {argument!r}")
    return int(argument)


def _prepare(args: argparse.Namespace) -> int:
    from ade.data.corpora.corpora import Choices
    from ade.data.corpora.sources import Reader
    from ade.tasks.registry import find_task

    task = find_task(args.task)
    if args.profile and args.profile not in task.profiles:
        raise InputError(unknown("profile", args.profile, task.profiles))
    wanted = [task.profiles[args.profile]] if args.profile else task.profiles.values()
    data = next((profile.prepared for profile in wanted if profile.prepared), None)
    if data is None:
        what = f"The profile {args.profile} of {task.name}" if args.profile else task.name
        raise InputError(f"{what} has no public data to prepare. Start it with `ade run`.")
    if args.list:
        sources = {each.name: " ".join((each.hub, *each.files)) for each in data.corpus.sources}
        print(json.dumps(sources) if args.json else "\n".join(f"{name:<16}{hub}" for name, hub in sources.items()))
        return 0
    copies: dict[str, list[str]] = {}
    for source, path in args.copies:
        copies.setdefault(source, []).append(path)
    reader = Reader(copies, announce=lambda line: print(printable(line), file=sys.stderr))
    manifest = data.prepare(reader, Choices(args.seed, args.tests_mb * MEGABYTE))
    if args.json:
        print(json.dumps({"folder": str(data.folder), **manifest.model_dump()}, indent=2))
        return 0
    for note in manifest.notes:
        print(printable(note))
    print(f"\nPrepared in {data.folder}:")
    for name, prepared in manifest.sets.items():
        print(f"{prepared.rows:>8,}  {name}.jsonl")
    print(f"Next: ade run --task {args.task} --profile {args.profile or 'gpu'} --dry-run")
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    import tempfile
    from statistics import fmean

    from pydantic import ValidationError

    from ade.records.research.settings import EvaluatorCommand
    from ade.scoring.graders.evaluator import EvaluatorFailed, evaluate_with_command, evaluator_files

    if not args.checkpoint.is_dir():
        raise InputError(f"{args.checkpoint} is not a folder. Give the folder that holds a model's config.json.")
    try:
        settings = EvaluatorCommand(command=args.words, timeout_s=args.timeout)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"Correct `{fault['loc'][0]}`: {fault['msg'].removeprefix('Value error, ')}.") from error
    try:
        with tempfile.TemporaryDirectory() as work:
            items = evaluate_with_command(settings, args.checkpoint, Path(work))
    except EvaluatorFailed as failure:
        for line in failure.detail.splitlines():
            print(f"| {line if line.isprintable() else ascii(line)[1:-1]}", file=sys.stderr)
        raise
    for item in items:
        print(item.model_dump_json(exclude_none=True))
    print(f"{len(items):,} items, mean score {fmean(item.score for item in items):.3f}.", file=sys.stderr)
    print(
        f"A Run would watch these files for changes: {', '.join(map(str, evaluator_files(settings)))}", file=sys.stderr
    )
    return 0
