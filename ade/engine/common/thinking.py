"""The thinking budget: a `<think>` span that runs too long is closed with inserted tokens."""

from collections import deque

from ade.engine.common.tokens import Tokens

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"


class ThinkingClock:
    """Follows one response as text, because a tag can be split into tokens in many ways.

    The budget is for the whole response: a span that opens after it is spent is closed at once.
    """

    def __init__(self, budget: int, closing: Tokens, is_open: bool) -> None:
        self._left = budget
        self._closing = closing
        self._is_open = is_open
        self._tail = ""
        self._inserting: deque[int] = deque()

    def inserted(self) -> int | None:
        """The token that must come next, if any."""
        if self._is_open and self._left <= 0:
            self._is_open, self._tail = False, ""
            self._inserting.extend(self._closing)
        return self._inserting.popleft() if self._inserting else None

    def begin_turn(self, is_open: bool) -> None:
        self._is_open, self._tail = is_open, ""

    def see(self, text: str) -> None:
        """Takes the text of a token that the model chose."""
        self._left -= self._is_open
        tail = self._tail + text
        opened, closed = tail.rfind(THINK_OPEN), tail.rfind(THINK_CLOSE)
        if opened != closed:
            self._is_open = opened > closed
        self._tail = tail[-len(THINK_CLOSE) :]
