"""A person's own coding agent operates Runs: `ade connect`, and the tools that it installs."""

import json
import os
import tomllib

import anyio
import pytest
from mcp import Client, StdioServerParameters


def test_the_users_other_settings_stay_and_a_second_time_changes_nothing(ade_command, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex" / "config.toml").write_text('# Mine.\nmodel = "m"\n[mcp_servers.other]\ncommand = "x"\n')
    (tmp_path / ".mcp.json").write_text('\ufeff{"mcpServers": {"other": {"command": "x"}}}', encoding="utf-8")
    states = []
    for _ in range(2):
        assert [ade_command("connect", each, "--folder", tmp_path)[0] for each in ("codex", "claude-code")] == [0, 0]
        states.append({path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()})
    assert states[0] == states[1] and len(states[0]) == 4
    toml = states[0][tmp_path / ".codex" / "config.toml"]
    assert toml.startswith("# Mine.")
    assert tomllib.loads(toml)["mcp_servers"] == json.loads(states[0][tmp_path / ".mcp.json"])["mcpServers"]
    assert set(tomllib.loads(toml)["mcp_servers"]) == {"other", "ade"}


@pytest.mark.parametrize("text", ['{"mcpServers": ', "[]", '{"mcpServers": 3}'])
def test_settings_that_cannot_be_read_are_left_alone(ade_command, tmp_path, text):
    (tmp_path / ".mcp.json").write_text(text)
    code, _, error = ade_command("connect", "claude-code", "--folder", tmp_path)
    assert (code, ".mcp.json cannot be read" in error) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


@pytest.mark.integration
def test_the_installed_server_starts_watches_and_reads_a_run(quick, ade_command, tmp_path):
    ade_command("connect", "claude-code", "--folder", tmp_path)
    installed = json.loads((tmp_path / ".mcp.json").read_text())["mcpServers"]["ade"]
    skill = (tmp_path / ".claude" / "skills" / "ade" / "SKILL.md").read_text()

    async def operate():
        async with Client(StdioServerParameters(**installed, cwd=tmp_path, env=dict(os.environ))) as client:

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result
                return result.content[0].text

            names = {each.name for each in (await client.list_tools()).tools}
            assert {"start_run", "run_status", "guide_run", "read_report", "resume_run"} <= names
            assert all(name in skill for name in ("start_run", "run_status", "guide_run", "read_report", "resume_run"))
            assert "Did you mean" in await call("start_run", fails=True, task="reward-mat", out="runs/wrong")
            await call("start_run", task="reward-math", out="runs/a", flags=quick.flags[2:])
            with anyio.fail_after(240):
                while "Report:" not in (tmp_path / "runs" / "a.log").read_text():  # The Run's last words.
                    await anyio.sleep(1)
            assert "L1-P1-T1" in await call("run_status", run="runs/a", wait_s=1)
            assert await call("list_runs") == "runs/a"
            assert "Hypothesis" in await call("read_report", run="runs/a", subject="L1-P1-T1")
            assert "no Run" in await call("guide_run", fails=True, run="runs/none", text="-Try length.")

    anyio.run(operate)
