"""Where a model is, which API it speaks, and its key. The key is read from the environment and goes no further."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from ade.errors import InputError, unknown
from ade.llm.wire import Misconfigured
from ade.records.llm import LlmSettings, ModelOverrides, checked_url

Api = Literal["responses", "chat", "messages"]

HOSTED = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
# The SDKs insist on a key, and given none they go looking for credentials of their own.
NO_KEY = "none"
# Anything shorter is a placeholder such as EMPTY, and hiding it would garble ordinary words.
SHORTEST_SECRET = 8
HIDDEN = "[key]"
_MASKED_KEY = re.compile(r"\bsk-[\w*.-]{6,}")


@dataclass(frozen=True)
class Endpoint:
    spec: str
    model: str
    api: Api
    url: str
    hosted: bool
    key_variable: str | None
    key: str = field(repr=False)

    def credential(self) -> str:
        if not self.key and self.hosted:
            raise Misconfigured(f"{self.spec} needs a key. {self.key_cure}")
        if not (self.key.isascii() and self.key.isprintable()):
            raise Misconfigured(f"The key for {self.spec} has characters that no key has. {self.key_cure}")
        return self.key or NO_KEY

    @property
    def is_on_this_machine(self) -> bool:
        return urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")

    @property
    def key_cure(self) -> str:
        if self.key_variable is None:
            return (
                f"Put a key in an environment variable, and name that in `llm.api_key_env`, or for {self.spec} alone."
            )
        return f"Set {self.key_variable} to a valid key."

    def without_key(self, text: str) -> str:
        return text.replace(self.key, HIDDEN) if len(self.key) >= SHORTEST_SECRET else text

    def without_any_key(self, complaint: str) -> str:
        """A server's complaint about a key may quote only its two ends."""
        return _MASKED_KEY.sub(HIDDEN, self.without_key(complaint))


def find_endpoint(spec: str, settings: LlmSettings) -> Endpoint:
    provider, _, model = spec.partition(":")
    if provider not in HOSTED:
        raise InputError(unknown("model provider", provider, HOSTED) + " A model is named as in openai:MODEL.")
    if not model.strip():
        raise InputError(f"{spec!r} names no model. Write it as {provider}:MODEL.")
    merged = settings.for_model(spec)
    usual = os.environ.get(f"{provider.upper()}_BASE_URL") or HOSTED[provider]
    url = checked_url(merged.base_url or usual)
    # A regional host, such as eu.api.openai.com, is the provider's too.
    hosted = f".{urlsplit(url).hostname}".endswith(f".{urlsplit(HOSTED[provider]).hostname}")

    api: Api
    if provider == "anthropic":
        api, url = "messages", url.rstrip("/").removesuffix("/v1")  # This SDK adds the /v1 itself.
    elif merged.openai_api == "auto":
        api = "responses" if hosted else "chat"
    else:
        api = merged.openai_api

    own = settings.models.get(spec, ModelOverrides())
    if own.base_url is not None and not hosted:
        key_variable = own.api_key_env  # The key of the other models is no business of this server's.
    else:
        # The provider's key goes only to the provider, or to where the provider's own variable points.
        is_its_own = hosted or urlsplit(url)[:2] == urlsplit(usual)[:2]
        key_variable = merged.api_key_env or (f"{provider.upper()}_API_KEY" if is_its_own else None)
    key = os.environ.get(key_variable, "").strip() if key_variable else ""
    return Endpoint(spec, model, api, url, hosted, key_variable, key)
