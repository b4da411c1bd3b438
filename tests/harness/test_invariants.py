"""Each invariant holds in a sound Run, and `ade audit` finds it broken in a log whose hashes are all in order."""

import json
from dataclasses import replace

import pytest

from ade.errors import AdeError
from ade.memory.store import DATABASE, Store
from ade.orchestrator.session import Session
from ade.orchestrator.watcher import Watcher
from ade.records import events as ev
from ade.tasks.registry import find_task
from ade.tasks.reward.contract import RewardContract
from tests.support.runs import TASK

TRIAL = "L1-P1-T1"


class Forgery:
    """Rewrites a copy of a Run as a faulty harness would have written it."""

    def __init__(self, folder):
        self.folder = folder
        self.store = Store.open(folder)
        self.events = [entry.event for entry in self.store.log]

    def change(self, kind, key, **fields):
        old = self.store.need(kind, key)
        self.events[self.events.index(old)] = old.model_copy(update=fields)

    def move_to_end(self, kind, key):
        self.drop(kind, key)
        self.events.append(self.store.need(kind, key))

    def drop(self, kind, key):
        self.events.remove(self.store.need(kind, key))

    def view(self, key):
        return json.loads(self.store.files.get(self.store.need(ev.ViewShown, key).blob))

    def show(self, key, **fields):
        self.change(ev.ViewShown, key, blob=self.store.files.put(json.dumps(self.view(key) | fields)))

    def write(self):
        (self.folder / DATABASE).unlink()
        store = Store.create(self.folder, self.events[0])
        for event in self.events[1:]:
            store.append(event)


def trial_under_another_configuration(forgery, _):
    forgery.change(ev.TrialFrozen, TRIAL, config_digest="0" * 64)


def configuration_edited(forgery, _):
    config = forgery.store.need(ev.RunStarted, ev.RUN).config
    forgery.change(ev.RunStarted, ev.RUN, config=config.model_copy(update={"seed": 99}))


def plan_edited_afterwards(forgery, _):
    plan = forgery.store.need(ev.PlanAdmitted, "L1-P1").plan
    forgery.change(ev.PlanAdmitted, "L1-P1", plan=plan.model_copy(update={"hypothesis": "Whatever happened."}))


def trained_before_the_freeze(forgery, _):
    forgery.move_to_end(ev.TrialFrozen, TRIAL)


def plan_shown_to_the_analyzer(forgery, _):
    forgery.show(f"{TRIAL}/findings", plan=forgery.view(f"{TRIAL}/build")["plan"])


def comparator_shown_to_the_analyzer(forgery, _):
    forgery.show(f"{TRIAL}/design", tables=forgery.view("baseline/design")["tables"])


def comments_shown_to_the_analyzer(forgery, _):
    forgery.show(f"{TRIAL}/design", strategy=forgery.store.need(ev.StrategyAdmitted, TRIAL).strategy.source)


def rejected_strategy_trained(forgery, _):
    forgery.change(ev.DeliveryJudged, f"{TRIAL}/build/1", faults=("It breaks the sign rule.",))


def no_run_memory_version(forgery, _):
    forgery.drop(ev.RunMemoryPublished, "L1-P2-T1")


def no_plan_memory_version(forgery, _):
    forgery.drop(ev.PlanMemoryPublished, TRIAL)


def run_memory_version_from_nowhere(forgery, _):
    forgery.events.append(
        ev.RunMemoryPublished(key="L1-P9-T1", version=3, overview="More.", added=(), retired=(), failure="None.")
    )


def held_out_scored_during_research(forgery, _):
    forgery.move_to_end(ev.ResearchClosed, ev.RUN)


def held_out_problem_as_an_example(forgery, secret):
    forgery.show(f"{TRIAL}/build", examples=[secret.model_dump()])


def held_out_problem_in_a_table(forgery, secret):
    table = forgery.view(f"{TRIAL}/design")["tables"][0]
    leaking = table | {"blob": forgery.store.files.put(json.dumps({"0": {"problem": secret.text}}))}
    forgery.show(f"{TRIAL}/design", tables=[leaking])


def held_out_problem_quoted_in_memory(forgery, secret):
    forgery.change(ev.RunMemoryPublished, "L1-P2-T1", overview=f"It fails on '{secret.text}' and the like.")


def test_a_sound_run_passes_its_audit_also_when_rewritten_unchanged(quick, sound_run, ade_command):
    forgery = Forgery(quick.copy(sound_run))
    forgery.write()
    for folder in (sound_run.folder, forgery.folder):
        code, out, _ = ade_command("audit", folder, "--json")
        assert (code, json.loads(out)) == (0, {"faults": []})


@pytest.mark.parametrize(
    ("invariant", "breach"),
    [
        (1, trial_under_another_configuration),
        (1, configuration_edited),
        (2, plan_edited_afterwards),
        (2, trained_before_the_freeze),
        (2, plan_shown_to_the_analyzer),
        (2, comparator_shown_to_the_analyzer),
        (2, comments_shown_to_the_analyzer),
        (3, rejected_strategy_trained),
        (4, no_run_memory_version),
        (4, no_plan_memory_version),
        (4, run_memory_version_from_nowhere),
        (5, held_out_scored_during_research),
        (5, held_out_problem_as_an_example),
        (5, held_out_problem_in_a_table),
        (5, held_out_problem_quoted_in_memory),
    ],
)
def test_the_audit_names_the_broken_invariant(quick, sound_run, ade_command, invariant, breach):
    forgery = Forgery(quick.copy(sound_run))
    breach(forgery, quick.held_out[0])
    forgery.write()
    code, out, _ = ade_command("audit", forgery.folder)
    assert code == 1
    assert {line.partition(":")[0] for line in out.splitlines()} == {f"Invariant {invariant}"}


@pytest.mark.parametrize(
    "pattern", ["blobs/*/*.gz", "checkpoints/*/model.safetensors", "checkpoints/*/config.json", DATABASE]
)
@pytest.mark.parametrize("place", [4, 63, -1])
def test_the_audit_names_a_changed_file(quick, sound_run, ade_command, pattern, place):
    folder = quick.copy(sound_run)
    damaged = min(folder.glob(pattern))
    content = bytearray(damaged.read_bytes())
    content[place] ^= 1
    damaged.write_bytes(content)
    code, out, _ = ade_command("audit", folder)
    assert code == 1
    assert str(damaged) in out


def test_a_run_does_not_go_on_under_another_contract(quick, sound_run):
    class NextContract(RewardContract):
        version = RewardContract.version + 1

    store = Store.open(quick.copy(sound_run))
    with pytest.raises(AdeError, match="began under the contract"):
        Session(store, replace(find_task(TASK), contract=NextContract()), None, Watcher()).carry_out("Resumed.")
    assert len(Store.open(store.folder).log) == len(Store.open(sound_run.folder).log)
