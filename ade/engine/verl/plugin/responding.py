"""One response from a sampler that takes and gives tokens, held to the thinking budget as the local sampler's is."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field

from ade.engine.common.thinking import ThinkingClock

Generate = Callable[[list[int], int], Awaitable[tuple[Sequence[int], Sequence[float]]]]
"""From the response so far and a limit, at least one further token, each with its log-prob."""


@dataclass
class Growing:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    chosen: list[int] = field(default_factory=list)

    def add(self, token: int, logprob: float, chosen: bool = True) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.chosen.append(int(chosen))


@dataclass(frozen=True)
class Thinking:
    budget: int
    clock: ThinkingClock
    text_of: Callable[[int], str]


async def respond(generate: Generate, limit: int, stop_ids: Collection[int], thinking: Thinking | None) -> Growing:
    """What the sampler wrote beyond the point at which a span had to close is thrown away."""
    response = Growing()
    while len(response.tokens) < limit and not (response.tokens and response.tokens[-1] in stop_ids):
        if thinking and (inserted := thinking.clock.inserted()) is not None:
            response.add(inserted, 0.0, chosen=False)
            continue
        room = limit - len(response.tokens)
        if thinking and not response.tokens:
            room = min(room, thinking.budget)  # A long first span then wastes nothing.
        for token, logprob in zip(*await generate(response.tokens, room), strict=True):
            if thinking:
                if (inserted := thinking.clock.inserted()) is not None:
                    response.add(inserted, 0.0, chosen=False)
                    break
                thinking.clock.see(thinking.text_of(token))
            response.add(token, logprob)
    return response
