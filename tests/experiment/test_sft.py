"""One small, real Run by SFT, whose engine is handed another trajectory than was selected in the second Trial."""

from dataclasses import replace

import pytest

from ade.data.testbed import arithmetic, pools
from ade.errors import AdeError, InputError
from ade.experiment.methods.realization import check_sft_realization
from ade.harness.evidence import checked_table
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import Run, start
from ade.records import events as ev
from ade.records.evidence import Table
from ade.records.jobs import Consumed, SftJob
from ade.records.problems import ProblemSets, Trajectory, Turn
from ade.records.views import BuilderView
from ade.tasks.presets import SELECTION_MATH, TINY_MATH_POOL
from tests.support.runs import history_of, in_process

SIZE = 16
SETTINGS = {
    "plans": 2,
    "selection": {"size": SIZE},
    "sft": {"epochs": 2, "batch_size": 8},
    "baseline": {"seeds": 1},
    "confirm": {"seeds": None},
}
SWAPPED = 4
"""Pre-flight, the baseline and the first Trial train before it."""


@pytest.fixture(scope="module")
def task():
    sets, pool = arithmetic.problem_sets(), pools.math_pool()[:120]
    few = ProblemSets((), sets.in_loop[:12], {"standard": sets.held_out["standard"][:12]})
    endless = pool[0].model_copy(
        update={"id": "endless", "turns": (pool[0].turns[0], Turn(role="assistant", text="1 + 1 = 2. " * 200))}
    )
    profile = replace(TINY_MATH_POOL, problems=lambda: few, trajectories=lambda: (*pool, endless))
    return replace(SELECTION_MATH, profiles={"tiny": profile})


def carry_out(task, folder, **settings):
    trainings = []

    def swapping(job, train):
        if isinstance(job, SftJob):
            trainings.append(job)
            if len(trainings) == SWAPPED:
                stranger = next(each for each in task.profiles["tiny"].trajectories() if each not in job.trajectories)
                job = job.model_copy(update={"trajectories": (stranger, *job.trajectories[1:])})
        return train(job)

    with in_process(swapping):
        run = start(task, configure(task, [Layer("the tests", SETTINGS), Layer("the test", settings)]), folder / "run")
    return history_of(run.folder), trainings


@pytest.fixture(scope="module")
def run(task, tmp_path_factory):
    return carry_out(task, tmp_path_factory.mktemp("sft"))


def test_a_faithful_training_is_verified_and_one_on_another_trajectory_is_deviated(run):
    history, _ = run
    faithful, swapped = history.store.all(ev.Adjudicated)
    assert faithful.outcome.realization.verdict == "verified"
    assert swapped.outcome.realization.verdict == "deviated"
    assert "which was not selected" in swapped.outcome.realization.reason
    assert swapped.portfolio == "not_comparable"
    assert Run(history.store.folder).audit() == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda length: {"tokens": length}, "with its prompt"),
        (lambda length: {"tokens": 0}, "on no token"),
        (lambda length: {"tokens": 1}, "an earlier one on"),
        (lambda length: {"length": length + 1}, "and the Run measured"),
        (lambda length: {"truncated": True}, "only a part"),
    ],
)
def test_the_right_trajectory_with_a_loss_on_the_wrong_tokens_is_deviated(run, change, reason):
    history, (_, job, *_) = run
    store = history.store
    lengths = store.need(ev.ModelMeasured, ev.RUN).prompt_tokens
    record = store.files.get(store.need(ev.Trained, "baseline/s0").rollouts)
    *others, last = map(Consumed.model_validate_json, record.splitlines())
    assert check_sft_realization(job, [*others, last], lengths).verdict == "verified"
    found = check_sft_realization(job, [*others, last.model_copy(update=change(lengths[last.trajectory_id]))], lengths)
    assert found.verdict == "deviated"
    assert reason in found.reason


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        (Table("seen", "Rows.", [{"drawn": 3}]), "needs its records by key"),
        (Table("seen", "Rows.", {"0": {"drawn": float("nan")}}), "cannot be stored"),
        (Table("by/source", "Rows.", {}), "needs another name"),
        ({"0": {"drawn": 3}}, "Return a list of `ade.Table`"),
    ],
)
def test_a_contracts_table_of_the_wrong_shape_is_refused_with_a_cure(table, complaint):
    with pytest.raises(AdeError, match=complaint):
        checked_table(table)


def test_every_selected_example_is_reviewed_and_the_contract_adds_its_table(run):
    history, _ = run
    counts = {table.name: table.count for table in history.tables("L1-P1-T1")}
    design = history.store.need(ev.ReviewDesigned, "L1-P1-T1").design
    assert {review.table: review.sample for review in design.reviews} == {"responses": 24, "examples": SIZE}
    assert (counts["examples"], counts["steps"], counts["labels"]) == (SIZE, 4, 24 + SIZE)
    assert "distribution" in counts


def test_the_builder_is_shown_trajectories_and_the_sft_recipe(run):
    history, _ = run
    shown = next(each for each in history.store.all(ev.ViewShown) if each.role == "builder")
    view = BuilderView.model_validate_json(history.store.files.get(shown.blob))
    assert {type(example) for example in view.examples} == {Trajectory}
    assert "SFT" in view.task.recipe
    assert "math" in view.statistics["domains"]


def test_a_trajectory_that_is_too_long_is_left_out_and_counted(run):
    history, _ = run
    measured = history.store.need(ev.ModelMeasured, ev.RUN)
    assert history.started.trajectories.count == 121
    assert "endless" not in measured.prompt_tokens
    assert measured.notes[0].startswith(f"Left out {121 - len(measured.prompt_tokens)} trajectories")


def test_preflight_makes_two_updates_with_the_longest_trajectory_among_them(run):
    history, (rehearsal, *_) = run
    tokens = history.store.need(ev.ModelMeasured, ev.RUN).prompt_tokens
    assert rehearsal.recipe.epochs * len(rehearsal.trajectories) == 2 * rehearsal.recipe.batch_size
    assert max(tokens[each.id] for each in rehearsal.trajectories) == max(tokens.values())
    assert {row.light for row in history.store.need(ev.Preflighted, ev.RUN).preflight.validity} == {"green"}


def test_preflight_refuses_trajectories_that_no_evaluation_could_finish(task, tmp_path):
    with pytest.raises(AdeError, match=r"Pre-flight stopped the Run.*raise max_tokens from 2"):
        carry_out(task, tmp_path, max_tokens=2)


def test_a_pool_smaller_than_the_selection_is_refused(task, tmp_path):
    with pytest.raises(InputError, match=r"needs 500 trajectories.*lower selection.size"):
        carry_out(task, tmp_path, selection={"size": 500})


def test_a_task_with_no_playbook_needs_a_model_agent(task, tmp_path):
    task = replace(task, playbook=None)
    with pytest.raises(InputError, match="needs a model agent as its coordinator and builder"):
        start(task, configure(task, []), tmp_path / "run")
    assert not (tmp_path / "run").exists()
