import ade
from ade.memory.contents import Evidence
from ade.memory.history import History
from ade.memory.store import Store

CONTRACT = ade.CurriculumContract()
SCHEDULED = ade.GrpoBinding(schedule=(("p000", "p001"), ("p000", "p004"), ("p001", "p005")))


def tables(binding, bench, consumed):
    training = ade.Training(result=None, consumed=consumed, rerun=None)
    return {table.name: list(table.records.values()) for table in CONTRACT.evidence(binding, bench, training)}


def column(rows, name):
    return [row[name] for row in rows]


def test_the_builder_is_told_the_coverage_the_reuse_and_what_is_never_drawn(make_bench):
    report = CONTRACT.realize(SCHEDULED, make_bench(count=8), ()).report
    assert "3 steps make 6 draws of 4 different problems, 50.0% of the pool's 8." in report
    assert "2 draws reuse a problem, and none is drawn in more than 2 steps." in report
    assert "- Steps 3 to 3: 10.5 tokens a prompt; levels 2 (100%); subjects b (50%), c (50%)." in report
    assert report.endswith("Never drawn: level 3, level 4.")


def test_the_evidence_shows_where_training_left_the_schedule(make_bench):
    found = tables(SCHEDULED, make_bench(count=8), (("p000", "p001"), ("p000", "p002", "p003")))
    assert column(found["batches"], "missing") == [0, 1, 2]
    assert column(found["batches"], "unscheduled") == [0, 2, 0]
    assert column(found["batches"], "reused") == [0, 1, 0]
    assert column(found["batches"], "coverage_percent") == [25, 50, 50]
    slices = {row["slice"]: row for row in found["coverage"]}
    names = ("pool", "scheduled", "consumed", "different", "reused")
    assert [slices["all"][name] for name in names] == [8, 6, 5, 4, 1]
    assert [slices["level 2"][name] for name in names] == [2, 3, 1, 1, 0]


def test_a_shuffle_has_coverage_but_no_schedule_to_leave(make_bench):
    found = tables(ade.GrpoBinding(), make_bench(count=8, described=False), (("p000", "p001"),))
    assert column(found["batches"], "missing") == [None]
    assert [(row["slice"], row["scheduled"], row["coverage_percent"]) for row in found["coverage"]] == [
        ("all", None, 25)
    ]


def test_a_run_trains_on_exactly_the_schedule_that_its_researcher_wrote(tmp_path, monkeypatch, short_run):
    monkeypatch.setenv("ADE_CACHE", str(tmp_path / "cache"))
    run = ade.run("curriculum-math", tmp_path / "run", **short_run)
    (trial,) = run.summary.trials
    assert (trial.status, trial.realization, run.audit()) == ("scored", "verified", [])
    history = History(Store.open(run.folder))
    steps = Evidence(history.tables(trial.id), history.store.files).table(f"{trial.id}/batches").values()
    assert [(step["scheduled"], step["consumed"], step["missing"]) for step in steps] == [(16, 16, 0)] * 2
    assert history.analysis(trial.id).findings
