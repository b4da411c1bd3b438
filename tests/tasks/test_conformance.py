import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import ade
from ade.cli.main import main
from ade.engine.executors import LocalExecutor
from ade.orchestrator.checking import TOKEN_COUNTING, task_checks
from ade.orchestrator.configuration import configure
from ade.scoring.judge.judges import open_judge
from ade.tasks.conformance import conformance
from ade.tasks.curriculum.playbook import CURRICULUM_PLAYBOOK
from ade.tasks.registry import BUILT_IN
from ade.tasks.reward.playbook import REWARD_PLAYBOOK

EXAMPLES = Path(__file__).parents[2] / "examples"
PROBLEMS = tuple(ade.Problem(id=f"p{n}", text=f"What is {n} + 1?", answer=str(n + 1)) for n in range(12))
SETS = ade.ProblemSets(PROBLEMS[:4], PROBLEMS[4:8], {"test": PROBLEMS[8:]})
SETTINGS = {"model": "tiny-math", "grpo": {"steps": 1, "prompts_per_step": 1}}


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(TOKEN_COUNTING) as shared:
        yield shared


def faults(checks):
    return "\n".join(check.fault for check in checks if check.fault)


def own_part(file):
    """Without a built-in playbook, which is slow to check and is checked with its own task."""
    task = ade.find_task(str(file))
    return replace(task, playbook=None) if task.playbook in (REWARD_PLAYBOOK, CURRICULUM_PLAYBOOK) else task


@pytest.mark.integration  # Admitting every move of every playbook starts over a hundred sandboxes.
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "script"])
def test_each_built_in_task_conforms(name, executor):
    task = ade.find_task(name)
    if auto := task.profiles.get("auto"):  # Its own model would have to be downloaded.
        short_prompt = [key for key in auto.settings["automatic"] if not key.startswith("prompt.")]
        settings = {**auto.settings, "model": "tiny-code", "max_tokens": 32, "automatic": short_prompt}
        task = replace(task, profiles={"auto": replace(auto, settings=settings)})
    checks = list(task_checks(task, executor))
    assert faults(checks) == ""
    assert len(checks) == len(task.profiles) + 4 + bool(task.playbook)


@pytest.mark.parametrize("name", ["long_chains.py", "source_mix.py"])
def test_each_example_conforms(name, executor):
    assert faults(task_checks(own_part(EXAMPLES / name), executor)) == ""


def test_the_contract_in_the_guide_conforms(tmp_path, executor):
    guide = (EXAMPLES.parent / "docs" / "guides" / "tasks.md").read_text()
    (file := tmp_path / "score.py").write_text(re.search(r"````python\n(.*?)````", guide, re.DOTALL)[1])
    assert faults(task_checks(ade.find_task(str(file)), executor)) == ""


class Pick(ade.Contract):
    """Trains on the one problem whose number the strategy gives. It reads the number, and runs nothing."""

    name = "pick"

    def guide(self, config):
        return "```python\ndef pick():\n    return 1\n```"

    def baseline(self):
        return "def pick():\n    return 0\n"

    def bind(self, source, bench):
        if not (digits := [each for each in source if each.isdigit()]):
            raise ade.StrategyError("Return a number.")
        return ade.GrpoBinding(schedule=((f"p{digits[0]}",),))


def run_here(self, source, bench):
    binding = Pick.bind(self, source, bench)
    exec(source, {})
    return binding


def talk(*roles):
    return ade.Trajectory(id="t", problem_id="p", turns=[ade.Turn(role=role, text="1") for role in roles])


def with_one_diagnostic_name(playbook):
    moves = (replace(move, diagnostic=replace(move.diagnostic, name="fault")) for move in playbook.moves)
    return replace(playbook, moves=tuple(moves))


def suite(sets=SETS, playbook=None, trajectories=None, **methods):
    profile = ade.Profile(SETTINGS, lambda: sets, lambda: trajectories)
    task = ade.Task("pick", "Pick.", type("Flawed", (Pick,), methods)(), {"tiny": profile})
    config, pool = configure(task, []), ade.Pool(SETS.train, {problem.id: 5 for problem in SETS.train})
    bench = ade.Bench(config, lambda: pool, partial(open_judge, config.scoring.judge))
    return faults(conformance(replace(task, playbook=playbook), bench))


def test_the_suites_own_subject_is_sound():
    assert suite() == ""


@pytest.mark.parametrize(
    ("flaw", "fault"),
    [
        ({"sets": replace(SETS, train=PROBLEMS[:5])}, "training and in-loop sets both hold 'What is 4 + 1?'"),
        ({"sets": replace(SETS, train=PROBLEMS[:1] * 2)}, "2 problems with the id 'p0'"),
        ({"sets": replace(SETS, in_loop=())}, "in-loop set must hold"),
        ({"sets": PROBLEMS}, "must return `ade.ProblemSets"),
        ({"method": "sft", "trajectories": [{"id": "t"}]}, "must return a list of `ade.Trajectory`"),
        ({"method": "sft", "trajectories": [talk("user", "assistant")] * 2}, "2 trajectories with the id 't'"),
        ({"method": "sft", "trajectories": [talk("system", "user")]}, "has the turns [system user]"),
        ({"playbook": with_one_diagnostic_name(REWARD_PLAYBOOK)}, "Two different diagnostics are named fault"),
        ({"baseline": lambda self: "pass"}, "The baseline is not admitted. Return a number."),
        ({"baseline": lambda self: "9"}, "repeated or unknown"),
        ({"guide": lambda self, config: "Pick one."}, "The guide shows no strategy"),
        ({"bind": run_here}, "in ADE's own process"),
        ({"bind": lambda *_: ade.GrpoBinding()}, "A strategy that is empty was admitted"),
        ({"bind": lambda self, source, bench: source[0]}, "is empty must raise `ade.StrategyError`"),
        ({"bind": lambda *_: ade.GrpoBinding(schedule=(("p0", "p1"),))}, "1 batches of 1"),
        ({"bind": lambda *_: ade.SftBinding(trajectory_ids=("p0",))}, "Return an `ade.GrpoBinding`"),
        ({"realize": lambda *_: ade.Realization(report="", fingerprint="")}, "realizes as the baseline does"),
        ({"playbook": replace(REWARD_PLAYBOOK, write=lambda _: "2")}, "shown_work realizes as sound_steps does"),
    ],
)
def test_each_broken_promise_is_found(flaw, fault):
    assert fault in suite(**flaw)


def test_a_fault_that_breaks_every_promise_is_told_once():
    told = suite(bind=lambda self, source, bench: bench.pool.text)
    assert (told.count("no attribute 'text'"), told.count("The same fault as above")) == (2, 1)


def test_a_new_task_conforms_and_a_wrong_setting_in_it_is_named(tmp_path, executor, capsys):
    assert main(["task", "new", "my-sums", "--out", str(tmp_path)]) == 0
    file = tmp_path / "my_sums_task.py"
    assert faults(task_checks(own_part(file), executor)) == ""
    file.write_text(file.read_text().replace(".settings}", '.settings, "grpo": {"step": 3}}'))
    assert main(["task", "check", str(file)]) == 1
    assert "Did you mean 'grpo.steps'?" in capsys.readouterr().out
