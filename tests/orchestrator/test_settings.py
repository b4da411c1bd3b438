"""A setting acts or is refused: for every key, in every kind of Run."""

import sys
from collections import defaultdict

import pytest

from ade.errors import InputError
from ade.orchestrator.configuration import Layer, config_keys, configure
from ade.orchestrator.runs import start
from ade.orchestrator.setting_rules import idle_settings
from ade.records.base import Record
from ade.records.config import RunConfig
from ade.tasks.registry import find_task
from tests.support.runs import in_process

ONLY_CHECKS = ("setting_rules.py", "configuration.py", "contract_loop.py", "open_research.py", "test_settings.py")
"""What these read of a configuration has no effect on a Run."""
READ_ELSEWHERE = {
    "by a model or a command, which a fork can bring in": [
        *("llm", "review.sample", "review.batch_size", "scoring.judge.cache_scope"),
        *("agents.prompts", "agents.max_turns", "agents.memory_tokens", "agents.command_timeout_s"),
    ],
    "by the executor, which these Runs do without": [
        *("compute.workers", "compute.threads", "compute.silence_s", "compute.engine.vllm.url"),
    ],
    "only where there is a case for it": [
        *("task_file", "data.drop_overlap", "prompt.date", "review.audit", "scoring.grader.file"),
        "scoring.grader.partial_credit",
        *("scoring.sandbox", "research.discovery", "research.embedding_model"),
    ],
}


def keys_read(carry_out, monkeypatch):
    """The Run, and the keys whose values any code looked at while it was carried out."""
    read = defaultdict(set)

    def noting(record, name):
        if name in type(record).__pydantic_fields__ and not sys._getframe(1).f_code.co_filename.endswith(ONLY_CHECKS):
            read[type(record)].add(name)
        return object.__getattribute__(record, name)

    with monkeypatch.context() as patch:
        patch.setattr(Record, "__getattribute__", noting)
        run = carry_out()

    def was_read(key):
        *sections, name = key.split(".")
        section = RunConfig
        for each in sections:
            section = section.model_fields[each].annotation
        return name in read[section]

    return run, {key for key, _ in config_keys() if was_read(key)}


def within(key, sections):
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["reward-math", "curriculum-math", "algorithm-math", "selection-math", "posttrain"])
def test_every_key_is_read_by_the_run_or_refused(name, quick, lab, monkeypatch):
    task, settings = find_task(name), quick.settings | {"confirm": {"enabled": True, "seeds": 2}}
    if name == "posttrain":
        settings = lab.settings | {"confirm": {"enabled": True}}
    elif task.contract.method == "sft":
        scored_on = {key: settings["data"][key] for key in ("val", "test")}
        settings = settings | {"data": scored_on, "selection": {"size": 16}, "sft": {"epochs": 2}}
        del settings["grpo"]
    config = configure(task, [Layer("the test", settings)])
    with in_process():
        run, read = keys_read(lambda: start(task, config, quick.new_folder()), monkeypatch)
    refused = [key for keys, _ in idle_settings(task, run.config) for key in keys]
    unread = [key for key, _ in config_keys() if key not in read and not within(key, refused)]
    assert " ".join(key for key in unread if not any(within(key, keys) for keys in READ_ELSEWHERE.values())) == ""


@pytest.mark.parametrize(
    ("task", "assignment", "why"),
    [
        ("reward-math", "sft.lora_rank=8", "trains by GRPO"),
        ("reward-math", "selection.size=8", "trains by GRPO"),
        ("selection-math", "grpo.steps=3", "trains by SFT"),
        ("curriculum-math", "scoring.sign_rule=rank", "shapes no reward"),
        ("reward-math", "research.workers=2", "it is for open research"),
        ("posttrain", "search.replications=3", "is open research"),
        ("posttrain", "agents.builder=builtin", "is open research"),
        ("reward-math", "scoring.grader.pass_mark=0.9", "the grader is `math`"),
        ("reward-math", "compute.engine.verl.offload=true", "the engine is local"),
        ("reward-math", "grpo.steps=true", "takes a number, not true"),
        ("posttrain", "research.evaluator.comand=x", "Did you mean 'research.evaluator.command'"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused_with_the_reason(task, assignment, why):
    with pytest.raises(InputError, match=why):
        configure(find_task(task), [Layer.of_assignment(assignment)])


def test_a_graders_source_without_its_kind_is_the_grader():
    config = configure(find_task("reward-math"), [Layer.of_assignment("scoring.grader.source=pass")])
    assert config.scoring.grader.kind == "custom"


def test_every_rule_names_keys_that_exist():
    keys = [key for key, _ in config_keys()]
    for task in map(find_task, ("reward-math", "curriculum-math", "selection-math", "posttrain")):
        named = {key for sections, _ in idle_settings(task, configure(task, [])) for key in sections}
        assert {section for section in named if not any(within(key, [section]) for key in keys)} == set()


def test_a_section_that_a_file_repeats_is_refused(tmp_path):
    (file := tmp_path / "twice.yaml").write_text("grpo: {steps: 5}\nplans: 2\ngrpo: {group_size: 4}\n")
    with pytest.raises(InputError, match="line 3 repeats the key `grpo`"):
        Layer.of_file(file)


def test_a_flag_that_is_given_twice_is_refused(ade_command, capsys):
    with pytest.raises(SystemExit, match="2"):
        ade_command("run", "--task", "reward-math", "--train", "a.csv", "--train", "b.csv")
    assert "--train is given twice" in capsys.readouterr().err
    code, _, error = ade_command("run", "--task", "reward-math", "--plans", 2, "--set", "plans=3")
    assert (code, "set `plans`" in error) == (2, True)
