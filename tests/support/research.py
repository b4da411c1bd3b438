"""Real open Runs made small, and agents for their seats that follow a script."""

import json
from functools import cache

from ade.data.testbed import pools
from ade.memory.research import Research
from ade.memory.store import Store
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import start
from ade.records.research import actions
from ade.tasks.registry import find_task
from tests.support.runs import in_process, problem_sets, write_problems

MARKER = "Zyxqel"
"""In the id of every in-loop item, and the text of the first three. The tiny model cannot solve those."""
FEW_ROWS = "def make(entries):\n    return [row for row in entries['D2'] if row['correct']][:{count}]\n"


@cache
def marked_items():
    return [
        each.model_copy(
            update={"id": f"{MARKER}{number}", "text": f"{each.text} {MARKER}" if number < 3 else each.text}
        )
        for number, each in enumerate(problem_sets().in_loop[:24])
    ]


class QuickResearch:
    """The data of `Quick`, with demonstrations for its training problems."""

    def __init__(self, quick):
        self.new_folder = quick.new_folder
        asked = {each.text for each in problem_sets().train[:256]}
        demonstrations = quick.folder / "demonstrations.jsonl"
        rows = (
            {"messages": [{"role": turn.role, "content": turn.text} for turn in each.turns]}
            for each in pools.math_pool()
            if each.prompt in asked
        )
        demonstrations.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        self.settings = {
            **{key: quick.settings[key] for key in ("evaluation", "compute")},
            "grpo": {key: value for key, value in quick.settings["grpo"].items() if key != "checkpoint_every"},
            "data": {
                "train": write_problems(quick.folder / "pool.jsonl", problem_sets().train[:256]),
                "val": write_problems(quick.folder / "marked.jsonl", marked_items()),
                "test": quick.settings["data"]["test"],
            },
            "sft": {"batch_size": 8},
            "confirm": {"enabled": False, "seeds": None},
            "research": {"samples": 640, "demonstrations": str(demonstrations), "default_recipe": False},
        }

    def config(self, **settings):
        return configure(find_task("posttrain"), [Layer("quick", self.settings), Layer("the test", settings)])

    def run(self, out=None, seats=None, around=None, **settings):
        """`seats` has a script for `coordinator`, `worker` or `reviewer`; the others are built in."""
        agents = {role: each if isinstance(each, Player) else Player(each) for role, each in (seats or {}).items()}
        with in_process(around):
            run = start(find_task("posttrain"), self.config(**settings), out or self.new_folder(), None, agents)
        for agent in agents.values():
            agent.raise_failed_assertion()
        return run


class Player:
    """`script(seat)` acts through a `Seat`, and returns its delivery."""

    def __init__(self, script):
        self._script = script
        self._failed = []
        self.seen = []
        """Every view and reply, as JSON."""

    def work(self, assignment):
        self.seen.append(assignment.view.model_dump_json())
        try:
            delivery = self._script(Seat(assignment, self.seen))
        except (AssertionError, KeyError, TypeError) as error:
            self._failed.append(error)
            raise
        self._failed.append(AssertionError((yield assignment.delivery(delivery))))

    def raise_failed_assertion(self):
        """The Run itself takes whatever an agent raises for a crash, and goes on."""
        if self._failed:
            raise self._failed[0]


class Seat:
    def __init__(self, assignment, seen):
        self.view = assignment.view
        self.evidence = assignment.evidence
        self._api = assignment.api
        self._seen = seen

    def attempt(self, action, /, **arguments):
        reply = self._api.act(action, arguments)
        self._seen.append(reply.model_dump_json())
        return reply

    def do(self, action, /, **arguments):
        reply = self.attempt(action, **arguments)
        assert reply.ok, reply.error
        return reply.result

    def blocked(self, action, /, **arguments):
        reply = self.attempt(action, **arguments)
        assert not reply.ok, reply.result
        return reply.error

    def few_rows(self, count=16):
        return self.do("derive_data", name="few", script=FEW_ROWS.format(count=count), inputs=["D2"])["entry"]

    def train(self, entry, start="base", **settings):
        key = self.do("submit_sft", why="To see.", start=start, entries=[entry], **settings)["experiment"]
        return next(each for each in self.do("sync_results") if each["id"] == key)


def one_worker(samples=640, purpose="branch"):
    """A Main Agent that adds one Worker, and stops the Run when it has ended."""

    def main(seat):
        if not seat.view.workers:
            seat.do("add_worker", purpose=purpose, brief="Try.", samples=samples, moves=["imitate"])
        elif all(each.summary for each in seat.view.workers):
            seat.do("stop_run", reason="Done.")
        return actions.Rest(notes="Waiting.")

    return main


def finished():
    return actions.FinalizeWorker(summary="Done.")


def research_of(run):
    return Research(Store.open(run.folder))
