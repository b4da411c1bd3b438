"""What every `Engine` does. A new engine joins by adding its fixture's name to the list of each job that it runs."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from ade.data.testbed import MATH_MODEL
from ade.errors import JobFailed
from ade.records.jobs import CONSUMED_FILE, MODEL_FOLDER, ROLLOUTS_FILE
from ade.records.recipe import GraderSettings, Scoring

GRPO_ENGINES = ["engine"]
SFT_ENGINES = ["engine", pytest.param("llamafactory", marks=pytest.mark.integration)]
ENGINES = [*SFT_ENGINES, "served_engine"]

STRATEGY_THAT_GOES_BAD = """
calls = 0
def assign_group_credit(group):
    global calls
    calls += 1
    return {"rewards": {r["record_id"]: r["outcome_score"] if calls < 6 else float("nan") for r in group["records"]}}
"""


class Killed(BaseException):
    pass


def ignore(progress):
    pass


@pytest.fixture(scope="module", params=ENGINES)
def subject(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module", params=GRPO_ENGINES)
def trainer(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module", params=SFT_ENGINES)
def tuner(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def tuned(tuner, jobs, tmp_path_factory):
    job, folder, heard = jobs.sft(weight_decay=0.1), tmp_path_factory.mktemp("with space"), []
    return job, folder, tuner.run(job, folder, heard.append), heard


@pytest.fixture(scope="module")
def trained(trainer, jobs, tmp_path_factory):
    job, folder, heard = jobs.grpo(steps=5, kl_weight=0.01), tmp_path_factory.mktemp("trained"), []
    return job, folder, trainer.run(job, folder, heard.append), heard


def test_measuring_counts_prompt_tokens_and_names_the_model_by_content(subject, jobs, tmp_path):
    job = jobs.measure()
    result = subject.run(job, tmp_path, ignore)
    tokenizer = AutoTokenizer.from_pretrained(MATH_MODEL)
    chats = [[{"role": "user", "content": problem.text}] for problem in job.problems]
    expected = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    assert result.prompt_tokens == tuple(map(len, expected))
    assert result.unknown_tokens == (0, 0, 0)
    assert result.checkpoint_bytes == pytest.approx((MATH_MODEL / "model.safetensors").stat().st_size, rel=0.02)

    moved = shutil.copytree(MATH_MODEL, tmp_path / "moved")
    assert subject.run(jobs.measure(moved), tmp_path, ignore).model_digest == result.model_digest
    weights = load_file(MATH_MODEL / "model.safetensors")
    weights["model.norm.weight"][0] += 1
    save_file(weights, moved / "model.safetensors")
    assert subject.run(jobs.measure(moved), tmp_path, ignore).model_digest != result.model_digest


def test_an_evaluation_is_ordered_graded_and_repeatable(subject, jobs, tmp_path):
    job = jobs.eval(samples=3)
    responses = subject.run(job, tmp_path, ignore).responses
    answers = {problem.id: problem.answer for problem in job.evaluation.problems}
    assert [(each.problem_id, each.sample) for each in responses] == [(p, k) for p in answers for k in range(3)]
    assert {each.correct for each in responses} == {True, False}
    assert all(each.correct == (each.answer == answers[each.problem_id]) for each in responses)
    assert subject.run(jobs.eval(samples=3, seed=4), tmp_path, ignore).responses != responses
    with ThreadPoolExecutor(1) as other_thread:  # verl#3407
        assert other_thread.submit(subject.run, job, tmp_path, ignore).result().responses == responses


def test_training_consumes_the_schedule_in_order_and_reports_each_step(trained, rollouts_in):
    job, folder, result, heard = trained
    expected = [(step, problem, k) for step, ids in enumerate(job.schedule, 1) for problem in ids for k in range(4)]
    assert [(each.step, each.problem_id, each.sample) for each in rollouts_in(folder)] == expected
    assert [metrics.step for metrics in result.steps] == [1, 2, 3, 4, 5]
    assert [(progress.done, progress.total) for progress in heard] == [(done, 5) for done in range(6)]
    assert {path.name for path in folder.iterdir()} == {MODEL_FOLDER, ROLLOUTS_FILE}


def test_the_saved_model_is_the_selected_one_and_reproduces_its_score(trainer, jobs, trained, tmp_path):
    """verl#7285"""
    job, folder, result, _ = trained
    assert [checkpoint.step for checkpoint in result.checkpoints] == [2, 4, 5]
    best = max(result.checkpoints, key=lambda each: (each.score.rank(job.selection.order), each.step))
    assert result.selected_step == best.step
    responses = trainer.run(jobs.eval(folder / MODEL_FOLDER), tmp_path, ignore).responses
    assert 100 * sum(each.correct for each in responses) / len(responses) == best.score.average

    saved, base = (AutoModelForCausalLM.from_pretrained(path) for path in (folder / MODEL_FOLDER, MATH_MODEL))
    assert not any(map(torch.equal, saved.parameters(), base.parameters()))
    texts = [f"{problem.text}\n{problem.solution} é<|endoftext|>" for problem in jobs.problems]
    saved, base = (AutoTokenizer.from_pretrained(path) for path in (folder / MODEL_FOLDER, MATH_MODEL))
    assert saved(texts)["input_ids"] == base(texts)["input_ids"]
    assert saved.chat_template == base.chat_template


@pytest.mark.parametrize("killed_after", [1, 3, 4, 5])
def test_a_killed_job_resumes_to_the_uninterrupted_outcome(trainer, trained, outcome, tmp_path, killed_after):
    """verl#7401: also at a checkpoint's exact end, and after the last step."""
    job, folder, result, _ = trained

    def kill(progress):
        if progress.done == killed_after:
            raise Killed

    with pytest.raises(Killed):
        trainer.run(job, tmp_path, kill)
    with (tmp_path / ROLLOUTS_FILE).open("a") as file:
        file.write('{"half a line')
    heard = []
    assert outcome(trainer.run(job, tmp_path, heard.append), tmp_path) == outcome(result, folder)
    assert heard[0].done == {1: 0, 3: 2, 4: 4, 5: 5}[killed_after]


def test_without_a_selection_no_model_is_kept(trainer, jobs, tmp_path):
    result = trainer.run(jobs.grpo(steps=1, selection=None), tmp_path, ignore)
    assert (result.checkpoints, result.selected_step) == ((), None)
    assert [path.name for path in tmp_path.iterdir()] == [ROLLOUTS_FILE]


def test_a_strategy_that_goes_bad_in_mid_training_is_the_strategys_fault(trainer, jobs, rollouts_in, tmp_path):
    with pytest.raises(JobFailed) as failure:
        trainer.run(jobs.grpo(reward_source=STRATEGY_THAT_GOES_BAD), tmp_path, ignore)
    assert failure.value.fault == "strategy"
    assert {rollout.step for rollout in rollouts_in(tmp_path)} == {1}


def test_sft_consumes_each_trajectory_once_an_epoch_and_keeps_the_checkpoint_that_it_scored(
    tuner, jobs, tuned, consumed_in, tmp_path
):
    job, folder, result, heard = tuned
    for epoch in (1, 2, 3):
        trained_on = [each.trajectory_id for each in consumed_in(folder) if each.epoch == epoch]
        assert sorted(trained_on) == sorted(each.id for each in job.trajectories)
    assert [(each.done, each.total) for each in dict.fromkeys(heard) if each.stage == "train"] == [
        (done, 9) for done in range(10)
    ]
    assert {path.name for path in folder.iterdir()} == {MODEL_FOLDER, CONSUMED_FILE}
    assert [checkpoint.step for checkpoint in result.checkpoints] == [3, 6, 9]
    best = max(result.checkpoints, key=lambda each: (each.score.rank(job.selection.order), each.step))
    assert result.selected_step == best.step
    responses = tuner.run(jobs.eval(folder / MODEL_FOLDER), tmp_path, ignore).responses
    assert 100 * sum(each.correct for each in responses) / len(responses) == best.score.average


def test_killed_sft_resumes_to_the_uninterrupted_outcome(tuner, tuned, outcome, tmp_path):
    job, folder, result, _ = tuned

    def kill(progress):
        if progress.stage == "train" and progress.done == 5:
            raise Killed

    with pytest.raises(Killed):
        tuner.run(job, tmp_path, kill)
    heard = []
    assert outcome(tuner.run(job, tmp_path, heard.append), tmp_path) == outcome(result, folder)
    assert heard[0].done >= 3


def test_a_selection_with_no_problems_keeps_the_last_checkpoint_unscored(engine, jobs, tmp_path):
    unscored = jobs.evaluation().model_copy(update={"problems": ()})
    selection = jobs.sft().selection.model_copy(update={"evaluation": unscored})
    for job, last in ((jobs.sft(selection=selection, patience=1), 9), (jobs.grpo(steps=3, selection=selection), 3)):
        result = engine.run(job, tmp_path / job.kind, ignore)
        assert (result.checkpoints, result.selected_step) == ((), last)
        assert (tmp_path / job.kind / MODEL_FOLDER / "model.safetensors").exists()


@pytest.mark.parametrize("good_calls", [0, 10])
def test_a_grader_that_breaks_before_or_during_an_evaluation_leaves_no_score(subject, jobs, tmp_path, good_calls):
    source = f"calls = []\ndef grade(p, r):\n    calls.append(1)\n    return bool(r) and len(calls) <= {good_calls}"
    with pytest.raises(JobFailed) as failure:
        subject.run(jobs.eval(scoring=Scoring(grader=GraderSettings(kind="custom", source=source))), tmp_path, ignore)
    assert failure.value.fault == "canary"


def test_a_missing_model_is_named_with_the_cure(subject, jobs, tmp_path):
    with pytest.raises(JobFailed, match=r"nowhere.*no such folder.*Give a folder") as failure:
        subject.run(jobs.measure(tmp_path / "nowhere"), tmp_path, ignore)
    assert failure.value.fault == "model"
