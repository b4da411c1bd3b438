"""The thinking budget over a sampler that cannot be stopped at a token. Here a token is a character."""

import asyncio

import pytest

from ade.engine.common.thinking import THINK_CLOSE, ThinkingClock
from ade.engine.verl.plugin.responding import Thinking, respond


def written(text, limit, budget, is_open=False):
    """The model writes `text`, in which `.` stops, and once a span has been closed for it, `A.`."""

    async def generate(so_far, room):
        done = "".join(map(chr, so_far))
        rest = text[len(done) :] if text.startswith(done) else "A."
        return list(map(ord, rest[:room])), [-1.0] * len(rest[:room])

    thinking = budget and Thinking(budget, ThinkingClock(budget, tuple(map(ord, THINK_CLOSE)), is_open), chr)
    response = asyncio.run(respond(generate, limit, {ord(".")}, thinking))
    assert response.logprobs == [-float(chosen) for chosen in response.chosen]
    inserted = [token for token, chosen in zip(response.tokens, response.chosen, strict=True) if not chosen]
    return "".join(map(chr, response.tokens)), "".join(map(chr, inserted))


@pytest.mark.parametrize(
    ("text", "limit", "budget", "is_open", "due"),
    [
        ("<think>abcdef</think>B.", 50, None, False, ("<think>abcdef</think>B.", "")),
        ("abcdef.", 3, None, False, ("abc", "")),
        ("<think>abcdef</think>B.", 50, 3, False, ("<think>abc</think>A.", "</think>")),
        ("abcdef</think>B.", 50, 3, True, ("abc</think>A.", "</think>")),
        ("abcdef</think>B.", 5, 3, True, ("abc</", "</")),
        ("<think>a</think>and on.", 50, 12, False, ("<think>a</think>and on.", "")),
    ],
)
def test_a_span_is_closed_where_the_local_sampler_would_close_it(text, limit, budget, is_open, due):
    assert written(text, limit, budget, is_open) == due
