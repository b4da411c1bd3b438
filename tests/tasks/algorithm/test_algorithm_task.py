import json
from unittest import mock

import pytest

from ade.errors import JobFailed
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import start
from ade.records import events as ev
from ade.records.deliveries import MoveChoice
from ade.records.jobs import StepMetrics, TrainResult
from ade.records.study import Ablation
from ade.scoring.strategies.algorithm import read_card
from ade.tasks.algorithm.contract import SELF_DISTILLATION, curve_gain, curve_table, reference_table
from ade.tasks.algorithm.playbook import MOVES, write
from ade.tasks.contract import Bench
from ade.tasks.presets import ALGORITHM_MATH
from tests.support.runs import InProcessExecutor, history_of, in_process

TRIAL = "L1-P1-T1"


def trained(*accuracies):
    steps = [
        StepMetrics.model_construct(step=step, accuracy=each, groups_drawn=16)
        for step, each in enumerate(accuracies, start=1)
    ]
    return TrainResult.model_construct(steps=steps)


def test_the_curves_mean_leaves_out_a_step_that_could_not_be_graded():
    records = curve_table(trained(0.2, None, 0.5)).records
    assert {key: each["accuracy"] for key, each in records.items()} == {"1": 20, "3": 50, "mean": 35}


def test_a_share_is_given_only_of_a_gain_that_is_real():
    plain, ours = trained(0.2, 0.3, 0.4, 0.5), trained(0.25, 0.35, 0.45, 0.55)
    real, lucky = trained(0.3, 0.39, 0.51, 0.6), trained(0.6, 0.1, 0.8, 0.3)
    assert reference_table(ours, plain, real).records["strategy"]["share_percent"] == 50
    unsure = reference_table(ours, plain, lucky).records
    assert unsure["reference"]["gain"] == 10
    assert unsure["strategy"]["share_percent"] is None
    assert reference_table(*[trained(0.5)] * 3).records["strategy"]["gain"] is None


def test_with_several_seeds_the_curves_interval_is_over_seeds():
    gain = curve_gain([trained(0.5, 0.7), trained(0.3, 0.3)], [trained(0.4, 0.4), trained(0.2, 0.2)])
    assert gain.covers == "seeds_and_sampling"
    assert (gain.value, gain.high) == pytest.approx((15, 15 + 12.706 * 5), abs=0.01)


def test_every_move_is_a_component_that_changes_the_gradient_and_without_them_all_it_is_grpo():
    source = write([MoveChoice(move=move.name, value=move.values[-1]) for move in MOVES])
    assert read_card(source).components == tuple(move.name for move in MOVES)
    contract, bench = ALGORITHM_MATH.contract, Bench(configure(ALGORITHM_MATH, []), None, None)
    report = contract.realize(contract.bind(source, bench), bench, ()).report
    assert report.count("Without ") == len(MOVES)
    assert "the same as" not in report
    assert "still not GRPO" not in report


@pytest.fixture(scope="module")
def run(quick):
    with in_process():
        return start(ALGORITHM_MATH, configure(ALGORITHM_MATH, [Layer("quick", quick.settings)]), quick.new_folder())


@pytest.fixture
def folder(run, quick):
    return quick.copy(run)


@pytest.fixture
def ablate(folder, ade_command):
    jobs = []
    with mock.patch(
        "ade.orchestrator.studies.ablation.open_executor", lambda _: InProcessExecutor(lambda j, go: go(j), jobs)
    ):
        yield lambda *words: (*ade_command("ablate", folder, *words), jobs)


def test_a_trial_is_verified_and_only_its_reference_table_is_marked_as_a_comparison(run):
    store = history_of(run.folder).store
    packaged = store.need(ev.EvidencePackaged, TRIAL)
    tables = {table.name: table for table in packaged.tables}
    assert packaged.realization.verdict == "verified"
    assert (tables["curve"].count, tables["curve"].compares, tables["reference"].compares) == (3, False, True)
    assert run.audit() == []


def test_ablation_trains_with_and_without_each_component_on_one_new_seed(folder, ablate):
    store = history_of(folder).store
    components = read_card(store.need(ev.StrategyAdmitted, TRIAL).strategy.source).components
    code, out, _, jobs = ablate(TRIAL, "--json")
    assert code == 0
    assert [each["component"] for each in json.loads(out)["contributions"]] == list(components)
    trainings = [job for job in jobs if job.kind == "grpo"]
    assert sorted(len(read_card(job.algorithm_source).components) for job in trainings) == [0, 1]
    assert len({job.seed for job in trainings}) == 1
    assert len(history_of(folder).store.log) == len(store.log)
    assert json.loads((folder / "ablations" / f"{TRIAL}.json").read_text()) == json.loads(out)

    jobs.clear()
    code, out, _, jobs = ablate(TRIAL, "--seeds", "2")
    assert code == 0
    assert len([job for job in jobs if job.kind == "grpo"]) == 2, "the first seed is kept"
    kept = Ablation.model_validate_json((folder / "ablations" / f"{TRIAL}.json").read_text())
    (contribution,) = kept.contributions
    _, _, row, covers, _ = out.splitlines()
    assert row.split() == f"{components[0]} {contribution.average} {contribution.curve}".split()
    assert "cover seeds and sampling" in covers


def test_a_trial_keeps_its_score_when_the_reference_method_cannot_be_trained(quick):
    plain = []

    def failing(job, go):
        if job.kind == "grpo" and job.algorithm_source == SELF_DISTILLATION:
            raise JobFailed("strategy", "No room for a teacher.")
        plain.append(job.kind == "grpo" and job.algorithm_source is None)
        return go(job)

    with in_process(failing):
        run = start(ALGORITHM_MATH, configure(ALGORITHM_MATH, [Layer("quick", quick.settings)]), quick.new_folder())
    history = history_of(run.folder)
    assert [trial.status for trial in run.summary.trials] == ["scored"]
    (table,) = (each for each in history.store.need(ev.EvidencePackaged, TRIAL).tables if each.name == "reference")
    assert "The training of the reference method failed." in table.description
    records = json.loads(history.store.files.get(table.blob))
    assert records["strategy"]["gain"] is not None
    assert records["reference"]["gain"] is None
    assert sum(plain) == 2, "pre-flight and the baseline, whose training the comparison takes"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["baseline"], "no component"), (["L9"], TRIAL), ([TRIAL, "--seeds", "0"], "a seed or more")],
)
def test_ablation_refuses_what_it_cannot_do(ablate, words, complaint):
    code, _, error, jobs = ablate(*words)
    assert (code, jobs) == (2, [])
    assert complaint in error
