"""Claude Code, run unattended. It reports its cost in dollars, and stops by itself at a limit."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ade.llm.prices import list_price
from ade.records.llm import Usage
from ade.roles.programs.coding_agent import CodingAgent
from ade.roles.programs.program import Account

TOOLS = "Bash,Read,Write,Edit,Glob,Grep"
LOGIN_SETTINGS = ("apiKeyHelper", "awsCredentialExport", "env", "model", "effortLevel")
LOGIN_STATE = ("oauthAccount", "primaryApiKey", "customApiKeyResponses")


class ClaudeCode(CodingAgent):
    name = "claude-code"
    executable = "claude"
    package = "@anthropic-ai/claude-code"
    provider = "anthropic"
    home_variable = "CLAUDE_CONFIG_DIR"
    usual_home = ".claude"
    login_file = ".credentials.json"
    histories = ("projects", "history.jsonl", "file-history", "paste-cache")
    reports_dollars = True

    def _settle(self, home: Path) -> str:
        users = self.users_home()
        state = (users if os.environ.get(self.home_variable) else Path.home()) / ".claude.json"
        return _copy(users / "settings.json", home, LOGIN_SETTINGS) + _copy(state, home, LOGIN_STATE)

    def _arguments(self, usd: float | None) -> list[str]:
        return [
            *("--print", "--output-format", "stream-json", "--verbose", "--no-session-persistence"),
            *("--permission-mode", "dontAsk", "--tools", TOOLS, "--allowedTools", TOOLS, "--strict-mcp-config"),
            *(() if usd is None else ("--max-budget-usd", f"{usd:.4f}")),
        ]

    def _variables(self, home: Path) -> dict[str, str]:
        return {
            "CLAUDE_CODE_TMPDIR": str(home),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # An action of open research waits for a training, and ADE keeps the time itself.
            "BASH_DEFAULT_TIMEOUT_MS": str(24 * 3600 * 1000),
            "BASH_MAX_TIMEOUT_MS": str(24 * 3600 * 1000),
        }

    def _account(self, events: list[dict[str, Any]]) -> Account:
        # A message is repeated for each of its blocks.
        messages = {each["message"].get("id"): each["message"] for each in events if each.get("type") == "assistant"}
        seen, usd = Usage(), 0.0
        for message in messages.values():
            price, used = list_price(str(message.get("model")), self.provider), _usage(message.get("usage") or {})
            seen, usd = seen + used, usd + (price.cost(used) if price else 0)
        # There is no sum if it was killed, and one at its limit lacks the last request's tokens.
        result: dict[str, Any] = next((each for each in reversed(events) if each.get("type") == "result"), {})
        return Account(
            usage=max(_usage(result.get("usage") or {}), seen, key=lambda usage: usage.total),
            usd=result.get("total_cost_usd") or usd or None,
            said=result.get("result") or " ".join(result.get("errors") or ()) or result.get("subtype"),
            over_budget=result.get("subtype") == "error_max_budget_usd",
        )


def _usage(counts: dict[str, Any]) -> Usage:
    return Usage(
        input=counts.get("input_tokens") or 0,
        cached_input=counts.get("cache_read_input_tokens") or 0,
        cache_write=counts.get("cache_creation_input_tokens") or 0,
        output=counts.get("output_tokens") or 0,
    )


def _copy(file: Path, home: Path, keys: tuple[str, ...]) -> str:
    with suppress(OSError, ValueError):  # Claude Code ignores a broken one too.
        whole = json.loads(file.read_bytes())
        text = json.dumps({key: whole[key] for key in keys if key in whole})
        (home / file.name).write_text(text, encoding="utf-8")
        return text
    return ""
