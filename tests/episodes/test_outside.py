"""Episodes with other people's programs: an OpenEnv server, reasoning-gym and TRL."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from ade.data.testbed import TOOLS_MODEL, offices
from ade.episodes.environment import Request
from ade.episodes.opening import open_environment
from ade.errors import InputError, Paused
from ade.orchestrator.runs import Run, start
from ade.records.episodes import ToolCall
from ade.records.events import Trained
from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.tasks.registry import find_task
from tests.support.runs import history_of, in_process
from tests.support.waiting import wait_until

pytestmark = pytest.mark.integration
SERVER = Path(__file__).parents[1] / "servers" / "openenv_server.py"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(kind, sessions, port):
    def listens():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    if not (python := os.environ.get("ADE_TEST_OPENENV_PYTHON")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ADE_TEST_OPENENV_PYTHON names no Python with OpenEnv")
    with subprocess.Popen([python, SERVER, kind, str(sessions), str(port), offices.ENVIRONMENT], env={}) as process:
        try:
            wait_until(listens)
            yield process
        finally:
            process.kill()


def seeded(seed, **more):
    return Problem(id=str(seed), text="", answer="", columns={"seed": seed, **more})


def test_a_run_on_an_openenv_server_pauses_when_that_goes_and_finishes_when_it_is_back(office, tmp_path):
    def drop_the_server(job, run):
        if job.kind == "grpo" and job.reward_source:
            server.kill()
        return run(job)

    port = free_port()
    small = {"grpo": {"steps": 1}, "evaluation": {"in_loop_samples": 1}, "data": {"drop_overlap": False}}
    config = office.config("reward-tools", scoring={"environment": {"name": f"http://127.0.0.1:{port}"}}, **small)
    with (
        serving("office", 16, port) as server,
        in_process(drop_the_server),
        pytest.raises(Paused, match="episodes were lost"),
    ):
        start(find_task("reward-tools"), config, tmp_path / "run")
    with serving("office", 16, port), in_process():
        (run := Run(tmp_path / "run")).resume()

    assert (run.summary.state, run.summary.trials[0].realization, run.audit()) == ("finished", "verified", [])
    assert run.summary.base.average > 0


def test_a_server_with_plain_actions_and_one_session_gets_a_step_tool_and_its_episodes_take_turns():
    scoring = Scoring(environment={"name": f"http://127.0.0.1:{(port := free_port())}"})
    calls = tuple(ToolCall(name="step", arguments={"amount": each}) for each in ("many", 2, 1, 1))
    with serving("counter", 1, port), open_environment(scoring) as environment:
        [tool] = environment.describe().tools
        replies = environment.play([Request(seeded(seed), calls, "") for seed in (1, 2, 3)])

    assert (tool.name, tool.description, list(tool.parameters["properties"])) == (
        "step",
        "Add to the count.",
        ["amount"],
    )
    assert [(each.opening, len(each.results), each.is_over, each.reward) for each in replies] == [
        ("Count to 1.", 2, True, 0),
        ("Count to 2.", 2, True, 1),
        ("Count to 3.", 3, True, 1),
    ]
    assert (replies[0].results[0].failed, "amount" in replies[0].results[0].text) == (True, True)
    with open_environment(scoring) as environment, pytest.raises(InputError, match="No OpenEnv server answers"):
        environment.describe()


def test_no_reset_on_a_server_waits_for_another():
    scoring = Scoring(environment={"name": f"http://127.0.0.1:{(port := free_port())}"})
    with serving("counter", 8, port), open_environment(scoring) as environment:
        replies = environment.play([Request(seeded(seed, together=True), answer="") for seed in range(4)])

    assert [each.opening for each in replies] == [f"Count to {seed}." for seed in range(4)]


def test_a_server_that_never_answers_is_waited_for_once_and_not_once_for_each_episode():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        scoring = Scoring(environment={"name": f"http://127.0.0.1:{silent.getsockname()[1]}", "timeout_s": 1})
        with open_environment(scoring) as environment:
            replies = environment.play([Request(seeded(seed), answer="") for seed in range(8)])
        silent.setblocking(False)
        silent.accept()[0].close()

        assert all("no answer came in 1 s" in each.lost for each in replies)
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_scorer_of_reasoning_gym_runs_in_the_sandbox_and_pays_for_no_junk(tmp_path):
    import reasoning_gym

    item = reasoning_gym.create_dataset("countdown", seed=0, size=9)[7]
    answers = [
        f"So <answer>{item['answer']}</answer>",
        item["answer"],
        rf"Not \boxed{{1}} but \boxed{{{item['answer']}}} \text{{ then}}.",
        "1 + 1",
        f"open({str(tmp_path / 'made')!r}, 'w')",
    ]
    with open_environment(Scoring(environment={"name": "reasoning-gym:countdown"})) as environment:
        replies = environment.play([Request(seeded(7), answer=each) for each in answers])

    assert [(each.opening, each.reward) for each in replies] == [(item["question"], due) for due in (1, 1, 1, 0, 0)]
    assert not (tmp_path / "made").exists()


def test_a_run_finishes_on_a_reasoning_gym_task(ade_command, tmp_path):
    options = {"min_terms": 2, "max_terms": 2, "min_digits": 1, "max_digits": 1}
    shown = [
        (f"State the final answer to the following arithmetic problem: {a} + {b} =", a + b)
        for a, b in ((12, 3), (4, 10))
    ]
    settings = {
        "scoring": {"environment": {"options": options, "problems": 40}},
        "prompt": {
            "template": "{problem}",
            "examples": [{"problem": text, "solution": str(total)} for text, total in shown],
        },
        "grpo": {"steps": 1, "prompts_per_step": 4, "group_size": 4, "learning_rate": 1e-4, "lora_rank": 4},
        "max_tokens": 4,
        "baseline": {"seeds": 1},
        "search": {"replications": 0},
    }
    (config := tmp_path / "small.yaml").write_text(json.dumps(settings))
    words = ["run", "--task", "reward", "--environment", "reasoning-gym:chain_sum", "--config", config, "--plans", 1]
    with in_process():
        code, out, error = ade_command(*words, "--no-confirm", "--out", tmp_path / "run", "--json")

    assert code == 0, error
    [step] = history_of(tmp_path / "run").store.need(Trained, "baseline/s0").result.steps
    assert (json.loads(out)["state"], 0 < step.accuracy < 1, step.grad_norm > 0) == ("finished", True, True)


IN_TRL = """
import json, runpy, sys
from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer

model, environment, rows = sys.argv[1:]
data = load_dataset("json", data_files=rows, split="train").map(lambda _: {"prompt": [{"role": "user", "content": ""}]})
config = GRPOConfig("out", use_cpu=True, bf16=False, max_steps=2, per_device_train_batch_size=64, logging_steps=1,
                    max_completion_length=96, learning_rate=2e-4, save_strategy="no", report_to="none")
trainer = GRPOTrainer(model, args=config, train_dataset=data, environment_factory=runpy.run_path(environment)["Office"])
trainer.train()
print(json.dumps(trainer.state.log_history[:2]))
"""


def test_the_same_environment_file_trains_in_the_real_trl(office, trl_environment, tmp_path):
    command = [sys.executable, "-c", IN_TRL, TOOLS_MODEL, offices.ENVIRONMENT, office.settings["data"]["train"]]
    variables = trl_environment | {"HF_HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    steps = json.loads(done.stdout.splitlines()[-1])
    assert all(step["tools/call_frequency"] > 2 and step["reward"] > 0 and step["grad_norm"] > 0 for step in steps)
