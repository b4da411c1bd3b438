from contextlib import ExitStack

import pytest

from ade.llm.client import open_client
from tests.servers.scripted import APIS, ScriptedServer, in_turn, spec_for


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.delenv(f"{provider}_BASE_URL", raising=False)


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def serve():
    """Starts a server that gives these answers in turn, and opens a client of it."""
    with ExitStack() as stack:

        def start(api, *answers, halted=None, **settings):
            server = stack.enter_context(ScriptedServer(in_turn(*answers)))
            settings.setdefault("api_key_env", "ANTHROPIC_API_KEY" if api == "messages" else "OPENAI_API_KEY")
            return server, stack.enter_context(open_client(spec_for(api), server.settings(api, **settings), halted))

        yield start
