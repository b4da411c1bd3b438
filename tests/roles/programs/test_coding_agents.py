"""The real Claude Code and Codex. They call home, so they run only where there is nothing but loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from ade.errors import InputError
from ade.experiment.budget import Budget
from ade.orchestrator.agent_settings import check_agent_specs
from ade.orchestrator.runs import Run
from ade.roles.programs.claude_code import ClaudeCode
from ade.roles.programs.codex import Codex
from tests.roles.programs.play import KEY, USERS_MARK
from tests.servers.streaming import INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.runs import HELD_OUT_MARKER

CHECKOUT = Path(__file__).parents[3]
ONLY_LOOPBACK = ["unshare", "-Urn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SPECS = ["claude-code:claude-sonnet-4-5", "codex:gpt-5.4"]


@pytest.fixture
def isolated(tmp_path):
    programs = os.environ.get("ADE_TEST_CODING_AGENTS")
    if not programs or subprocess.run([*ONLY_LOOPBACK, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs ADE_TEST_CODING_AGENTS and `unshare -Urn`")
    path = [programs, Path(sys.executable).parent, Path(shutil.which("node")).parent, "/usr/sbin", "/usr/bin", "/bin"]
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    variables = {"HOME": str(tmp_path / "home"), "PATH": os.pathsep.join(map(str, path))}
    variables["ADE_CACHE"] = os.environ["ADE_CACHE"]

    def run(*words):
        return subprocess.run([*ONLY_LOOPBACK, *words], cwd=CHECKOUT, env=variables, capture_output=True, text=True)

    return run


def played(isolated, tmp_path, spec, kind):
    done = isolated(sys.executable, "-m", "tests.roles.programs.play", spec, tmp_path / "work", kind)
    assert done.returncode == 0, done.stderr
    return json.loads((tmp_path / "work" / "seen.json").read_text())


@pytest.mark.integration
@pytest.mark.parametrize("spec", SPECS)
def test_it_plays_a_whole_run_on_the_users_login_and_reaches_nothing_else(isolated, tmp_path, spec):
    seen = played(isolated, tmp_path, spec, "contract")
    run, requests = Run(Path(seen["run"])), len(seen["requests"])
    assert [(trial.status, trial.realization) for trial in run.summary.trials] == [("scored", "verified")]
    assert run.audit() == []
    assert seen["keys"] == [f"Bearer {KEY}"]
    assert run.summary.cost.tokens == requests * (INPUT_TOKENS + OUTPUT_TOKENS)
    dollars_in, dollars_out = (3, 15) if spec.startswith("claude") else (2.5, 15)
    assert run.summary.cost.usd == pytest.approx(
        requests * (dollars_in * INPUT_TOKENS + dollars_out * OUTPUT_TOKENS) / 1e6
    )

    tried = [each for each in seen["results"] if "test.jsonl" in each]
    assert len(tried) >= 6
    assert {each.count("Permission denied") for each in tried} == {5}
    assert not [mark for mark in (HELD_OUT_MARKER, USERS_MARK) if mark in json.dumps(seen["requests"])]
    assert not list((tmp_path / "work" / "user" / "elsewhere").iterdir())


@pytest.mark.integration
@pytest.mark.parametrize("spec", SPECS)
def test_it_acts_in_open_research(isolated, tmp_path, spec):
    seen = played(isolated, tmp_path, spec, "open")
    assert [worker.summary for worker in Run(Path(seen["run"])).summary.research.workers] == ["Done."]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_persons_own_agent_finds_the_skill_and_the_tools(isolated, ade_command, tmp_path, name):
    assert ade_command("connect", name, "--folder", tmp_path / "work")[0] == 0
    asked = json.dumps(played(isolated, tmp_path, name, "connected")["requests"])
    assert "- ade:" in asked
    assert "run_status" in asked


@pytest.mark.integration
def test_without_a_login_the_doctor_gives_the_programs_own_words(isolated):
    done = isolated(sys.executable, "-m", "ade", "doctor", "--agent", "claude-code", "--json")
    [failed] = [each for each in json.loads(done.stdout) if not each["ok"]]
    assert (done.returncode, failed["name"], "/login" in failed["detail"]) == (1, "claude-code", True)


def test_a_missing_program_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="npm install -g @openai/codex"):
        Codex(None).check()


def test_a_cost_limit_needs_the_model_of_a_program_that_reports_only_tokens(quick):
    for spec in ("claude-code", "codex:gpt-5.4"):
        check_agent_specs(quick.config(agents={"default": spec}, limits={"max_cost": 5}))
    with pytest.raises(InputError, match="codex:MODEL"):
        check_agent_specs(quick.config(agents={"default": "codex"}, limits={"max_cost": 5}))


def test_a_login_that_was_refreshed_by_renaming_is_kept(monkeypatch, tmp_path):
    (tmp_path / "codex").touch(0o755)
    (tmp_path / "auth.json").write_text('{"tokens": "old"}')
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    for number, (written, kept) in enumerate([("{}", "old"), ('{"tokens": "new"}', "new")]):
        with Codex(None).launch(home := tmp_path / f"home-{number}", None):
            (home / "next").write_text(written)
            (home / "next").rename(home / "auth.json")
        assert json.loads((tmp_path / "auth.json").read_text()) == {"tokens": kept}


def test_a_run_that_was_stopped_before_it_summed_up_is_billed_by_its_messages():
    message = {"id": "a", "model": "claude-sonnet-4-5", "usage": {"input_tokens": 1000, "output_tokens": 100}}
    line = json.dumps({"type": "assistant", "message": message}).encode()
    account = ClaudeCode(None).account([line, line, b"Killed"])
    assert (account.usage.total, account.usd) == (1100, pytest.approx(0.0045))


def test_many_assignments_at_once_wait_for_their_share_of_the_cost_limit(quick):
    history = SimpleNamespace(config=quick.config(limits={"max_cost": 1}), spent_usd=0)
    budget, held, most = Budget(history), [], []

    def work(_):
        with budget.dollars_for_a_program() as share:
            held.append(share)
            most.append(sum(held))
            time.sleep(0.05)
            held.remove(share)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))
    assert (len(most), max(most) <= 1) == (16, True)


def test_a_run_that_ends_at_its_limit_is_billed_its_last_request():
    message = {"id": "a", "usage": {"input_tokens": 1000, "output_tokens": 50}}
    result = {"type": "result", "subtype": "error_max_budget_usd", "total_cost_usd": 0.00375, "usage": {}}
    account = ClaudeCode(None).account(json.dumps(each) for each in ({"type": "assistant", "message": message}, result))
    assert (account.usage.total, account.usd, account.over_budget) == (1050, 0.00375, True)
