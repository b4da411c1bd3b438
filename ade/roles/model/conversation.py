"""One assignment's conversation: what is sent each turn, and how it is made smaller when it no longer fits."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from ade.errors import DeliveryFailed
from ade.llm.client import ModelClient
from ade.llm.wire import ContextOverflow, RequestRefused, ToolsUnsupported
from ade.records.llm import ChatReply, ChatRequest, JsonObject, Message, ToolResult, ToolSpec, Usage, UserMessage
from ade.roles.agent import Meter
from ade.roles.prompting.excerpts import Room
from ade.roles.prompting.prompts import Prompt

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
DROPPED = "This result was dropped to fit the context. Call the tool again if you still need it."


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
        self.later: list[Message] = []
        """Everything after the opening message."""
        self._line = line
        self._meter = meter
        self._render = render
        self._form = form
        self._halvings = 0
        self._prompt = self._rendered()

    def ask(self) -> ChatReply:
        while True:
            try:
                return self._exchange(self._request())
            except ContextOverflow as overflow:
                if not self._shrink():
                    raise DeliveryFailed(
                        f"The assignment does not fit the context of {self._line.spec}, even when shrunk: {overflow} "
                        "Use a model or a server with a longer context."
                    ) from overflow
            except RequestRefused as refusal:
                if isinstance(refusal, ToolsUnsupported) and self._form.tools:
                    raise
                raise DeliveryFailed(str(refusal)) from refusal

    def _exchange(self, request: ChatRequest) -> ChatReply:
        reply = self._meter.exchange(self._line.spec, request, lambda: self._line.client.complete(request))
        self._line.gauge.observe(request, reply.usage)
        return reply

    def _request(self) -> ChatRequest:
        # Some servers count the longest reply against the context, so it shrinks along with the prompt.
        most = self._line.max_output_tokens
        shrunk = max(most >> self._halvings, min(most, LEAST_OUTPUT_TOKENS))
        return ChatRequest(
            system=self._prompt.system,
            messages=(*self._form.example, UserMessage(text=self._prompt.view), *self.later),
            tools=self._form.tools,
            json_schema=self._form.schema,
            temperature=self._form.temperature,
            max_output_tokens=shrunk if self._halvings else None,
        )

    def _rendered(self) -> Prompt:
        sample_share = 1.0 if self._form.tools or self._halvings else INLINE_SAMPLE_SHARE
        return self._render(Room(self._line.gauge.characters_per_token, 0.5**self._halvings, sample_share))

    def _shrink(self) -> bool:
        """First the results that the model has already read go, then more and more of the view, then the rest."""
        read = [place for place, message in enumerate(self.later) if message.kind == "assistant"]
        if read and self._drop_results(before=read[-1]):
            return True
        if self._halvings < MOST_HALVINGS:
            self._halvings += 1
            self._prompt = self._rendered()
            return True
        return self._drop_results(before=len(self.later))

    def _drop_results(self, before: int) -> bool:
        long = {
            place: message.model_copy(update={"text": DROPPED})
            for place, message in enumerate(self.later[:before])
            if isinstance(message, ToolResult) and len(message.text) > len(DROPPED)
        }
        self.later = [long.get(place, message) for place, message in enumerate(self.later)]
        return bool(long)
