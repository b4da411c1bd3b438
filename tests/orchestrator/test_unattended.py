"""What a Run does for itself while nobody watches: notifying, pruning, retrying the silent, and minding the disk."""

import shlex
import shutil
import threading
from contextlib import closing

import pytest

from ade.errors import AdeError, InputError, JobFailed, Paused
from ade.experiment.budget import Budget
from ade.experiment.metering import AssignmentMeter
from ade.llm.client import unless_halted
from ade.llm.wire import RequestHalted
from ade.orchestrator.notification import Notifier
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records.llm import AssistantMessage, ChatReply, ChatRequest, Usage
from ade.records.operating import OperatorSettings
from ade.roles.command import AgentSilent
from tests.support.faults import is_trial_training, unlucky_baseline, wrecked
from tests.support.runs import history_of, in_process

WINNER, LOSER = "L1-P1-T1", "L1-P2-T1"


def writing_to(path):
    return shlex.join(["sh", "-c", 'echo "$ADE_EVENT|$ADE_RUN|$(cat)" >> "$0"', str(path)])


@pytest.fixture(scope="module")
def left_alone(quick, tmp_path_factory):
    """Its first Trial leads. The second meets a full disk, then trains badly. Only leaders' weights are kept."""
    told, unlucky, trainings = tmp_path_factory.mktemp("told") / "told", unlucky_baseline(), []

    def around(job, run):
        trainings.extend([job] if is_trial_training(job) else [])
        if is_trial_training(job) and len(trainings) == 2:
            raise JobFailed("crash", "OSError: [Errno 28] No space left on device")
        return unlucky(wrecked(job) if is_trial_training(job) and len(trainings) == 3 else job, run)

    run, operator = Run(quick.new_folder()), {"notify": writing_to(told), "keep_best": 0}
    with pytest.raises(Paused, match="The disk is full"):
        quick.run(run.folder, around=around, plans=2, confirm={"enabled": True}, operator=operator)
    with in_process(around):
        run.resume()
    return run, [line.split("|") for line in told.read_text().splitlines()]


def test_the_operator_is_told_of_a_new_best_a_pause_and_the_end(left_alone):
    run, told = left_alone
    assert [occasion for occasion, *_ in told] == ["new_best", "paused", "finished"]
    assert {folder for _, folder, _ in told} == {str(run.folder)}
    assert WINNER in told[0][2]
    assert run.summary.verdict in told[2][2]


def test_a_job_that_meets_a_full_disk_keeps_its_tries(left_alone):
    run, _ = left_alone
    assert [trial.status for trial in run.summary.trials] == ["scored", "scored"]
    assert history_of(run.folder).store.count(ev.AttemptFailed) == 0


def test_only_weights_that_nothing_needs_are_pruned(quick, left_alone, tmp_path):
    run = Run(quick.copy(left_alone[0]))
    store = history_of(run.folder).store
    assert sorted(store.keys(ev.CheckpointPruned)) == [
        f"{WINNER}/c0",
        f"{WINNER}/c1",
        f"{LOSER}/s0",
        "baseline/c0",
        "baseline/c1",
    ]
    kept = {store.need(ev.Trained, key).checkpoint for key in ("baseline/s0", f"{WINNER}/s0")}
    assert set(store.files.checkpoint_digests()) == kept
    assert run.export(tmp_path / "best") == WINNER
    with pytest.raises(AdeError, match="were pruned"):
        run.export(tmp_path / "other", LOSER)
    with in_process():
        run.confirm(seeds=3)
    assert (run.summary.confirmation.seeds, run.audit()) == (3, [])
    shutil.rmtree(lost := history_of(run.folder).checkpoint(f"{WINNER}/s0"))
    assert str(lost) in "".join(run.audit())


def test_a_message_is_never_read_by_a_shell(tmp_path):
    hostile = f"$(touch {tmp_path}/hacked); `touch {tmp_path}/hacked` ' \" \x00"
    with closing(Notifier(OperatorSettings(notify=writing_to(tmp_path / "told")), tmp_path, pytest.fail)) as notifier:
        notifier.notify("paused", hostile)
    assert [path.name for path in tmp_path.iterdir()] == ["told"]
    assert hostile[:-1] in (tmp_path / "told").read_text()


@pytest.mark.parametrize(
    ("command", "timeout_s", "complaint"),
    [("sleep 300", 0.1, "ended after 0.1 s"), ("sh -c 'echo No; exit 3'", 60, "code 3. No"), ("gone", 1, "no program")],
)
def test_a_slow_or_failing_command_is_only_reported(tmp_path, command, timeout_s, complaint):
    said = []
    with closing(Notifier(OperatorSettings(notify=command, notify_timeout_s=timeout_s), tmp_path, said.append)) as each:
        each.notify("finished", "Done.")
    assert complaint in "".join(said)


def test_a_mistyped_command_is_refused_before_the_run_starts(quick):
    with pytest.raises(InputError, match=r"operator\.notify"):
        quick.run(folder := quick.new_folder(), operator={"notify": "no-such-program"})
    assert not folder.exists()


@pytest.mark.parametrize(("silences", "answers"), [(3, True), (4, False)])
def test_a_silent_agent_is_tried_three_more_times(quick, sound_run, silences, answers):
    history, reply = (
        history_of(quick.copy(sound_run)),
        ChatReply(message=AssistantMessage(text="{}"), stop="done", usage=Usage()),
    )
    outcomes = iter([*[AgentSilent("It was stopped.")] * silences, reply])

    def send():
        if isinstance(outcome := next(outcomes), AgentSilent):
            raise outcome
        return outcome

    meter = AssignmentMeter(history, Budget(history), "L1-P3/plan", "coordinator", "L1-P3")
    try:
        got = meter.exchange("command:slow", ChatRequest(system="", messages=()), send).reply
    except AgentSilent:
        got = None
    assert (got == reply) == answers
    assert [each.fault for each in history.store.all(ev.AttemptFailed)] == ["silent"] * silences


def test_a_request_in_flight_is_given_up_after_a_halt(monkeypatch):
    monkeypatch.setattr("ade.llm.client.GRACE_S", 0.01)
    halted, never = threading.Event(), threading.Event()
    with pytest.raises(RequestHalted):
        unless_halted(lambda: halted.set() or never.wait(300), halted)
    never.set()
