"""Counts the tokens that a client spends, and keeps them within an allowance, requests in flight included."""

import threading
from collections.abc import Callable

from ade.llm.client import ModelClient
from ade.llm.wire import AllowanceSpent
from ade.records.llm import ChatReply, ChatRequest, Exchange, Usage

# For what a server puts around the messages, and what the client adds to ask for a schema.
FRAME_TOKENS = 256


class MeteredClient:
    """A request first reserves the most that it could spend, and waits while others hold what it needs."""

    def __init__(
        self, client: ModelClient, allowance_tokens: int | None, on_spent: Callable[[Exchange], None] | None = None
    ) -> None:
        self.spent = Usage()
        self._client = client
        self._allowance = allowance_tokens
        self._on_spent = on_spent
        self._reserved = 0
        self._settled = threading.Condition()

    def complete(self, request: ChatRequest) -> ChatReply:
        longest_input = len(request.model_dump_json().encode()) + FRAME_TOKENS  # No token is shorter than a byte.
        wanted_output = request.max_output_tokens or self._client.settings.max_output_tokens
        output = self._reserve(longest_input, wanted_output)
        exchange = None
        try:
            reply = self._client.complete(request.model_copy(update={"max_output_tokens": output}))
            exchange = Exchange(request=request, reply=reply)
        finally:
            self._settle(longest_input + output, exchange)
        if reply.stop == "cut_off" and output < wanted_output:
            raise self._exhausted()
        return reply

    def _reserve(self, longest_input: int, wanted_output: int) -> int:
        """Returns the limit on the output, which is lower than wanted only at the very end of the allowance."""
        with self._settled:
            output = wanted_output
            if (allowance := self._allowance) is not None:

                def room() -> int:
                    return allowance - self.spent.total - self._reserved - longest_input

                self._settled.wait_for(lambda: room() >= wanted_output or not self._reserved)
                output = min(wanted_output, room())
                if output <= 0:
                    raise self._exhausted()
            self._reserved += longest_input + output
            return output

    def _settle(self, reserved: int, exchange: Exchange | None) -> None:
        with self._settled:
            self._reserved -= reserved
            self._settled.notify_all()
            if exchange:
                self.spent += exchange.reply.usage
                if self._on_spent:
                    self._on_spent(exchange)

    def _exhausted(self) -> AllowanceSpent:
        return AllowanceSpent(
            f"{self._client.spec} has spent {self.spent.total:,} of the {self._allowance:,} tokens allowed, and the "
            "rest may not cover another request. Raise the budget, or use a cheaper model."
        )
