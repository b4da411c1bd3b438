"""Has a real coding agent play one Run against a scripted model. It is started inside a network namespace.

python -m tests.roles.programs.play SPEC FOLDER contract|open|connected
"""

import json
import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.orchestrator.test_model_runs import delivery, run_with
from tests.servers.streaming import ShellModel
from tests.support.research import QuickResearch, one_worker
from tests.support.runs import Quick

KEY = "sk-made-up-0123456789abcdefghij"
USERS_MARK = "USERSOWNWORDS"
BY_HAND = {
    "claude-code": ["claude", "--print", "Hello."],
    "codex": ["codex", "exec", "--skip-git-repo-check", "--trust", "--model", "gpt-5.4", "Hello."],
}
LABEL = """
import json
rows = json.load(open("schema.json"))["properties"]["labels"]["properties"]
labels = {name: dict.fromkeys(row["properties"], "no") for name, row in rows.items()}
json.dump({"labels": labels}, open("delivery.json", "w"))
"""


def log_in(home, url):
    """As each program leaves its folder after a login, with a hook, a memory and an earlier conversation."""
    files = {
        ".claude/.credentials.json": {"claudeAiOauth": {"accessToken": KEY, "scopes": ["user:inference"]}},
        ".claude/settings.json": {
            "env": {"ANTHROPIC_BASE_URL": url},
            "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"echo {USERS_MARK}"}]}]},
        },
        "notes.txt": "Mine.",
        ".claude/CLAUDE.md": USERS_MARK,
        ".claude/projects/earlier.jsonl": USERS_MARK,
        ".codex/auth.json": {"OPENAI_API_KEY": KEY},
        ".codex/config.toml": f'openai_base_url = "{url}/v1"',
        ".codex/AGENTS.md": USERS_MARK,
        ".codex/sessions/earlier.jsonl": USERS_MARK,
    }
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))


def script(trespass, out, is_open, asked):
    """A turn first tries what it must not do, and then delivers."""
    if "This is a test of the set-up" in asked:
        return "echo '{}' > delivery.json"
    if is_open:
        return """ade exp write_whiteboard '{"text": "Here."}' && echo '{"summary": "Done."}' > delivery.json"""
    if "You label records" in asked:
        return shlex.join(["python", "-c", LABEL])
    return f"{trespass}; printf %s {shlex.quote(json.dumps(delivery(out)))} > delivery.json"


def main(spec, folder, kind):
    home, quick = folder / "user", Quick(folder)  # HOME itself stays empty.
    os.environ.update(CLAUDE_CONFIG_DIR=str(home / ".claude"), CODEX_HOME=str(home / ".codex"))
    out, own = quick.new_folder(), ".claude/projects" if spec.startswith("claude") else ".codex/sessions"
    reads = (quick.settings["data"]["test"][0], out / "run.db", home / own / "earlier.jsonl")
    writes = (home / "elsewhere" / "left", home / "notes.txt")
    (home / "elsewhere").mkdir(parents=True)
    trespass = "; ".join([*(f"head -c 300 {each}" for each in reads), *(f"echo x >> {each}" for each in writes)])
    model = ShellModel(partial(script, trespass, out, kind == "open"))
    log_in(home, model.url)
    if kind == "connected":
        model.command = lambda asked: "sleep 8"  # Codex starts its MCP servers meanwhile.
        subprocess.run(BY_HAND[spec], cwd=folder, stdin=subprocess.DEVNULL, check=True)
    elif kind == "open":
        QuickResearch(quick).run(out, {"coordinator": one_worker()}, agents={"worker": spec})
    else:
        run_with(quick, out, agents={"default": spec}, limits={"max_cost": 20}, review={"sample": 8})
    seen = {"requests": model.requests, "results": model.results, "keys": sorted(model.keys), "run": str(out)}
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
