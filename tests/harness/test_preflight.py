import pytest

from ade.records import events as ev
from ade.records.jobs import GrpoJob
from tests.support.runs import history_of, in_process, problem_sets, write_problems


@pytest.mark.parametrize(
    ("answer", "flags", "cure"),
    [("98765", [], "easier problems"), (None, ["--set", "max_tokens=3"], "raise max_tokens from 3")],
)
def test_a_run_that_cannot_learn_is_refused_with_the_cure(quick, ade_command, tmp_path, answer, flags, cure):
    problems = [each.model_copy(update={"answer": (answer or "") + each.answer}) for each in problem_sets().train[:32]]
    train, out = write_problems(tmp_path / "train.jsonl", problems), tmp_path / "run"
    with in_process() as jobs:
        code, _, error = ade_command(
            "run", *quick.flags, "--train", train, "--out", out, "--set", "grpo.steps=9", *flags
        )
    assert code == 1
    assert "Pre-flight stopped the Run" in error
    assert " of 64 samples right" in error
    assert cure in error
    assert [len(job.schedule) for job in jobs if isinstance(job, GrpoJob)] == [2]


def test_a_run_that_can_learn_is_told_what_it_could_detect_and_what_it_will_cost(sound_run):
    preflight = history_of(sound_run.folder).store.need(ev.Preflighted, ev.RUN).preflight
    assert preflight.refusal is None
    assert [row.light for row in preflight.validity] == ["green"] * 9
    # With 48 samples, a score's standard error alone is several points.
    assert min(preflight.detectable_in_loop, preflight.detectable_held_out) > 10
    assert (preflight.trainings.search, preflight.trainings.confirmation) == (4, 4)
    stored = sum(path.stat().st_size for path in sound_run.folder.rglob("*") if path.is_file())
    assert stored / 2 < preflight.disk_bytes < stored * 5
    assert f"{preflight.detectable_in_loop:.1f} points in the loop" in (sound_run.folder / "report.md").read_text()
