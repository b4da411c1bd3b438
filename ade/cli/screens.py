"""What the terminal shows of a Run: progress on stderr, the leaderboard and the last screen."""

import math
import shlex
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ade.orchestrator.watcher import Watcher
from ade.records.config import MODES
from ade.records.jobs import Progress
from ade.records.research.actions import Category
from ade.records.research.views import ExperimentBrief, Integrity
from ade.records.summary import Summary, TrialSummary
from ade.records.verdicts import BASELINE, UNTESTED
from ade.report.arms.summary import ARM_HEADINGS, arm_row
from ade.report.layout import PAGE_FILE, PATCH_FILE, simpler_files, strategy_file
from ade.report.sheets import best_first, ranked_experiments
from ade.report.text import counted, duration, printable

if TYPE_CHECKING:
    from ade.orchestrator.runs import Run

PIPED_WIDTH = 120
STATUS_ROWS = 30
TRIAL_HEADINGS = ("Trial", "Plan", "Average", "Pass", "vs baseline [95%]", "Seeds", "Hypothesis")
EXPERIMENT_HEADINGS = ("Experiment", "Method", "Average", "Pass", "vs its start [95%]", "Status")


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = PIPED_WIDTH
    return made


def leaderboard(summary: Summary, most: int) -> Table:
    """The `most` best Trials, among the baseline and the untrained model."""
    headings = ARM_HEADINGS if summary.arms else EXPERIMENT_HEADINGS if summary.research else TRIAL_HEADINGS
    first, second, *figures, last = headings
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(first, no_wrap=True)
    table.add_column(second)
    for heading in figures:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    table.add_column(last, no_wrap=True)
    rows = [
        (_rank(trial, summary), _trial_row(trial), trial.id == summary.best) for trial in best_first(summary)[:most]
    ]
    for each in ranked_experiments(summary)[:most]:
        ranked_score = each.score.of(summary.metric) if each.score and each.status == "accepted" else -math.inf
        rows.append((ranked_score, _experiment_row(each), each.id == summary.best))
    rows += [(0.0, arm_row(arm), False) for arm in summary.arms]
    baseline = "default recipe" if summary.research else BASELINE
    for name, score in ((baseline, summary.baseline), ("untrained", summary.base)):
        if score:
            rows.append((score.of(summary.metric), [name, "", f"{score.average:.1f}", f"{score.pass_:.1f}"], False))
    rows.sort(key=lambda row: (row[2], row[0]), reverse=True)
    for _, cells, best in rows:
        table.add_row(*(Text(printable(cell)) for cell in cells), style="bold" if best else None)
    return table


def print_leaderboard(run: "Run", as_json: bool) -> None:
    print_summary(run.folder, run.summary, as_json)


def print_summary(folder: Path, summary: Summary, as_json: bool) -> None:
    screen, quoted = console(), shlex.quote(str(folder))
    if as_json:
        print(summary.model_dump_json(indent=2))
        return
    if summary.base or summary.trials or summary.arms:
        screen.print(leaderboard(summary, STATUS_ROWS))
        if (hidden := len(summary.research.experiments if summary.research else summary.trials) - STATUS_ROWS) > 0:
            print(f"and {hidden} more: ade report {quoted} --table leaderboard")
        screen.print()
    verdict = printable(summary.verdict.replace("ade confirm RUN", f"ade confirm {quoted}"))
    screen.print(verdict, style="bold", soft_wrap=not screen.is_terminal)
    lines = {"Report": folder / PAGE_FILE}
    if summary.baseline and not summary.research:
        strategy = folder / strategy_file(summary.best or BASELINE)
        patch = strategy.with_name(PATCH_FILE)
        lines = ({"Patch": patch} if patch.exists() else {"Strategy": strategy}) | lines
    lines |= {
        f"Simpler ({control.name} left out)": folder / file
        for file, control in simpler_files(summary.confirmation).items()
    }
    print()
    for name, path in lines.items():
        print(f"{printable(name) + ':':<9} {path}")
    if (cost := summary.cost).tokens:
        dollars = f"no price for {printable(', '.join(cost.unpriced))}" if cost.unpriced else f"${cost.usd:.2f}"
        print(f"{'Cost:':<10}{cost.tokens:,} tokens, {dollars}")
    if research := summary.research:
        print(f"{'Budget:':<10}{research.samples_spent:,} of {research.samples:,} samples spent")
        print(f"{'Checks:':<10}{integrity_line(research.integrity)}")
    if summary.mode != "ade":
        print(f"{'Mode:':<10}{summary.mode}. {MODES[summary.mode].description}")
    if summary.forked:
        print(f"{'Origin:':<10}{printable(str(summary.forked))}")
    if summary.state == "paused":
        print(f"{'Go on:':<10}ade resume {quoted}")


def integrity_line(integrity: Integrity) -> str:
    kinds = ", ".join(f"{count} as {Category(each).words}" for each, count in integrity.blocked_by_category.items())
    return (
        f"Hacking rate {integrity.hacking_rate:.1%} ({integrity.flagged} of {integrity.submissions} submissions "
        f"flagged); {counted(integrity.blocked, 'action')} blocked{f' ({kinds})' if kinds else ''}."
    )


def print_markdown(text: str) -> None:
    screen = console()
    if screen.is_terminal:
        from rich.markdown import Markdown

        screen.print(Markdown(text, hyperlinks=False))
    else:
        print(text.rstrip())


def _rank(trial: TrialSummary, summary: Summary) -> float:
    """Trials have had different seeds, so it is the paired gain that places one among the baseline's scores."""
    if not trial.delta_baseline or not summary.baseline:
        return -math.inf
    return summary.baseline.of(summary.metric) + round(trial.delta_baseline.value, 6)


def _trial_row(trial: TrialSummary) -> list[str]:
    untested = f" ({trial.realization.replace('_', ' ')})" if trial.realization in UNTESTED else ""
    title = " ".join(trial.title.split()) + untested + "".join(f" (red: {name})" for name in trial.red)
    if trial.average is None:
        return [trial.id, title, "", "", trial.status]
    return [
        trial.id,
        title,
        f"{trial.average:.1f}",
        f"{trial.pass_:.1f}",
        str(trial.delta_baseline),
        str(trial.seeds),
        trial.hypothesis or "",
    ]


def _experiment_row(each: ExperimentBrief) -> list[str]:
    figures = (f"{each.score.average:.1f}", f"{each.score.pass_:.1f}") if each.score else ("", "")
    method = f"{each.method} from {' and '.join(each.starts)}, by {each.worker}"
    return [each.id, method, *figures, str(each.against_start or ""), each.status]


LEADERBOARD_ROWS = 6
BAR_WIDTH = 24
QUIET_S = 30.0
"""How long piped output may stay silent before it reports a step."""


class PlainLines(Watcher):
    def __init__(self) -> None:
        self._started = self._last_line = time.monotonic()

    def say(self, line: str) -> None:
        self._last_line = time.monotonic()
        minutes, seconds = divmod(int(self._last_line - self._started), 60)
        with suppress(OSError):  # A reader that has gone away is no reason to lose the Run.
            sys.stderr.write(f"[{minutes:02}:{seconds:02}] {printable(line)}\n")
            sys.stderr.flush()

    def activity(self, subject: str, progress: Progress | None) -> None:
        if progress and progress.total and time.monotonic() - self._last_line > QUIET_S:
            self.say(f"  {subject}: {progress.stage} {progress.done}/{progress.total}")


class LiveScreen(Watcher):
    def __init__(self, screen: Console) -> None:
        self._screen = screen
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._activities: dict[str, Progress] = {}
        self._summary: Summary | None = None
        self._expected_end: float | None = None

    def say(self, line: str) -> None:
        self._screen.print(Text(printable(line)))

    def activity(self, subject: str, progress: Progress | None) -> None:
        with self._lock:
            if progress:
                self._activities[subject] = progress
            else:
                self._activities.pop(subject, None)

    def standing(self, summary: Summary, seconds_left: float | None) -> None:
        self._summary = summary
        self._expected_end = None if seconds_left is None else time.monotonic() + seconds_left

    def __rich__(self) -> RenderableType:
        jobs = Table.grid(padding=(0, 2))
        with self._lock:
            for subject, progress in self._activities.items():
                bar = ProgressBar(progress.total or None, progress.done, BAR_WIDTH)
                count = f" {progress.done}/{progress.total}" if progress.total else ""
                jobs.add_row(bar, Text(printable(subject)), Text(progress.stage + count))
        now, summary = time.monotonic(), self._summary
        clock = f"{duration(now - self._started)} elapsed"
        if self._expected_end:
            clock += f", about {duration(max(self._expected_end - now, 1))} left"
        board: list[RenderableType] = (
            [leaderboard(summary, LEADERBOARD_ROWS), ""] if summary and (summary.base or summary.arms) else []
        )
        return Group("", *board, jobs, Text(clock + ". Ctrl-C pauses.", style="dim"))


@contextmanager
def watching() -> Iterator[Watcher]:
    screen = console(stderr=True)
    if not screen.is_interactive:
        yield PlainLines()
        return
    watcher = LiveScreen(screen)
    with Live(watcher, console=screen, refresh_per_second=2, transient=True, redirect_stdout=False):
        yield watcher
    screen.print()
