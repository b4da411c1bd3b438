"""Bad input exits 2 with the cause and the cure, before any training, and leaves the disk as it was."""

from pathlib import Path

import pytest

from ade.errors import InputError
from ade.records.jobs import MeasureJob
from tests.support.runs import in_process

FILES = {
    "malformed.jsonl": '{"problem": "1 + 1?", "answer": "2"}\n{"problem": "2 + 2?", \n',
    "typo.toml": "[grpo]\nstepz = 3\n",
    "broken.toml": "plans = \n",
    "list.yaml": "- plans\n",
    "idle.py": "VALUE = 1\n",
    "occupied/notes.txt": "Mine.",
}


def disk(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refused(ade_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)

    def call(*words):
        before = disk(tmp_path)
        with in_process() as jobs:
            code, out, error = ade_command(*words)
        assert (code, out) == (2, ""), error
        assert all(isinstance(job, MeasureJob) for job in jobs)
        assert disk(tmp_path) == before
        return error

    return call


@pytest.mark.parametrize(
    ("flags", "cause", "cure"),
    [
        ("--task reward-mth", "'reward-mth'", "'reward-math'"),
        ("--profile tinny", "'tinny'", "'tiny'"),
        ("--set grpo.step=3", "'grpo.step'", "'grpo.steps'"),
        ("--set learning_rate=1", "'learning_rate'", "'grpo.learning_rate'"),
        ("--set grpo.steps", "--set grpo.steps", "KEY=VALUE"),
        ("--set grpo.steps=many", "grpo.steps", "integer"),
        ("--set grpo.learning_rate=NaN", "grpo.learning_rate", "finite"),
        ("--set prompt.template=Solve", "prompt.template", "{problem}"),
        ("--goal Win", "`goal` is for open research", "--task posttrain"),
        ("--set research.workers=2", "it is for open research", "--task posttrain"),
        ("--set compute.engine.vllm.url=http://me:key@127.0.0.1/v1", "no user name", "environment variable"),
        ("--plans 0", "--plans", "greater than 0"),
        ("--config typo.toml", "typo.toml", "'grpo.steps'"),
        ("--config broken.toml", "broken.toml", "line 1"),
        ("--config list.yaml", "list.yaml", "keys and values"),
        ("--config absent.toml", "absent.toml", "Check the path"),
        ("--train absent.jsonl", "absent.jsonl", "path"),
        ("--train malformed.jsonl", "malformed.jsonl", "line 2"),
        ("--model occupied --profile tiny", "occupied", "Give a folder"),
        ("--set max_tokens=5000", "no room", "Lower max_tokens"),
        ("--set grpo.prompts_per_step=65", "64 of 64", "Give more problems"),
        ("--baseline absent.py", "absent.py", "Check the path"),
        ("--baseline idle.py", "baseline strategy", "def assign_group_credit"),
        ("--memory-from occupied", "occupied holds no Run", "Give the folder"),
        ("--out occupied", "not empty", "new or empty folder"),
        ("--out idle.py", "idle.py", "another --out"),
    ],
)
def test_a_run_with_bad_input_is_refused(quick, refused, flags, cause, cure):
    words = [*quick.flags, "--out", "run", *flags.split()]
    given = dict(zip(words[::2], words[1::2], strict=True))
    error = refused("run", *(word for pair in given.items() for word in pair))
    assert cause in error
    assert cure in error


def test_worked_examples_that_fill_the_context_are_named_as_the_cause(quick, refused):
    error = refused("run", "--task", "reward-math", "--profile", "small", "--model", "tiny-math", "--out", "run")
    assert "--set 'prompt.examples=[]'" in error
    assert "--profile small" not in error


def test_open_research_refuses_a_setting_of_the_loop(refused):
    assert "`plans` would do nothing here" in refused("run", "--task", "posttrain", "--plans", 2, "--out", "run")


def test_a_folder_that_holds_a_run_is_not_overwritten(quick, sound_run, refused, tmp_path):
    quick.copy(sound_run).rename(tmp_path / "run")
    assert "ade resume run" in refused("run", *quick.flags, "--out", "run")


@pytest.mark.parametrize("command", ["status", "show", "resume", "audit", "confirm", "export"])
@pytest.mark.parametrize("folder", ["absent", "occupied"])
def test_a_folder_that_holds_no_run_is_named(refused, command, folder):
    assert f"{folder} holds no Run" in refused(command, folder, *["model"] * (command == "export"))


def test_what_a_run_does_not_have_is_named_with_what_it_has(sound_run, refused):
    folder = sound_run.folder
    assert "Did you mean 'L1-P" in refused("show", folder, "L1-P3-T1")
    assert "responses (48)" in refused("show", folder, "L1-P1-T1/responses/48")
    assert "Did you mean 'baseline'" in refused("export", folder, "model", "--trial", "basline")
    assert "not an empty folder" in refused("export", folder, "occupied")
    assert "needs --merge-top" in refused("export", folder, "model", "--merge-method", "ties")
    assert "2 or more seeds" in refused("confirm", folder, "--seeds", 1)


def test_the_beginning_of_a_flag_is_not_taken_for_it(ade_command, capsys):
    with pytest.raises(SystemExit, match="2"):
        ade_command("confirm", "run", "--seed", 3)
    assert "unrecognized arguments: --seed" in capsys.readouterr().err


def test_debug_shows_the_traceback(ade_command):
    with pytest.raises(InputError):
        ade_command("run", "--task", "none", "--debug")
