"""What the two OpenAI APIs share: the SDK's client, its errors, and how tokens are counted."""

from collections.abc import Iterator
from contextlib import contextmanager

import openai

from ade.llm.endpoint import Endpoint
from ade.llm.wire import CONNECT_TIMEOUT_S, Attempt, Failure, Received
from ade.records.llm import Usage


def open_sdk(endpoint: Endpoint) -> openai.OpenAI:
    return openai.OpenAI(
        api_key=endpoint.credential(),
        base_url=endpoint.url,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(follow_redirects=False),
    )


def timeout_of(attempt: Attempt) -> openai.Timeout:
    return openai.Timeout(attempt.timeout_s, connect=min(attempt.timeout_s, CONNECT_TIMEOUT_S))


@contextmanager
def as_failures() -> Iterator[None]:
    try:
        yield
    except openai.APIStatusError as error:
        raise Failure(error.status_code, error.response.text, error.response.headers.get("retry-after")) from None
    except openai.APIConnectionError as error:
        raise Failure(None, str(error.__cause__ or "") or error.message) from None


class CacheCounts(Received):
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    def usage(self, all_input: int, output: int) -> Usage:
        """OpenAI counts cached tokens as input too."""
        return Usage(
            input=max(0, all_input - self.cached_tokens - self.cache_write_tokens),
            cached_input=self.cached_tokens,
            cache_write=self.cache_write_tokens,
            output=output,
        )
