"""A language model as an agent: the tool loop that every provider shares, and the Review Worker's one exchange."""

import json
import re
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial

from ade.errors import DeliveryFailed, InputError, Paused
from ade.llm.client import ModelClient
from ade.llm.wire import ToolsUnsupported
from ade.memory.contents import Evidence
from ade.records.base import Record
from ade.records.deliveries import Delivery, Labels
from ade.records.llm import AssistantMessage, ChatReply, LlmSettings, Message, ToolResult, Usage, UserMessage
from ade.records.recipe import SandboxSettings
from ade.records.research.actions import Action
from ade.records.views import LabellingView
from ade.roles.agent import Assignment, Deliveries
from ade.roles.model.conversation import Conversation, Form, Line
from ade.roles.model.tools import ALL_TOOLS, DELIVER, Toolbox, tool_specs
from ade.roles.prompting.excerpts import Room, clip
from ade.roles.prompting.prompts import Prompts
from ade.roles.prompting.schemas import LABELS_SAMPLE, delivery_schema, find_object, plain_schema, read_object
from ade.roles.prompting.tables import ViewTables

OPENING = re.compile(r'\{\s*"labels"\s*:')


def example_exchange(view: LabellingView, evidence: Evidence, prompts: Prompts) -> tuple[Message, ...]:
    """Blank records, labelled in rotation. On a server that ignores the schema, a small model follows nothing else."""
    blank = view.model_copy(update={"records": {f"example/{n}": {} for n in range(len(view.records))}})
    asked = prompts.render(ViewTables(blank, evidence), delivery_schema(blank, Labels), "inline", Room())
    labels = {
        record: {criterion.id: criterion.labels[n % len(criterion.labels)] for criterion in view.criteria}
        for n, record in enumerate(blank.records)
    }
    return UserMessage(text=asked.view), AssistantMessage(text=json.dumps({"labels": labels}))


def read_labels(reply: ChatReply, view: LabellingView) -> Labels:
    """Forgives a missing wrapper, which a server that ignores the schema lets through, but never makes up a label."""
    try:
        content = find_object(_isolated(reply.message.text))
    except ValueError as error:
        cause = "it was cut off" if reply.stop == "cut_off" else error
        raise DeliveryFailed(f"The Review Worker's reply holds no labels: {cause}.") from error
    inner = content.get("labels")
    given = inner if isinstance(inner, dict) else content
    if len(view.records) == 1 and not given.keys() & view.records.keys():
        given = dict.fromkeys(view.records, given)
    return Labels(
        labels={
            record: {criterion: label for criterion, label in row.items() if isinstance(label, str)}
            for record, row in given.items()
            if record in view.records and isinstance(row, dict)
        }
    )


def _isolated(text: str) -> str:
    """The last whole object of labels in the text, whatever a small model wrote around it; or else the text."""
    for opening in reversed(list(OPENING.finditer(text))):
        with suppress(ValueError, RecursionError):
            return text[opening.start() : json.JSONDecoder().raw_decode(text, opening.start())[1]]
    return text


MOST_SLIPS = 3
"""Unusable replies in a row, after which the assignment fails."""
MOST_CALLS = 8
ECHOED_CHARACTERS = 1000


class ModelAgent:
    def __init__(
        self,
        spec: str,
        client: ModelClient,
        prompts: Prompts,
        settings: LlmSettings,
        sandbox: SandboxSettings,
        max_turns: int,
    ) -> None:
        own = settings.for_model(spec)
        self._line = Line(spec, client, own.max_output_tokens)
        self._prompts = prompts
        self._sandbox = sandbox
        self._max_turns = max_turns
        self._uses_tools = own.tools == "auto"
        self._is_compatible_server = not client.hosted

    def check(self, shape: type[Record], actions: Sequence[type[Action]]) -> Usage:
        """Sends the tools and schemas that its assignments will, so that a wrong set-up fails before any training."""
        client, schema = self._line.client, LABELS_SAMPLE if shape is Labels else plain_schema(shape)
        if self._uses_tools and shape is not Labels:
            try:
                return client.check(tools=tool_specs(actions, ALL_TOOLS, schema))
            except ToolsUnsupported:
                self._uses_tools = False
        if actions:
            raise InputError(
                f"Open research needs tool calls, and {client.spec} makes none. Turn them on in its server."
            )
        return client.check(schema=schema)

    def work(self, assignment: Assignment) -> Deliveries:
        view, meter = assignment.view, assignment.meter
        view_tables, schema = ViewTables(view, assignment.evidence), delivery_schema(view, assignment.shape)
        render = partial(self._prompts.render, view_tables, schema)
        if isinstance(view, LabellingView):
            example = example_exchange(view, assignment.evidence, self._prompts) if self._is_compatible_server else ()
            form = Form(schema=schema, temperature=0, example=example)
            reply = Conversation(self._line, meter, partial(render, "inline"), form).ask()
            yield assignment.delivery(read_labels(reply, view))
            return
        if self._uses_tools:
            toolbox = Toolbox(view_tables, self._sandbox, assignment.api)
            talk = Conversation(self._line, meter, partial(render, "tools"), Form(tools=toolbox.specs(schema)))
            try:
                yield from _Loop(assignment, self._prompts, talk, toolbox, self._max_turns).run()
            except ToolsUnsupported:
                self._uses_tools = False
        if assignment.api:
            raise Paused(
                f"Open research needs tool calls, and {self._line.spec} makes none. Turn them on in its server."
            )
        talk = Conversation(self._line, meter, partial(render, "inline"), Form(schema=schema))
        yield from _Loop(assignment, self._prompts, talk, None, self._max_turns).run()


class _Loop:
    """Goes on until a delivery is admitted, which closes it, or raises `DeliveryFailed`."""

    def __init__(
        self, assignment: Assignment, prompts: Prompts, talk: Conversation, toolbox: Toolbox | None, turns: int
    ) -> None:
        self._assignment = assignment
        self._prompts = prompts
        self._talk = talk
        self._toolbox = toolbox
        self._turns = self._turns_left = turns

    def run(self) -> Deliveries:
        slips, slip = 0, None
        while self._turns_left > 0 and slips < MOST_SLIPS:
            reply = self._talk.ask()
            self._turns_left -= 1
            if slip := _spoiled(reply):
                self._correct(reply, slip)
            elif reply.message.tool_calls and self._toolbox:
                slip = yield from self._answer_calls(reply.message, self._toolbox)
            else:
                slip = yield from self._take_text(reply)
            slips = slips + 1 if slip else 0
        if slip:
            raise DeliveryFailed(f"The {self._assignment.view.role}'s model gave no usable reply. Last fault: {slip}")
        raise DeliveryFailed(f"The {self._assignment.view.role}'s model did not deliver within {self._turns} turns.")

    def _take_text(self, reply: ChatReply) -> Generator[Delivery, Sequence[str], str | None]:
        try:
            content = find_object(reply.message.text)
        except ValueError as error:
            slip = f"The reply is no delivery: {error}."
            self._correct(reply, slip)
            return slip
        rejection = yield from self._deliver(self._assignment.delivery(content))
        self._talk.add(_without_calls(reply), UserMessage(text=f"{rejection}\n{self._left()}"))
        return None

    def _answer_calls(
        self, message: AssistantMessage, toolbox: Toolbox
    ) -> Generator[Delivery, Sequence[str], str | None]:
        """Every call gets a result, as the providers demand. The reply is a slip only if none could be made."""
        slips, delivered = [], False
        results: list[tuple[str, str, bool]] = []
        for number, call in enumerate(message.tool_calls):
            try:
                arguments = read_object(call.arguments or "{}")
                slip = toolbox.unknown(call.name)
            except ValueError as error:
                slip = f"The arguments of {call.name!r} cannot be read: {error}."
            if slip:
                slips.append(slip)
                text, failed = slip, True
            elif call.name == DELIVER and self._would_hide_a_refusal(results):
                text, failed = "Not delivered, because a call before it failed. Mend that, or deliver again.", True
            elif call.name == DELIVER and not delivered:
                delivered = failed = True
                text = yield from self._deliver(self._assignment.delivery(arguments))
            elif call.name == DELIVER or number >= MOST_CALLS:
                text, failed = f"Not run: a turn takes {MOST_CALLS} calls and one delivery at most.", True
            else:
                text, failed = toolbox.run(call.name, arguments)
            results.append((call.id, text, failed))
        left = self._left()
        answers = (
            ToolResult(call_id=call, text=f"{text.rstrip()}\n{left}", is_error=failed) for call, text, failed in results
        )
        self._talk.add(message, *answers)
        return slips[0] if len(slips) == len(results) else None

    def _would_hide_a_refusal(self, results: Sequence[tuple[str, str, bool]]) -> bool:
        """A delivery ends the conversation, so the model would never learn that an action had no effect."""
        return bool(self._assignment.api) and self._turns_left > 0 and any(failed for *_, failed in results)

    def _deliver(self, delivery: Delivery) -> Generator[Delivery, Sequence[str], str]:
        faults = yield delivery
        self._turns_left = max(self._turns_left, 1)  # The harness limits how often a delivery may be mended.
        return self._prompts.rejection(faults)

    def _correct(self, reply: ChatReply, slip: str) -> None:
        cure = f"Call a tool; to finish, call `{DELIVER}`." if self._toolbox else "Reply with the JSON object alone."
        self._talk.add(_without_calls(reply), UserMessage(text=f"{slip} {cure}\n{self._left()}"))

    def _left(self) -> str:
        turns = "This is your last turn: deliver now." if self._turns_left == 1 else f"Turns left: {self._turns_left}."
        return f"{turns} {self._assignment.meter.left()}".strip()


def _without_calls(reply: ChatReply) -> AssistantMessage:
    """A reply for the history whose calls, if it has any, get no results. Of an unusable one, only the start stays."""
    message = reply.message
    if _spoiled(reply):
        text = clip(message.text.strip(), ECHOED_CHARACTERS) or "(no reply)"
        return AssistantMessage(text=text, provider_items=message.provider_items)
    return AssistantMessage(text=message.text or "(no reply)") if message.tool_calls else message


def _spoiled(reply: ChatReply) -> str | None:
    if reply.stop == "malformed":
        return "The reply did not match its schema, and none of it was used."
    if reply.stop == "cut_off":
        return "The reply was cut off at the output limit, and none of it was used. Be briefer."
    if not reply.message.text.strip() and not reply.message.tool_calls:
        return "The reply was empty."
    return None
