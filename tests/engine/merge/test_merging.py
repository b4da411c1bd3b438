"""The real mergekit."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from ade.data.testbed import MATH_MODEL
from ade.engine.common.language import read_language
from ade.engine.common.responses import score_of
from ade.errors import AdeError, InputError, JobFailed
from ade.orchestrator.merged_export import export_merged
from ade.records.jobs import LINEAGE_FILE, MODEL_FOLDER, Lineage, MergeJob, Parent
from tests.support.runs import history_of

NAME = "model.layers.0.mlp.up_proj.weight"


def merge_job(method, folders, weights=(1, 3)):
    parents = [Parent(name=f"T{place}", checkpoint=str(place), weight=each) for place, each in enumerate(weights)]
    return MergeJob(model=str(MATH_MODEL), lineage=Lineage(method=method, parents=parents), folders=map(str, folders))


def weights_in(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    """Named with the signs that mergekit reads as an adapter and a revision."""
    folders = [tmp_path_factory.mktemp("parents") / name for name in ("a+b", "c@d")]
    for seed, folder in enumerate(folders):
        read_language(str(MATH_MODEL)).dress(folder)
        (folder / "config.json").write_bytes((MATH_MODEL / "config.json").read_bytes())
        torch.manual_seed(seed)
        changed = {name: each + 0.01 * torch.randn_like(each) for name, each in weights_in(MATH_MODEL).items()}
        save_file(changed, folder / "model.safetensors")
    return folders


def on_the_arc(merged, base, first, second):
    angle = torch.cosine_similarity(first.flatten(), second.flatten(), dim=0).acos()
    expected = ((angle / 4).sin() * first + (3 * angle / 4).sin() * second) / angle.sin()
    torch.testing.assert_close(merged, expected, atol=1e-5, rtol=0)
    assert not torch.allclose(merged, (first + 3 * second) / 4, atol=1e-4, rtol=0)


def trimmed_and_elected(merged, base, first, second):
    changes = torch.stack([first - base, second - base])
    changes *= changes.abs() > changes.abs().flatten(1).median(dim=1).values[:, None, None]
    shares = torch.tensor([0.25, 0.75])[:, None, None]
    shares = shares * (changes.sign() == (shares * changes).sum(dim=0).sign())
    torch.testing.assert_close(merged, base + (shares * changes).sum(dim=0) / shares.sum(dim=0), atol=1e-6, rtol=0)


def dropped_at_random(merged, base, first, second):
    untouched = merged == base
    assert float(untouched.float().mean()) == pytest.approx(0.25, abs=0.03)
    assert float((first - base)[untouched].std()) == pytest.approx(0.01, rel=0.1)  # Large changes are dropped too.


@pytest.mark.integration
@pytest.mark.parametrize(
    ("method", "holds"), [("slerp", on_the_arc), ("ties", trimmed_and_elected), ("dare", dropped_at_random)]
)
def test_each_method_gives_the_weights_of_its_definition(installed, engine, jobs, parents, tmp_path, method, holds):
    installed("mergekit")
    job, merged = merge_job(method, parents), tmp_path / MODEL_FOLDER
    assert engine.run(job, tmp_path, print).lineage == job.lineage
    assert list(tmp_path.iterdir()) == [merged]
    assert Lineage.model_validate_json((merged / LINEAGE_FILE).read_bytes()) == job.lineage
    holds(*(weights_in(folder)[NAME] for folder in (merged, MATH_MODEL, *parents)))
    assert score_of(engine.run(jobs.eval(merged, samples=8), tmp_path, print).responses).average > 0


@pytest.mark.integration
def test_export_merges_the_best_trials_and_scores_the_merge(installed, sound_run, tmp_path):
    installed("mergekit")
    history, folder = history_of(sound_run.folder), tmp_path / "merged"
    merged = export_merged(history, folder, 2, "linear")
    best = [each.trial for each in history.ranking()[:2]]
    assert [parent["name"] for parent in json.loads((folder / LINEAGE_FILE).read_text())["parents"]] == best
    first, second = (weights_in(history.checkpoint(history.training(trial))) for trial in best)
    torch.testing.assert_close(weights_in(folder), {name: (first[name] + second[name]) / 2 for name in first})
    assert merged.gain.value == pytest.approx(merged.score.average - max(s.average for s in merged.parents.values()))
    assert merged.score.average > 0
    assert merged.describe() in (folder / "README.md").read_text()
    assert sorted(path.stem for path in (folder / "strategies").iterdir()) == sorted(best)
    print(merged.describe())


@pytest.mark.integration
def test_models_of_different_vocabularies_are_not_merged(installed, engine, save_model, tmp_path):
    installed("mergekit")
    with pytest.raises(JobFailed, match="T0 and T1 have different vocabularies"):
        engine.run(merge_job("linear", [MATH_MODEL, save_model()]), tmp_path, print)


@pytest.mark.parametrize(
    ("top", "method", "error", "message"),
    [
        (1, "linear", InputError, "at least 2"),
        (3, "slerp", InputError, "exactly 2"),
        (9, "ties", AdeError, "Lower --merge-top"),
        (2, "linear", InputError, "ade engine install mergekit`"),
    ],
)
def test_a_merge_that_cannot_be_made_is_refused_and_writes_nothing(
    sound_run, monkeypatch, tmp_path, top, method, error, message
):
    monkeypatch.setenv("ADE_ENGINES", str(tmp_path / "none"))
    monkeypatch.delenv("ADE_MERGEKIT_PYTHON", raising=False)
    with pytest.raises(error, match=message):
        export_merged(history_of(sound_run.folder), tmp_path / "merged", top, method)
    assert not any(tmp_path.iterdir())
