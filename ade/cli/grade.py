"""`ade grade`."""

import argparse
import json
import sys

from ade.cli.options import Commands


def register(commands: Commands) -> None:
    summary = "grade responses: JSON Lines in (id, gold, response), JSON Lines out (id, correct)"
    grade = commands.add_parser("grade", help=summary, description=summary)
    grade.add_argument("file", metavar="F")
    grade.add_argument("--kind", choices=["math"], default="math")
    grade.set_defaults(handler=_grade)


def _grade(args: argparse.Namespace) -> int:
    from ade.tasks.grading import grade_file

    graded = grade_file(args.file)
    for row in graded:
        print(json.dumps({"id": row.id, "correct": row.correct, "answer": row.answer}))
    print(f"{sum(row.correct is True for row in graded)} of {len(graded)} correct.", file=sys.stderr)
    return 0
