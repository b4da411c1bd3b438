"""One client for every provider."""

import threading

from ade.records.llm import ChatReply, ChatRequest, LlmSettings, ModelSettings, Usage

PROVIDERS = ("openai", "anthropic")


def is_model(spec: str) -> bool:
    return spec.partition(":")[0] in PROVIDERS


class ModelClient:
    spec: str
    settings: ModelSettings

    def complete(self, request: ChatRequest) -> ChatReply:
        raise NotImplementedError

    def check(self) -> Usage:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def open_client(spec: str, settings: LlmSettings, halted: threading.Event | None = None) -> ModelClient:
    raise NotImplementedError
