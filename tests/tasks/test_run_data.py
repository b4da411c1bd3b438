import json

import pytest

from ade.errors import InputError
from ade.orchestrator.configuration import Layer, configure
from ade.tasks.presets import SELECTION_MATH
from ade.tasks.run_data import run_data


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def solved(number, answer=None):
    return {"question": f"What is {number} + 1?", "response": rf"It is \boxed{{{answer or number + 1}}}"}


def asked(numbers):
    return [{"problem": f"what is  {number} + 1?", "answer": number + 1} for number in numbers]


def load(notes, **data):
    return run_data(SELECTION_MATH, configure(SELECTION_MATH, [Layer("the test", {"data": data})]), notes)


@pytest.fixture
def scored_on(tmp_path):
    val, test = written(tmp_path / "val.jsonl", asked([90, 91])), written(tmp_path / "test.jsonl", asked([92, 93]))
    return {"val": val, "test": [test]}


def test_a_trajectory_that_repeats_an_evaluation_problem_is_refused_or_dropped(tmp_path, scored_on):
    train, notes = written(tmp_path / "train.jsonl", [solved(1), solved(2), solved(93)]), []
    with pytest.raises(InputError, match=r"train.jsonl, line 3 repeats .*test.jsonl, line 2 .*drop_overlap"):
        load([], train=train, drop_overlap=False, **scored_on)
    assert len(load(notes, train=train, **scored_on).training.trajectories) == 2
    assert "Dropped 1 trajectories that repeat the test set." in notes


def test_a_repeat_in_a_later_turn_is_found_too(tmp_path, scored_on):
    texts = ("Hello", "Hello", "What is 90 + 1?", "91")
    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, texts, strict=True)]
    with pytest.raises(InputError, match=r"repeats .*val.jsonl"):
        load([], train=written(tmp_path / "train.jsonl", [{"messages": messages}]), drop_overlap=False, **scored_on)


def test_a_split_takes_undisputed_problems_with_all_their_trajectories(tmp_path):
    rows = [solved(number) for number in range(60)] + [solved(number) for number in range(30)]
    rows += [solved(number, answer="999") for number in range(30, 60)]
    data = load([], train=written(tmp_path / "train.jsonl", rows))
    scored = [*data.in_loop, *data.held_out["held-out"]]
    numbers = [int(problem.text.split()[2]) for problem in scored]
    assert len(scored) == 6
    assert max(numbers) < 30
    assert [problem.answer for problem in scored] == [str(number + 1) for number in numbers]
    assert len(data.training.trajectories) == len(rows) - 2 * len(scored)
    assert {problem.text for problem in scored}.isdisjoint(each.prompt for each in data.training.trajectories)


def test_a_pool_without_answers_is_scored_on_the_profiles_problems_and_says_so(tmp_path):
    rows, notes = [{"question": f"Say {number}.", "response": "No."} for number in range(50)], []
    data = load(notes, train=written(tmp_path / "train.jsonl", rows))
    assert data.in_loop == SELECTION_MATH.profiles["tiny"].problems().in_loop
    assert len(data.training.trajectories) == 50
    assert any("the profile's problems score this Run" in note for note in notes)


def test_a_pool_with_unknown_columns_is_told_the_setting_that_maps_them(tmp_path, scored_on):
    pool = written(tmp_path / "pool.jsonl", [{"Frage": "1 + 1?", "Antwort": "2"}])
    with pytest.raises(InputError, match=r"'Frage', 'Antwort'\. Name the right one with --column text=NAME"):
        load([], train=pool, **scored_on)
    mapped = {"prompt": "Frage", "response": "Antwort"}
    assert load([], train=pool, trajectory_columns=mapped, **scored_on).training.trajectories[0].response == "2"
