import json
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import ade
from ade.cli.main import main
from ade.errors import InputError
from ade.orchestrator.configuration import configure
from ade.tasks.registry import BUILT_IN, task_of

EXAMPLES = Path(__file__).parents[2] / "examples"
SOUND = """import ade

TASK = ade.Task(
    name="mine",
    description="Mine.",
    contract=ade.RewardContract(),
    profiles=ade.find_task('reward-math').profiles,
)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a package out as an installer does."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def lay_out(module, source, entry):
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(source)
        info = tmp_path / f"{module}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[ade.tasks]\n{entry}\n")

    yield lay_out
    for module in modules:
        sys.modules.pop(module, None)


def test_every_public_name_loads_and_the_built_in_tasks_are_made_of_them():
    public = [getattr(ade, name) for name in ade.__all__]
    for task in map(ade.find_task, BUILT_IN.keys() - {"script"}):  # That one is a way to train, and no task to copy.
        assert all(type(part) in public for part in (task, task.contract, task.playbook) if part is not None)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"Mine.",', '"Mine.,', r"task\.py, line 5 .*unterminated string.*Mend that line"),
        ("ade.RewardContract", "ade.Reward", r"task\.py, line 6 \(`contract=ade.Reward\(\),`\): AttributeError"),
        ("import ade", "import ade\nimport absent", r"line 2 .*No module named 'absent'\. Install that package"),
        ("import ade", "raise SystemExit(0)", r"line 1 .*__main__"),
        ("import ade", "import ade\nade.read_problems('absent.csv')", r"line 2 .*absent\.csv"),
        ('    description="Mine.",\n', "", r"line 3 .*description"),
        ("TASK", "task", "does not set `TASK`"),
        ("ade.Task", "dict", "is a dict"),
        ("Contract()", "Contract", "Write it with brackets"),
        ('"mine"', '"../mine"', "cannot be its `name`"),
        ('"mine"', '"reward-math"', "Give it its own name"),
        ("ade.find_task('reward-math').profiles", "{}", "holds no profile"),
        ("ade.find_task('reward-math').profiles", '{"tiny": ade.Profile({}, [])}', "without calling it"),
        ("ade.RewardContract", "ade.SelectionContract", "no `trajectories`"),
    ],
)
def test_a_broken_file_gives_its_line_and_a_cure(tmp_path, old, new, fault):
    file = tmp_path / "task.py"
    file.write_text(SOUND.replace(old, new))
    with pytest.raises(InputError, match=fault):
        ade.find_task(str(file))


def test_a_fault_in_a_tasks_function_gives_its_line_too(tmp_path, capsys):
    file = tmp_path / "task.py"
    file.write_text(
        SOUND.replace(
            "ade.find_task('reward-math').profiles", '{"tiny": ade.Profile({"model": "tiny-math"}, lambda: 1 / 0)}'
        )
    )
    assert main(["try", str(file), "--task", str(file), "--out", str(tmp_path / "run")]) == 1
    assert f"{file}, line 7 " in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_changed_or_missing_file_is_refused_before_it_runs(tmp_path):
    file = tmp_path / "task.py"
    file.write_text(SOUND, encoding="utf-8-sig")
    config = configure(ade.find_task(str(file)), [])
    assert task_of(config).name == "mine"
    file.write_text("1 / 0\n")
    with pytest.raises(InputError, match="has changed since this Run began"):
        task_of(config)
    file.unlink()
    with pytest.raises(InputError, match="put it back"):
        task_of(config)


def test_the_list_says_that_a_task_needs_a_model_only_where_it_does(install, capsys):
    install("good", SOUND, "mine = good:TASK")
    assert main(["task", "list"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [name.split()[0] for name, facts in pairwise(lines) if "needs a model agent" in facts] == ["mine"]


def test_installed_tasks_are_listed_and_a_broken_one_hides_no_other(install, capsys):
    install("good", SOUND, "mine = good:TASK")
    install("bad", "\n1 / 0\n", "bad = bad:TASK")
    install("misnamed", SOUND, "theirs = misnamed:TASK\nlost = misnamed:ABSENT")
    assert main(["task", "list", "--json"]) == 0
    listed = {task["name"]: task for task in json.loads(capsys.readouterr().out)["tasks"]}
    assert [listed[name]["fault"] for name in (*BUILT_IN, "mine")] == [None] * (len(BUILT_IN) + 1)
    assert "bad.py, line 2" in listed["bad"]["fault"]
    assert "Use one name" in listed["theirs"]["fault"]
    assert "ABSENT" in listed["lost"]["fault"]
    with pytest.raises(InputError, match="Did you mean 'mine'"):
        ade.find_task("mines")


def test_two_packages_cannot_share_a_name(install):
    install("one", SOUND, "mine = one:TASK")
    install("two", SOUND, "mine = two:TASK")
    with pytest.raises(InputError, match="both one:TASK and two:TASK"):
        ade.find_task("mine")


def test_a_task_without_a_playbook_says_that_it_needs_a_model_agent(tmp_path, capsys):
    (tmp_path / "task.py").write_text(SOUND)
    assert main(["run", "--task", str(tmp_path / "task.py"), "--out", str(tmp_path / "run")]) == 2
    assert "model agent" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["Mine", "a/b", "1st", "reward-math"])
def test_a_new_task_needs_a_free_and_plain_name(tmp_path, name):
    assert main(["task", "new", name, "--out", str(tmp_path)]) == 2
    assert not any(tmp_path.iterdir())


def test_a_new_task_overwrites_nothing(tmp_path):
    (tmp_path / "pyproject.toml").write_text("theirs")
    assert main(["task", "new", "mine", "--out", str(tmp_path)]) == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize(("example", "most_lines"), [("long_chains.py", 40), ("source_mix.py", 120)])
def test_an_example_is_short_and_uses_only_the_public_api(example, most_lines):
    text = (EXAMPLES / example).read_text()
    assert len(text.splitlines()) <= most_lines
    assert "from ade" not in text and "import ade." not in text


class Interrupting(ade.Watcher):
    def activity(self, subject, progress):
        raise KeyboardInterrupt


def test_a_run_of_a_new_contract_resumes_from_another_folder(tmp_path, monkeypatch, short_run, capsys):
    monkeypatch.setenv("ADE_CACHE", str(tmp_path / "cache"))
    file, source = tmp_path / "mix.py", (EXAMPLES / "source_mix.py").read_text()
    file.write_text(source)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ade.AdeError, match="Interrupted"):
        ade.run("mix.py", "run", watcher=Interrupting(), **short_run)
    monkeypatch.chdir(tmp_path / "run")
    file.write_text(source + "# Edited.\n")
    assert main(["resume", "."]) == 2
    assert "mix.py has changed" in capsys.readouterr().err
    file.write_text(source)
    assert main(["resume", ".", "--json"]) == 0
    (trial,) = json.loads(capsys.readouterr().out)["trials"]
    assert (trial["status"], trial["realization"]) == ("scored", "verified")
