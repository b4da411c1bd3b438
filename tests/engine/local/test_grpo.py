import itertools
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ade.data.testbed import MATH_MODEL
from ade.engine.local import grpo
from ade.engine.local.checkpoints import RESUME_FILE, Checkpoints
from ade.errors import JobFailed
from ade.records.jobs import MODEL_FOLDER
from ade.records.problems import Score
from ade.records.recipe import GraderSettings, JudgeSettings, Prompting, Scoring
from ade.scoring.graders.math import MathGrader
from ade.scoring.graders.registry import Grade
from ade.scoring.strategies.reward import advantages
from tests.engine.local.learning import learner_of

PROCESS_STRATEGY = """
def assign_group_credit(group):
    assert all(record["is_correct"] in (True, False) for record in group["records"])
    work = lambda record: record["evidence"]["process"]["dimensions"]["derivation_soundness"]
    return {"rewards": {r["record_id"]: 0.9 * r["outcome_score"] + 0.1 * work(r) for r in group["records"]}}
"""
# A step grades 16 responses and 4 canaries, so this one breaks in the middle of the third.
GRADER_THAT_BREAKS = r"""
calls = 0
def grade(problem, response):
    global calls
    calls += 1
    return calls <= 48 and "\\boxed{%s}" % problem["answer"] in response
"""


@pytest.fixture
def train(engine, jobs, rollouts_in, tmp_path):
    def run(**settings):
        result = engine.run(jobs.grpo(**settings), tmp_path, lambda progress: None)
        return result, rollouts_in(tmp_path)

    return run


@pytest.fixture
def optimizer_steps():
    steps = []
    with register_optimizer_step_pre_hook(lambda *call: steps.append(1)):
        yield steps


@pytest.fixture
def lose_grades(monkeypatch):
    """As if the grading worker died on every n-th response."""

    def lose(every):
        grade = MathGrader.grade

        def lossy(self, pairs):
            return [Grade(None, None) if at % every == 0 else each for at, each in enumerate(grade(self, pairs))]

        monkeypatch.setattr(MathGrader, "grade", lossy)

    return lose


def groups_of(rollouts):
    return [list(group) for _, group in itertools.groupby(rollouts, lambda each: (each.step, each.problem_id))]


def weights_unchanged(folder):
    saved, base = (load_file(path / "model.safetensors") for path in (folder / MODEL_FOLDER, MATH_MODEL))
    return all(torch.equal(saved[name], base[name]) for name in base)


def test_training_raises_accuracy(train, engine, jobs, tmp_path):
    train(steps=8, prompts_per_step=16, group_size=8, checkpoint_every=8)
    before, after = (
        fmean(each.correct for each in engine.run(jobs.eval(model, problems=64, samples=8), tmp_path, print).responses)
        for model in (MATH_MODEL, tmp_path / MODEL_FOLDER)
    )
    assert after > before + 0.05


def test_metrics_describe_the_rollouts_and_every_ratio_is_one(train):
    """trl#3029, trl#6668"""
    result, rollouts = train(temperature=0.5, max_tokens=20, selection=None)
    first, metrics = [each for each in rollouts if each.step == 1], result.steps[0]
    assert metrics.logprob_gap < 1e-5
    assert metrics.loss == pytest.approx(-sum(r.advantage * r.tokens for r in first) / sum(r.tokens for r in first))
    assert metrics.accuracy == metrics.reward == fmean(each.correct for each in first)
    assert metrics.tokens == fmean(each.tokens for each in first)
    assert 0 < metrics.truncated == fmean(each.truncated for each in first)
    assert 0 < metrics.spread == fmean(len({each.reward for each in group}) > 1 for group in groups_of(first))
    assert (metrics.masked, metrics.groups_drawn, metrics.skipped) == (0, 4, None)
    assert min(metrics.canaries, metrics.entropy, metrics.grad_norm) > 0
    assert metrics.kl == 0 < result.steps[1].kl


def test_siblings_are_grouped_by_problem_though_sampling_reorders_prompts(train, jobs):
    """verl#1129"""
    _, rollouts = train(steps=1, prompts_per_step=16, selection=None)
    answers = {problem.id: problem.answer for problem in jobs.problems}
    assert all(each.correct == (each.answer == answers[each.problem_id]) for each in rollouts)
    assert fmean(each.correct for each in rollouts) > 0.15  # Answers to other problems would be right by chance alone.
    for group in groups_of(rollouts):
        assert [each.advantage for each in group] == advantages([float(each.correct) for each in group], 0.05)


def test_a_strategy_gets_the_judges_scores_and_only_graded_samples(train, lose_grades):
    lose_grades(every=3)
    result, rollouts = train(steps=1, reward_source=PROCESS_STRATEGY, selection=None)
    lost = [each for each in rollouts if each.correct is None]
    assert {(each.process, each.reward, each.advantage) for each in lost} == {(None, None, None)}
    kept = [each for each in rollouts if each.correct is not None]
    assert all(each.reward == 0.9 * each.correct + 0.1 * each.process.derivation_soundness for each in kept)
    for group in groups_of(kept):
        assert [each.advantage for each in group] == advantages([each.reward for each in group], 0.05)
    [metrics] = result.steps
    assert metrics.masked == 6 / 16
    assert metrics.loss == pytest.approx(-sum(r.advantage * r.tokens for r in kept) / sum(r.tokens for r in kept))


def test_without_a_strategy_the_judge_is_not_opened(train):
    _, rollouts = train(steps=1, scoring=Scoring(judge=JudgeSettings(model="no such judge")), selection=None)
    assert {each.process for each in rollouts} == {None}


def test_a_step_with_every_sample_masked_says_so_and_does_not_update(train, lose_grades, optimizer_steps):
    """trl#3248"""
    lose_grades(every=1)
    [metrics] = train(steps=1, kl_weight=0.1, reward_source=PROCESS_STRATEGY, selection=None)[0].steps
    assert (metrics.masked, metrics.skipped, optimizer_steps) == (1, "nothing_to_learn", [])
    assert (metrics.accuracy, metrics.loss, metrics.kl, metrics.grad_norm) == (None, None, None, None)


def test_a_step_with_every_sample_truncated_says_so_and_leaves_the_weights(train, tmp_path):
    """trl#3248"""
    result, rollouts = train(max_tokens=1)
    assert {(each.truncated, each.spread, each.skipped) for each in result.steps} == {(1, 0, "nothing_to_learn")}
    assert {each.reward for each in rollouts} == {0}
    assert weights_unchanged(tmp_path)


def test_a_gradient_that_is_not_finite_is_skipped(train, tmp_path):
    [metrics] = train(steps=1, entropy_bonus=1e300)[0].steps
    assert (metrics.skipped, metrics.grad_norm) == ("non_finite", None)
    assert weights_unchanged(tmp_path)


def test_an_evaluation_with_a_lost_grade_is_a_crash(engine, jobs, lose_grades, tmp_path):
    lose_grades(every=7)
    with pytest.raises(JobFailed, match="has no score") as failure:
        engine.run(jobs.eval(), tmp_path, print)
    assert failure.value.fault == "crash"


def test_no_zero_of_a_grader_that_breaks_reaches_the_optimizer(train, rollouts_in, optimizer_steps, tmp_path):
    scoring = Scoring(grader=GraderSettings(kind="custom", source=GRADER_THAT_BREAKS))
    with pytest.raises(JobFailed) as failure:
        train(steps=5, scoring=scoring, entropy_bonus=0.01, selection=None)  # With the bonus, every step updates.
    assert failure.value.fault == "canary"
    assert len(optimizer_steps) == 2
    assert {each.step for each in rollouts_in(tmp_path)} == {1, 2}


def test_dynamic_sampling_draws_until_enough_groups_have_a_spread(train, jobs):
    settings = {"steps": 3, "group_size": 3, "dynamic_sampling": True, "max_draws": 10, "selection": None}
    result, rollouts = train(**settings)
    assert any(metrics.groups_drawn > 4 for metrics in result.steps)
    for metrics, scheduled in zip(result.steps, jobs.grpo(**settings).schedule, strict=True):
        groups = groups_of(each for each in rollouts if each.step == metrics.step)
        ids = [group[0].problem_id for group in groups]
        assert tuple(ids[:4]) == scheduled
        assert len(set(ids)) == len(ids) == metrics.groups_drawn
        mixed = [at for at, group in enumerate(groups) if len({each.correct for each in group}) > 1]
        assert [at for at, group in enumerate(groups) if group[0].reward is not None] == mixed[:4]
        assert mixed[3] >= len(groups) - 4  # The last batch was needed.
        assert metrics.spread == 1
    assert all((each.reward is None) == (each.advantage is None) for each in rollouts)
    assert train(**settings)[1] == rollouts


@pytest.mark.parametrize(("problems", "drawn"), [(64, 12), (6, 6)])
def test_dynamic_sampling_stops_at_its_cap_or_the_last_problem(train, jobs, problems, drawn):
    pool = jobs.problems[:problems]
    result, rollouts = train(steps=1, max_tokens=1, dynamic_sampling=True, max_draws=3, problems=pool, selection=None)
    assert (result.steps[0].groups_drawn, result.steps[0].spread) == (drawn, 0)
    assert [each.reward for each in rollouts] == [0] * 16 + [None] * (4 * drawn - 16)


def test_the_thinking_budget_holds_in_training_and_evaluation_on_the_plain_path(
    train, engine, jobs, save_model, tmp_path
):
    # transformers refuses to save this generation config.
    model = save_model("gpt2", max_position_embeddings=256, generation={"do_sample": False, "temperature": 0.3})
    prompting = Prompting(template="{problem}<think>")
    result, rollouts = train(model=model, prompting=prompting, thinking_budget=2, max_tokens=12, entropy_bonus=0.1)
    assert fmean("</think>" in each.text for each in rollouts) > 0.9
    assert all(metrics.logprob_gap < 1e-4 and metrics.skipped is None for metrics in result.steps)
    job = jobs.eval(tmp_path / MODEL_FOLDER, max_tokens=12, thinking_budget=2)
    responses = engine.run(job.model_copy(update={"prompting": prompting}), tmp_path, print).responses
    assert fmean("</think>" in each.text for each in responses) > 0.9


def test_the_best_checkpoint_is_kept_across_a_resume_and_the_later_of_two_that_tie(train, math_model, tmp_path):
    metrics, folder = train(steps=1, selection=None)[0].steps[0], tmp_path / "selection"
    folder.mkdir()
    for step, (average, passed) in enumerate([(50, 60), (50, 70), (50, 70), (40, 90)], 1):
        learner = learner_of(math_model, None)
        checkpoints = Checkpoints(folder, "key", learner, "log")
        learner.policy.model.model.norm.weight.data.fill_(step)
        checkpoints.record(metrics, [])
        checkpoints.offer(Score(average=average, pass_=passed), ("average", "pass"))
        checkpoints.save()
    assert checkpoints.finish().selected_step == 3
    assert load_file(folder / MODEL_FOLDER / "model.safetensors")["model.norm.weight"].unique().tolist() == [3]


def test_a_job_killed_while_saving_its_state_resumes_from_the_one_before(train, outcome, monkeypatch, tmp_path):
    whole = outcome(train(checkpoint_every=1)[0], tmp_path)
    save = torch.save

    def die_in_second_save(state, file):
        if (tmp_path / RESUME_FILE).exists():
            file.write(b"half a file")
            raise KeyboardInterrupt
        save(state, file)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch, "save", die_in_second_save)
        train(checkpoint_every=1)
    assert outcome(train(checkpoint_every=1)[0], tmp_path) == whole


def test_another_jobs_state_is_not_resumed(train, engine, jobs, outcome, tmp_path):
    whole = outcome(train()[0], tmp_path)

    def interrupt(progress):
        if progress.done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.run(jobs.grpo(seed=2), tmp_path, interrupt)
    assert outcome(train()[0], tmp_path) == whole


def test_running_out_of_memory_at_every_size_says_what_to_change(train, monkeypatch):
    monkeypatch.setattr(grpo, "score_tokens", lambda *arguments, **options: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(JobFailed, match=r"Train an adapter, with grpo\.lora_rank") as failure:
        train()
    assert failure.value.fault == "out_of_memory"


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[: len(whole) // 2], lambda whole: whole[:9999] + bytes(9999) + whole[19998:]]
)
def test_a_job_whose_saved_state_is_damaged_starts_again(train, engine, jobs, outcome, tmp_path, damage):
    def interrupt(progress):
        if (tmp_path / RESUME_FILE).exists():
            raise KeyboardInterrupt

    whole = outcome(train(checkpoint_every=1)[0], tmp_path)
    with pytest.raises(KeyboardInterrupt):
        engine.run(jobs.grpo(checkpoint_every=1), tmp_path, interrupt)
    (tmp_path / RESUME_FILE).write_bytes(damage((tmp_path / RESUME_FILE).read_bytes()))
    assert outcome(train(checkpoint_every=1)[0], tmp_path) == whole
