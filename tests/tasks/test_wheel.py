import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.integration
def test_a_task_in_its_own_package_runs_against_the_installed_wheel(tmp_path, short_run):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def command(*words):
        done = subprocess.run(
            words,
            cwd=tmp_path,
            env=environment | {"ADE_CACHE": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(project):
        wheels = tmp_path / f"{project}-wheel"
        command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, tmp_path / project)
        command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *wheels.glob("*.whl"))

    # From a copy, because a build leaves folders beside its source.
    shutil.copytree(CHECKOUT / "ade", tmp_path / "source" / "ade", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, tmp_path / "source")
    venv.create(tmp_path / "env", symlinks=True)
    python, ade = tmp_path / "env" / "bin" / "python", tmp_path / "env" / "bin" / "ade"
    install("source")
    # This lends the dependencies, but not the editable install of the checkout, whose own .pth file is not read.
    (packages,) = (tmp_path / "env").glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")
    assert command(python, "-c", "import ade; print(ade.__file__)").startswith(str(packages))

    command(ade, "task", "new", "my-sums")
    command(python, "-m", "pytest", "my-sums")
    install("my-sums")
    shutil.rmtree(tmp_path / "my-sums")
    (tmp_path / "short.yaml").write_text(json.dumps(short_run))
    summary = json.loads(command(ade, "run", "--task", "my-sums", "--config", "short.yaml", "--json"))
    assert (summary["task"], summary["state"]) == ("my-sums", "finished")
    assert [(trial["status"], trial["realization"]) for trial in summary["trials"]] == [("scored", "verified")]
