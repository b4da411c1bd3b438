"""What the loops rely on in any `Agent`. Each one is given the assignments of real Runs again."""

import copy
import json
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

import psutil
import pytest

from ade.errors import DeliveryFailed
from ade.llm.client import open_client
from ade.records import views
from ade.records.recipe import SandboxSettings
from ade.research.builtin.researcher import BuiltinOpenResearcher
from ade.roles.command import CommandAgent
from ade.roles.given import GivenStrategy
from ade.roles.model.agent import ModelAgent
from ade.roles.programs.program import AnyCommand
from tests.roles.assignments import PROMPTS, Meter
from tests.servers.dialects import DIALECTS
from tests.servers.scripted import APIS, ScriptedServer, calling, spec_for
from tests.support.agents import BUILTIN, shaped
from tests.support.research import Player, QuickResearch

GIVEN_VIEWS = (views.CoordinatorView, views.BuilderView, views.RevisionView)
COMMAND = """
import json, sys
view = json.load(open("view.json"))
answers = json.load(open(sys.argv[1]))
json.dump(answers[" ".join([view["subject"], *sorted(view)])], open("delivery.json", "w"))
"""


class Replayed:
    """The Experiment OS as one assignment met it: `api` while the Run goes on, and afterwards its replies."""

    def __init__(self, api):
        self.actions, self._api, self._replies = api.actions, api, {}

    def act(self, name, arguments):
        key = json.dumps([name, arguments], sort_keys=True)
        if self._api:
            self._replies.setdefault(key, []).append(self._api.act(name, arguments))
            return self._replies[key][-1]
        return self._replies[key].pop(0)

    def again(self):
        replayed = copy.copy(self)
        replayed._api, replayed._replies = None, {key: list(each) for key, each in self._replies.items()}
        return replayed

    def recap(self):
        return ()


class Recorder(Player):
    """Plays as `agent` does, and keeps the first assignment of each kind of view with its answer."""

    def __init__(self, agent):
        super().__init__(None)
        self.agent, self.kept = agent, {}

    def work(self, assignment):
        api = assignment.api and Replayed(assignment.api)
        assignment = replace(assignment, api=api)
        with closing(self.agent.work(assignment)) as deliveries:
            delivery = next(deliveries)
            self.kept.setdefault(type(assignment.view), (assignment, delivery.content))
            with suppress(StopIteration):
                while True:
                    delivery = deliveries.send((yield delivery))


@pytest.fixture(scope="module")
def recorded(quick):
    loop, research = Recorder(BUILTIN), Recorder(BuiltinOpenResearcher())
    quick.run(agents=dict.fromkeys(quick.config().roles, loop))
    QuickResearch(quick).run(seats=dict.fromkeys(("coordinator", "worker", "reviewer"), research))
    assert len(loop.kept) >= 8
    assert len(research.kept) == 3
    return list(loop.kept.values()), list(research.kept.values())


@contextmanager
def builtin(loop, research, folder):
    yield BUILTIN, loop


@contextmanager
def builtin_open(loop, research, folder):
    yield BuiltinOpenResearcher(), research


@contextmanager
def given(loop, research, folder):
    yield GivenStrategy(shaped(0.1)), [each for each in loop if isinstance(each[0].view, GIVEN_VIEWS)]


@contextmanager
def command(loop, research, folder):
    answers = {
        " ".join([assignment.view.subject, *sorted(assignment.view.model_dump(mode="json"))]): content
        for assignment, content in loop + research
    }
    (folder / "answers.json").write_text(json.dumps(answers))
    words = shlex.join([sys.executable, "-S", "-c", COMMAND, str(folder / "answers.json")])
    yield CommandAgent(AnyCommand(words), PROMPTS, (), 120, threading.Event()), [loop[0], loop[-1], research[0]]


@contextmanager
def model(api, tools, loop, research, folder, dialect=None):
    """Open research needs tools. The server knows an assignment by the first request that it got for it."""
    played, known = loop + research if tools == "auto" else loop, {}

    def respond(seen):
        content = known.setdefault((seen.request.system, seen.request.messages[0].text), answer)
        return calling("deliver", **content) if seen.request.tools else json.dumps(content)

    with ScriptedServer(respond, dialect) as server:
        settings, spec = server.settings(api, retries=0, tools=tools), spec_for(api)
        with closing(open_client(spec, settings)) as client:
            agent = ModelAgent(spec, client, PROMPTS, settings, SandboxSettings(), 8)
            for assignment, answer in played:  # noqa: B007 (`respond` reads it.)
                first_delivery(agent, assignment)
            yield agent, played


AGENTS = {
    "builtin": builtin,
    "builtin, open research": builtin_open,
    "given strategy": given,
    "command": command,
    **{f"model, {api}": partial(model, api, "auto") for api in APIS},
    **{f"model, {name}": partial(model, each.api, "auto", dialect=each) for name, each in DIALECTS.items()},
    "model without tools": partial(model, "chat", "off"),
}


@pytest.fixture(scope="module", params=AGENTS)
def playing(request, recorded, tmp_path_factory):
    with AGENTS[request.param](*recorded, tmp_path_factory.mktemp("agent")) as (agent, played):
        yield agent, [assignment for assignment, _ in played]


def again(assignment, meter=None):
    return replace(assignment, meter=meter or Meter(), api=assignment.api and assignment.api.again())


def first_delivery(agent, assignment, meter=None):
    with closing(agent.work(again(assignment, meter))) as deliveries:
        return next(deliveries)


def is_for(delivery, assignment):
    view = assignment.view
    assignment.shape.model_validate(delivery.content)
    return (delivery.role, delivery.subject, delivery.view) == (view.role, view.subject, view.digest())


def test_a_delivery_names_its_assignment_and_has_its_shape(playing):
    agent, assignments = playing
    assert all(is_for(first_delivery(agent, each), each) for each in assignments)


def test_after_a_rejection_it_delivers_again_or_gives_up(playing):
    agent, assignments = playing
    for each in assignments:
        with closing(agent.work(again(each))) as deliveries:
            next(deliveries)
            with suppress(StopIteration, DeliveryFailed):
                assert is_for(deliveries.send(("Say more.",)), each)


def test_a_resumed_assignment_gives_the_same_delivery_and_pays_for_nothing_again(playing):
    agent, assignments = playing
    for each in assignments:
        paid = Meter()
        delivery, replayed = first_delivery(agent, each, paid), Meter(paid.finished)
        assert first_delivery(agent, each, replayed) == delivery
        assert (replayed.requests, replayed.finished) == (paid.requests, paid.finished)


def test_assignments_at_once_do_not_disturb_each_other_and_leave_no_process(playing):
    agent, assignments = playing
    alone, before = [first_delivery(agent, each) for each in assignments], set(psutil.Process().children())
    with ThreadPoolExecutor(len(assignments)) as threads:
        assert list(threads.map(partial(first_delivery, agent), assignments)) == alone
    assert set(psutil.Process().children()) <= before
