from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ade.errors import StrategyError
from ade.records.recipe import Grpo, SandboxSettings
from ade.sandbox.process import call_on_tensors
from ade.scoring.strategies import algorithm_admission
from ade.scoring.strategies.algorithm import Algorithm, read_card, switched_off
from ade.tasks.algorithm.contract import PLAIN_GRPO, SELF_DISTILLATION

RECIPE = Grpo(group_size=4)
TOKEN_MEAN = '(-b["advantages"] * b["logprobs"] * b["mask"]).sum() / b["mask"].sum()'


@pytest.fixture(scope="module")
def algorithm():
    with Algorithm(PLAIN_GRPO, RECIPE, SandboxSettings()) as opened:
        yield opened


@pytest.fixture(scope="module")
def examine(algorithm):
    """Every case shares one real sandbox, because each new one would load torch again."""

    def run(source):
        algorithm.reload(source)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(algorithm_admission, "Algorithm", lambda *_: nullcontext(algorithm))
            return algorithm_admission.examine.__wrapped__(source, RECIPE, SandboxSettings())

    return run


def strategy(function, on, off=None, top=""):
    off = off or (TOKEN_MEAN if function == "policy_loss" else 'b["advantages"]')
    head = f'import random, torch\nCOMPONENTS = {{"idea": True}}\n{top}\n'
    return f'{head}def {function}(b):\n    return {on} if COMPONENTS["idea"] else {off}\n'


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("COMPONENTS = {}", "defines neither"),
        (strategy("policy_loss", 'b["logprobs"].mean()'), "masked tokens"),
        (strategy("policy_loss", f'{TOKEN_MEAN} - b["entropy"].mean()'), "masked tokens"),
        (strategy("policy_loss", 'b["logprobs"]'), "Reduce it to one number"),
        (strategy("policy_loss", "1.0"), "Return a tensor"),
        (strategy("policy_loss", f"({TOKEN_MEAN}).detach()"), "zero everywhere"),
        (strategy("policy_loss", '((b["ref_logprobs"] - b["logprobs"]).exp() * b["mask"]).sum()'), "100 below"),
        (strategy("compute_advantages", 'b["rewards"] / b["rewards"].std()'), "every response is wrong"),
        (strategy("compute_advantages", 'b["rewards"][:2]'), "returned shape"),
        (strategy("compute_advantages", 'b["rewards"] - b["rewards"].roll(1)'), "order of the rows"),
        (strategy("compute_advantages", 'b["rewards"] * b["group_index"]'), "order of the rows"),
        (strategy("compute_advantages", 'torch.rand_like(b["rewards"])'), "two gradients"),
        (strategy("compute_advantages", 'b["rewards"] - SHIFT', top="SHIFT = random.random()"), "two gradients"),
        (strategy("compute_advantages", 'b["rewards"] - next(N)', top="N = iter(range(99))"), "two gradients"),
        (
            strategy("compute_advantages", 'b["teacher_logprobs"]'),
            r"KeyError: 'teacher_logprobs' at strategy.py, line 5",
        ),
        (strategy("compute_advantages", 'b["rewards"]', off="None"), "With 'idea' switched off"),
        (PLAIN_GRPO.replace('"advantages"', '"rewards"'), "not plain GRPO"),
        (PLAIN_GRPO + "import transformers", "numpy and torch"),
    ],
)
def test_a_faulty_algorithm_is_refused_with_its_fault(examine, source, complaint):
    with pytest.raises(StrategyError, match=complaint):
        examine(source)


def test_torch_brings_no_access_to_files(examine, tmp_path):
    (tmp_path / "secret").write_text("1")
    for action in (f"open({str(tmp_path / 'secret')!r})", f"torch.save(torch.ones(1), {str(tmp_path / 'new')!r})"):
        with pytest.raises(StrategyError, match=r"ermission|permitted"):
            examine(f"{PLAIN_GRPO}import torch\n{action}\n")
    assert not (tmp_path / "new").exists()


def test_the_reference_method_is_admitted_and_is_grpo_when_switched_off(examine):
    found, plain = examine(SELF_DISTILLATION), examine(PLAIN_GRPO).whole
    assert algorithm_admission.alike(plain, found.without["distill"])
    assert not algorithm_admission.alike(plain, found.whole)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(scale=st.floats(0.01, 100), shift=st.floats(0.1, 0.9))
def test_any_shifted_and_scaled_reward_is_admitted_and_pushes_by_that_much(examine, scale, shift):
    found = examine(strategy("compute_advantages", f'{scale} * (b["rewards"] - {shift})'))
    assert found.whole.pushes(found.batch.mask) == pytest.approx(scale * (found.batch.rewards - shift), rel=1e-4)


def test_a_gradient_larger_than_one_reply_arrives_whole(algorithm):
    algorithm.reload('COMPONENTS = {}\ndef square(b):\n    return (b["x"] ** 2).sum()')
    values = np.arange(3_500_000, dtype=np.float32)
    _, [gradient] = call_on_tensors(algorithm._sandbox, "square", {"x": values}, ["x"])
    assert np.array_equal(gradient, 2 * values)


def test_a_switch_is_turned_off_in_place():
    source = '\ufeffCOMPONENTS = {"é": True, "b": True,\r\n  "c": True}  # True\r\nCOMPONENTS["é"], "b", "c"\r\n'
    changed = switched_off(source, ["é", "b"])
    assert changed == source[1:].replace("True", "False", 2)
    assert read_card(changed).components == ("c",)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("", "no method card"),
        ("def (", "line 1, is not Python"),
        ('COMPONENTS = {"a": 1}', "Line 1 of the method card"),
        ('COMPONENTS = {"a": True, "a": True}', "Line 1 of the method card"),
        ('COMPONENTS = {"a": True}', "Nothing reads the switch"),
        ("COMPONENTS = {}\nCOMPONENTS = {}", "2 times"),
        ("COMPONENTS = {}\nSELF_TEACHER = 1", "True or False"),
    ],
)
def test_a_faulty_method_card_is_refused(source, complaint):
    with pytest.raises(StrategyError, match=complaint):
        read_card(source)
