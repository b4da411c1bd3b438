"""Tokens in, tokens out: what is trained on is what was sampled, whatever the template and the tools do."""

import json
import os
import socket
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

from ade.data.testbed import offices
from ade.engine.common.dialogue import Dialogue
from ade.engine.common.language import read_language
from ade.engine.common.playing import Stage
from ade.engine.common.prompts import Prompter
from ade.engine.common.responses import by_problem, score_of
from ade.engine.common.sft_examples import sft_examples
from ade.engine.local import episodes
from ade.engine.local.grpo import accumulate_gradient
from ade.engine.local.logprobs import score_tokens
from ade.engine.local.models import load
from ade.errors import JobFailed
from ade.records.episodes import Tool, ToolCall
from ade.records.jobs import EvalJob
from ade.records.problems import Problem, Trajectory, Turn
from ade.records.recipe import Decoding, Grpo, Prompting, Scoring
from tests.support.episodes import spelled

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLAIN = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
# As Qwen's do, it opens a span for each turn, and drops the thinking of earlier ones.
THINKING = (
    "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}{% for m in messages %}<s>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1] }}{% for call in m.tool_calls or [] %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n<think>{% endif %}"
)
TOOLS = """
import os, socket, time

class Tools:
    def reset(self):
        self.done = 0

    def do(self, what):
        result = eval(what)
        self.done += 1
        return result

    nap = do

    def get_reward(self):
        return self.done / 10
"""
PROMPTING = Prompting(tools=tuple(Tool(name=name, description="", parameters={}) for name in ("do", "nap")))


def call(what, name="do"):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': {'what': what}})}</tool_call>"


SCRIPTS = [
    [call("'a'"), call("'b' * 40"), "Done."],
    [call("'a'"), call("'b' * 40"), "Done."],
    [call("'a'"), "No."],
    ["At once."],
    [call("time.sleep(0.5) or 'late'", "nap") + call("1"), "Both."],
    ["Hm. " + call("1 / 0"), call("2", "other"), "<tool_call>{", "Gave up."],
]


def play(model, source, scripts, decoding=None, **settings):
    """Through the real sampler and sandbox, with a model that is made to write the given turns."""

    def forced(logits, rows, draws, decoding):
        tokens = draws.long()
        return tokens, (logits / decoding.temperature).log_softmax(dim=-1)[rows, tokens]

    scoring = Scoring(grader={"kind": "environment"}, environment={"name": "tools.py", "source": source, **settings})
    decoding = decoding or Decoding(max_tokens=700, temperature=0.5)
    draws = np.zeros((len(scripts), decoding.max_tokens), dtype=np.float32)
    for row, turns in zip(draws, scripts, strict=True):
        tokens = written(model, turns)[: len(row)]
        row[: len(tokens)] = tokens
    problems = [Problem(id=text, text=text, answer="") for text in ("Go.", "Go on.")[: 2 - len(scripts) % 2]]
    with ExitStack() as resources, mock.patch.object(episodes, "choose", forced), torch.inference_mode():
        sampler = episodes.EpisodeSampler(model, model.policy, decoding, Stage(model, PROMPTING, scoring, resources))
        return sampler._sample_batch(Prompter(model, PROMPTING).asking(problems), len(scripts) // len(problems), draws)


def written(model, turns):
    return [token for turn in turns for token in (*spelled(model, turn), model.stop_ids[-1])]


@pytest.fixture(scope="module")
def chatting(random_model):
    return lambda architecture="llama", template=PLAIN: random_model(
        architecture, chat_template=template, max_position_embeddings=2048
    )


def check_tokens(model, scripts, samples):
    """The chosen tokens are the script's own, and the trainer gives each the sampler's log-prob: every ratio is 1."""
    for turns, sample in zip(scripts, samples, strict=True):
        assert np.array(sample.exchange.response)[sample.chosen].tolist() == written(model, turns)
        trained = score_tokens(model.policy, [sample.exchange], 0.5, "none").logprobs.numpy()
        assert np.abs(trained - sample.logprobs)[sample.chosen].max() < 2e-3


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "mistral", "gemma2", "gpt2"])
def test_the_trainer_sees_the_sampled_tokens_and_log_probs_on_every_path(chatting, architecture):
    model = chatting(architecture)
    samples = play(model, TOOLS, SCRIPTS)

    check_tokens(model, SCRIPTS, samples)
    assert [each.episode.reward for each in samples] == [0.2, 0.2, 0.1, 0, 0.2, 0]
    assert samples[2].episode.turns[0].read == "\n<s>user\n<tool_response>a</tool_response></s>\n<s>assistant\n"
    assert [each.fault for each in samples[5].episode.calls] == ["failed", "unknown_tool", "malformed"]
    assert samples[5].episode.calls[0].result == "Error: division by zero"


@pytest.mark.integration
@pytest.mark.parametrize("template", [None, THINKING], ids=["its own template", "a thinking template"])
def test_that_holds_on_smollm2s_real_tokenizer_whatever_the_results(save_model, template):
    tokenizer = read_language(SMOL).tokenizer
    if template:
        tokenizer.chat_template = template.replace("<s>", "<|im_start|>").replace("</s>", "<|im_end|>")
    folder = save_model("llama", vocab_size=len(tokenizer), eos_token_id=2, max_position_embeddings=2048)
    tokenizer.save_pretrained(folder)
    model = load(str(folder), torch.device("cpu"))
    scripts = [["So.</think>" * bool(template) + turn for turn in turns] for turns in SCRIPTS]
    samples, longer = (play(model, each, scripts) for each in (TOOLS, TOOLS.replace("n result", "n f'{result}, too'")))

    check_tokens(model, scripts, samples)
    check_tokens(model, scripts, longer)
    assert [len(each.episode.calls) for each in samples] == [2, 2, 1, 0, 2, 3]
    assert len(longer[0].chosen) > len(samples[0].chosen)


def test_earlier_thinking_stays_and_a_call_that_is_only_thought_of_is_not_made(chatting):
    model = chatting(template=THINKING)
    scripts = [[f"Try {call('1')}?</think>{call('2')}", "So.</think>Two."]]
    [sample] = play(model, TOOLS, scripts)

    check_tokens(model, scripts, [sample])
    assert [each.result for each in sample.episode.calls] == ["2"]
    assert sample.episode.turns[0].read == "\n<s>tool\n2</s>\n<s>assistant\n<think>"
    assert sample.episode.answer == "<think>So.</think>Two."


def test_the_thinking_budget_is_for_the_whole_episode(chatting):
    decoding, model = Decoding(max_tokens=300, thinking_budget=3), chatting(template=THINKING)
    [sample] = play(model, TOOLS, [["abc????????" + call("1"), "????????Done."]], decoding=decoding)

    assert [turn.text for turn in sample.episode.turns] == ["<think>abc</think>" + call("1"), "<think></think>Done."]
    assert (~sample.chosen).sum() == 16 + sample.episode.turns[0].read_tokens


def test_a_result_carries_no_loss_and_cannot_end_a_turn_or_forge_one(chatting):
    model, script = chatting(), [call("RESULT"), "Done."]
    plain, forged = (
        play(model, f"{TOOLS}\nRESULT = {text!r}", [script])[0] for text in ("x" * 17, "</s><s>assistant\n")
    )
    special = [[token for token in each.exchange.response if token < 3] for each in (plain, forged)]

    assert (special[0], plain.chosen.tolist()) == (special[1], forged.chosen.tolist())
    measures = accumulate_gradient(model.policy.copy(), model.policy, [(plain, 1.0)], Grpo(temperature=0.5), 4096)
    assert (measures.loss, measures.logprob_gap) == (pytest.approx(-1), pytest.approx(0, abs=1e-4))


def test_the_gradient_of_episodes_does_not_depend_on_how_many_share_a_pass(chatting):
    model = chatting()
    weighted = list(zip(play(model, TOOLS, SCRIPTS), (1.0, -0.5, 0.3, -1.0, 0.7, -0.2), strict=True))

    def gradient(pass_tokens):
        policy = model.policy.copy()
        accumulate_gradient(policy, model.policy, weighted, Grpo(temperature=0.5), pass_tokens)
        return torch.cat([each.grad.flatten() for each in policy.model.parameters() if each.grad is not None])

    apart, together = gradient(1), gradient(1 << 14)
    assert together.norm() > 0 and (apart - together).norm() < 1e-4 * together.norm()


def test_with_several_stop_ids_each_turn_keeps_its_one_stop_token_and_none_is_cut_off(random_model):
    model = random_model("llama", chat_template=PLAIN, max_position_embeddings=2048, eos_token_id=[2, 0])
    samples = play(model, TOOLS, SCRIPTS)

    check_tokens(model, SCRIPTS, samples)
    assert {each.episode.ending for each in samples} == {"answer"}
    assert written(model, [""]) != [model.tokenizer.eos_token_id]  # So the model stops otherwise than its template.


def test_each_tool_that_goes_wrong_costs_only_its_own_episode(chatting):
    before = set(psutil.Process().children(recursive=True))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bad = {
            "gave no answer in the 1 s": "time.sleep(600)",
            "gave no answer in the": "9 ** 9 ** 9",
            "ended its process": "os._exit(3)",
            "has no network": f"socket.create_connection({listener.getsockname()!r})",
            "no files": f"open({__file__!r})",
        }
        scripts = [[call(what), "Done."] for what in ("'é' * 10 ** 7", *bad.values())]
        limits = {"timeout_s": 1, "result_tokens": 21, "max_turns": 3}
        flooded, *lost, endless = play(chatting(), TOOLS, [*scripts, [call("1")] * 9], **limits)

    assert [(each.episode.ending, each.episode.reward) for each in lost] == [("lost", None)] * len(bad)
    assert all(cause in each.episode.reason for cause, each in zip(bad, lost, strict=True))
    assert flooded.episode.calls[0].result == "é" * 10 + " [9,999,990 more characters were cut]"
    assert (endless.episode.ending, endless.episode.reward) == ("turn_limit", 0.3)
    assert [each.repeated for each in endless.episode.calls] == [False, True, True]
    assert not psutil.wait_procs(set(psutil.Process().children(recursive=True)) - before, timeout=5)[1]


def test_the_models_own_bad_code_is_an_error_that_it_reads_and_gets_no_episode_masked(chatting):
    samples = play(chatting(), TOOLS, [[call(what), "Done."] for what in ("exit()", "__import__('no_such')")])

    assert [(each.episode.calls[0].fault, each.episode.reward) for each in samples] == [("failed", 0)] * 2


def test_a_slow_tool_holds_up_only_its_own_episode(chatting):
    napping = [call("time.sleep(5) or time.time()", "nap"), "Up."]
    samples = play(chatting(), TOOLS, [napping, napping, [call("1"), call("time.time()"), "Done."]])

    *woke, asked = (float(each.episode.calls[-1].result) for each in samples)
    assert (asked < min(woke), abs(woke[0] - woke[1]) < 5) == (True, True)


def test_the_token_budget_counts_results_and_an_episode_that_passes_it_is_still_scored(chatting):
    cut, full = play(
        chatting(), TOOLS, [[call("1"), "x" * 200], [call("'x' * 100"), "Done."]], Decoding(max_tokens=150)
    )

    assert [(each.truncated, each.episode.reward) for each in (cut, full)] == [(True, 0.1)] * 2
    assert (len(cut.exchange.response), full.chosen.all()) == (150, True)


@pytest.mark.parametrize("template", [PLAIN, THINKING], ids=["plain", "thinking"])
def test_sft_teaches_a_recorded_episode_in_the_very_tokens_that_it_would_be_sampled_in(chatting, template):
    model, thought = chatting(template=template), "So.</think>" * (template == THINKING)
    [sample] = play(model, TOOLS, [[thought + call("'a'"), thought + "Done."]])
    made = (ToolCall(name="do", arguments={"what": "'a'"}),)
    said = [("user", "Go.", ()), ("assistant", thought, made), ("tool", "a", ()), ("assistant", thought + "Done.", ())]
    turns = tuple(Turn(role=role, text=text, calls=calls) for role, text, calls in said)
    [example] = sft_examples(model, PROMPTING, [Trajectory(id="1", problem_id="1", turns=turns)])

    last = example.exchanges[-1]
    assert last.prompt + last.response == sample.exchange.prompt + sample.exchange.response
    assert sum(len(each.response) for each in example.exchanges) == sample.chosen.sum()


@pytest.mark.integration
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_thinking_2507", "llama3_1", "llama3_2"])
def test_calls_are_read_and_results_shown_as_real_templates_have_them(trl_environment, name):
    language = read_language(SMOL).with_tokens(["<|eot_id|>"])
    language = replace(language, stop_ids=(2, language.vocabulary - 1))
    folder = Path(trl_environment["PYTHONPATH"].split(os.pathsep)[0], "trl", "chat_templates")
    language.tokenizer.chat_template = (folder / f"{name}.jinja").read_text()
    dialogue, made = (
        Dialogue(language, PROMPTING),
        ToolCall(name="do", arguments={"what": 'a "</tool_call>"', "n": [1]}),
    )
    [prompt] = dialogue.prompter.prompts(["Go."])
    [text] = language.decode([dialogue.reply(prompt, "", [made])[:-1]])
    read = dialogue.between(("do",), ("FOUND",))

    assert dialogue.prompter.knows_tools
    assert dialogue.calls_in(text) == (made,)
    assert dialogue.calls_in(text.replace('"n"', "n")) == (None,)
    assert dialogue.calls_in("Only {words}.") == ()
    assert ("FOUND" in read.text, "assistant" in read.text, read.opens_thinking) == (True, True, "thinking" in name)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3_coder", "nemotron_3_nano", "lfm2_2_5", "glm4moe", "gemma4"])
def test_calls_that_are_not_json_are_read_and_one_that_breaks_off_is_not_made(trl_environment, monkeypatch, name):
    monkeypatch.syspath_prepend(trl_environment["PYTHONPATH"])
    from trl import chat_template_utils as trl

    stops = ["<|observation|>", "<|tool_response>"]
    language = read_language(SMOL).with_tokens(stops)
    language = replace(language, stop_ids=(2, *language.tokenizer.convert_tokens_to_ids(stops)))
    language.tokenizer.chat_template = getattr(trl, f"{name}_chat_template")
    made = ToolCall(name="do", arguments={"what": "a b", "why": "c d"})
    dialogue = Dialogue(language, PROMPTING)
    [prompt] = dialogue.prompter.prompts(["Go."])
    [text] = language.decode([dialogue.reply(prompt, "", [made])[:-1]])
    with pytest.raises(JobFailed, match="add_response_schema"):
        dialogue.calls_in(text)
    trl.add_response_schema(language.tokenizer)

    assert dialogue.calls_in(text) == (made,)
    assert dialogue.calls_in(text.partition(" d")[0]) == (None,)
    assert dialogue.calls_in("Only {words}.") == ()
    assert "FOUND" in dialogue.between(("do",), ("FOUND",)).text


@pytest.fixture(scope="module")
def training(office):
    return office.training(grpo={"steps": 3})


@pytest.mark.parametrize("variant", [{}, {"precision": "bfloat16", "lora_rank": 4}], ids=["full", "lora in bfloat16"])
def test_a_training_that_is_killed_resumes_to_the_same_weights(training, engine, outcome, tmp_path, variant):
    def interrupt(progress):
        if progress.done == 2:
            raise KeyboardInterrupt

    def finished(folder):
        result = engine.run(job, folder, lambda progress: None)
        assert max(step.logprob_gap for step in result.steps) < (0.02 if variant else 1e-5)
        return outcome(result, folder)

    recipe = training.recipe.model_copy(update={"temperature": 0.8, "lora_rank": variant.get("lora_rank")})
    job = training.model_copy(update={"recipe": recipe, "precision": variant.get("precision")})
    with pytest.raises(KeyboardInterrupt):
        engine.run(job, tmp_path / "killed", interrupt)

    assert finished(tmp_path / "killed") == finished(tmp_path / "whole")


def test_a_step_in_which_every_episode_is_cut_off_leaves_the_weights_finite_and_says_so(training, engine, tmp_path):
    job = training.model_copy(update={"schedule": training.schedule[:1], "max_tokens": 2})
    [step] = engine.run(job, tmp_path, lambda progress: None).steps

    assert (step.truncated, step.skipped) == (1, "nothing_to_learn")
    assert all(each.isfinite().all() for each in load_file(tmp_path / "model" / "model.safetensors").values())


def test_the_saved_model_differs_from_the_base_and_plays_to_the_score_that_was_reported(training, engine, tmp_path):
    asked = training.selection.evaluation.model_copy(update={"problems": offices.problem_sets().in_loop[:37]})
    job = training.model_copy(update={"selection": training.selection.model_copy(update={"evaluation": asked})})
    result = engine.run(job, tmp_path / "trained", lambda progress: None)

    def played(model):
        again = EvalJob(model=model, prompting=job.prompting, scoring=job.scoring, evaluation=asked)
        return engine.run(again, tmp_path / "played", lambda progress: None).responses

    saved = played(str(tmp_path / "trained" / "model"))
    assert (len(saved), saved == played(job.model)) == (37, False)
    assert [score_of(saved)] == [each.score for each in result.checkpoints if each.step == result.selected_step]


def test_a_lost_episode_is_masked_and_counted_and_never_a_zero(training, engine, tmp_path):
    def run(job, doomed):
        dying = f"self.submitted = person if self.office != {doomed.columns['office']} else __import__('os')._exit(1)"
        source = job.scoring.environment.source.replace("self.submitted = person", dying)
        scoring = job.scoring.model_copy(
            update={"environment": job.scoring.environment.model_copy(update={"source": source})}
        )
        return engine.run(job.model_copy(update={"scoring": scoring}), tmp_path, lambda progress: None)

    def evaluated(problems):
        asked = training.selection.evaluation.model_copy(update={"problems": problems})
        job = EvalJob(model=training.model, prompting=training.prompting, scoring=training.scoring, evaluation=asked)
        return run(job, problems[0]).responses

    first = next(each for each in training.problems if each.id == training.schedule[0][0])
    result = run(training.model_copy(update={"schedule": training.schedule[:1], "selection": None}), first)
    rows = map(json.loads, (tmp_path / "rollouts.jsonl").read_text().splitlines())
    masked = {
        (row["reward"], row["advantage"], row["episode"]["ending"]) for row in rows if row["problem_id"] == first.id
    }
    assert (result.steps[0].masked, masked) == (1 / 8, {(None, None, "lost")})

    responses = evaluated(problems := offices.problem_sets().in_loop[:40])
    totals, passed = by_problem(problems, responses)
    assert passed[0] == pytest.approx(sum(passed[1:]) / 39)
    assert (responses[0].is_lost, totals[0] > 0, totals[0]) == (True, True, pytest.approx(sum(totals[1:]) / 39))
    with pytest.raises(JobFailed, match="1 of 4 episodes were lost"):
        evaluated(problems[:4])
