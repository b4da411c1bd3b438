"""Each fault goes through the real SDK to a loopback server, in each wire format."""

import logging
import threading
import time
import traceback
from email.utils import formatdate

import pytest

from ade.errors import InputError, Paused
from ade.llm.client import open_client
from ade.llm.diagnosis import LONGEST_WAIT_S
from ade.llm.wire import ContextOverflow, ModelUnavailable, RequestHalted, RequestRefused, ToolsUnsupported
from ade.records.llm import ChatRequest, LlmSettings, ToolSpec, UserMessage
from tests.servers.scripted import USAGE, Drip, Drop, HttpError, Raw, ScriptedServer, Stall, in_turn, spec_for

TOOL = ToolSpec(name="read", description="Reads.", parameters={"type": "object"})
ASK = ChatRequest(system="Be brief.", messages=(UserMessage(text="Hello."),), tools=(TOOL,))
KEY = "very-secret-0123456789"


class Clock(threading.Event):
    """Notes each wait instead of sitting it out."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def wait(self, timeout=None):
        self.waits.append(timeout)


@pytest.fixture
def key(monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, KEY + "\n")


def test_retry_after_is_obeyed_up_to_a_cap(api, serve):
    asked = ["7", "86400", formatdate(time.time() + 3600, usegmt=True), "nan", "soon"]
    clock = Clock()
    _, client = serve(api, *[HttpError(429, headers={"Retry-After": wait}) for wait in asked], "OK", halted=clock)
    assert client.complete(ASK).message.text == "OK"
    assert clock.waits[:3] == [7, LONGEST_WAIT_S, LONGEST_WAIT_S]
    assert [int(wait) for wait in clock.waits[3:]] == [8, 16]


@pytest.mark.parametrize(
    "fault",
    [
        HttpError(500),
        HttpError(529, "Overloaded"),
        HttpError(429, "Rate limit reached. Add a payment method on the billing page."),
        Drop(),
        Raw("<html>Bad gateway</html>"),
        Raw({"choices": None, "error": {"code": 502, "message": "Upstream failed"}}),
        Raw({"choices": 3, "output": 3, "content": 3}),
    ],
    ids=["500", "529", "429", "dropped", "html", "error with status 200", "wrong shape"],
)
def test_a_passing_fault_is_retried_with_growing_waits(api, fault, serve):
    clock = Clock()
    _, client = serve(api, fault, fault, "OK", halted=clock)
    assert client.complete(ASK).message.text == "OK"
    assert [int(wait) for wait in clock.waits] == [1, 2]


@pytest.mark.parametrize("fault", [Stall(), Drip()])
def test_a_stalled_connection_is_given_up_and_retried(api, serve, fault):
    server, client = serve(api, fault, "OK", halted=Clock(), timeout_s=0.5, retries=20)
    assert client.complete(ASK).message.text == "OK"
    assert len(server.requests) >= 2


def test_an_outage_pauses_after_our_retries_and_none_of_the_sdk(api, serve):
    server, client = serve(api, HttpError(503, "Down for now"), halted=Clock(), retries=3)
    with pytest.raises(Paused, match=r"4 tries \(HTTP 503: Down for now\)"):
        client.complete(ASK)
    assert len(server.requests) == 4


def test_a_server_that_is_not_running_is_named(api):
    with ScriptedServer(in_turn("OK")) as server:
        client = open_client(spec_for(api), server.settings(api), Clock())
    with client, pytest.raises(ModelUnavailable, match=r"127\.0\.0\.1.* 2 tries .*server is running"):
        client.check()


def test_a_wait_ends_when_the_caller_halts(api, serve):
    halted = threading.Event()
    server, client = serve(api, "", halted=halted)

    def limit_and_halt(seen):
        threading.Timer(0.05, halted.set).start()
        return HttpError(429, headers={"Retry-After": "60"})

    server.respond = limit_and_halt
    with pytest.raises(RequestHalted):
        client.complete(ASK)
    assert len(server.requests) == 1


LASTING = [
    (HttpError(429, "You exceeded your current quota", "insufficient_quota"), ModelUnavailable),
    (HttpError(400, "Your credit balance is too low to access the API"), ModelUnavailable),
    (HttpError(402), ModelUnavailable),
    (HttpError(401, "invalid x-api-key"), ModelUnavailable),
    (HttpError(403), ModelUnavailable),
    (HttpError(400, "Your input is too large", "context_length_exceeded"), ContextOverflow),
    (HttpError(400, "prompt is too long: 210000 tokens > 200000 maximum"), ContextOverflow),
    (HttpError(400, "the request exceeds the available context size"), ContextOverflow),
    (HttpError(429, "Request too large for this model on tokens per min"), ContextOverflow),
    (HttpError(413), ContextOverflow),
    (HttpError(400, "gemma does not support tools"), ToolsUnsupported),
    (HttpError(400, "Tools are not supported"), ToolsUnsupported),
    (HttpError(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'), ToolsUnsupported),
    (HttpError(500, "tools param requires --jinja flag"), ToolsUnsupported),
    (HttpError(404, "No endpoints found that support tool use"), ToolsUnsupported),
    (HttpError(400, "Invalid 'tools[0].name': string does not match pattern"), RequestRefused),
    (HttpError(400, "Invalid prompt: it was flagged"), RequestRefused),
]


def test_a_lasting_fault_is_named_and_not_retried(api, serve):
    server, client = serve(api, *[error for error, _ in LASTING], halted=Clock())
    for tries, (error, kind) in enumerate(LASTING, start=1):
        with pytest.raises(kind, match=f"HTTP {error.status}") as raised:
            client.complete(ASK)
        assert isinstance(raised.value, ContextOverflow | ToolsUnsupported) == (
            kind in (ContextOverflow, ToolsUnsupported)
        )
        assert len(server.requests) == tries


def test_a_check_is_one_small_request(api, serve):
    server, client = serve(api, "OK")
    assert client.check() == USAGE
    assert [seen.request.max_output_tokens for seen in server.requests] == [16]


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (HttpError(401, "Incorrect API key"), "Set (OPENAI|ANTHROPIC)_API_KEY"),
        (HttpError(404, "model: scripted"), "no model 'scripted'.*Check the model's name"),
        (HttpError(400, "No such thing", "model_not_found"), "no model 'scripted'"),
        (HttpError(400, "This model does not support the effort parameter"), "effort parameter.*settings"),
    ],
)
def test_a_check_turns_a_wrong_setting_into_bad_input_at_once(api, error, cure, serve):
    server, client = serve(api, error)
    with pytest.raises(InputError, match=cure):
        client.check()
    assert len(server.requests) == 1


def test_a_key_that_a_server_echoes_reaches_no_error_reply_or_log(api, key, serve, caplog):
    caplog.set_level(logging.DEBUG)
    echo = f"Incorrect key {KEY}, or sk-ab****6789 \x1b[2J"
    errors = [HttpError(401, echo), HttpError(400, echo), HttpError(500, echo), Raw(echo)]
    server, client = serve(api, *errors, f"You sent {KEY}", retries=0)
    for _ in errors:
        with pytest.raises((ModelUnavailable, RequestRefused), match=r"Incorrect key \[key\], or \[key\]") as raised:
            client.complete(ASK)
        shown = "".join(traceback.format_exception(raised.value))
        assert KEY not in shown
        assert "\x1b" not in shown
    assert client.complete(ASK).message.text == "You sent [key]"
    assert KEY in str(server.requests[0].headers)
    assert KEY not in caplog.text + repr(vars(client))


def test_a_redirect_does_not_carry_the_key_elsewhere(api, key, serve):
    elsewhere, _ = serve(api, "OK")
    _, client = serve(api, HttpError(307, headers={"Location": f"{elsewhere.url}/messages"}))
    with pytest.raises(InputError, match="base_url"):
        client.check()
    assert not elsewhere.requests


@pytest.mark.parametrize(("own", "sent"), [({}, "none"), ({"api_key_env": "LOCAL_KEY"}, "local-key")])
def test_a_model_with_its_own_server_gets_only_its_own_key(api, key, own, sent, serve, monkeypatch):
    monkeypatch.setenv("LOCAL_KEY", "local-key")
    shared, _ = serve(api, "OK")
    server, _ = serve(api, "OK")
    settings = shared.settings(api, models={spec_for(api): {"base_url": server.url, **own}})
    with open_client(spec_for(api), settings) as client:
        client.check()
    headers = server.requests[0].headers
    assert headers.get("x-api-key", headers.get("authorization")).removeprefix("Bearer ") == sent


@pytest.mark.parametrize(("provider", "spoken"), [("openai", "chat"), ("anthropic", "messages")])
def test_the_address_may_come_from_the_environment(provider, spoken, serve, monkeypatch):
    server, _ = serve(spoken, "OK")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    with open_client(f"{provider}:llama3:8b", LlmSettings()) as client:
        assert client.url.startswith("http://127.0.0.1")
        client.check()
    assert [(seen.api, seen.body["model"]) for seen in server.requests] == [(spoken, "llama3:8b")]
