"""The verdict of open research: the result's lineage, made again on fresh seeds beside the default recipe."""

from ade.memory.research import Research
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records.jobs import GrpoJob, SftJob
from ade.records.research import events as rev
from tests.support.runs import history_of, in_process


def test_every_training_behind_the_result_is_made_again_and_judged_against_the_default_recipe(quick, open_run):
    run = Run(quick.copy(open_run))
    with in_process() as jobs:
        run.confirm(seeds=2)
    history, confirmation = history_of(run.folder), run.summary.confirmation
    store, lineage = history.store, [run.summary.best]
    for experiment in lineage:
        lineage += [each for each in store.need(rev.ExperimentSubmitted, experiment).inputs if each != "base"]

    def held_out(subject):
        return sum(store.need(ev.HeldOutEvaluated, f"{subject}/c{seed}/test").score.average for seed in (0, 1)) / 2

    replayed = {key for key in store.keys(ev.Trained) if "/c" in key}
    starts = {job.model.rpartition("/")[2] for job in jobs if isinstance(job, GrpoJob | SftJob)}
    assert replayed == {f"{each}/c{seed}" for each in (*lineage, "baseline") for seed in (0, 1)}
    assert not starts & {store.need(ev.Trained, f"{each}/s0").checkpoint for each in lineage}
    assert abs(confirmation.delta.value - (held_out(lineage[0]) - held_out("baseline"))) < 1e-9
    assert "replayed on 2 fresh seeds" in run.summary.verdict
    assert "the default recipe" in run.summary.verdict
    assert (run.audit(), Research(store).flags()) == ([], ())
