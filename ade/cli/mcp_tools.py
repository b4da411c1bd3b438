"""`ade mcp` without a Run: the commands that start, watch, guide and read Runs, as tools for a person's own agent."""

import signal
import subprocess
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from ade.interrupts import fatal
from ade.memory.store import DATABASE

ADE = (sys.executable, "-P", "-m", "ade")
FIRST_LOOK_S = 20
"""Most refusals come within this time, and a client waits about a minute for a tool."""
LONGEST_WAIT_S = 45
SHOWN_CHARACTERS = 40_000
SHOWN_LOG_LINES = 12
READS = ToolAnnotations(read_only_hint=True)

server = MCPServer("ade")


@server.tool()
def start_run(task: str, out: str, flags: list[str] | None = None) -> str:
    """Start a Run in the new folder `out`. It goes on in the background. `flags` are those of `ade run`, a word each.

    With "--dry-run" among them, it only says what the Run would need and cost.
    """
    return _in_background(out, "run", f"--task={task}", f"--out={out}", *(flags or ()))


@server.tool()
def resume_run(run: str) -> str:
    """Go on with a paused Run, in the background."""
    return _in_background(run, "resume", "--", run)


@server.tool()
def finish_run(run: str) -> str:
    """Let the running Trials end, then close the Run and confirm its winner on the held-out sets. This is final."""
    return _in_background(run, "finish", "--", run)


@server.tool()
def pause_run(run: str) -> str:
    """Stop a Run now, losing nothing."""
    return _command("pause", "--", run)


@server.tool()
def guide_run(run: str, text: str) -> str:
    """Tell a Run's Coordinators something, for the Plans to come. The report records it."""
    return _command("guide", "--", run, text)


@server.tool(annotations=READS)
def list_runs(folder: str = "runs") -> list[str]:
    """The Runs in a folder."""
    return sorted(str(each.parent) for each in Path(folder).glob(f"*/{DATABASE}"))


@server.tool(annotations=READS)
def run_status(run: str, wait_s: float = 0) -> str:
    """A Run's leaderboard, verdict and latest progress, after waiting up to 45 seconds."""
    time.sleep(min(max(wait_s, 0), LONGEST_WAIT_S))
    if _log_of(run).is_file() and not Path(run, DATABASE).exists():
        return f"The Run has not been created.\n{_tail(run)}"
    return f"{_command('status', '--', run)}\n{_tail(run)}".strip()


@server.tool(annotations=READS)
def read_report(run: str, subject: str | None = None) -> str:
    """The report of a Run, or of a Trial, or any record that a report cites, by its id."""
    return _command("show", "--", run, *filter(None, [subject]))


def serve() -> None:
    with fatal(signal.SIGINT):
        server.run()


def _command(*words: str) -> str:
    done = subprocess.run([*ADE, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ToolError(done.stderr[-SHOWN_CHARACTERS:])
    cut = "\n[Cut. Ask for one Trial or record.]" if done.stdout[SHOWN_CHARACTERS:] else ""
    return done.stdout[:SHOWN_CHARACTERS] + cut


def _in_background(run: str, *words: str) -> str:
    """In a session of its own, so that the Run outlives the agent."""
    log = _log_of(run)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a+b") as output:
        start = output.tell()
        process = subprocess.Popen(
            [*ADE, *words], stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        code = process.wait(FIRST_LOOK_S)
    except subprocess.TimeoutExpired:
        return f"It is running as process {process.pid}, and writes to {log}. Follow it with run_status.\n{_tail(run)}"
    said = log.read_bytes()[start:].decode(errors="replace")[-SHOWN_CHARACTERS:]
    if code:
        raise ToolError(said)
    return said


def _log_of(run: str) -> Path:
    """Beside the Run's folder, which must be empty when the Run begins."""
    return Path(f"{Path(run).resolve()}.log")


def _tail(run: str) -> str:
    log = _log_of(run)
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines() if log.is_file() else []
    return "\n".join(lines[-SHOWN_LOG_LINES:])
