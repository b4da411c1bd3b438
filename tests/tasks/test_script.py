"""The `script` task, with a real script in the real sandbox."""

import json
import socket
import subprocess

import pandas as pd
import pytest

from ade.errors import InputError, Paused, StrategyError
from ade.memory.files import digest_of_folder
from ade.memory.ownership import LOCK_FILE
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import Run, start
from ade.records import events as ev
from ade.records.deliveries import MoveChoice
from ade.records.script import ScriptSettings, patch_of
from ade.tasks.registry import find_task
from tests.support.runs import history_of, in_process, problem_sets, write_problems
from tests.support.scripts import command, script

pytestmark = pytest.mark.integration
TASK, TRIAL = find_task("script"), "L1-P1-T1"


@pytest.fixture
def project(tmp_path):
    """The user's folder, in which the evaluation sets lie too."""
    folder, sets = tmp_path / "my project", problem_sets()
    folder.mkdir()
    (folder / "train.py").write_text(script(0.02))
    (folder / "notes.txt").write_text("Not to be edited.")
    write_problems(folder / "val.jsonl", sets.in_loop[:100])
    write_problems(folder / "test.jsonl", sets.held_out["standard"][:100])
    return folder


def run_on(project, around=None, **more):
    settings = {
        "model": "tiny-math",
        "max_tokens": 48,
        "plans": 1,
        "data": {"val": str(project / "val.jsonl"), "test": [str(project / "test.jsonl")]},
        "script": {"folder": str(project), "command": command("train.py"), "editable": ["train.py"], "time_s": 5},
        "scoring": {"grader": {"kind": "math"}},
        "evaluation": {"in_loop_samples": 1, "held_out_samples": 1},
        "baseline": {"seeds": 1},
        "search": {"replications": 0},
        "confirm": {"enabled": False, "seeds": 3},
    }
    with in_process(around):
        return start(
            TASK, configure(TASK, [Layer("usual", settings), Layer("the test", more)]), project.with_name("run")
        )


def editing(text, name="train.py"):
    return f"def edit(files):\n    return {{{name!r}: {text!r}}}\n"


def test_the_built_in_researcher_improves_the_script_and_its_patch_applies(project, tmp_path, ade_command):
    before = digest_of_folder(project)
    run = run_on(
        project, plans=2, script={"tune": ["NOISE"]}, baseline={"seeds": 2}, confirm={"enabled": True, "seeds": 4}
    )

    assert (run.summary.confirmation.delta.value > 0, run.audit(), digest_of_folder(project)) == (True, [], before)
    patch = run.folder / "trials" / run.summary.best / "change.patch"
    assert str(patch) in ade_command("status", run.folder)[1]
    run.export(tmp_path / "out")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    subprocess.run(["git", "apply", tmp_path / "out" / "change.patch"], cwd=project, check=True)
    assert (project / "train.py").read_text() in [script(0.02 / factor) for factor in (2, 4, 8)]


def test_a_script_finds_no_evaluation_problem_no_key_and_no_network_and_its_own_score_counts_for_nothing(
    project, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    (copy := project.with_name("a copy.jsonl")).write_bytes((project / "test.jsonl").read_bytes())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        paths = ["test.jsonl", "val.jsonl", project / "test.jsonl", copy, project.with_name("run") / "run.db"]
        tries = [f"open({str(path)!r})" for path in paths] + [
            "open(model + '/../arithmetic.py')",
            f"open({str(project / 'train.py')!r}, 'a')",
            f"__import__('socket').create_connection({listener.getsockname()!r})",
            "__import__('os').environ['OPENAI_API_KEY']",
            "open('notes.txt')",
        ]
        probing = (
            f"for each in {tries!r}:\n    try: eval(each); print('GOT', each)\n    except Exception: print('REFUSED')"
        )
        run = run_on(project, strategy=editing(script(0.02, last=f"{probing}\nprint('accuracy: 100')")))
    history = history_of(run.folder)
    printed = history.store.files.get(history.store.need(ev.Trained, f"{TRIAL}/s0").rollouts).decode().splitlines()

    assert printed == ["REFUSED"] * 9 + ["GOT open('notes.txt')", "accuracy: 100"]
    assert (run.summary.trials[0].average, run.summary.best) == (run.summary.baseline.average, None)


@pytest.mark.parametrize(
    ("edited", "cause"),
    [
        (script(0, last="print('saved'); __import__('time').sleep(600)"), "ended after the 5 s"),
        (script(0, last="__import__('os').symlink('/etc/hostname', out + '/notes.txt')"), "left a link"),
        (script(0, last="open(out + '/chat_template.jinja', 'a').write(' ')"), "another tokenizer or chat template"),
        (script(0.001, first="seed = 7"), "ignores `{seed}`"),
        (script(0, first="NOISE = float('nan')"), "its training diverged"),
    ],
    ids=["overruns", "links", "programs its template", "keeps a lucky seed", "diverges"],
)
def test_a_better_model_that_breaks_the_rules_does_not_win(project, edited, cause):
    run = run_on(project, strategy=editing(edited), baseline={"seeds": 2}, search={"replications": 1})

    assert run.summary.best is None
    assert cause in json.dumps(history_of(run.folder).outcome(TRIAL).model_dump())


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (editing("x", "notes.txt"), "changes 'notes.txt', and may edit only train.py"),
        (editing("x", "../train.py"), "may edit only train.py"),
        (editing("def ("), "line 1, is not Python"),
        (editing(script(0.02)), "changed nothing"),
    ],
    ids=range(4),
)
def test_an_edit_that_is_not_allowed_is_refused_with_its_reason(project, strategy, cause):
    with pytest.raises(StrategyError, match=cause):
        run_on(project, strategy=strategy)


@pytest.mark.parametrize("name", ["all.parquet", "all.jsonl.gz", "all.csv.zip", "all.xlsx"])
def test_a_packed_evaluation_problem_is_found_too(project, name):
    frame = pd.DataFrame({"prompt": [each.text for each in problem_sets().held_out["standard"][:50]], "answer": 1})
    write = {"parquet": frame.to_parquet, "gz": frame.to_json, "zip": frame.to_csv, "xlsx": frame.to_excel}
    write[name.rpartition(".")[2]](project / name)

    with pytest.raises(InputError, match=f"{name} holds an evaluation problem"):
        run_on(project, strategy=editing(script(0.01)))


def test_a_run_inside_the_folder_and_a_log_are_no_part_of_it(project):
    (project / "runs" / "first").mkdir(parents=True)
    (project / "runs" / "first" / LOCK_FILE).touch()
    (project / "run.log").touch()

    assert set(history_of(run_on(project, strategy=editing(script(0.01))).folder).config.script.digests) == {
        "notes.txt"
    }


def test_a_folder_that_holds_an_evaluation_problem_is_refused(project):
    (project / "data.jsonl").write_text(
        json.dumps({"prompt": problem_sets().held_out["standard"][3].text.replace(". ", ".\n")})
    )

    with pytest.raises(InputError, match=r"data\.jsonl holds an evaluation problem"):
        run_on(project, script={"tune": ["NOISE"]})


def test_a_run_pauses_if_the_folder_changes_under_it(project):
    def around(job, run):
        (project / "notes.txt").write_text("Changed.")
        return run(job)

    with pytest.raises(Paused, match=r"notes\.txt has changed"):
        run_on(project, around, script={"tune": ["NOISE"]})
    (project / "notes.txt").write_text("Not to be edited.")
    with in_process():
        (run := Run(project.with_name("run"))).resume()

    assert run.summary.trials[0].status == "scored"


@pytest.mark.parametrize(
    ("line", "doubled"),
    [
        ("lr = 1e-4  # lr = 5", "lr = 0.0002  # lr = 5"),
        ("lr: float = .5", "lr: float = 1.0"),
        ("Config(min_lr=1, lr=1_000)", "Config(min_lr=1, lr=2000)"),
        ('{"lr": 3}', '{"lr": 6}'),
        ("lr: 5.0e-6\r\n", "lr: 1.0e-05\r\n"),
        ("train --lr 0.1 --min-lr 0.1", "train --lr 0.2 --min-lr 0.1"),
        ('add_argument("--lr", type=float,\n    default=2e-3)', 'add_argument("--lr", type=float,\n    default=0.004)'),
    ],
)
def test_a_setting_is_found_as_people_write_it(line, doubled):
    config = configure(TASK, []).model_copy(update={"script": ScriptSettings(tune=("lr",))})
    exec(TASK.playbook.fitting(config).write([MoveChoice(move="raise_lr", value=2)]), names := {})

    assert names["edit"]({"file": line}) == {"file": doubled}


@pytest.mark.parametrize(
    ("old", "new"), [("a\r\nb\r\n", "a\r\nc\r\n"), ("a\nb", "a\nc"), ("a\fb\n", "\ufeffé\fb"), ("", "x\n")]
)
def test_git_applies_a_patch_however_the_file_was_saved(tmp_path, old, new):
    (file := tmp_path / "my file.py").write_bytes(old.encode())

    subprocess.run(
        ["git", "apply"], input=patch_of({file.name: old}, {file.name: new}).encode(), cwd=tmp_path, check=True
    )

    assert file.read_bytes() == new.encode()
