"""How many rephrased GSM8K test questions does the overlap check flag, and how many training questions by mistake?

    python -m benchmarks.overlap FOLDER --half tuning

FOLDER holds train.jsonl, test.jsonl and test_rephrased.jsonl. The index is always of the whole test set. Odd lines are
the tuning half, on which the thresholds were set; even lines are the report half. `--also` takes files of distinct
problems, and says how many of a file's even rows are flagged against its odd ones.
"""

import argparse
import time
from pathlib import Path

from scipy.stats import binomtest

from ade.data.overlap.index import OverlapIndex
from ade.data.readers.problems import read_questions
from ade.records.evidence import EMBEDDING_MODEL

HALVES = {"tuning": slice(0, None, 2), "report": slice(1, None, 2)}


def share(count: int, total: int) -> str:
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count:,} of {total:,} = {count / total:.2%} [{low:.2%}, {high:.2%}]"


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
        for file in args.also:
            questions = read_questions(file).rows
            others = OverlapIndex(questions[::2], model).check(questions[1::2])
            print(f"  {file}: {share(len(others.matches), others.rows)}")


if __name__ == "__main__":
    main()
