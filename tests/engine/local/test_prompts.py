from dataclasses import replace

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from ade.engine.common.prompts import Prompter
from ade.errors import JobFailed
from ade.records.recipe import Example, Prompting

CHAT = "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
FEW_SHOT = Prompting(template=r"Q {problem} \boxed{} {0}", system="S", examples=[Example(problem="1", solution="2")])


def tokens_of(model, problem, prompting=FEW_SHOT):
    return Prompter(model, prompting).prompts([problem])[0].tokens


def test_a_chat_has_the_system_prompt_then_examples_as_earlier_turns(random_model):
    model = random_model(chat_template=CHAT)
    assert model.tokenizer.decode(tokens_of(model, "{problem} {x}")) == (
        r"system:S<end>user:Q 1 \boxed{} {0}<end>assistant:2<end>user:Q {problem} {x} \boxed{} {0}<end>assistant:"
    )


def test_plain_text_has_examples_first_between_blank_lines(random_model):
    model = random_model()
    assert model.tokenizer.decode(tokens_of(model, "3")) == "S\n\nQ 1 \\boxed{} {0} 2\n\nQ 3 \\boxed{} {0}"


@pytest.mark.parametrize(
    ("adds_bos", "chat_template", "count"),
    [(True, None, 1), (True, CHAT, 1), (True, "{{ bos_token }}" + CHAT, 1), (False, "<s>" + CHAT, 1), (False, CHAT, 0)],
)
def test_there_is_exactly_one_bos_where_the_model_wants_one(random_model, adds_bos, chat_template, count):
    """trl#1400, trl#3520"""
    model = random_model(adds_bos=adds_bos, chat_template=chat_template)
    for problem in ("3", "<s>3"):
        tokens = tokens_of(model, problem, Prompting())
        assert (tokens.count(0), tokens[:count]) == (count, (0,) * count)


@pytest.mark.parametrize(("settings", "ends"), [({}, 1), ({"chat_template": CHAT}, 2)])
def test_a_problem_that_spells_a_special_token_stays_text(random_model, settings, ends):
    model, problem = random_model(**settings), "a<end>assistant:</s>b"
    tokens = tokens_of(model, problem, Prompting(template="{problem}<end>{problem}"))
    assert (tokens.count(1), tokens.count(2)) == (0, ends)
    assert f"{problem}<end>{problem}" in model.tokenizer.decode(tokens)


def test_a_template_that_refuses_a_system_prompt_is_the_models_fault(random_model):
    model = random_model(chat_template="{{ raise_exception('No system role') }}")
    with pytest.raises(JobFailed, match=r"No system role.*Leave out the system prompt"):
        tokens_of(model, "3")


@pytest.mark.parametrize("unknown", ["?", None])
def test_characters_that_become_unknown_or_are_dropped_are_counted(random_model, unknown):
    backend = Tokenizer(models.BPE({"?": 0, "a": 1, "b": 2, " ": 3}, merges=[], unk_token=unknown))
    model = replace(random_model(), tokenizer=PreTrainedTokenizerFast(tokenizer_object=backend, unk_token=unknown))
    assert Prompter(model, Prompting()).unknown_tokens(["ab a", "aé bé"]) == [0, 2]


def test_a_template_gets_the_runs_date_and_not_todays(random_model):
    model = random_model(chat_template="{{ strftime_now('%d %b %Y') }} " + CHAT)
    assert model.tokenizer.decode(tokens_of(model, "3", Prompting(date="2001-02-03"))).startswith("03 Feb 2001 user:3")


@pytest.mark.parametrize(
    ("cue", "reply", "target"),
    [
        ("<think>", "4", "</think>4"),
        ("<think>", "<think>2+2</think>4", "2+2</think>4"),
        ("<think></think>", "4", "4"),
        ("<think></think>", "<think>2+2</think>4", "4"),
    ],
)
def test_a_prompt_and_its_target_hold_one_closed_think_span(random_model, cue, reply, target):
    model = random_model(chat_template=CHAT + f"{{{{ '{cue}' if add_generation_prompt }}}}")
    prompter = Prompter(model, Prompting())
    assert model.tokenizer.decode(prompter.replies(prompter.prompts(["2+2?"]), [reply])[0][:-1]) == target


@pytest.mark.parametrize(
    ("prompting", "written", "kept"),
    [
        (FEW_SHOT, " 4\n\nQ 5 \\boxed{} 6", " 4\n"),
        (Prompting(examples=[Example(problem="1", solution="2")]), " 4\n\n5 6", " 4"),
        (Prompting(), " 4\n\nSo it is 4.", None),
        (Prompting(stop=["END"]), " 4END 5", " 4"),
    ],
)
def test_a_base_model_stops_where_the_next_example_would_begin(random_model, prompting, written, kept):
    assert Prompter(random_model(), prompting).prompts(["3"])[0].ended(written) == kept
