"""Sampling from an OpenAI-compatible server, with the prompts, limits and thinking budget of the local sampler.

Prompts go as token ids, so the server's chat template plays no part.
"""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import openai
from pydantic import BaseModel

from ade.engine.common.language import Language
from ade.engine.common.prompts import Prompt
from ade.engine.common.responses import Written
from ade.engine.common.thinking import THINK_CLOSE, THINK_OPEN, ThinkingClock
from ade.engine.vllm.commands import KEY_VARIABLE
from ade.errors import JobFailed
from ade.records.base import derive_seed
from ade.records.jobs import Evaluation

WATCH_S = 0.5
ASK_TIMEOUT_S = 10.0
UNSHAPED = {"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "repeat_penalty": 1.0}
"""Temperature and top-p are all that may shape the choice, whatever the server's defaults are."""


@dataclass(frozen=True)
class Served:
    url: str
    name: str
    root: str
    """What the server loaded under that name."""


class _Choice(BaseModel):
    text: str | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    completion_tokens: int


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


def served_at(url: str) -> list[Served]:
    """Raises `JobFailed("outage")` if it does not answer."""
    with _naming(url), openai.OpenAI(base_url=url, api_key=_key(), max_retries=0, timeout=ASK_TIMEOUT_S) as client:
        page = client.models.list()
    listed = getattr(page, "data", None) or []
    return [Served(url, each.id, getattr(each, "root", None) or each.id) for each in listed]


class ServerSampler:
    def __init__(self, served: Served, language: Language, evaluation: Evaluation, concurrency: int) -> None:
        self._served = served
        self._language = language
        self._evaluation = evaluation
        self._concurrency = concurrency
        self._closing = tuple(language.tokenizer.encode(THINK_CLOSE, add_special_tokens=False))
        self._token_text = cache(lambda token: language.decode([[token]])[0])

    def sample(self, prompts: Sequence[Prompt], watch: Callable[[int], None]) -> list[list[Written]]:
        """`watch` hears a few times a second how many samples are done. If it raises, every request is dropped."""
        with _naming(self._served.url):
            written = asyncio.run(self._sample_all(prompts, watch))
        size = self._evaluation.samples
        return [written[start : start + size] for start in range(0, len(written), size)]

    async def _sample_all(self, prompts: Sequence[Prompt], watch: Callable[[int], None]) -> list[Written]:
        seed, samples = self._evaluation.seed, self._evaluation.samples
        waiting = iter(range(len(prompts) * samples))
        written: dict[int, Written] = {}

        async def work(client: openai.AsyncOpenAI) -> None:
            for place in waiting:
                index, number = divmod(place, samples)
                written[place] = await self._write(client, prompts[index], derive_seed(seed, index, number))

        # No timeout: a long response takes as long as it takes, and the executor ends a job that makes no progress.
        async with openai.AsyncOpenAI(base_url=self._served.url, api_key=_key(), timeout=None) as client:
            workers = [asyncio.create_task(work(client)) for _ in range(self._concurrency)]
            try:
                while not all(worker.done() for worker in workers):
                    ended, _ = await asyncio.wait(workers, timeout=WATCH_S, return_when=asyncio.FIRST_EXCEPTION)
                    for worker in ended:
                        worker.result()
                    watch(len(written))
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
        return [written[place] for place in sorted(written)]

    async def _write(self, client: openai.AsyncOpenAI, prompt: Prompt, seed: int) -> Written:
        """Under a thinking budget the first request ends with the budget, so that little is drawn in vain."""
        decoding, context = self._evaluation.decoding, self._language.context_tokens
        limit = min(decoding.max_tokens, context - len(prompt.tokens)) if context else decoding.max_tokens
        budget = decoding.thinking_budget
        clock = None if budget is None else ThinkingClock(budget, self._closing, prompt.opens_thinking)
        response: list[int] = []
        text, stopped = THINK_OPEN if prompt.opens_thinking else "", False
        while len(response) < limit and not stopped:
            if clock and (inserted := clock.inserted()) is not None:
                response.append(inserted)
                continue
            most = min(limit - len(response), budget or limit) if not response else limit - len(response)
            drawn = await self._draw(client, [*prompt.tokens, *response], most, derive_seed(seed, len(response)))
            for token in drawn:
                # What follows the end of the budget is dropped, and drawn again after the closing tag.
                if clock and (inserted := clock.inserted()) is not None:
                    response.append(inserted)
                    break
                response.append(token)
                if stopped := token in self._language.stop_ids:
                    break
                if clock:
                    clock.see(self._token_text(token))
        [decoded] = self._language.decode([response[:-1] if stopped else response])
        if (ended := prompt.ended(decoded)) is not None:  # The server is not told, for it would stop at leading space.
            return Written(text + ended, len(self._language.tokenizer.tokenize(ended)) + 1, truncated=False)
        return Written(text + decoded, len(response), truncated=not stopped)

    async def _draw(self, client: openai.AsyncOpenAI, prompt: list[int], most: int, seed: int) -> list[int]:
        """The tokens that follow, with the stop token if the model stopped."""
        decoding, language = self._evaluation.decoding, self._language
        request = {
            "model": self._served.name,
            "prompt": prompt,
            "max_tokens": most,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "seed": seed,
            "stop_token_ids": list(language.stop_ids),
            "skip_special_tokens": False,
            "return_token_ids": True,
            **UNSHAPED,
        }
        # The SDK's own method for this path is deprecated, and chat completions take no token ids.
        completion = _Completion.model_validate(await client.post("/completions", cast_to=object, body=request))
        url, usage = self._served.url, completion.usage
        choice = next(iter(completion.choices or []), None)
        if choice is None or choice.finish_reason not in ("stop", "length"):
            raise JobFailed("crash", f"The server at {url} broke off a response. See its log.")
        tokens = choice.token_ids
        if tokens is None:  # Other servers than vLLM give only text.
            tokens = language.tokenizer.encode(choice.text or "", add_special_tokens=False)[:most]
        if choice.finish_reason == "stop":
            return [*tokens, *language.stop_ids[:1]][:most]
        if not tokens or (usage and usage.completion_tokens < most):
            raise JobFailed(
                "model",
                f"The server at {url} cut a response short of {most} tokens, which would lower the score. Start it "
                f"with room for {len(prompt) + most} tokens in each request.",
            )
        return tokens


def _key() -> str:
    """The one that vLLM itself reads. A key for a hosted model is never sent here."""
    return os.environ.get(KEY_VARIABLE) or "none"


@contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except (openai.APIConnectionError, openai.InternalServerError, openai.RateLimitError) as error:
        cure = "Start it, or mend compute.engine.vllm.url."
        cause = error.message[:400].rstrip(".")
        raise JobFailed("outage", f"The server at {url} does not answer ({cause}). {cure}") from error
    except openai.AuthenticationError as error:
        raise JobFailed("outage", f"The server at {url} wants a key. Put it in {KEY_VARIABLE}.") from error
    except (openai.APIError, ValueError) as error:
        cure = "Check that the address ends in /v1, and that the server has room for a prompt with its response."
        raise JobFailed("model", f"The server at {url} refused a request: {str(error)[:400]}. {cure}") from error
