"""Merging a Run's best checkpoints into one model, and scoring it beside them. The Run itself is left as it is."""

import tempfile
from pathlib import Path

import numpy as np

from ade import stats
from ade.engine.common.adapters import is_adapter
from ade.engine.common.responses import by_problem, score_of
from ade.engine.engines import merging_lacks
from ade.engine.executors import open_executor
from ade.errors import AdeError, InputError
from ade.experiment.attempts import in_precision
from ade.experiment.comparison import scores
from ade.experiment.training import evaluation_job
from ade.memory.contents import load_problems
from ade.memory.history import History
from ade.orchestrator.export import copy_model, filling, require_empty, write_whole_model
from ade.orchestrator.kinds import kind_of
from ade.records import events as ev
from ade.records.base import Record, derive_seed
from ade.records.jobs import MODEL_FOLDER, EvalJob, EvalResult, Lineage, MergeJob, MergeMethod, Parent
from ade.records.problems import Metric, Score
from ade.records.verdicts import Interval
from ade.tasks.task import locate_model

FEWEST_PARENTS = 2


class Merged(Record):
    """Scores are on the in-loop set."""

    lineage: Lineage
    score: Score
    parents: dict[str, Score]
    """Each one's own checkpoint, the best first."""
    metric: Metric
    gain: Interval
    """Over the best parent, paired by problem."""

    def describe(self) -> str:
        best, gain, metric = next(iter(self.parents)), self.gain, self.metric.capitalize()
        reading = "better than" if gain.low > 0 else "worse than" if gain.high < 0 else "not distinguishable from"
        return (
            f"The {self.lineage.method} merge of {', '.join(self.parents)} scores {metric} "
            f"{self.score.of(self.metric):.1f} on the in-loop set, against {self.parents[best].of(self.metric):.1f} "
            f"for {best}: {gain.value:+.1f} (95% interval {gain.low:+.1f} to {gain.high:+.1f}), so it is {reading} its "
            "best parent. The parents were chosen on this set, and the merge has not been scored on held-out problems."
        )


def export_merged(history: History, folder: Path, top: int, method: MergeMethod) -> Merged:
    config, store = history.config, history.store
    require_empty(folder)
    trials = _best_trials(history, top, method)
    if config.compute.executor == "local" and (lacking := merging_lacks()):
        raise InputError(lacking[0])
    trainings = [history.training(trial) for trial in trials]
    parents = [
        Parent(name=trial, checkpoint=store.need(ev.Trained, training).checkpoint)
        for trial, training in zip(trials, trainings, strict=True)
    ]
    lineage = Lineage(method=method, parents=tuple(parents), seed=derive_seed(config.seed, "merge"))
    problems = load_problems(store.files, history.started.in_loop)
    with (
        filling(folder) as written,
        tempfile.TemporaryDirectory(dir=written, prefix=".merging-") as scratch,
        open_executor(config.compute.model_copy(update={"workers": 1})) as executor,
    ):
        merging, scoring = Path(scratch) / "merge", Path(scratch) / "score"
        merging.mkdir()
        scoring.mkdir()
        folders = [history.checkpoint(training).resolve() for training in trainings]
        for place, checkpoint in enumerate(folders):
            if is_adapter(checkpoint):
                folders[place] = Path(scratch) / f"parent-{place}"
                write_whole_model(history, checkpoint, folders[place])
        job = MergeJob(model=locate_model(config.model), lineage=lineage, folders=tuple(map(str, folders)))
        executor.run(job, merging, lambda _: None)
        # With the parents' own evaluation seed, so that the weights are all that differs.
        seed_name, samples = trainings[0].seed_name, config.evaluation.in_loop_samples
        evaluation = evaluation_job(config, str(merging / MODEL_FOLDER), problems, samples, "score", seed_name)
        merged = _compared(
            history, job.lineage, evaluation, executor.run(in_precision(history, evaluation), scoring, lambda _: None)
        )
        copy_model(merging / MODEL_FOLDER, written)
        (written / "strategies").mkdir()
        for trial in trials:
            source = store.need(ev.StrategyAdmitted, trial).strategy.source
            (written / "strategies" / f"{trial}.py").write_text(source, encoding="utf-8")
        (written / "README.md").write_text(_model_card(merged), encoding="utf-8")
    return merged


def _best_trials(history: History, top: int, method: MergeMethod) -> list[str]:
    ranked = kind_of(history.config).merge_candidates(history)
    if top < FEWEST_PARENTS or (method == "slerp" and top != FEWEST_PARENTS):
        raise InputError(
            f"A {method} merge takes {'exactly' if method == 'slerp' else 'at least'} 2 models, not {top}."
        )
    if len(ranked) < top:
        raise AdeError(f"The Run has {len(ranked)} ranked Trials with the baseline, not {top}. Lower --merge-top.")
    return ranked[:top]


def _compared(history: History, lineage: Lineage, job: EvalJob, result: EvalResult) -> Merged:
    store, order = history.store, history.order
    own = {each.name: store.need(ev.Evaluated, history.training(each.name)) for each in lineage.parents}
    best_first = sorted(own, key=lambda trial: own[trial].score.rank(order), reverse=True)
    totals, right = np.array(by_problem(job.evaluation.problems, result.responses), dtype=np.float64)[:, None]
    points = 100 * (totals / job.evaluation.samples if order[0] == "average" else np.minimum(right, 1))
    theirs = scores(store.files, [own[best_first[0]]], order[0])
    return Merged(
        lineage=lineage,
        score=score_of(result.responses),
        parents={trial: own[trial].score for trial in best_first},
        metric=order[0],
        gain=stats.compare(stats.Arm([points], trained=False), stats.Arm([theirs], trained=False)),
    )


def _model_card(merged: Merged) -> str:
    rows = [
        f"| {name} | {score.average:.1f} | {score.pass_:.1f} |"
        for name, score in {"this merge": merged.score, **merged.parents}.items()
    ]
    table = "\n".join(["| model | Average | Pass |", "| --- | --- | --- |", *rows])
    return (
        f"# A merge of {len(merged.parents)} checkpoints of an ADE Run\n\n{merged.describe()}\n\n{table}\n\n"
        "`lineage.json` names each parent by its digest, and `strategies/` holds what trained them. Load the model "
        "with `transformers.AutoModelForCausalLM.from_pretrained` on this folder.\n"
    )
