"""The built wheel, outside the checkout, for a user who is not root and cannot write to it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from ade.tasks.registry import BUILT_IN
from tests.support.runs import problem_sets, write_problems

pytestmark = pytest.mark.integration

CHECKOUT = Path(__file__).parents[1]
NOT_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
SHORT = {
    "grpo": {"steps": 2},
    "sft": {"epochs": 1},
    "evaluation": {"in_loop_samples": 1},
    "compute": {"workers": 1},
    "confirm": {"enabled": False},
}
ONE_WORKER = SHORT | {"research": {"workers": 1, "samples": 1024, "default_recipe": False}}


def one_trial(task):
    idle = "grpo" if task.startswith("selection") else "sft"
    one_seed = {"plans": 1, "baseline": {"seeds": 1}, "search": {"replications": 0}}
    return {key: value for key, value in SHORT.items() if key != idle} | one_seed


class Installation:
    def __init__(self, folder):
        venv.create(folder / "env", symlinks=True)
        self.python, self.ade = folder / "env" / "bin" / "python", folder / "env" / "bin" / "ade"
        (self.packages,) = (folder / "env").glob("lib/python*/site-packages")
        self.home = folder / "home"
        self.home.mkdir()

    def add(self, project):
        pip = [sys.executable, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", project / "dist", project], check=True)
        wheels = (project / "dist").glob("*.whl")
        subprocess.run(
            [*pip, "--python", self.python, "install", "--no-deps", *wheels], check=True, env=self._variables
        )

    def command(self, *words):
        done = subprocess.run([*NOT_ROOT, *words], cwd=self.home, env=self._variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, task, settings):
        (self.home / "short.yaml").write_text(json.dumps(settings))
        return json.loads(self.command(self.ade, "run", "--task", task, "--config", "short.yaml", "--json"))

    @property
    def _variables(self):
        return {"HOME": str(self.home), "PATH": os.environ["PATH"]}


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # From a copy, because a build leaves folders beside its source.
    shutil.copytree(CHECKOUT / "ade", folder / "source" / "ade", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder / "source")
    installed = Installation(folder)
    installed.add(folder / "source")
    # This lends the dependencies, but not the editable install of the checkout, whose own .pth file is not read.
    (installed.packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")
    subprocess.run(["chmod", "-R", "a-w", installed.packages / "ade"], check=True)
    assert installed.command(installed.python, "-c", "import ade; print(ade.__file__)").startswith(str(folder))
    yield installed
    subprocess.run(["chmod", "-R", "u+w", installed.packages / "ade"], check=True)


def test_the_wheel_holds_every_file_of_the_package(installation):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}

    assert files(installation.packages / "ade") == files(CHECKOUT / "ade")


@pytest.mark.parametrize("task", [name for name in BUILT_IN if "-" in name or name == "posttrain"])
def test_every_task_with_a_test_bed_runs(installation, task):
    summary = installation.run(task, ONE_WORKER if task == "posttrain" else one_trial(task))
    scored = summary["research"]["experiments"] if summary["research"] else summary["trials"]
    assert (summary["state"], scored[0]["status"]) == ("finished", "accepted" if summary["research"] else "scored")
    assert (installation.home / "runs" / f"{task}-1" / "report.html").exists()


def test_a_general_task_runs_by_grpo_on_a_users_file(installation):
    train = write_problems(installation.home / "train.jsonl", problem_sets().train[:120])
    own = {"model": "tiny-math", "data": {"train": train}, "prompt": {"template": "{problem}"}, "max_tokens": 48}
    summary = installation.run("curriculum", one_trial("curriculum") | own)
    assert (summary["profile"], summary["trials"][0]["status"]) == ("auto", "scored")


def test_a_task_in_its_own_package_runs(installation):
    installation.command(installation.ade, "task", "new", "my-sums")
    installation.command(installation.python, "-m", "pytest", "my-sums")
    installation.add(installation.home / "my-sums")
    shutil.rmtree(installation.home / "my-sums")
    summary = installation.run("my-sums", one_trial("my-sums"))
    assert (summary["task"], summary["state"]) == ("my-sums", "finished")
    assert [(trial["status"], trial["realization"]) for trial in summary["trials"]] == [("scored", "verified")]
