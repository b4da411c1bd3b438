"""One assignment's conversation. It only grows, because providers bind a model's reasoning to all that came before.

One that no longer fits is begun anew from a summary.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ade.errors import Paused
from ade.llm.client import ModelClient
from ade.llm.wire import ContextOverflow, RequestRefused, ToolsUnsupported
from ade.records.llm import (
    AssistantMessage,
    ChatReply,
    ChatRequest,
    JsonObject,
    Message,
    ToolSpec,
    Usage,
    UserMessage,
)
from ade.roles.agent import Meter
from ade.roles.prompting.excerpts import Room, clip, quoted
from ade.roles.prompting.prompts import Prompt
from ade.sandbox.wire import printable

LEAST, MOST = 1.0, 6.0
STEP = 0.25
"""The estimate moves in steps, so that a view's excerpt does not shift with every reply."""


class TokenGauge:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._characters = 0
        self._tokens = 0

    def observe(self, request: ChatRequest, usage: Usage) -> None:
        """Only a conversation's first request counts: later ones may hold reasoning, whose length is not known."""
        tokens = usage.total - usage.output
        if tokens and len(request.messages) == 1:
            with self._lock:
                self._characters += len(request.model_dump_json(include={"system", "messages", "tools"}))
                self._tokens += tokens

    @property
    def characters_per_token(self) -> float:
        with self._lock:
            if not self._tokens:
                return Room.characters_per_token
            return min(max(round(self._characters / self._tokens / STEP) * STEP, LEAST), MOST)


MOST_HALVINGS = 4
INLINE_SAMPLE_SHARE = 3.0
LEAST_OUTPUT_TOKENS = 1024
NOTED_CHARACTERS = 300
MOST_NOTED = 60
BEGUN_ANEW = (
    "# Your work so far\nYour conversation grew too long and begins anew. Below is what was said, shortened. Actions "
    "that you took stand. Call a tool again if you still need its result.\n"
)


@dataclass(frozen=True)
class Line:
    """The way to one model."""

    spec: str
    client: ModelClient
    max_output_tokens: int
    gauge: TokenGauge = field(default_factory=TokenGauge)


@dataclass(frozen=True)
class Form:
    """With `tools`, the model delivers by calling one. Without, its reply is asked to have the shape of `schema`."""

    tools: tuple[ToolSpec, ...] = ()
    schema: JsonObject | None = None
    temperature: float | None = None
    example: tuple[Message, ...] = ()


class Conversation:
    def __init__(self, line: Line, meter: Meter, render: Callable[[Room], Prompt], form: Form) -> None:
        self._line = line
        self._meter = meter
        self._render = render
        self._form = form
        self._said: list[Message] = []
        """Everything after the opening message, over all beginnings."""
        self._restarts = 0
        self._request = self._opening()

    def add(self, *messages: Message) -> None:
        self._said += messages
        self._request = self._request.model_copy(update={"messages": (*self._request.messages, *messages)})

    def ask(self) -> ChatReply:
        """What would fail for every Plan alike pauses the Run, so that the user can mend it."""
        spec = self._line.spec
        while True:
            try:
                exchange = self._meter.exchange(spec, self._request, lambda: self._line.client.complete(self._request))
                break
            except ContextOverflow as overflow:
                if not self._begin_anew():
                    raise Paused(f"The assignment does not fit, even when shrunk. {overflow}") from overflow
            except RequestRefused as refusal:
                if isinstance(refusal, ToolsUnsupported) and self._form.tools:
                    raise
                raise Paused(str(refusal)) from refusal
        if exchange.reply.stop == "refusal":
            words = printable(clip(exchange.reply.message.text.strip(), NOTED_CHARACTERS)) or "it gave no reason"
            raise Paused(
                f"{spec} declined the assignment ({words}). A resume asks it again, and `ade finish` closes the Run "
                "with what it has."
            )
        # After a resume, the history that the provider saw has other budgets and times in it than ours.
        self._request = exchange.request
        self._line.gauge.observe(exchange.request, exchange.reply.usage)
        return exchange.reply

    def _begin_anew(self) -> bool:
        """First what the model has already read is shortened, then more and more of the view, then the rest."""
        while self._restarts <= MOST_HALVINGS + 1:
            self._restarts += 1
            if _length(shorter := self._opening()) < _length(self._request):
                self._request = shorter
                return True
        return False

    def _opening(self) -> ChatRequest:
        halvings = min(max(self._restarts - 1, 0), MOST_HALVINGS)
        sample_share = 1.0 if self._form.tools or halvings else INLINE_SAMPLE_SHARE
        prompt = self._render(Room(self._line.gauge.characters_per_token, 0.5**halvings, sample_share))
        summary = _summary(self._said, unread_whole=self._restarts <= MOST_HALVINGS + 1)
        # Some servers count the longest reply against the context, so it shrinks along with the prompt.
        most = self._line.max_output_tokens
        return ChatRequest(
            system=prompt.system,
            messages=(*self._form.example, UserMessage(text=prompt.view + summary)),
            tools=self._form.tools,
            json_schema=self._form.schema,
            temperature=self._form.temperature,
            max_output_tokens=max(most >> halvings, min(most, LEAST_OUTPUT_TOKENS)) if halvings else None,
        )


def _length(request: ChatRequest) -> tuple[float, int]:
    return request.max_output_tokens or math.inf, len(request.model_dump_json())


def _summary(said: Sequence[Message], unread_whole: bool) -> str:
    """Written by ADE, since a model whose context is full cannot be asked for one."""
    if not said:
        return ""
    last_turn = max(place for place, message in enumerate(said) if isinstance(message, AssistantMessage))
    lines = []
    for place, message in enumerate(said):
        parts = [("You wrote" if isinstance(message, AssistantMessage) else "Reply", message.text)]
        if isinstance(message, AssistantMessage):
            parts += [(f"You called {call.name}", call.arguments) for call in message.tool_calls]
        is_whole = unread_whole and place >= last_turn
        lines += [f"{name}: {text if is_whole else clip(text, NOTED_CHARACTERS)}" for name, text in parts if text]
    return "\n\n" + BEGUN_ANEW + quoted("\n".join(lines[-MOST_NOTED:]), "your conversation")
