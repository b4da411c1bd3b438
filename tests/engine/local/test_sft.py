import math
from collections import Counter

import pytest
import torch

from ade.data.testbed import MATH_MODEL
from ade.engine.common.prompts import Prompter
from ade.engine.common.sft_examples import sft_examples
from ade.engine.local.models import load
from ade.engine.local.sft import accumulate_gradient, learning_rate
from ade.errors import JobFailed
from ade.records.jobs import CONSUMED_FILE, MODEL_FOLDER, Consumed, Evaluation, MeasureJob, Selection, SftJob
from ade.records.problems import Trajectory, Turn
from ade.records.recipe import Decoding, GraderSettings, Prompting, Scoring, Sft
from ade.scoring.graders.code_tests import FunctionTests, code_problem

BOS, EOS, END = 0, 1, 2
CHAT = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}a:"


def talk(*texts, name="t", system=None):
    turns = [Turn(role=("user", "assistant")[place % 2], text=text) for place, text in enumerate(texts)]
    opening = [Turn(role="system", text=system)] if system else []
    return Trajectory(id=name, problem_id=name, turns=(*opening, *turns))


def consumed_in(folder):
    return list(map(Consumed.model_validate_json, (folder / CONSUMED_FILE).read_bytes().splitlines()))


def unheard(progress):
    pass


@pytest.fixture
def sft(jobs):
    def make(model=MATH_MODEL, **settings):
        recipe = {"epochs": 3, "batch_size": 4, "learning_rate": 1e-3}
        recipe |= {key: settings.pop(key) for key in list(settings) if key in Sft.model_fields}
        fields = {
            "scoring": Scoring(),
            "trajectories": [talk(each.text, each.solution, name=each.id) for each in jobs.problems[:10]],
            "selection": Selection(evaluation=jobs.evaluation(), order=("pass", "average")),
            "seed": 1,
        }
        return SftJob(model=str(model), prompting=Prompting(), recipe=Sft(**recipe), **(fields | settings))

    return make


def test_the_loss_on_a_one_token_reply_is_the_value_worked_out_on_paper(engine, sft, math_model, tmp_path):
    job = sft(trajectories=[talk("Start with 3.", "7")], epochs=1, selection=None)
    ids = math_model.tokenizer.encode("Start with 3.\n7<|endoftext|>")
    logprobs = math_model.policy.model(torch.tensor([ids])).logits[0].detach().log_softmax(dim=-1)
    [step] = engine.run(job, tmp_path, unheard).sft_steps
    assert step.tokens == 2
    assert step.loss == pytest.approx(-float(logprobs[-3, ids[-2]] + logprobs[-2, ids[-1]]) / 2, rel=1e-4)


def test_only_the_assistants_turns_carry_a_loss_and_end_as_the_template_ends_them(random_model):
    model = random_model(chat_template=CHAT, generation={"eos_token_id": [EOS, END]})
    model.tokenizer.add_special_tokens({"additional_special_tokens": ["<end>"]})
    [example] = sft_examples(model, Prompting(system="unused"), [talk("q", "r", "again", "more", system="be")])
    decoded = [tuple(map(model.tokenizer.decode, (each.prompt, each.response))) for each in example.exchanges]
    assert decoded == [("s:be<end>u:q<end>a:", "r<end>"), ("s:be<end>u:q<end>a:r<end>u:again<end>a:", "more<end>")]
    assert example.exchanges[0].response[-1] == END


@pytest.mark.parametrize("template", [None, CHAT, "<s>" + CHAT])
def test_there_is_one_bos_and_one_stop_token_whatever_the_turns_spell(random_model, template):
    model = random_model(adds_bos=True, chat_template=template)
    [example] = sft_examples(model, Prompting(), [talk("q <s>", "r </s>", "<s>", "<s>", system="<s>")])
    for exchange in example.exchanges:
        assert exchange.prompt[0] == BOS
        assert Counter(exchange.prompt + exchange.response)[BOS] == 1
        assert (exchange.prompt + exchange.response).index(EOS) == len(exchange.inputs)


def test_training_reads_the_prompt_that_evaluation_gives(math_model):
    prompting = Prompting(template="Solve: {problem}", system="Be brief.")
    [example] = sft_examples(math_model, prompting, [talk("2 + 2", "4")])
    assert example.exchanges[0].prompt == Prompter(math_model, prompting).prompts(["2 + 2"])[0].tokens


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2"])
def test_the_gradient_does_not_depend_on_the_micro_batch_size(random_model, architecture):
    model = random_model(architecture)
    talks = [talk("q", "a long reply", "and", "so"), talk("another question", "r"), talk("q", "a lot")]
    batch = [example.exchanges for example in sft_examples(model, Prompting(), talks)]
    gradients = []
    for size in (1, 4096):
        policy = model.policy.copy()
        accumulate_gradient(batch, policy, size)
        gradients.append(torch.cat([weight.grad.flatten() for weight in policy.model.parameters()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()


def test_a_cut_answer_is_counted_and_a_batch_with_nothing_left_says_so(engine, sft, math_model, tmp_path):
    talks = [talk("3", "7", name="whole"), talk("3", "3" * 40, name="cut"), talk("3" * 40, "7", name="gone")]
    measured = engine.run(
        MeasureJob(model=str(MATH_MODEL), prompting=Prompting(), problems=(), trajectories=talks), tmp_path, unheard
    )
    assert measured.trajectory_tokens == (4, 43, 43)
    result = engine.run(sft(trajectories=talks, max_tokens=10, batch_size=1, epochs=1), tmp_path, unheard)
    rows = {row.trajectory_id: row for row in consumed_in(tmp_path)}
    assert {name: (row.tokens, row.truncated) for name, row in rows.items()} == {
        "whole": (2, False),
        "cut": (8, True),
        "gone": (0, True),
    }
    assert result.sft_steps[rows["gone"].step - 1].skipped == "nothing_to_learn"
    trained = load(str(tmp_path / MODEL_FOLDER), torch.device("cpu"))
    assert trained.digest != math_model.digest
    assert all(weight.isfinite().all() for weight in trained.policy.model.parameters())


def test_each_epoch_takes_every_trajectory_once_in_an_order_of_its_own(engine, sft, tmp_path):
    job = sft(selection=None)
    result = engine.run(job, tmp_path, unheard)
    orders = [[row.trajectory_id for row in consumed_in(tmp_path) if row.epoch == epoch] for epoch in (1, 2, 3)]
    assert all(sorted(order) == sorted(each.id for each in job.trajectories) for order in orders)
    assert orders[0] != orders[1]
    assert sum(step.loss for step in result.sft_steps[-3:]) < sum(step.loss for step in result.sft_steps[:3])


def test_the_rate_rises_to_its_peak_and_falls_on_a_cosine():
    rates = [learning_rate(Sft(learning_rate=1, warmup=0.2), step, 9) for step in range(1, 10)]
    assert rates[:2] == [0.5, 1]
    assert rates[5] == pytest.approx(0.5)
    assert rates[-1] == pytest.approx((1 + math.cos(math.pi * 7 / 8)) / 2)


@pytest.mark.parametrize("last_step", [3, 4, 8])
def test_a_resumed_job_ends_as_the_uninterrupted_one(engine, sft, outcome, tmp_path, last_step):
    def stop(progress):
        if progress.done == last_step:
            raise KeyboardInterrupt

    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    with pytest.raises(KeyboardInterrupt):
        engine.run(sft(), resumed, stop)
    heard = []
    result = engine.run(sft(), resumed, heard.append)
    assert heard[0].done == (last_step - 1) // 3 * 3
    assert outcome(result, resumed) == outcome(engine.run(sft(), whole, unheard), whole)


def test_the_saved_model_reproduces_its_checkpoints_score(engine, sft, jobs, tmp_path):
    result = engine.run(sft(), tmp_path, unheard)
    [selected] = [each.score for each in result.checkpoints if each.step == result.selected_step]
    responses = engine.run(jobs.eval(tmp_path / MODEL_FOLDER), tmp_path, unheard).responses
    assert selected.average == 100 * sum(each.correct for each in responses) / len(responses)


def test_training_stops_once_the_code_grader_sees_no_gain(engine, sft, tmp_path):
    problem = code_problem("p", FunctionTests(test="assert f() == 1", entry_point="f"))
    evaluation = Evaluation(problems=[problem], samples=1, decoding=Decoding(max_tokens=2), seed=0)
    selection = Selection(evaluation=evaluation, order=("pass", "average"))
    job = sft(epochs=9, patience=2, selection=selection, scoring=Scoring(grader=GraderSettings(kind="code")))
    result = engine.run(job, tmp_path, unheard)
    assert [checkpoint.step for checkpoint in result.checkpoints] == [3, 6, 9]
    assert result.sft_steps[0].canaries == 4


def test_added_tokens_are_counted_trained_and_saved_as_one_token_each(engine, sft, math_model, tmp_path):
    talks, added = [talk("2 + 2", "<think>4</think>4")], ("<think>", "</think>")
    measure = MeasureJob(model=str(MATH_MODEL), prompting=Prompting(), problems=(), trajectories=talks)
    [length] = engine.run(measure.model_copy(update={"added_tokens": added}), tmp_path, unheard).trajectory_tokens
    engine.run(sft(trajectories=talks, epochs=1, added_tokens=added), tmp_path, unheard)
    assert [(each.tokens, each.length) for each in consumed_in(tmp_path)] == [(5, length)]
    saved = load(str(tmp_path / MODEL_FOLDER), torch.device("cpu"))
    assert saved.tokenizer.encode("<think></think>") == [math_model.vocabulary, math_model.vocabulary + 1]
    assert saved.vocabulary == math_model.vocabulary + 2
    assert engine.run(measure, tmp_path, unheard).trajectory_tokens[0] > length  # The cached model is as it was.


def test_a_reply_that_is_not_to_be_learned_is_read_but_carries_no_loss(math_model):
    whole = talk("q", "wrong", "again", "right")
    turns = [turn.model_copy(update={"learned": turn.text != "wrong"}) for turn in whole.turns]
    [example] = sft_examples(math_model, Prompting(), [whole.model_copy(update={"turns": tuple(turns)})])
    assert example.exchanges == sft_examples(math_model, Prompting(), [whole])[0].exchanges[1:]
    assert "wrong" in math_model.tokenizer.decode(example.exchanges[0].prompt)


def test_a_template_that_refuses_the_files_system_turns_blames_the_file(random_model):
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHAT
    with pytest.raises(JobFailed, match=r"No system role.*remove them from the file"):
        sft_examples(random_model(chat_template=refusing), Prompting(), [talk("q", "r", system="be")])
