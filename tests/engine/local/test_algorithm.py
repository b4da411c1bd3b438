import pytest
import torch

from ade.engine.common.algorithm import AlgorithmLoss
from ade.engine.common.prompts import Prompter
from ade.engine.common.rollouts import DrawnGroup
from ade.engine.local.grpo import LocalPasses, accumulate_gradient
from ade.engine.local.sampler import Sampler
from ade.records.problems import Rollout
from ade.records.recipe import Decoding, Grpo, Prompting, SandboxSettings
from ade.scoring.strategies.algorithm import Algorithm
from ade.scoring.strategies.algorithm_admission import algorithm_deviation
from ade.scoring.strategies.reward import advantages
from ade.tasks.algorithm.contract import PLAIN_GRPO, SELF_DISTILLATION
from tests.engine.local.learning import learner_of

RECIPE = Grpo(kl_weight=0.3, entropy_bonus=0.2, temperature=0.7)
OUTCOMES = [[1, 0, 0], [0, 0, 0], [0, 1, 1]]
LOSS = """
COMPONENTS = {}
def policy_loss(batch):
    gap = batch["ref_logprobs"] - batch["logprobs"]
    terms = -batch["advantages"] * (batch["logprobs"] - batch["old_logprobs"]).exp()
    loss = ((terms + 0.3 * (gap.expm1() - gap) - 0.2 * batch["entropy"]) * batch["mask"]).sum() / batch["mask"].sum()
    return loss
"""
COUPLED = LOSS.replace("return loss", 'return loss + (batch["logprobs"] * batch["mask"]).sum(dim=1).logsumexp(dim=0)')


@pytest.fixture(scope="module")
def algorithm():
    with Algorithm(PLAIN_GRPO, RECIPE, SandboxSettings()) as opened:
        yield opened


@pytest.fixture
def update(algorithm, math_model, jobs):
    """Makes one gradient, for a policy that has moved away from the starting model."""

    def run(source, recipe=RECIPE):
        learner = learner_of(math_model, None, micro_batch_tokens=recipe.micro_batch_tokens)
        policy, prompter, problems = learner.policy, Prompter(math_model, Prompting()), jobs.problems[:3]
        with torch.no_grad():
            policy.model.model.norm.weight *= 0.8
        sampler = Sampler(math_model, policy, Decoding(max_tokens=40, temperature=RECIPE.temperature))
        drawn = sampler.sample(prompter.prompts([problem.text for problem in problems]), 3, seed=0)
        groups = [DrawnGroup(problem, samples, []) for problem, samples in zip(problems, drawn, strict=True)]
        for group, rewards in zip(groups, OUTCOMES, strict=True):
            for number, advantage in enumerate(advantages(rewards, recipe.std_floor)):
                fields = {"step": 1, "problem_id": "p", "tokens": 1, "truncated": False, "answer": None}
                fields |= {"correct": bool(rewards[number]), "reward": rewards[number], "advantage": advantage}
                group.rollouts.append(Rollout(sample=number, text=group.samples[number].text, **fields))
        if source is None:
            credited = [(group.samples[each.sample], each.advantage) for group in groups for each in group.rollouts]
            measures = accumulate_gradient(policy, math_model.policy, credited, recipe, 4096)
        else:
            algorithm.reload(source)
            passes = LocalPasses(learner, math_model.policy, recipe)
            measures = AlgorithmLoss(algorithm, passes, prompter, None, recipe).accumulate_gradient(groups)
        gradients = [weight.grad.flatten() for weight in policy.model.parameters() if weight.grad is not None]
        return torch.cat(gradients) if gradients else None, measures, groups

    return run


@pytest.mark.parametrize("source", [PLAIN_GRPO, LOSS])
def test_grpo_written_as_a_strategy_gives_the_engines_own_gradient(update, source):
    (ours, measures, _), (theirs, due, _) = update(source), update(None)
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()
    assert vars(measures) == pytest.approx(vars(due), abs=1e-5)


def test_a_loss_that_couples_its_rows_does_not_depend_on_the_micro_batch_size(update):
    whole, single = update(COUPLED)[0], update(COUPLED, RECIPE.model_copy(update={"micro_batch_tokens": 1}))[0]
    assert (whole - single).norm() < 1e-3 * whole.norm()
    assert (whole - update(LOSS)[0]).norm() > 0.1 * whole.norm()


def test_a_loss_that_is_not_finite_leaves_no_gradient(update):
    gradient, measures, groups = update(LOSS.replace("return loss", "return loss / 0"))
    assert gradient is None
    assert measures.loss == float("inf")
    assert groups[0].rollouts[0].advantage is None


def test_the_teacher_is_the_model_shown_a_correct_sibling_and_never_the_response_itself(update, math_model):
    source = SELF_DISTILLATION + (
        "def policy_loss(batch):\n"
        '    taught = batch["teacher_logprobs"] * batch["has_teacher"][:, None]\n'
        '    return -(taught * batch["logprobs"]).sum() / batch["mask"].sum()\n'
    )
    groups = update(source)[2]
    taught = [[rollout.advantage != 0 for rollout in group.rollouts] for group in groups]
    assert taught == [[False, True, True], [False, False, False], [True, True, True]]

    group, model = groups[0], math_model.policy.copy().model
    problem, response = group.problem.text, group.samples[1].exchange.response
    prompt = math_model.tokenizer.encode(f"{problem}\n{group.samples[0].text}<|endoftext|>{problem}\n")
    with torch.no_grad():
        model.model.norm.weight *= 0.8
        logits = model(torch.tensor([[*prompt, *response]])).logits[0, len(prompt) - 1 : -1] / RECIPE.temperature
    due = logits.log_softmax(dim=-1)[range(len(response)), response].mean()
    assert group.rollouts[1].advantage == pytest.approx(float(due), rel=1e-3)


def test_a_strategy_that_changes_once_training_is_under_way_is_found_out(engine, jobs, tmp_path):
    source = """
COMPONENTS = {"flip": True}
seen = set()
def compute_advantages(batch):
    seen.add(len(batch["rewards"]))
    return -batch["advantages"] if COMPONENTS["flip"] and 16 in seen else batch["advantages"]
"""
    job = jobs.grpo(algorithm_source=source, selection=None)
    result = engine.run(job, tmp_path, lambda progress: None)
    assert result.steps[0].grad_norm > 0
    assert "no longer gave" in algorithm_deviation(job, result)
    honest = result.model_copy(update={"probe_pushes": tuple(-push for push in result.probe_pushes)})
    assert algorithm_deviation(job, honest) is None
