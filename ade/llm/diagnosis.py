"""What a failed try means. Servers agree on little beyond the status, so much of this reads their words."""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus

from ade.errors import AdeError
from ade.llm.endpoint import Endpoint
from ade.llm.wire import (
    Attempt,
    ContextOverflow,
    Extra,
    Failure,
    Misconfigured,
    ModelUnavailable,
    RequestRefused,
    ToolsUnsupported,
)

LONGEST_QUOTE = 400
LONGEST_WAIT_S = 60.0

_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_QUOTA = r"insufficient_quota|billing_hard_limit|credit balance|usage limit|spend limit"
_OVERFLOW = (
    r"context.(length|window|size|limit)|prompt is too long|input is too long|maximum model length|request too large"
)
_NO_TOOLS = (
    r"not support (tool|function)|support tool use|tool.call.parser|requires --jinja"
    r"|\b(tools?|tool.(use|call\w*|choice)|function.call\w*)\W+((is|are) )?(not (supported|enabled)|unsupported)"
    r"|(unsupported|unknown|unrecognized) (request )?(param\w*|argument|field)[\w ]*\W+tools\b"
)
_WANTS_RESPONSES = r"v1/responses|responses (api|endpoint)|not supported.{0,80}chat/completions"
_NO_MODEL = r"model_not_found|(invalid|unknown) model|not a valid model|model \S+ (not found|does not exist)"
_EXTRAS: dict[Extra, str] = {
    "temperature": r"temperature",
    "encrypted_reasoning": r"encrypted content is not supported|\"param\": ?\"include\"",
    "thinking": r"adaptive",
    "max_tokens": r"use \W?max_completion_tokens",
    "output_limit": r"max_(completion_)?tokens\W+ is too large|in the completion\)|requested \d+ output tokens"
    r"|range of max_tokens",
    "schema": r"schema|response_format|output.(config.)?format|text\.format|structured output|grammar",
}


def failure_in(body: str) -> Failure | None:
    """Gateways report a failure behind them with status 200, and a login page has that status too."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        return Failure(None, f"the reply is not a JSON object: {body}")
    if not (error := document.get("error")):
        return None
    code = error.get("code") if isinstance(error, dict) else None
    return Failure(code if isinstance(code, int) else None, json.dumps({"error": error}))


def wants_responses(failure: Failure, endpoint: Endpoint) -> bool:
    """OpenAI's current models take tools only through Responses, also behind Azure or a gateway."""
    is_refusal = failure.status in (*_INVALID, HTTPStatus.NOT_FOUND)
    return endpoint.api == "chat" and is_refusal and _says(failure, _WANTS_RESPONSES)


def refused_extra(failure: Failure, attempt: Attempt) -> Extra | None:
    """The part of the request to leave out of the next try, if the server's complaint is about one."""
    if failure.status not in _INVALID:
        return None
    absent: dict[Extra, bool] = {"temperature": attempt.temperature is None, "schema": attempt.schema is None}
    for extra, pattern in _EXTRAS.items():
        if extra not in attempt.left_out and not absent.get(extra) and _says(failure, pattern):
            return extra
    return None


def lasting_fault(failure: Failure, attempt: Attempt, endpoint: Endpoint) -> AdeError | None:
    """None for a failure that may pass."""
    status, spec, said = failure.status, endpoint.spec, _quote(failure, endpoint)
    if status == HTTPStatus.PAYMENT_REQUIRED or _says(failure, _QUOTA):
        return ModelUnavailable(f"The quota for {spec} is spent ({said}). Add credit, or raise the limit.")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Misconfigured(f"{endpoint.url} refused access to {spec} ({said}). {endpoint.key_cure}")
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _says(failure, _OVERFLOW):
        return ContextOverflow(f"The request is too long for {spec} ({said}). Use a model with a longer context.")
    if wants_responses(failure, endpoint):
        return Misconfigured(f"{spec} does not take chat completions ({said}). Set `llm.openai_api` to `responses`.")
    if attempt.request.tools and _says(failure, _NO_TOOLS):
        return ToolsUnsupported(f"The server of {spec} takes no tools ({said}). Set `llm.tools` to `off`.")
    if status is None or status in _PASSING or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return None
    is_elsewhere = status < HTTPStatus.BAD_REQUEST or status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
    if is_elsewhere or _says(failure, _NO_MODEL):
        cure = "Check the model's name" + ("." if endpoint.hosted else ", and `base_url`, which mostly ends in /v1.")
        return Misconfigured(f"{endpoint.url} has no model {endpoint.model!r} ({said}). {cure}")
    return RequestRefused(f"{spec} refused the request ({said}). Check its settings under `llm`.")


def outage(failure: Failure, tries: int, endpoint: Endpoint) -> ModelUnavailable:
    if failure.status == HTTPStatus.TOO_MANY_REQUESTS:
        cure = "Wait a while, or lower `llm.concurrency`."
    else:
        cure = "Check the network, or wait a while." if endpoint.hosted else "Check that the server is running."
    count = "1 try" if tries == 1 else f"{tries} tries"
    return ModelUnavailable(
        f"{endpoint.spec} at {endpoint.url} gave no answer in {count} ({_quote(failure, endpoint)}). {cure}"
    )


def asked_wait_s(failure: Failure) -> float | None:
    """`Retry-After` is a number of seconds or a date."""
    if failure.retry_after is None:
        return None
    try:
        seconds = float(failure.retry_after)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(failure.retry_after).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(seconds, LONGEST_WAIT_S) if seconds >= 0 else None


def _says(failure: Failure, pattern: str) -> bool:
    return re.search(pattern, failure.text, re.IGNORECASE) is not None


def _quote(failure: Failure, endpoint: Endpoint) -> str:
    text = failure.text
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        document = json.loads(text)
        [document] = document if isinstance(document, list) else [document]  # Gemini's is in a list.
        text = str(document["error"]["message"])
    printable = "".join(character if character.isprintable() else " " for character in endpoint.without_any_key(text))
    words = " ".join(printable.split())[:LONGEST_QUOTE].rstrip(".")
    return words if failure.status is None else f"HTTP {failure.status}: {words}".rstrip(": ")
