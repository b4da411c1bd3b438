"""How much text a token of this model holds, learned from the counts that its replies report."""

import threading

from ade.records.llm import ChatRequest, Usage
from ade.roles.prompting_excerpts import Room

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
