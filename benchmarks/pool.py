"""Do reading a pool and admitting a selector cost in proportion to the pool?

    python -m benchmarks.pool

Each size gets a fresh process, which warms up on a few rows first: loading torch costs the same for any pool, and
would flatter the ratios.
"""

import json
import multiprocessing
import os
import tempfile
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from ade.data.testbed import arithmetic, pools
from ade.engine.local.engine import LocalEngine
from ade.experiment.methods.sft import SftMethod
from ade.orchestrator.checking import TOKEN_COUNTING
from ade.orchestrator.configuration import Layer, configure
from ade.records.deliveries import MoveChoice
from ade.records.jobs import MeasureJob, MeasureResult
from ade.scoring.judge.judges import open_judge
from ade.tasks.contract import Bench
from ade.tasks.presets import SELECTION_MATH as TASK
from ade.tasks.run_data import run_data
from ade.tasks.task import locate_model

WARM_UP, USUAL, LARGE = 400, 3840, 38_400
SELECTED_SHARE = 10
MOVES = (MoveChoice(move="distinct_problems", value=1), MoveChoice(move="shown_work", value=1))
"""One reads every candidate, and one has half of the pool judged."""
POLL_S = 0.05


def write_files(folder: Path) -> None:
    """Each round of the `tiny` pool gets other prompts, so that no cache serves the larger pool."""
    pool, sets = pools.math_pool(), arithmetic.problem_sets()
    lines = []
    for number in range(LARGE):
        each = pool[number % len(pool)]
        turns = [("user", f"Sheet {'abcdefghij'[number // len(pool)]}. {each.prompt}"), ("assistant", each.response)]
        lines.append(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]}) + "\n")
    for size in (WARM_UP, USUAL, LARGE):
        (folder / f"{size}.jsonl").write_text("".join(lines[-size:] if size == WARM_UP else lines[:size]))
    for name, problems in (("val", sets.in_loop[:20]), ("test", sets.held_out["standard"][:20])):
        rows = (json.dumps({"problem": each.text, "answer": each.answer}) + "\n" for each in problems)
        (folder / f"{name}.jsonl").write_text("".join(rows))


def read_and_admit(engine: LocalEngine, folder: Path, size: int) -> None:
    train, val, test = (str(folder / f"{name}.jsonl") for name in (size, "val", "test"))
    selection = {"size": size // SELECTED_SHARE}
    layer = Layer("the benchmark", {"data": {"train": train, "val": val, "test": [test]}, "selection": dict(selection)})
    config = configure(TASK, [layer])
    data = run_data(TASK, config, notes=[]).training
    job = MeasureJob(
        model=locate_model(config.model), prompting=config.prompt, problems=(), trajectories=data.trajectories
    )
    measured = engine.run(job, folder, lambda progress: None)
    assert isinstance(measured, MeasureResult)
    fit = SftMethod().fit(config, data, measured, config.prompt.max_tokens)
    bench = Bench(config, partial(data.pool, fit.tokens), partial(open_judge, config.scoring.judge))
    assert TASK.playbook is not None
    TASK.contract.bind(TASK.playbook.write(MOVES), bench)


def work(folder: Path, size: int, parent: Connection) -> None:
    engine = LocalEngine(TOKEN_COUNTING)
    read_and_admit(engine, folder, WARM_UP)
    parent.send(resident_mb(os.getpid()))
    before = sum(os.times()[:4])
    read_and_admit(engine, folder, size)
    parent.send(sum(os.times()[:4]) - before)


def resident_mb(pid: int) -> float:
    """Of the process and its sandboxes. A child that has not yet left its parent's memory is not counted twice."""
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        total += process.memory_info().rss
        total += sum(each.memory_info().rss for each in process.children() if each.cmdline() != process.cmdline())
    return total / 1e6


def measure(folder: Path, size: int) -> tuple[float, float]:
    """CPU seconds, and the most megabytes above the warm process's."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=work, args=(folder, size, theirs))
    process.start()
    theirs.close()
    assert process.pid is not None
    warm = peak = ours.recv()
    while not ours.poll():
        peak = max(peak, resident_mb(process.pid))
        time.sleep(POLL_S)
    seconds = ours.recv()
    process.join()
    return seconds, peak - warm


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch))
        usual, large = (measure(Path(scratch), size) for size in (USUAL, LARGE))
    for size, (seconds, megabytes) in ((USUAL, usual), (LARGE, large)):
        print(f"{size:>6} trajectories: {seconds:5.1f} CPU seconds, {megabytes:4.0f} MB")
    print(f"Ratios: {large[0] / usual[0]:.1f} for time, {large[1] / usual[1]:.1f} for memory")


if __name__ == "__main__":
    main()
