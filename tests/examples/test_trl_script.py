"""The plain TRL script of `examples/`, in the sandbox."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "trl_script"


@pytest.mark.integration
def test_the_real_trl_trains_in_the_sandbox_and_an_edit_changes_its_model(trl_environment, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project")
    command = f"{sys.executable} train.py --model {{model}} --data {{train}} --seed {{seed}} --out {{out}}"
    words = [
        "run",
        "--task",
        "script",
        "--profile",
        "tiny",
        "--folder",
        folder,
        "--command",
        command,
        "--edit",
        "train.py",
    ]
    words += ["--tune", "LEARNING_RATE", "--train-time", "5m", "--plans", "1", "--no-confirm", "--json"]
    words += ["--set", "baseline.seeds=1", "--set", "search.replications=0"]

    done = subprocess.run(
        [sys.executable, "-m", "ade", *words], cwd=tmp_path, env=trl_environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert summary["baseline"]["average"] > summary["base"]["average"]
    assert summary["trials"][0]["realization"] == "verified"
    assert "import ade" not in (folder / "train.py").read_text()
