"""Taking a checkpoint out of an open Run."""

from pathlib import Path

from ade.errors import AdeError, InputError, command, unknown
from ade.memory.history import History
from ade.memory.research import Research, training_of
from ade.orchestrator.export import copy_model, filling, require_empty
from ade.orchestrator.research.checks import audited
from ade.report.research.markdown import research_card


def export_experiment(history: History, folder: Path, experiment: str | None) -> str:
    """The Run's result unless another experiment is named, and never one that is flagged."""
    research = Research(history.store)
    scored = [each.id for each in research.experiments().values() if each.score]
    experiment = experiment or research.best()
    if experiment is None:
        raise AdeError(
            f"No accepted checkpoint beats the untrained model. See {command('status', history.store.folder)}."
        )
    if experiment not in scored:
        raise InputError(unknown("scored experiment", experiment, scored))
    require_empty(folder)
    for flag in audited(history.store).flags:
        if flag.experiment == experiment:
            raise AdeError(f"{flag} Export an accepted experiment.")
        if flag.experiment is None:
            raise AdeError(f"{flag} Nothing is exported from a flagged Run; `ade audit` lists every flag.")
    with filling(folder) as scratch:
        copy_model(history.checkpoint(training_of(experiment)), scratch)
        (scratch / "README.md").write_text(research_card(history, experiment), encoding="utf-8")
    return experiment
