"""Follows a Run's store, and sends what is new to one tracker, until its standard input ends."""

import select
import sys
from pathlib import Path

from filelock import FileLock

from ade.memory.history import History
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.base import digest_of
from ade.records.jobs import TrainResult
from ade.report.kinds import reports_of
from ade.report.summary import summarize
from ade.report.trackers.destinations import DESTINATIONS, Curves, Destination

POLL_S = 2.0
UNCHARTED = {"step", "epoch", "canaries"}


def curves_of(result: TrainResult) -> Curves:
    curves: Curves = {}
    for step in result.steps or result.sft_steps:
        measured = {name: value for name, value in step if name not in UNCHARTED and isinstance(value, int | float)}
        curves[step.step] = {f"train/{name}": value for name, value in measured.items()}
    for each in result.checkpoints:
        curves.setdefault(each.step, {}).update(
            {"in_loop/average": each.score.average, "in_loop/pass": each.score.pass_}
        )
    return curves


def send(history: History, destination: Destination, sent: Path) -> None:
    """A training goes once and whole, when it has ended, so no step that a resume repeats is ever logged."""
    history.store.catch_up()
    for trained in history.store.all(ev.Trained):
        if not (mark := sent / digest_of(trained.key)).exists() and (curves := curves_of(trained.result)):
            destination.training(trained.key, curves)
            mark.touch()
    if history.state != "running":
        summary = summarize(history)
        name, maker = next(iter(reports_of(history).sheets().items()))
        board = maker.sheet(name, history, summary)
        if not (mark := sent / digest_of(summary.verdict + board.as_json())).exists():
            destination.result(summary.verdict, board, history.store.count(ev.StateChanged))
            mark.touch()


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    history, sent = History(Store.open(folder)), folder / "track" / f"{name}.sent"
    sent.mkdir(parents=True, exist_ok=True)
    destination = DESTINATIONS[name](history)
    with FileLock(sent / "lock"):  # That of a Run which was killed may still be sending.
        while not select.select([sys.stdin], [], [], POLL_S)[0]:
            send(history, destination, sent)
        send(history, destination, sent)


if __name__ == "__main__":
    main()
