"""A conversation with a language model, what it costs and how the model is reached, the same for every provider."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue

from ade.errors import InputError
from ade.records.base import Record

JsonObject = dict[str, JsonValue]
Stop = Literal["done", "tool_calls", "cut_off", "malformed", "refusal"]
TOKENS_PER_PRICE = 1_000_000


class ToolSpec(Record):
    name: str
    description: str
    parameters: JsonObject = Field(description="A JSON schema of an object.")


class ToolCall(Record):
    id: str
    name: str
    arguments: str = Field(description="JSON text as the model wrote it, which may be invalid.")


class UserMessage(Record):
    kind: Literal["user"] = "user"
    text: str


class AssistantMessage(Record):
    kind: Literal["assistant"] = "assistant"
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    provider_items: tuple[JsonObject, ...] = Field(
        default=(),
        description="The message in the provider's own form, reasoning included, which is sent back as it came.",
    )


class ToolResult(Record):
    kind: Literal["tool_result"] = "tool_result"
    call_id: str
    text: str
    is_error: bool = False


Message = Annotated[UserMessage | AssistantMessage | ToolResult, Field(discriminator="kind")]


class ChatRequest(Record):
    system: str = Field(description="Keep it the same between requests, so that the provider can cache it.")
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    json_schema: JsonObject | None = Field(
        default=None, description="Asks for a reply of this shape. Not every server enforces it: validate the reply."
    )
    temperature: float | None = Field(default=None, description="Left out where the API or the model has none.")
    max_output_tokens: int | None = Field(default=None, description="In place of the configured limit.")


class Usage(Record):
    """Tokens. Each is counted in one field only."""

    input: int = Field(default=0, ge=0, description="Neither read from the provider's cache nor written to it.")
    cached_input: int = Field(default=0, ge=0)
    cache_write: int = Field(default=0, ge=0)
    output: int = Field(default=0, ge=0, description="Reasoning included.")

    @property
    def total(self) -> int:
        return self.input + self.cached_input + self.cache_write + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input=self.input + other.input,
            cached_input=self.cached_input + other.cached_input,
            cache_write=self.cache_write + other.cache_write,
            output=self.output + other.output,
        )


class ChatReply(Record):
    message: AssistantMessage
    stop: Stop
    usage: Usage
    usd: float | None = Field(default=None, description="What it cost, where a coding agent reports that itself.")


class Exchange(Record):
    request: ChatRequest
    reply: ChatReply


class Price(Record):
    """Dollars for a million tokens."""

    input: float = Field(ge=0, description="Of uncached input.")
    output: float = Field(ge=0, description="Of output, reasoning included.")
    cached_input: float | None = Field(default=None, ge=0, description="Of a cache read; `input` if unset.")
    cache_write: float | None = Field(default=None, ge=0, description="Of a cache write; `input` if unset.")

    def cost(self, usage: Usage) -> float:
        read = self.input if self.cached_input is None else self.cached_input
        write = self.input if self.cache_write is None else self.cache_write
        inputs = usage.input * self.input + usage.cached_input * read + usage.cache_write * write
        return (inputs + usage.output * self.output) / TOKENS_PER_PRICE


def checked_url(url: str) -> str:
    """Raises `InputError` and quotes nothing, because pydantic's own errors repeat the value, key and all."""
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or not url.isprintable() or " " in url:
        raise InputError("A `url` or `base_url` must be an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "A `url` or `base_url` setting is stored with the Run, so it may hold no user name, password or query. "
            "Put the key in an environment variable, and name that in a setting such as `llm.api_key_env`."
        )
    return url


def _checked_variable(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):
        raise InputError("A setting such as `api_key_env` takes a variable's name, such as MY_API_KEY, never a key.")
    return name


BaseUrl = Annotated[str, AfterValidator(checked_url)]
VariableName = Annotated[str, AfterValidator(_checked_variable)]


class ModelSettings(Record):
    """How one model is reached."""

    base_url: BaseUrl | None = Field(
        default=None, description="A compatible server, such as vLLM, llama.cpp or Ollama; the provider's if unset."
    )
    api_key_env: VariableName | None = Field(
        default=None,
        description="The environment variable that holds the key. If unset, the provider's, at its own address only.",
    )
    openai_api: Literal["auto", "responses", "chat"] = Field(
        default="auto",
        description="`auto` takes chat completions, except for OpenAI itself and a server that asks for Responses.",
    )
    reasoning_effort: str | None = Field(
        default=None, description="Such as `low`, `medium` or `high`; the model's default if unset."
    )
    max_output_tokens: int = Field(default=16_000, gt=0, description="The longest reply, reasoning included.")
    timeout_s: float = Field(default=600.0, gt=0, description="A request with no whole reply by then is tried again.")
    retries: int = Field(default=6, ge=0, description="Further tries of a request before the Run pauses.")
    concurrency: int = Field(default=4, gt=0, description="Requests in flight at once, for each agent or Judge.")
    tools: Literal["auto", "off"] = Field(
        default="auto", description="`off` asks for each delivery in a single request, for a server without tool calls."
    )


class ModelOverrides(Record):
    """The fields of `ModelSettings` in which one model differs."""

    base_url: BaseUrl | None = None
    api_key_env: VariableName | None = None
    openai_api: Literal["auto", "responses", "chat"] | None = None
    reasoning_effort: str | None = None
    max_output_tokens: int | None = Field(default=None, gt=0)
    timeout_s: float | None = Field(default=None, gt=0)
    retries: int | None = Field(default=None, ge=0)
    concurrency: int | None = Field(default=None, gt=0)
    tools: Literal["auto", "off"] | None = None


class LlmSettings(ModelSettings):
    models: dict[str, ModelOverrides] = Field(
        default={}, description="Settings for one model alone, under its name, such as `openai:MODEL`."
    )
    prices: dict[str, Price] = Field(
        default={}, description="Dollars for a million tokens, under the model's name; its list price if unset."
    )

    def for_model(self, spec: str) -> ModelSettings:
        shared = self.model_dump(include=set(ModelSettings.model_fields))
        return ModelSettings(**shared | self.models.get(spec, ModelOverrides()).model_dump(exclude_none=True))
