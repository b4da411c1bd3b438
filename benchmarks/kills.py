"""Does a killed Run lose anything, or publish anything twice? SIGKILLs at random moments, over Runs with three lanes.

    python -m benchmarks.kills runs/kills

Each life of a Run is a fork of this process, which has done the imports. It is killed after a random number of further
events and a random delay, so that the kills spread over the whole Run, however fast the machine is.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

from ade.experiment.context import Context
from ade.experiment.tuning import measure, once
from ade.harness.training import training_job
from ade.memory.files import digest_of_folder
from ade.memory.history import History
from ade.memory.ownership import ASKED_FILE
from ade.memory.store import DATABASE, Entry, Store
from ade.orchestrator import session  # noqa: F401  (So that no life pays for it.)
from ade.orchestrator.runs import Run, resume, start
from ade.orchestrator.watcher import Watcher
from ade.records import events as ev
from ade.records.config import RunConfig
from ade.records.ids import TrainingId
from ade.records.jobs import MODEL_FOLDER, Progress
from ade.records.verdicts import BASELINE
from ade.tasks.registry import find_task
from ade.tasks.run_data import run_data
from benchmarks.small_runs import TASK, EngineHere, small_config

LANES = 3
MOST_EVENTS_A_LIFE = 6
POLL_S = 0.01
FORKS = multiprocessing.get_context("fork")


class Witness(Watcher):
    """What a life committed and was doing, written outside the Run, where a kill cannot take it back."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.write_bytes(b"")

    def activity(self, subject: str, progress: Progress | None) -> None:
        self.note("doing", subject, progress.stage if progress else "")

    def note(self, *words: str) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(words) + "\n")

    def read(self, what: str) -> list[tuple[str, str]]:
        lines = map(json.loads, self.path.read_text().split("\n")[:-1])
        return [(first, second) for kind, first, second in lines if kind == what]


@dataclass
class Tally:
    stages: Counter[str]
    phases: Counter[str]
    seconds_an_event: float = 0.1


def live(config: RunConfig, folder: Path, witness: Witness, executor: EngineHere | None) -> None:
    append_all = Store.append_all

    def witnessed(store: Store, events: Sequence[ev.Event]) -> None:
        append_all(store, events)
        for event in events:
            witness.note("stored", type(event).__name__, event.key)

    with mock.patch.object(Store, "append_all", witnessed):
        if (folder / DATABASE).exists() or (folder / ASKED_FILE).exists():
            resume(folder, watcher=witness, executor=executor)
        else:
            start(find_task(TASK), config, folder, witness, executor=executor)


def check_after_kill(folder: Path, witness: Witness, before: list[Entry]) -> list[Entry]:
    log = Store.open(folder).log if (folder / DATABASE).exists() else []
    assert log[: len(before)] == before, "An earlier life's events were lost or changed."
    assert set(witness.read("stored")) <= {(entry.kind, entry.key) for entry in log}, "A committed event was lost."
    assert not log or not (faults := Run(folder).audit()), faults
    if (folder / "summary.json").exists():
        json.loads((folder / "summary.json").read_text())
    return log


def check_at_end(folder: Path, executor: EngineHere) -> None:
    """Lanes take turns differently in each Run, so the yardstick for a training is the same job left undisturbed."""
    history, summary = History(store := Store.open(folder)), Run(folder).summary
    trials = history.trials()
    assert not (faults := Run(folder).audit()), faults
    assert (summary.state, summary.confirmation is not None) == ("finished", True)
    assert [trial.status for trial in summary.trials] == ["scored"] * LANES * history.plans, "A Trial was lost."
    assert sorted(store.keys(ev.PlanMemoryPublished)) == sorted(history.published()[1:]) == sorted(trials)
    assert [each.version for each in store.all(ev.RunMemoryPublished)] == list(range(len(trials) + 1))
    assert (history.looks, store.count(ev.AttemptFailed)) == (1, 0)
    assert not [*folder.glob("work"), *folder.rglob(".partial-*")]
    context = Context(store, find_task(TASK), executor, {}, Watcher().activity)
    for trained in store.all(ev.Trained):
        with tempfile.TemporaryDirectory() as scratch:
            executor.run(training_job(context, TrainingId(trained.key)), Path(scratch), lambda _: None)
            assert digest_of_folder(Path(scratch, MODEL_FOLDER)) == trained.checkpoint, f"{trained.key} differs."
            rollouts = Path(scratch, context.method.record_file).read_bytes()
            assert rollouts == store.files.get(trained.rollouts), f"{trained.key} lost or repeated rollouts."
    print(
        f"{folder}: {len(trials)} Trials, each published once; {store.count(ev.Trained)} trainings as if undisturbed."
    )


def phase_of(log: list[Entry]) -> str:
    stored = {(entry.kind, entry.key) for entry in log}
    if (ev.ResearchClosed.__name__, ev.RUN) in stored:
        return "confirmation"
    if (ev.RunMemoryPublished.__name__, BASELINE) in stored:
        return "lanes"
    return "baseline" if (ev.Preflighted.__name__, ev.RUN) in stored else "creation and pre-flight"


def torment(life: Callable[[Witness], None], folder: Path, kills: int, tally: Tally, dice: random.Random) -> None:
    """Until the Run finishes, or `tally` has that many kills."""
    log: list[Entry] = []
    while True:
        witness, began = Witness(folder.with_suffix(".witness")), time.monotonic()
        (owner := FORKS.Process(target=life, args=(witness,))).start()
        if tally.phases.total() < kills:
            events = dice.randint(0, MOST_EVENTS_A_LIFE)
            while owner.is_alive() and len(witness.read("stored")) < events:
                time.sleep(POLL_S)
            if events:
                tally.seconds_an_event += ((time.monotonic() - began) / events - tally.seconds_an_event) / 4
            owner.join(dice.expovariate(2 / tally.seconds_an_event))
            owner.kill()
        owner.join()
        if owner.exitcode != -signal.SIGKILL:
            assert owner.exitcode == 0, "A life failed by itself."
            return
        log = check_after_kill(folder, witness, log)
        tally.phases[phase_of(log)] += 1
        tally.stages.update({stage for stage in dict(witness.read("doing")).values() if stage} or {"between steps"})
        print(f"kill {tally.phases.total()}: {len(log)} events, {phase_of(log)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--plans", type=int, default=1, help="for each lane")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", action="store_true", help="start real workers in each life, which is slow")
    args = parser.parse_args()
    args.folder.mkdir(parents=True)
    os.environ |= {"ADE_CACHE": str(args.folder / "cache"), "TOKENIZERS_PARALLELISM": "false"}

    executor, task, config = EngineHere(), find_task(TASK), small_config(args.folder, lanes=LANES, plans=args.plans)
    sets = run_data(task, config, [])
    measure(once(executor), task, config, sets.training, sets.in_loop)  # Loads the model before any fork.
    gc.freeze()
    tally, dice, runs = Tally(Counter(), Counter()), random.Random(args.seed), 0
    while tally.phases.total() < args.kills:
        runs += 1
        folder, seeded = args.folder / f"run-{runs}", config.model_copy(update={"seed": 1000 * args.seed + runs})
        life = partial(live, seeded, folder, executor=None if args.workers else executor)
        torment(life, folder, args.kills, tally, dice)
        (judge := FORKS.Process(target=check_at_end, args=(folder, executor))).start()
        judge.join()
        assert judge.exitcode == 0
    print(f"{tally.phases.total()} SIGKILLs over {runs} Runs lost nothing and published nothing twice.")
    print(f"By phase: {dict(tally.phases.most_common())}\nSteps under way: {dict(tally.stages.most_common())}")


if __name__ == "__main__":
    main()
