"""An environment file's tools, in the real sandbox."""

import pytest

from ade.episodes.environment import Request
from ade.episodes.opening import open_environment
from ade.records.episodes import ToolCall
from ade.records.problems import Problem
from ade.records.recipe import Scoring

SOURCE = """
import asyncio, sqlite3, tempfile, time

class Tools:
    def reset(self): ...

    def read(self): open("facts.json")
    def query(self): sqlite3.connect("/facts.db")
    def scratch(self): tempfile.TemporaryDirectory()
    def helped(self): import helpers
    def pretend(self): raise FileNotFoundError("no such note")
    def run(self): exec("open('facts.json')")

    def compute(self):
        end = time.process_time() + 0.15
        while time.process_time() < end: ...
        return "computed"

    async def start(self):
        self.task = asyncio.create_task(asyncio.sleep(0.01, "finished"))

    async def wait(self):
        return await self.task
"""


def play(*episodes, **settings):
    scoring = Scoring(environment={"name": "tools.py", "source": SOURCE, **settings})
    problem = Problem(id="1", text="Go.", answer="")
    requests = [Request(problem, tuple(ToolCall(name=name, arguments={}) for name in each)) for each in episodes]
    with open_environment(scoring) as environment:
        return environment.play(requests)


@pytest.mark.parametrize("tool", ["read", "query", "scratch", "helped"])
def test_a_file_that_the_sandbox_hides_loses_the_episode_and_is_not_held_against_the_model(tool):
    [reply] = play([tool])

    assert "no files" in reply.lost or "Install it beside ADE" in reply.lost


def test_a_file_that_only_the_model_asked_for_is_an_error_that_it_reads():
    assert [(each.lost, each.results[0].failed) for each in play(["pretend"], ["run"])] == [(None, True)] * 2


def test_the_wait_for_a_core_does_not_count_against_a_tools_time_limit():
    replies = play(*[["compute"]] * 16, timeout_s=0.2)

    assert {each.lost or each.results[0].text for each in replies} == {"computed"}


def test_a_task_lasts_from_one_call_to_the_next():
    [reply] = play(["start", "wait"])

    assert reply.lost is None and reply.results[1].text == "finished"
