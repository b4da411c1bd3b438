"""A coding agent's command line in any role. It gets a folder with its assignment, and leaves a delivery there."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ade.errors import DeliveryFailed, InputError, Paused
from ade.records.llm import AssistantMessage, ChatReply, ChatRequest, JsonObject, UserMessage
from ade.roles.action_socket import serving
from ade.roles.agent import Assignment, Deliveries, Meter
from ade.roles.programs.program import Account, Program
from ade.roles.prompting.excerpts import Room, quoted
from ade.roles.prompting.prompts import Prompts
from ade.roles.prompting.schemas import action_specs, delivery_schema, read_object
from ade.roles.prompting.tables import ViewTables
from ade.sandbox.commands import fresh_folder, output_file, run_command, temporary_folder
from ade.sandbox.wire import printable

INSTRUCTIONS = "INSTRUCTIONS.md"
DELIVERY = "delivery.json"
ALREADY_DONE = "\n# Already done\nYou began this assignment before, from the view above. These actions stand:\n"
MOST_SLIPS = 3
"""Invocations in a row that leave no readable delivery, after which the assignment fails."""
MOST_DELIVERY_BYTES = 1 << 20
SHOWN_OUTPUT_CHARACTERS = 1500
CHECK_TIMEOUT_S = 120
CHECK = f"This is a test of the set-up. Write the JSON object {{}} to the file {DELIVERY} in this folder, and stop."


class AgentSilent(DeliveryFailed):
    """The command was ended because it took too long. The harness tries it again."""


class CommandAgent:
    def __init__(
        self, program: Program, prompts: Prompts, hidden: Sequence[Path], timeout_s: float, halted: threading.Event
    ) -> None:
        self._program = program
        self._prompts = prompts
        self._hidden = hidden
        self._timeout_s = timeout_s
        self._halted = halted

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
                self._invoke, f"{prompt.system}\n\n# Your assignment\n{text}\n", view_tables, schema, assignment
            )
            written = self._exchange(assignment.meter, request, invoke)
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

    def _exchange(self, meter: Meter, request: ChatRequest, invoke: Callable[[float | None], ChatReply]) -> str:
        with ExitStack() as held:  # The dollars are held until they have been billed, and never for a replay.
            exchange = meter.exchange(self._program.spec, request, lambda: invoke(_held_anew(held, meter)))
        return exchange.reply.message.text

    def _invoke(
        self, instructions: str, view_tables: ViewTables, schema: JsonObject, assignment: Assignment, usd: float | None
    ) -> ChatReply:
        api = assignment.api
        if api and (done := api.recap()):
            instructions += ALREADY_DONE + quoted("\n".join(done), "your actions")
        acting = threading.Event()
        with fresh_folder() as folder, serving(api, temporary_folder(folder), acting) if api else nullcontext():
            _lay_out(folder, instructions, view_tables, schema)
            if api:
                specs = [spec.model_dump() for spec in action_specs(api.actions)]
                (folder / "actions.json").write_text(json.dumps(specs, indent=1), encoding="utf-8")
            ran = _run(self._program, folder, usd, self._hidden, self._timeout_s, self._halted, acting)
        spent, output = ran.account, ran.output
        if ran.code == 0 or (ran.code and ran.written):
            return ChatReply(message=AssistantMessage(text=ran.written), stop="done", usage=spent.usage, usd=spent.usd)
        assignment.meter.bill(self._program.spec, spent.usage, spent.usd)
        if ran.code is None and self._halted.is_set():
            raise Paused("The Run stopped while its agent's command was running.")
        if ran.code is None:
            raise AgentSilent(f"The command was stopped after {self._timeout_s:g} s. Its output ended: {output}")
        if spent.over_budget:
            raise DeliveryFailed(f"{self._program.spec} spent its share of --max-cost before it delivered.")
        if api and api.recap() and view_tables.view.role != "coordinator":
            raise DeliveryFailed(f"Its command exited with code {ran.code}. Its output ended: {output}")
        # A lost login or a spent quota looks like this, and would otherwise use up every Plan.
        raise Paused(
            f"The agent's command exited with code {ran.code} and no delivery. Its output ended: {output}\n"
            f"{self._program.cure} Then resume the Run."
        )


def check_answers(program: Program, hidden: Sequence[Path] = (), halted: threading.Event | None = None) -> Account:
    """One small assignment, confined as the Run's will be."""
    with fresh_folder() as folder:
        (folder / INSTRUCTIONS).write_text(CHECK, encoding="utf-8")
        ran = _run(program, folder, None, hidden, CHECK_TIMEOUT_S, halted or threading.Event())
    if not ran.written:
        raise InputError(
            f"{program.spec} did not carry out a small test. Its output ended: {ran.output} {program.cure}"
        )
    return ran.account


class _Ran(NamedTuple):
    code: int | None
    output: str
    written: str
    account: Account


def _run(
    program: Program,
    folder: Path,
    usd: float | None,
    hidden: Sequence[Path],
    timeout_s: float,
    halted: threading.Event,
    acting: threading.Event | None = None,
) -> _Ran:
    with program.launch(folder.with_name("home"), usd) as launch:
        stdin, closed = folder / INSTRUCTIONS, (*hidden, *launch.hidden)
        ended = run_command(launch.words, stdin, closed, timeout_s, halted, acting, launch.variables, launch.writable)
    account = Account()
    if _is_plain(printed := output_file(folder)):
        with printed.open("rb") as lines:
            account = program.account(lines)
    words = " ".join(launch.without_secrets(account.said or ended.output).split())
    output = printable(words[-SHOWN_OUTPUT_CHARACTERS:]) or "(nothing)"
    return _Ran(ended.code, output, launch.without_secrets(_read_delivery(folder / DELIVERY)), account)


def _held_anew(held: ExitStack, meter: Meter) -> float | None:
    held.close()  # Those of a try that fell silent.
    return held.enter_context(meter.allowance())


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
    with suppress(OSError):
        if _is_plain(path) and path.stat().st_size <= MOST_DELIVERY_BYTES:
            return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""


def _is_plain(path: Path) -> bool:
    """Through a link, ADE would read for the command what the command cannot."""
    return not path.is_symlink() and path.is_file()
