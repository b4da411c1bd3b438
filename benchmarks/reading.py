"""Do the time and the memory of reading a file grow in proportion to its rows?

    python -m benchmarks.reading

Each file is read in a fresh process. Memory is its peak, above that of a process that has read ten rows.
"""

import csv
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ade import read_problems

WARM_UP, SIZES = 10, (100_000, 1_000_000)


def write(path: Path, count: int) -> Path:
    rows = (
        {
            "question": f"A shelf holds {row} books, and {row % 97} are lent. How many are left?",
            "answer": row - row % 97,
        }
        for row in range(count)
    )
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["question", "answer"])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def measure(small: Path, path: Path) -> tuple[float, int]:
    """CPU seconds and bytes."""
    read_problems(small)
    warm, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    read_problems(path)
    return time.process_time() - started, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - warm)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in (".jsonl", ".csv"):
            small = write(Path(scratch, f"small{suffix}"), WARM_UP)
            for count in SIZES:
                path = write(Path(scratch, f"{count}{suffix}"), count)
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds, peak = process.submit(measure, small, path).result()
                size = path.stat().st_size
                print(
                    f"{path.name}: {size / 1e6:.0f} MB, {seconds:.1f} s, memory {peak / size:.1f} times the file's size"
                )


if __name__ == "__main__":
    main()
