"""How many rephrased GSM8K test questions does the overlap check flag, and how many training questions by mistake?

    python -m benchmarks.overlap FOLDER --half tuning

FOLDER holds train.jsonl, test.jsonl and test_rephrased.jsonl. The index is always of the whole test set. Odd lines are
the tuning half, on which the thresholds were set; even lines are the report half. `--also` takes files of distinct
problems, and says how many of a file's even rows are flagged against its odd ones.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from scipy.stats import binomtest

from ade import read_problems
from ade.data.overlap.index import OverlapIndex
from ade.data.readers.problems import read_questions
from ade.records.evidence import EMBEDDING_MODEL

HALVES = {"tuning": slice(0, None, 2), "report": slice(1, None, 2)}
LONG_ROWS, PROBLEMS_A_ROW = 200, 30


def share(count: int, total: int) -> str:
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count:,} of {total:,} = {count / total:.2%} [{low:.2%}, {high:.2%}]"


def long_trajectories(folder: Path, rephrased: Sequence[str]) -> list[str]:
    """Worked training problems end to end, about 3,000 words each. Every second one has a rephrased question inside."""
    worked = [f"{row.text} {row.solution}" for row in read_problems(folder / "train.jsonl").rows]
    texts = []
    for row in range(LONG_ROWS):
        parts = worked[row * PROBLEMS_A_ROW : (row + 1) * PROBLEMS_A_ROW]
        parts.insert(row % PROBLEMS_A_ROW, "" if row % 2 else rephrased[row // 2])
        texts.append("\n\n".join(parts))
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=HALVES, required=True)
    parser.add_argument("--also", nargs="+", default=[], metavar="FILE")
    args = parser.parse_args()
    test, rephrased, train = (
        read_questions(str(args.folder / f"{name}.jsonl")).rows for name in ("test", "test_rephrased", "train")
    )
    half = HALVES[args.half]
    originals = range(len(test))[half]
    for name, model in (("weaker", None), ("full", EMBEDDING_MODEL)):
        started = time.process_time()
        index = OverlapIndex(test, model)
        caught, mistaken = index.check(rephrased[half]), index.check(train[half])
        if model and caught.weaker:
            raise SystemExit(caught.method)
        right = sum(match.item == originals[match.row] for match in caught.matches)
        print(f"{name} check, {time.process_time() - started:.1f} CPU-seconds")
        print(f"  rephrased flagged: {share(len(caught.matches), caught.rows)}, {right:,} with their own original")
        print(f"  training flagged:  {share(len(mistaken.matches), mistaken.rows)}")
        texts, started = long_trajectories(args.folder, rephrased[half]), time.process_time()
        found = index.check(texts).matches
        print(f"  {LONG_ROWS} long trajectories, {time.process_time() - started:.1f} CPU-seconds")
        print(f"    with a rephrased question: {share(sum(match.row % 2 == 0 for match in found), LONG_ROWS // 2)}")
        print(f"    with none:                 {share(sum(match.row % 2 for match in found), LONG_ROWS // 2)}")
        for file in args.also:
            questions = read_questions(file).rows
            others = OverlapIndex(questions[::2], model).check(questions[1::2])
            print(f"  {file}: {share(len(others.matches), others.rows)}")


if __name__ == "__main__":
    main()
