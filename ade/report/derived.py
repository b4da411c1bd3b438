"""The files beside the store that people read. They are derived, and rewritten as the Run moves."""

from ade.memory.files import write_atomically
from ade.memory.history import History
from ade.records import events as ev
from ade.records.verdicts import BASELINE
from ade.report import markdown
from ade.report.summary import summarize

SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.md"
MOVES_THE_RUN = (ev.StateChanged, ev.Preflighted, ev.Evaluated, ev.TrialFrozen, ev.RunMemoryPublished, ev.HeldOutOpened)


def strategy_file(trial: str) -> str:
    return f"trials/{trial}/strategy.py"


def refresh(history: History, event: ev.Event) -> bool:
    """Rewrites what the event outdates, and says whether that includes the summary."""
    match event:
        case ev.TrialFrozen() | ev.StrategyAdmitted():
            _write_trial(history, event.key)
        case ev.RunMemoryPublished():
            _write_trial(history, event.key)
            _write_memory(history, event)
        case ev.Audited() if event.key not in event.scope:
            for trial in event.scope:
                _write_trial(history, trial)
    if isinstance(event, MOVES_THE_RUN):
        _write_run(history)
    return isinstance(event, MOVES_THE_RUN)


def write_everything(history: History) -> None:
    for trial in (BASELINE, *history.trials()):
        _write_trial(history, trial)
    for published in history.store.all(ev.RunMemoryPublished):
        _write_memory(history, published)
    _write_run(history)


def _write_run(history: History) -> None:
    folder, summary = history.store.folder, summarize(history)
    write_atomically(folder / SUMMARY_FILE, summary.model_dump_json(indent=2) + "\n")
    write_atomically(folder / REPORT_FILE, markdown.run_report(history, summary))


def _write_trial(history: History, trial: str) -> None:
    folder = history.store.folder
    if strategy := history.strategy(trial):
        write_atomically(folder / strategy_file(trial), strategy.source)
    write_atomically(folder / "trials" / trial / REPORT_FILE, markdown.trial_report(history, trial))


def _write_memory(history: History, published: ev.RunMemoryPublished) -> None:
    folder = history.store.folder / "memory"
    write_atomically(folder / f"run-v{published.version}.md", markdown.run_memory(history, published.version))
    if update := history.store.get(ev.PlanMemoryPublished, published.key):
        text = markdown.plan_memory(history, update.plan, update.version)
        write_atomically(folder / f"{update.plan}-v{update.version}.md", text)
