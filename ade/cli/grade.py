"""`ade grade`."""

import argparse
import json
import sys
from dataclasses import asdict
from statistics import fmean

from ade.cli.options import GRADERS, Commands, add_column_option, add_command, columns_of, grader_settings

FIELDS_HELP = (
    f"{GRADERS} (default: math). Each row has id, gold and response; for choice, also choices if you have them; for "
    "judge, also the question. For code: task_id, prompt, test, entry_point, response; or id, inputs, outputs, response"
)


def register(commands: Commands) -> None:
    grade = add_command(commands, "grade", "grade a file of responses, and print JSON Lines (id, correct, score)")
    grade.add_argument("file", metavar="F")
    grade.add_argument("--kind", "--grader", metavar="G", default="math", help=FIELDS_HELP)
    add_column_option(grade)
    grade.add_argument("--judge", metavar="SPEC", default="builtin", help="for judge: openai:MODEL or anthropic:MODEL")
    grade.add_argument("--unsafe-no-sandbox", action="store_true", help="go on where code cannot be isolated")
    grade.set_defaults(handler=_grade)


def _grade(args: argparse.Namespace) -> int:
    from ade.records.recipe import Scoring
    from ade.tasks.data.dataset import Notes
    from ade.tasks.grading import grade_file

    settings = {"grader": grader_settings(args.kind), "judge": {"model": args.judge}}
    scoring, notes = Scoring.model_validate({**settings, "sandbox": {"unsafe": args.unsafe_no_sandbox}}), Notes()
    graded = grade_file(args.file, scoring, columns_of(args), notes)
    rows = [asdict(row) for row in graded]
    for document in [rows] if args.json else rows:
        print(json.dumps(document))
    for note in notes.sentences():
        print(note, file=sys.stderr)
    verdicts, scores = [row.correct for row in graded], [row.score for row in graded if row.score is not None]
    mean = f" The mean score is {fmean(scores):.3f}." if any(0 < score < 1 for score in scores) else ""
    ungraded = f" {verdicts.count(None)} could not be graded." if None in verdicts else ""
    print(f"{verdicts.count(True)} of {len(verdicts)} correct.{mean}{ungraded}", file=sys.stderr)
    return 0
