"""Codex, run unattended. It reports tokens when it ends, and has no limit on cost."""

import tomllib
from pathlib import Path
from typing import Any

from ade.errors import InputError
from ade.records.llm import Usage
from ade.roles.programs.coding_agent import CodingAgent
from ade.roles.programs.program import Account

SETTINGS_FILE = "config.toml"
LOGIN_SETTINGS = (
    *("model", "model_provider", "model_providers", "model_reasoning_effort"),
    *("openai_base_url", "chatgpt_base_url", "forced_login_method", "forced_chatgpt_workspace_id"),
)
CACHE_COUNTS = ("cached", "cache_write")
UNATTENDED = {
    "approval_policy": "never",
    "web_search": "disabled",
    "allow_login_shell": False,  # A login shell would set PATH anew, and lose `ade`.
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
}


class Codex(CodingAgent):
    name = "codex"
    executable = "codex"
    package = "@openai/codex"
    provider = "openai"
    home_variable = "CODEX_HOME"
    usual_home = ".codex"
    login_file = "auth.json"
    histories = ("sessions", "archived_sessions", "history.jsonl", "memories", "*.sqlite*")
    reports_dollars = False

    def _settle(self, home: Path) -> str:
        import tomlkit  # Only the harness has it, and this module also loads beside the engine alone.

        file = self.users_home() / SETTINGS_FILE
        try:
            users = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
        except ValueError as error:
            raise InputError(f"{file} is not valid TOML ({error}). Mend it.") from error
        text = tomlkit.dumps(UNATTENDED | {key: users[key] for key in LOGIN_SETTINGS if key in users})
        (home / SETTINGS_FILE).write_text(text, encoding="utf-8")
        return text

    def _arguments(self, usd: float | None) -> list[str]:
        return ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox", "danger-full-access"]

    def _account(self, events: list[dict[str, Any]]) -> Account:
        usage, said = Usage(), None
        for event in events:
            match event:
                case {"type": "turn.completed", "usage": {"input_tokens": int(read), "output_tokens": int(written)}}:
                    cached, stored = (event["usage"].get(f"{each}_input_tokens") or 0 for each in CACHE_COUNTS)
                    fresh = max(read - cached - stored, 0)
                    usage += Usage(input=fresh, cached_input=cached, cache_write=stored, output=written)
                case {"item": {"type": "agent_message", "text": str(text)}} | {"error": {"message": str(text)}}:
                    said = text
        return Account(usage, said=said)
