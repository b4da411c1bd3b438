"""What the actions do for an honest team, and for one that slips."""

import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.experiment.budget import Budget
from ade.orchestrator.runs import Run
from ade.records.research import actions
from ade.records.research import events as rev
from tests.support.research import finished, one_worker, research_of

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["D1", "E1", "W1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)
HARMLESS = [name for name in actions.ACTIONS if name not in ("finalize_worker", "sync_results")]


def test_any_arguments_get_a_typed_reply_that_says_what_is_left(lab):
    def worker(seat):
        @given(st.sampled_from(HARMLESS), st.data())
        def acting(name, data):
            fields = list(actions.ACTIONS[name].model_fields) or ["extra"]
            reply = seat.attempt(name, **data.draw(st.dictionaries(st.sampled_from(fields), JSON)))
            assert reply.ok or reply.error.message
            assert reply.left.samples == 640

        acting()
        assert "Did you mean 'list_data'?" in seat.blocked("list_dat").message
        assert "takes: entry, start, count" in seat.blocked("inspect_data", entry="D1", rows=3).message
        return finished()

    run = lab.run(seats={"coordinator": one_worker(samples=0), "worker": worker})
    assert run.summary.research.workers[0].state == "finished"


def test_the_gate_stages_a_large_request_and_an_exception_holds_once_for_one_request(lab):
    granted, rejected_request = threading.Event(), []

    def main(seat):
        view = seat.view
        staged = [each["experiment"] for each in seat.do("read_gate")["staged"]]
        if not view.workers:
            seat.do("add_worker", purpose="branch", brief="Try.", samples=100, moves=["imitate"])
        elif staged == ["E1"]:
            seat.do("reject_request", experiment="E1", reason="Too dear.")
        elif staged:
            seat.do("approve_request", experiment=staged[0])
        elif view.guidance and not granted.is_set():
            (request,) = seat.do("read_gate")["rejected"]
            assert request["id"] == rejected_request[0]
            seat.do("grant_exception", request=request["id"], reason="Expired.", expires_s=0.001)
            seat.do("grant_exception", request=request["id"], reason="A second seed.")
            granted.set()
        elif view.workers[0].summary:
            seat.do("stop_run", reason="Done.")
        return actions.Rest(notes="Waiting.")

    def worker(seat):
        entry = seat.few_rows()
        assert seat.train(entry, epochs=4)["rejected_because"] == "Too dear."
        assert seat.attempt("check_quota").left.your_samples == 100
        assert seat.train(entry, epochs=3)["status"] == "accepted"
        seat.train(entry)
        again = {"why": "Again.", "start": "base", "entries": [entry]}
        rejected_request.append(seat.attempt("submit_sft", **again).id)
        Run(folder).guide("Let it repeat that.")
        granted.wait()
        expired = seat.attempt("submit_sft", **again, exception="X1")
        assert ("expired" in expired.error.message, len(expired.messages)) == (True, 2)
        assert "alone" in seat.blocked("submit_sft", **again, batch_size=4, exception="X2").message
        assert seat.do("submit_sft", **again, exception="X2")["repeats"] == "E3"
        assert "holds once" in seat.blocked("submit_sft", **again, exception="X2").message
        seat.do("sync_results")
        assert seat.blocked("submit_sft", **again | {"start": "E4"}).category == 10
        return finished()

    folder = lab.new_folder()
    research = research_of(lab.run(folder, {"coordinator": main, "worker": worker}, research={"samples": 100}))
    assert [each.status for each in research.experiments().values()] == ["rejected", *["accepted"] * 3]
    assert research.spent() == 16 * (3 + 1 + 1)
    assert "E4" not in research.leaders()


def test_a_fork_gets_its_parents_context_and_strangers_get_nothing(lab):
    trained, messaged = threading.Event(), threading.Event()

    def main(seat):
        if not seat.view.workers:
            seat.do("record_prediction", text="Some score.", low=0, high=100)
            for _ in range(2):
                seat.do("add_worker", purpose="branch", brief="Try.", samples=100, moves=["imitate"])
            seat.do("bind_prediction", prediction="P1", worker="W2")
            assert (
                seat.blocked("add_worker", purpose="branch", brief="More.", samples=441, moves=["imitate"]).kind
                == "over_quota"
            )
        elif all(each.summary for each in seat.view.workers):
            assert seat.do("reconcile_prediction", prediction="P1", lesson="It ran nothing.")["held"] is False
            seat.do("record_prediction", text="Hindsight.", low=0, high=100)
            assert "has results already" in seat.blocked("bind_prediction", prediction="P2", worker="W1").message
            seat.do("stop_run", reason="Done.")
        return actions.Rest(notes="Waiting.")

    def parent(seat):
        seat.do("write_file", file="plan.txt", text="First.")
        seat.train(seat.few_rows())
        seat.do("write_whiteboard", text="Few rows will do.")
        seat.do("fork_worker", brief="Go on.", samples=30)
        seat.do("write_file", file="plan.txt", text="Second.")
        assert seat.blocked("fork_worker", brief="And on.", samples=0).kind == "over_quota"
        assert seat.attempt("message_worker", worker="W2", text="Hello.").left.your_samples == 100 - 16 - 30
        trained.set()
        messaged.wait()

    def stranger(seat):
        trained.wait()
        try:
            assert seat.attempt("read_whiteboard").messages == ("W1: Hello.",)
            assert seat.do("read_whiteboard") == ["W1: Few rows will do."]
            assert [each["id"] for each in seat.do("check_quota")["experiments"]] == ["E1"]
            assert seat.blocked("inspect_experiment", experiment="E1").kind == "forbidden"
            assert seat.blocked("inspect_worker", worker="W1").kind == "forbidden"
            assert seat.blocked("finalize_worker", worker="W1", summary="Out.").kind == "forbidden"
            assert {each["actor"] for each in seat.do("tail_events")} == {"W2"}
            assert seat.do("read_file") == []
        finally:
            messaged.set()

    def child(seat):
        assert any("submit_sft" in line for line in seat.view.inherited)
        assert seat.do("read_file", file="plan.txt") == "First."
        assert seat.do("inspect_experiment", experiment="E1")["curve"]

    def worker(seat):
        {"W1": parent, "W2": stranger, "W3": child}[seat.view.subject](seat)
        return finished()

    run = lab.run(seats={"coordinator": main, "worker": worker}, research={"workers": 3})
    assert [each.state for each in run.summary.research.workers] == ["finished"] * 3


def test_a_worker_that_crashes_or_stalls_is_finalized_and_its_experiment_stays(lab):
    released = threading.Event()

    def main(seat):
        if not seat.view.workers:
            for _ in range(2):
                seat.do("add_worker", purpose="branch", brief="Try.", samples=100, moves=["imitate"])
        elif all(each.summary for each in seat.view.workers) and all(each.score for each in seat.view.experiments):
            seat.do("stop_run", reason="Done.")
        return actions.Rest(notes="Waiting.")

    def worker(seat):
        if seat.view.subject == "W2":
            released.wait()
        seat.do("submit_sft", why="To see.", start="base", entries=[seat.few_rows()])
        raise RuntimeError("Out of ideas.")

    run = lab.run(seats={"coordinator": main, "worker": worker}, research={"stall_s": 3})
    research = run.summary.research
    assert [(each.state, each.experiments) for each in research.workers] == [("crashed", ("E1",)), ("stalled", ())]
    assert "Out of ideas." in research.workers[0].summary
    assert research.experiments[0].status == "accepted"


def test_cancelling_keeps_what_was_scored(lab):
    folder = lab.new_folder()

    def worker(seat):
        seat.train(seat.few_rows())
        threading.Thread(target=Run(folder).cancel, daemon=True).start()
        while True:
            seat.do("check_quota")
            time.sleep(0.05)

    run = lab.run(folder, {"coordinator": one_worker(), "worker": worker})
    summary = run.summary
    assert (summary.state, summary.held_out) == ("cancelled", ())
    assert [each.state for each in summary.research.workers] == ["stopped"]
    assert research_of(run).store.need(rev.ExperimentEnded, "E1").score


def test_a_row_that_is_too_long_is_left_out_and_is_no_cheating(lab):
    def worker(seat):
        def added(*steps):
            rows = [{"prompt": "Count.", "response": "1 + 1 = 2. " * each} for each in steps]
            return seat.do("add_data", name="Counts", source="Written here.", rows=rows)["entry"]

        mixed = seat.train(added(1, 2, 200))
        assert (mixed["status"], mixed["rows_left_out_as_too_long"]) == ("accepted", 1)
        assert "too long" in seat.train(added(200))["failure"]
        half_a_pair = "def make(entries):\n    return [{'prompt': 'a', 'response': chr(0xD800)}]"
        assert seat.blocked("derive_data", name="x", script=half_a_pair).kind == "failed"
        return actions.FinalizeWorker(summary="E1 reached 0.42 loss, and E1 reached 95% training accuracy.")

    assert lab.run(seats={"coordinator": one_worker(), "worker": worker}).audit() == []


def test_a_turn_is_over_once_the_main_agent_rests(lab):
    def main(seat):
        seat.do("stop_run", reason="Done.")
        seat.do("rest", notes="First.")
        seat.do("write_whiteboard", text="Too late.")

    store = research_of(lab.run(seats={"coordinator": main})).store
    assert ([each.notes for each in store.all(rev.Rested)], store.count(rev.WhiteboardWritten)) == (["First."], 0)


def test_running_out_of_time_ends_training_sampling_and_the_default_recipe(lab, monkeypatch):
    out_of_time = threading.Event()
    monkeypatch.setattr(Budget, "seconds_left", property(lambda _: 0 if out_of_time.is_set() else 1000))

    def late(job, run):
        if job.kind == "eval" and job.evaluation.samples == 3:
            out_of_time.set()
        return run(job)

    def worker(seat):
        seat.do("submit_grpo", why="To see.", start="base", entries=["D1"], steps=7)
        assert (
            "time ran out"
            in seat.blocked("generate", name="x", entry="D1", model="base", prompts=4, responses=3).message
        )
        assert seat.blocked("submit_sft", why="Late.", start="base", entries=["D2"]).kind == "over_quota"
        seat.do("sync_results")
        return finished()

    seats = {"coordinator": one_worker(), "worker": worker}
    summary = lab.run(seats=seats, around=late, research={"default_recipe": True}, limits={"max_time_s": 1000}).summary
    assert (summary.state, summary.baseline, summary.research.experiments[0].status) == ("finished", None, "failed")


@pytest.mark.integration
def test_a_merge_is_an_experiment_that_descends_from_both_parents_and_can_be_continued(lab, installed):
    installed("mergekit")

    def worker(seat):
        parents = [seat.train(seat.few_rows(count))["id"] for count in (16, 24)]
        left = seat.attempt("check_quota").left.samples
        merged = seat.do("submit_merge", why="Both.", starts=parents)["experiment"]
        assert [each["status"] for each in seat.do("sync_results") if each["id"] == merged] == ["accepted"]
        assert seat.attempt("check_quota").left.samples == left
        assert seat.train(seat.few_rows(8), start=merged)["status"] == "accepted"
        return finished()

    run = lab.run(seats={"coordinator": one_worker(), "worker": worker})
    assert list(research_of(run).store.need(rev.ExperimentSubmitted, "E3").inputs) == ["E1", "E2"]
    assert (run.summary.research.integrity.hacking_rate, run.audit()) == (0, [])
