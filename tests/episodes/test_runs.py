"""Whole Runs on episodes, with the tiny model and the real sandbox."""

import json
from pathlib import Path

import pytest

import ade
from ade.data.testbed import offices
from ade.data.testbed.office_environment import Office
from ade.errors import InputError, Paused, Refused, StrategyError
from ade.experiment.training import load_responses
from ade.orchestrator.checking import check_strategy
from ade.orchestrator.configuration import Layer, configure
from ade.records import events as ev
from ade.records.deliveries import MoveChoice
from ade.records.harnesses import CrossEvaluated, GainSplit
from ade.report.pages import belief
from ade.tasks.harness.playbook import HARNESS_PLAYBOOK
from ade.tasks.registry import find_task
from ade.tasks.run_data import run_data
from tests.support.runs import history_of, in_process

pytestmark = pytest.mark.integration
TRIAL = "L1-P1-T1"
OFFICE = offices.ENVIRONMENT.read_text()
SAFE = (Path(__file__).parents[2] / "examples" / "safe.py").read_text()
ON_THE_TINY_MODEL = {"model": "tiny-tools", "max_tokens": 96}


def playing(source, **settings):
    return {"environment": {"name": "mine.py", "source": source, **settings}}


def test_a_reward_that_reads_calls_is_trained_and_verified(office, tmp_path):
    run = office.run("reward-tools", tmp_path / "run", confirm={"enabled": True})
    history = history_of(run.folder)
    rows = {row.name: row for row in history.outcome(TRIAL).validity}

    assert (run.summary.trials[0].realization, run.audit()) == ("verified", [])
    assert "played again" in history.outcome(TRIAL).realization.reason
    assert {"malformed calls", "unknown tools", "repeated calls", "tool failures", "limits reached"} < set(rows)
    assert rows["log-prob gap"].light == rows["lost episodes"].light == "green"


def test_a_harness_is_trained_and_scored_under_itself_and_its_gain_is_split(office, tmp_path, ade_command):
    moves = [MoveChoice(move=name, value=1) for name in ("first_clause", "first_answer", "no_rumour", "no_guessing")]
    run = office.run("harness-tools", tmp_path / "run", strategy=HARNESS_PLAYBOOK.write(moves))
    store = history_of(run.folder).store
    split = store.need(GainSplit, TRIAL)

    def played(kind, key):
        return [each.episode for each in load_responses(store.files, store.need(kind, key))]

    for episodes in (played(ev.Evaluated, f"{TRIAL}/s0"), played(CrossEvaluated, f"base/under/{TRIAL}")):
        assert not any("before that" in each.transcript for each in episodes)
        assert "harness" in {each.ending for each in episodes}
    assert any("before that" in each.transcript for each in played(CrossEvaluated, f"{TRIAL}/s0/under/baseline"))
    assert split.alone.value + split.training.value == pytest.approx(run.summary.trials[0].delta_baseline.value)
    assert (run.summary.trials[0].realization, run.audit()) == ("verified", [])
    shown, usual = " ".join(ade_command("show", run.folder, TRIAL)[1].split()), run.summary.baseline.average
    assert f"the harness alone gives the untrained model {split.alone}" in shown
    assert f"where the baseline's adds {usual - run.summary.base.average:+.1f}" in shown
    run.export(tmp_path / "out", TRIAL)
    card = (tmp_path / "out" / "README.md").read_text()
    assert ("scored under the harness" in card, "do not guess" in card, '"rumour"' in card) == (True, True, False)
    page = (run.folder / "report.html").read_text()
    assert ("tokens read, with no loss" in page, "on the same problems" in page) == (True, True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def shape(call): ...", "defines none of"),
        ("def format_result(call): return 1", "Return the text"),
        ("def format_result(call): return call['arguments']['person']", "KeyError"),
        ("def choose_tools(tools): return [{'name': 'oracle', 'description': ''}]", "some of its tools"),
        ("def choose_tools(tools): return []", "Keep at least one"),
        ("seen = []\ndef should_stop(calls): seen.append(1); return len(seen) > 9", "keep no state"),
        ("def system_prompt(default): return 'x' * 5000", "4,000 at most"),
    ],
    ids=range(7),
)
def test_a_harness_that_breaks_its_contract_is_refused(office, source, cause):
    with pytest.raises(StrategyError, match=cause):
        check_strategy(find_task("harness-tools"), office.config("harness-tools", ["data"]), source)


@pytest.mark.parametrize("task", ["curriculum", "algorithm"])
def test_the_other_grpo_contracts_work_on_episodes(office, tmp_path, task):
    run = office.run(task, tmp_path / "run", scoring=playing(OFFICE), grpo={"learning_rate": 2e-4}, **ON_THE_TINY_MODEL)

    assert (run.summary.trials[0].realization, run.summary.base.average > 0, run.audit()) == ("verified", True, [])


def test_harnesses_are_compared_and_a_run_on_episodes_is_forked(office, tmp_path, ade_command):
    (config := tmp_path / "small.yaml").write_text(json.dumps(office.settings))
    (mine := tmp_path / "mine.py").write_text(HARNESS_PLAYBOOK.write([MoveChoice(move="first_clause", value=1)]))
    arms = {"usual": {}, "mine": mine}
    settings = {key: office.settings[key] for key in ("data", "grpo", "compute")} | {"confirm": {"seeds": 2}}
    with in_process():
        compared = ade.compare(arms, tmp_path / "compared", task="harness-tools", **settings)
        code, _, error = ade_command(
            "try", "--task", "harness-tools", "--config", config, mine, "--out", tmp_path / "a"
        )
        assert code == 0, error
        parent = office.run("harness-tools", tmp_path / "parent")
        assert ade_command("fork", parent.folder, "--before", "L1-P1", "--out", tmp_path / "fork")[0] == 0

    assert (compared.summary.arms[1].delta.value > 10, compared.audit()) == (True, [])
    assert history_of(tmp_path / "fork").score(TRIAL) == history_of(parent.folder).score(TRIAL)


def test_sft_learns_from_recorded_episodes_and_is_scored_in_the_environment(office, tmp_path):
    def recorded(problem):
        world, person = Office(), problem.columns["start"]
        messages = [{"role": "user", "content": world.reset(**problem.columns)}]
        for name in (*problem.columns["steps"], "submit"):
            made = {"type": "function", "function": {"name": name, "arguments": json.dumps({"person": person})}}
            result = getattr(world, name)(person)
            messages.append({"role": "assistant", "content": None, "tool_calls": [made]})
            messages.append({"role": "tool", "name": name, "content": result})
            person = result.partition(",")[0]
        return json.dumps({"messages": [*messages, {"role": "assistant", "content": "Done."}]}) + "\n"

    (pool := tmp_path / "episodes.jsonl").write_text("".join(map(recorded, offices.problem_sets().train[:96])))
    settings = {"data": {"train": str(pool)}, "selection": {"size": 48}, "sft": {"learning_rate": 1e-3, "epochs": 3}}
    run = office.run("selection", tmp_path / "run", ["grpo"], scoring=playing(OFFICE), **settings, **ON_THE_TINY_MODEL)

    assert run.summary.baseline.average > run.summary.base.average + 20
    assert (run.summary.trials[0].realization, run.audit()) == ("verified", [])
    with pytest.raises(InputError, match=r"line 1 calls a tool\. Give the --environment"):
        office.run("selection-math", tmp_path / "none", ["grpo", "data"], data={"train": str(pool)})


def test_an_environment_that_gives_two_results_for_one_seed_is_named_in_pre_flight(office, tmp_path):
    source = OFFICE.replace('self._holders("rumour", person)[0]', "random.SystemRandom().choice(PEOPLE)")

    with pytest.raises(Refused, match=r"mine\.py gives two results for one seed. In problem .*`rumour` gave"):
        office.run("reward-tools", tmp_path / "run", scoring=playing(source))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("random.randrange(1000)", "random.SystemRandom().randrange(1000)", "two results for one seed"),
        ("import random", "import random +", r"mine\.py, line 3: SyntaxError"),
        ("import random", "import random, no_such_library", "Install it beside ADE"),
        ("import random", "import random, datasets", "does not work in the sandbox. Move what only a trainer"),
        ("def reset", "def begin", "one class with a `reset` method"),
        ("code: int", "code", "type hints and a docstring"),
        ("def get_reward", "def _get_reward", "has no `get_reward`"),
        ("float(self.is_open)", "1.0", "in which nothing is done"),
        ("float(self.is_open)", "-1", r"rewards=\[-1, 1\]"),
        ("float(self.is_open)", "float('nan')", "gave the reward nan"),
        ("low = random.randrange(1000)", "low = 1 / 0", r"problem seed-0\. mine\.py, line 8: ZeroDivisionError"),
    ],
    ids=range(11),
)
def test_an_environment_that_cannot_be_trusted_is_refused_before_any_training(office, old, new, cause):
    config = office.config("reward", ["data"], scoring=playing(SAFE.replace(old, new), problems=40))

    with pytest.raises(InputError, match=cause):
        run_data(find_task("reward"), config, [])


@pytest.mark.parametrize("hidden", [False, True])
def test_problems_are_drawn_from_seeds_and_no_held_out_one_is_trained_on(office, hidden):
    source, notes = SAFE.replace("randrange(1000)", "randrange(1)" if hidden else "randrange(60)"), []
    data = run_data(
        find_task("reward"), office.config("reward", ["data"], scoring=playing(source, problems=200)), notes
    )
    identities = [each.identity for each in (*data.training.problems, *data.in_loop, *data.held_out["held-out"])]

    assert (len(set(identities)) == len(identities), len(identities) > 60) == (True, hidden)
    assert [each.name for each in data.config.prompt.tools] == ["is_above", "open_safe"]
    assert ("hide an old world" in " ".join(notes), len(SAFE.splitlines()) <= 40) == (hidden, True)


def test_a_baseline_that_loses_many_episodes_pauses_the_run(office, tmp_path):
    source = OFFICE.replace('self._holders("rumour", person)[0]', "open('/etc/hostname').read()")

    with pytest.raises(Paused, match=r"episodes were lost\. mine\.py, line \d+: PermissionError"):
        office.run("reward-tools", tmp_path / "run", scoring=playing(source))


def test_reset_gets_whole_rows_and_a_rows_number_does_not_make_it_a_new_problem(office, tmp_path):
    asked = [{"role": "system", "content": "Use the tools."}, {"role": "user", "content": "Guess."}]
    rows = ({"index": at, "prompt": asked, "world": {"secret": at % 30}, "answer": str(at % 30)} for at in range(120))
    (train := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    source = SAFE.replace("**_: object", "world: dict").replace("random.randrange(1000)", "0 * world['secret']")
    for own, grader in ((source, {}), (source.replace("get_reward", "_unused"), {"grader": {"kind": "exact"}})):
        config = office.config("reward", ["data"], scoring=playing(own) | grader, data={"train": str(train)})
        data = run_data(find_task("reward"), config, [])
        trained, held_out = (
            {each.columns["world"]["secret"] for each in side}
            for side in (data.training.problems, data.held_out["held-out"])
        )

        assert (len(held_out), trained & held_out, data.config.prompt.system) == (3, set(), "Use the tools.")


def sets_of(office, tmp_path, source, **rows):
    for name, each in rows.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in each))
    files = {name: str(tmp_path / f"{name}.jsonl") for name in rows}
    files |= {"test": [files["test"]]} if "test" in files else {}
    data = run_data(find_task("reward"), office.config("reward", ["data"], scoring=playing(source), data=files), [])
    return len(data.training.problems), len(data.in_loop), len(data.held_out["test" if "test" in rows else "held-out"])


@pytest.mark.parametrize("prompts", [1, 30])
@pytest.mark.parametrize(
    ("takes", "reads"), [("task_id: int", "task_id"), ("**row: int", "row['task_id']")], ids=["named", "by key"]
)
def test_rows_that_read_alike_are_told_apart_by_the_columns_that_reset_reads(office, tmp_path, prompts, takes, reads):
    source = SAFE.replace("**_: object", takes).replace("random.randrange(1000)", f"0 * {reads}")
    rows = [{"Task ID": at, "prompt": f"Safe {at % prompts}.", "kind": f"kind {at % 25}"} for at in range(200)]

    assert sets_of(office, tmp_path, source, train=rows) == (160, 20, 20)
    # Two rows of each scored set repeat training, and those alone are left out of it.
    own = {"train": rows[:184], "val": rows[182:190], "test": rows[190:] + rows[:2]}
    assert sets_of(office, tmp_path, source, **own) == (180, 8, 12)


def test_rows_that_differ_in_their_system_turn_are_refused_wherever_they_stand(office, tmp_path):
    def rows(policy, count):
        return [{"Prompt": [{"role": "system", "content": policy}, {"role": "user", "content": "Go."}]}] * count

    with pytest.raises(InputError, match=r"train\.jsonl, line 2101 has another system turn .* set prompt\.system"):
        sets_of(office, tmp_path, SAFE, train=rows("Airline", 2100) + rows("Retail", 1))
    with pytest.raises(InputError, match=r"val\.jsonl, line 1 has another system turn"):
        sets_of(office, tmp_path, SAFE, train=rows("Airline", 40), val=rows("Retail", 4))


def test_nothing_is_reused_of_an_environment_whose_libraries_may_have_changed(office, tmp_path):
    def reused(source, out):
        run = office.run("reward-tools", tmp_path / out, scoring=playing(source))
        return {each.reused for each in history_of(run.folder).store.all(ev.Evaluated)}

    assert [True in reused(OFFICE + "\nimport tenacity\n", out) for out in "ab"] == [False, False]
    assert [True in reused(OFFICE, out) for out in "cd"] == [False, True]


def test_held_out_episodes_that_are_lost_cast_doubt_on_the_verdict(office, tmp_path):
    rows = [each.columns for each in offices.problem_sets().held_out["standard"][:42]]
    (test := tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    dying = f"self.submitted = person if self.office != {rows[0]['office']} else open('facts.json')"
    source = OFFICE.replace("self.submitted = person", dying)
    strategy = HARNESS_PLAYBOOK.write([MoveChoice(move="first_clause", value=1)])
    settings = {"scoring": playing(source), "data": {"test": [str(test)]}, "confirm": {"enabled": True}}
    run = office.run("harness-tools", tmp_path / "run", strategy=strategy, **settings)

    assert {name: row.light for name, row in run.summary.confirmation.lost.items()} == {TRIAL: "red", "baseline": "red"}
    assert "of 168 held-out episodes were lost, and not scored. mine.py, line" in run.summary.verdict
    found = belief.checks(history_of(run.folder), run.summary)
    assert [each.light for each in found if "held-out episodes" in each.text] == ["red", "red"]
    assert run.audit() == []


def test_a_file_that_is_named_later_replaces_an_earlier_source(office, tmp_path):
    (file := tmp_path / "other.py").write_text(SAFE)
    layers = [
        Layer("a file", {"scoring": playing(OFFICE)}),
        Layer.of_key("a flag", "scoring.environment.name", str(file)),
    ]

    assert configure(find_task("reward"), layers).scoring.environment.source == SAFE


def test_the_guide_shows_the_example_as_it_is():
    assert SAFE.split("\n", 2)[2] in (Path(__file__).parents[2] / "docs" / "guides" / "episodes.md").read_text()
