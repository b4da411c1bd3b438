"""The tutorial's commands and its Python, as they stand, on a small file and the tiny model."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.own_data import messages, write_csv
from tests.support.runs import in_process

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()
SMALLER = {"HuggingFaceTB/SmolLM2-135M-Instruct": "tiny-code", "--plans 3": "--plans 1 --set confirm.seeds=2"}


@pytest.mark.integration
def test_the_tutorial_leads_from_a_csv_to_a_verdict_and_a_model_that_answers(ade_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"text": row["message"], "category": row["team"]} for row in messages(300)]
    write_csv(tmp_path / "train.csv", rows[:260])
    write_csv(tmp_path / "test.csv", rows[260:])
    commands = re.findall(r"^\$ ade (.*)", PAGE.replace("\\\n", ""), re.MULTILINE)
    assert {line.split()[0] for line in commands} >= {"data", "run", "export"}
    for line in commands:
        for written, smaller in SMALLER.items():
            line = line.replace(written, smaller)
        with in_process():
            code, printed, error = ade_command(*shlex.split(line))
        assert code == 0, error
        assert "the untrained model held out" in " ".join(printed.split()) or not line.startswith("run")
    scope = {}
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0], scope)
    assert isinstance(scope["reply"], str)
