"""A coding agent's command line in any role. It gets a folder with its assignment, and leaves a delivery there."""

import json
import os
import re
import shlex
import shutil
import stat
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path

from ade.errors import DeliveryFailed, InputError, Paused
from ade.records.config import COMMAND, public_spec
from ade.records.llm import AssistantMessage, ChatReply, ChatRequest, JsonObject, Usage, UserMessage
from ade.roles.action_socket import serving
from ade.roles.agent import ActionApi, Assignment, Deliveries
from ade.roles.prompting.excerpts import Room, quoted
from ade.roles.prompting.prompts import Prompts
from ade.roles.prompting.schemas import action_specs, delivery_schema, read_object
from ade.roles.prompting.tables import ViewTables
from ade.sandbox.commands import fresh_folder, run_command, temporary_folder
from ade.sandbox.wire import printable

INSTRUCTIONS = "INSTRUCTIONS.md"
DELIVERY = "delivery.json"
ALREADY_DONE = "\n# Already done\nYou began this assignment before, from the view above. These actions stand:\n"
MOST_SLIPS = 3
"""Invocations in a row that leave no readable delivery, after which the assignment fails."""
MOST_DELIVERY_BYTES = 1 << 20
SHOWN_OUTPUT_CHARACTERS = 1500
KEY_LIKE = re.compile(r"KEY|TOKEN(?!S|IZER)|SECRET|PASSW|CREDENTIAL|AUTH(?!OR_)", re.IGNORECASE)
SHORTEST_KEY = 8


class AgentSilent(DeliveryFailed):
    """The command was ended because it took too long. The harness tries it again."""


class CommandAgent:
    def __init__(
        self, command: str, prompts: Prompts, hidden: Sequence[Path], timeout_s: float, halted: threading.Event
    ) -> None:
        self._command = command
        self._prompts = prompts
        self._hidden = hidden
        self._timeout_s = timeout_s
        self._halted = halted

    def check(self) -> None:
        self._arguments()

    def work(self, assignment: Assignment) -> Deliveries:
        view_tables, schema = (
            ViewTables(assignment.view, assignment.evidence),
            delivery_schema(assignment.view, assignment.shape),
        )
        prompt = self._prompts.render(view_tables, schema, "files", Room())
        feedback, slips = "", 0
        while True:
            text = f"{prompt.view}\n\n{feedback}".strip()
            request = ChatRequest(system=prompt.system, messages=(UserMessage(text=text),), json_schema=schema)
            invoke = partial(
                self._invoke, f"{prompt.system}\n\n# Your assignment\n{text}\n", view_tables, schema, assignment.api
            )
            written = assignment.meter.exchange(public_spec(COMMAND + self._command), request, invoke).message.text
            try:
                content = read_object(written)
            except ValueError as error:
                fault = f"{DELIVERY} cannot be used: {error if written else 'it is missing, empty or too large'}."
                faults: Sequence[str] = [fault]
                slips += 1
                if slips == MOST_SLIPS:
                    raise DeliveryFailed(f"The command ran {slips} times and gave no delivery. {fault}") from error
            else:
                faults, slips = (yield assignment.delivery(content)), 0
            feedback = f"# Your last try\n{quoted(written, DELIVERY)}{self._prompts.rejection(faults)}"

    def _arguments(self) -> list[str]:
        try:
            words = shlex.split(self._command)
        except ValueError as error:
            raise InputError(f"The agent's command cannot be split into words ({error}). Mend its quotes.") from error
        if not words:
            raise InputError("`command:` names no program. Write it as `command:PROGRAM ARGUMENTS`.")
        program = shutil.which(os.path.expanduser(words[0]))  # noqa: PTH111  (Path would drop a leading "./".)
        if program is None:
            raise InputError(
                f"The agent's program {words[0]!r} was not found, or is not executable. Install it, or give its full "
                "path. The command is run without a shell."
            )
        return [str(Path(program).absolute()), *words[1:]]

    def _without_secrets(self, text: str) -> str:
        """Those of the environment, and the values of the command's own options that are named like one."""
        words = [part for word in self._arguments() for part in word.split("=", 1)]
        for option, value in pairwise(words):
            if KEY_LIKE.search(option.upper()) and len(value) >= SHORTEST_KEY:
                text = text.replace(value, f"[{option}]")
        return _redacted(text)

    def _invoke(
        self, instructions: str, view_tables: ViewTables, schema: JsonObject, api: ActionApi | None
    ) -> ChatReply:
        if api and (done := api.recap()):
            instructions += ALREADY_DONE + quoted("\n".join(done), "your actions")
        acting = threading.Event()
        with fresh_folder() as folder, serving(api, temporary_folder(folder), acting) if api else nullcontext():
            _lay_out(folder, instructions, view_tables, schema)
            if api:
                specs = [spec.model_dump() for spec in action_specs(api.actions)]
                (folder / "actions.json").write_text(json.dumps(specs, indent=1), encoding="utf-8")
            ended = run_command(
                self._arguments(), folder / INSTRUCTIONS, self._hidden, self._timeout_s, self._halted, acting
            )
            written = _read_delivery(folder / DELIVERY)
        output = (
            printable(" ".join(self._without_secrets(ended.output).split())[-SHOWN_OUTPUT_CHARACTERS:]) or "(nothing)"
        )
        if ended.code is None and self._halted.is_set():
            raise Paused("The Run stopped while its agent's command was running.")
        if ended.code is None:
            raise AgentSilent(f"The command was stopped after {self._timeout_s:g} s. Its output ended: {output}")
        if ended.code and not written and api and api.recap() and view_tables.view.role != "coordinator":
            raise DeliveryFailed(f"Its command exited with code {ended.code}. Its output ended: {output}")
        if ended.code and not written:
            # A lost login or a spent quota looks like this, and would otherwise use up every Plan.
            raise Paused(
                f"The agent's command exited with code {ended.code} and no delivery. Its output ended: {output}\n"
                "It runs in a fresh folder, so the files that it names need full paths. Mend it, then resume the Run."
            )
        return ChatReply(message=AssistantMessage(text=self._without_secrets(written)), stop="done", usage=Usage())


def _lay_out(folder: Path, instructions: str, view_tables: ViewTables, schema: JsonObject) -> None:
    (folder / INSTRUCTIONS).write_text(instructions, encoding="utf-8")
    (folder / "view.json").write_text(view_tables.view.model_dump_json(indent=1), encoding="utf-8")
    (folder / "schema.json").write_text(json.dumps(schema, indent=1), encoding="utf-8")
    for table in view_tables.listings:
        path = folder / "tables" / f"{table}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (json.dumps({**fields, "id": record}) + "\n" for record, fields in view_tables.table(table).items())
        path.write_text("".join(lines), encoding="utf-8")


def _read_delivery(path: Path) -> str:
    """Empty unless it is a plain file: through a link, ADE would read for the command what the command cannot."""
    try:
        found = path.lstat()
        if stat.S_ISREG(found.st_mode) and found.st_size <= MOST_DELIVERY_BYTES:
            return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        pass
    return ""


def _redacted(text: str) -> str:
    keys = {value: name for name, value in os.environ.items() if KEY_LIKE.search(name) and len(value) >= SHORTEST_KEY}
    for value in sorted(keys, key=len, reverse=True):
        text = text.replace(value, f"[{keys[value]}]")
    return text
