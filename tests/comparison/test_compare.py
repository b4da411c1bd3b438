"""`ade compare`, on real trainings, commands and models whose order is known."""

import asyncio
import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import ade
from ade import stats
from ade.data.testbed import MATH_MODEL
from ade.errors import Paused
from ade.orchestrator.runs import Run
from ade.records.jobs import GrpoJob, ScriptJob
from ade.stats.stages import is_settled, stages_among
from tests.support.agents import shaped
from tests.support.runs import in_process, problem_sets, write_problems
from tests.support.scripts import command, script

pytestmark = pytest.mark.integration
HOSTILE = "a $(touch pwned); <b>&'"


@pytest.fixture(scope="module")
def scoring(quick, tmp_path_factory):
    test = write_problems(tmp_path_factory.mktemp("sets") / "test.jsonl", problem_sets().held_out["standard"][:120])
    return {"data": {"test": [test]}, "max_tokens": 48, "evaluation": {"held_out_samples": 1}}


@pytest.fixture(scope="module")
def own_engine(quick, scoring):
    settings = {key: quick.settings[key] for key in ("grpo", "compute")} | scoring
    return settings | {"data": quick.settings["data"] | scoring["data"], "confirm": {"seeds": 4}}


@pytest.fixture(scope="module")
def compared(quick, own_engine):
    folder = quick.new_folder().parent
    (folder / "shaped.py").write_text(shaped(0.1))
    (folder / "hot.toml").write_text("[grpo]\nlearning_rate = 0.1\n")
    arms = {"baseline": {}, "hot": folder / "hot.toml", "shaped": folder / "shaped.py"}

    async def in_a_notebook():
        return ade.compare(arms, folder / "run", task="reward-math", **own_engine)

    with in_process() as jobs:
        return asyncio.run(in_a_notebook()), arms, [job for job in jobs if isinstance(job, GrpoJob)]


def test_a_harmful_setting_is_worse_and_a_harmless_strategy_is_not_confirmed(compared, ade_command):
    run, _, trainings = compared
    arms = json.loads(ade_command("status", run.folder, "--json")[1])["arms"]

    assert [(arm["name"], arm["verdict"]) for arm in arms] == [
        ("baseline", None),
        ("hot", "worse"),
        ("shaped", "not_confirmed"),
    ]
    assert len({job.seed for job in trainings}) == max(arm["seeds"] for arm in arms)
    assert arms[1]["delta"]["value"] == pytest.approx(np.mean(arms[1]["by_seed"]))
    assert run.summary.verdict.startswith("Worse: hot trails baseline by")
    assert run.audit() == []


def test_it_reports_exports_and_shows_itself_in_a_notebook(compared, ade_command, tmp_path):
    run = compared[0]

    assert "Worse: hot trails" in (run.folder / "report.md").read_text()
    assert "Against baseline" in (run.folder / "report.html").read_text()
    assert ade_command("show", run.folder, "hot")[1].startswith("Worse")
    assert list(run.table()["verdict"][1:]) == ["worse", "not_confirmed"]
    assert run._repr_html_().count("<svg") == 2
    assert "No arm was confirmed" in ade_command("export", run.folder, tmp_path / "none")[2]
    assert run.export(tmp_path / "shaped", "shaped") == "shaped"
    assert "held out, test (120 problems)" in (tmp_path / "shaped" / "README.md").read_text()


def test_it_resumes_to_the_same_result_and_more_seeds_raise_the_bar(quick, compared, own_engine):
    def stop_once(job, run):
        done.extend([job] if isinstance(job, GrpoJob) else [])
        if len(done) == 5:
            raise Paused("Not now.")
        return run(job)

    done, run = [], Run(quick.new_folder())
    with in_process(stop_once), pytest.raises(Paused):
        ade.compare(compared[1], run.folder, task="reward-math", **own_engine)
    assert [arm.verdict for arm in run.summary.arms] == [None] * 3
    with in_process():
        run.resume()
        assert run.summary.arms == compared[0].summary.arms
        run.confirm(5)

    assert (run.summary.arms[2].seeds, run.audit()) == (5, [])
    assert run.summary.arms[2].level > compared[0].summary.arms[2].level


def test_commands_are_paired_and_each_that_goes_wrong_is_named_and_has_no_score(
    scoring, tmp_path, ade_command, monkeypatch
):
    folder = tmp_path / HOSTILE
    folder.mkdir()
    monkeypatch.chdir(folder)
    scripts = {
        "old": script(),
        "new": script(0.001),
        "crashes": script(first="print('half way'); 1 / 0"),
        "hangs": script(first="print('waiting'); __import__('time').sleep(600)"),
        "empty": script(first="sys.exit()"),
        "unseeded": script(0.001, first="seed = 7"),
    }
    for name, text in scripts.items():
        (folder / f"{name}.py").write_text(text)
    flags = ["--test", scoring["data"]["test"][0], "--grader", "math", "--model", "tiny-math", "--set", "max_tokens=48"]
    flags += ["--set", "evaluation.held_out_samples=1", "--seeds", 4, "--train-time", "4s", "--json"]
    with in_process() as jobs:
        code, out, _ = ade_command("compare", *(f"{name}={command(folder / f'{name}.py')}" for name in scripts), *flags)
    arms = {arm["name"]: arm for arm in json.loads(out)["arms"]}

    assert (code, arms["new"]["delta"]["value"] > 10) == (1, True)
    causes = {
        "crashes": "ZeroDivisionError",
        "hangs": "waiting",
        "empty": "wrote no model",
        "unseeded": "ignores `{seed}`",
    }
    for name, cause in causes.items():
        assert (arms[name]["verdict"], arms[name]["average"], arms[name]["delta"]) == ("failed", None, None)
        assert cause in arms[name]["failure"]
    assert (
        sum(isinstance(job, ScriptJob) and "hangs" in job.script.command and not job.is_rehearsal for job in jobs) == 1
    )
    assert not list(tmp_path.rglob("pwned"))


def test_finished_models_are_compared_on_problems_and_the_verdict_says_so(compared, scoring, tmp_path):
    compared[0].export(tmp_path / "wrecked", "hot")
    with in_process() as jobs:
        summary = ade.compare({"old": tmp_path / "wrecked", "new": MATH_MODEL}, tmp_path / "run", **scoring).summary

    assert (summary.arms[1].verdict, summary.arms[1].delta.covers, summary.best) == (
        "confirmed",
        "sampling_only",
        "new",
    )
    assert "covers sampling and problems, not training seeds" in summary.verdict
    assert {job.kind for job in jobs} == {"measure", "eval"}


def harness_log(path, right, first=0):
    rows = [
        {
            "doc_id": at - first,
            "doc_hash": f"h{at}",
            "doc": {"id": 0},
            "filter": name,
            "metrics": ["exact_match"],
            "exact_match": float(right(at) or name == "flexible"),
        }
        for name in ("strict", "flexible")
        for at in range(first, 200)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_logged_samples_are_compared_on_the_problems_that_they_share(tmp_path, ade_command):
    old = harness_log(tmp_path / "old.jsonl", lambda at: at % 4 == 0)
    new = harness_log(tmp_path / "new.jsonl", lambda at: at % 2 == 0, first=40)
    words = ["compare", f"old={old}", f"new={new}", "--out", tmp_path / "run", "--json"]

    with in_process() as jobs:
        code, _, error = ade_command(*words)
        assert (code, "--filter strict or flexible" in error, (tmp_path / "run").exists()) == (2, True, False)
        arm = json.loads(ade_command(*words, "--filter", "strict")[1])["arms"][1]

    assert (arm["verdict"], arm["problems"], arm["delta"]["value"], jobs) == ("confirmed", 160, 25, [])
    assert "share 160 problems, of up to 200. There old scores 25.0" in arm["sentence"]


@pytest.mark.parametrize(
    ("theirs", "flags", "cause"),
    [
        ({"filter": "flexible"}, ["--filter", "strict"], "new.jsonl has no filter strict"),
        ({"filter": "flexible"}, [], "acc under the filter flexible, and those of old acc under the filter strict"),
        ({"metrics": ["acc_norm"]}, [], "Its scores are acc_norm"),
    ],
)
def test_logs_of_different_measures_are_not_compared(tmp_path, ade_command, theirs, flags, cause):
    row = {"filter": "strict", "metrics": ["acc"], "acc": 0, "acc_norm": 1}
    for name, own in (("old", row), ("new", row | theirs)):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps({"doc_id": at, **own}) + "\n" for at in range(9)))
    arms = [f"{name}={tmp_path / name}.jsonl" for name in ("old", "new")]

    with in_process():
        code, _, error = ade_command("compare", *arms, "--out", tmp_path / "run", *flags)

    assert (code, cause in error) == (2, True), error


def test_an_arm_with_a_model_of_its_own_keeps_the_recipe_and_is_exported_on_that_model(compared, own_engine, tmp_path):
    compared[0].export(other := tmp_path / "other", "shaped")
    arms = {"usual": {}, "other": {"model": str(other), "grpo": {"lora_rank": 2, "learning_rate": 1e-4}}}
    with in_process() as jobs:
        run = ade.compare(arms, tmp_path / "run", task="reward-math", **own_engine | {"confirm": {"seeds": 2}})
    run.export(tmp_path / "out", "other")

    assert len({(job.prompting, job.recipe.weight_decay, job.max_tokens) for job in jobs if job.kind == "grpo"}) == 1
    frozen = [load_file(each / "model.safetensors")["model.embed_tokens.weight"] for each in (other, tmp_path / "out")]
    assert np.array_equal(*frozen)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["a=tiny-math"], "two arms or more"),
        (["a=tiny-math", "A=tiny-code"], "Two arms are named"),
        (["a=tiny-math", "b/c=tiny-code"], "cannot name an arm"),
        (["a=tiny-math", "b=tiny-code"], "Give --test"),
        (["a=tiny-math", "b=~nobody-at-all/f"], "no file or folder"),
        (["a=tiny-math", "b=missing.toml"], "no file or folder"),
        (["a=tiny-math", "b=python train.py {out}"], "has no {seed}"),
        (["a=tiny-math", "b=grader.toml"], "Add --task"),
        (["a=tiny-math", "b=grader.toml", "--task", "reward-math"], "`scoring.grader.kind` must be the same"),
        (["a=good.csv", "b=percent.csv"], "percent.csv, line 3"),
        (["a=good.csv", "b=other.csv"], "too few problems are in common"),
        (["a=good.csv", "b=tiny-math"], "graded elsewhere"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_cure(tmp_path, monkeypatch, ade_command, words, cause):
    monkeypatch.chdir(tmp_path)
    files = {
        "good.csv": "id,score\n1,1\n2,0\n",
        "percent.csv": "id,score\n1,1\n2,85\n",
        "other.csv": "id,score\n8,1\n9,0\n",
    }
    for name, text in (files | {"grader.toml": '[scoring.grader]\nkind = "exact"\n'}).items():
        (tmp_path / name).write_text(text)

    with in_process():
        code, _, error = ade_command("compare", *words)

    assert (code, cause in error, (tmp_path / "runs").exists()) == (2, True, False), error


def test_among_five_identical_arms_hardly_any_is_called_better_or_worse():
    dice, called = np.random.default_rng(0), 0
    for _ in range(200):
        first, *others = (dice.normal(0, 2, (6, 1)) + dice.normal(0, 10, (6, 400)) for _ in range(5))
        verdicts = []
        for arm in others:
            for stage in stages_among(4, 6):
                if is_settled(delta := stats.paired(stats.Arm([(arm - first)[: stage.seeds]]), tail=stage.tail), 2):
                    break
            verdicts.append(stats.verdict(delta))
        called += set(verdicts) != {"not_confirmed"}

    assert called / 200 <= 0.05
