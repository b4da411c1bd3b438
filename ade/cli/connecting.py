"""`ade connect`: gives a person's own coding agent ADE's Skill and MCP server, in one project folder."""

import argparse
import json
import sys
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

from ade.cli.options import Commands, add_command
from ade.errors import InputError

SKILL = Path(__file__).with_name("SKILL.md")
SERVER = {"command": sys.executable, "args": ["-P", "-m", "ade", "mcp"]}


class Places(NamedTuple):
    skills: str
    settings: str
    servers: str
    """The key of the MCP servers in the settings."""
    next_step: str


AGENTS = {
    "claude-code": Places(".claude/skills", ".mcp.json", "mcpServers", "Start `claude` there, and approve the server."),
    "codex": Places(
        ".agents/skills", ".codex/config.toml", "mcp_servers", "Start `codex` there, and trust the folder."
    ),
}


def register(commands: Commands) -> None:
    connect = add_command(commands, "connect", "let your own coding agent start, watch, guide and read Runs")
    connect.add_argument("agent", metavar="AGENT", choices=AGENTS, help=" or ".join(AGENTS))
    connect.add_argument("--folder", metavar="DIR", type=Path, default=Path(), help="the project (default: this one)")
    connect.set_defaults(handler=_connect)


def _connect(args: argparse.Namespace) -> int:
    places = AGENTS[args.agent]
    settings = args.folder / places.settings
    files = {
        settings: _with_server(settings, places.servers),
        args.folder / places.skills / "ade" / SKILL.name: SKILL.read_text(encoding="utf-8"),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    written = list(map(str, files))
    print(json.dumps({"written": written}) if args.json else f"Wrote {' and '.join(written)}. {places.next_step}")
    return 0


def _with_server(path: Path, key: str) -> str:
    """All else in the file stays, comments included."""
    import tomlkit

    is_toml = path.suffix == ".toml"
    parse: Callable[[str], MutableMapping[str, Any]] = tomlkit.parse if is_toml else json.loads
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        settings = parse(text) if text.strip() else {}
        settings.setdefault(key, {})
        settings[key]["ade"] = SERVER
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as settings ({error}). Mend it; nothing was changed.") from error
    return tomlkit.dumps(settings) if is_toml else json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
