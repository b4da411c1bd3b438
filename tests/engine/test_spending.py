import pytest

from ade.engine.executors import LocalExecutor
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.records.jobs import EXCHANGES_FILE, MODEL_FOLDER, ROLLOUTS_FILE
from ade.records.recipe import JudgeSettings, Scoring
from tests.servers.judging import scoring
from tests.servers.scripted import USAGE, HttpError, ScriptedServer

STRATEGY = """
def assign_group_credit(group):
    work = lambda record: record["evidence"]["process"]["dimensions"]["derivation_soundness"]
    return {"rewards": {r["record_id"]: 0.9 * r["outcome_score"] + 0.1 * work(r) for r in group["records"]}}
"""
HALF = scoring(lambda response: 0.5)


def ignore(progress):
    pass


def interrupt(progress):
    if progress.done == 1:
        raise KeyboardInterrupt


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ADE_CACHE", str(tmp_path_factory.mktemp("cache")))
    with ScriptedServer(HALF) as server:
        yield server


@pytest.fixture
def job(jobs, server):
    """Each of its two steps makes one request."""
    judge = JudgeSettings(cache_scope="one Run", model="openai:scripted", batch_size=16, llm=server.settings(retries=0))
    return jobs.grpo(scoring=Scoring(judge=judge), reward_source=STRATEGY)


def test_what_a_killed_try_spent_is_reported_by_the_next_and_not_spent_again(
    engine, job, server, rollouts_in, tmp_path
):
    with pytest.raises(KeyboardInterrupt):
        engine.run(job, tmp_path, interrupt)
    result = engine.run(job, tmp_path, ignore)
    assert (len(server.requests), result.judge_usage) == (2, USAGE + USAGE)
    assert {rollout.process.derivation_soundness for rollout in rollouts_in(tmp_path)} == {0.5}
    assert {path.name for path in tmp_path.iterdir()} == {MODEL_FOLDER, ROLLOUTS_FILE, EXCHANGES_FILE}


def test_an_outage_and_the_try_after_it_each_report_their_own_spend(job, server, tmp_path):
    server.respond = lambda seen: HttpError(503) if len(server.requests) == 2 else HALF(seen)
    with LocalExecutor(Compute(device="cpu", threads=1)) as executor:
        with pytest.raises(JobFailed, match="503") as raised:
            executor.run(job, tmp_path, ignore)
        result = executor.run(job, tmp_path, ignore)
    assert (raised.value.fault, raised.value.usage, result.judge_usage) == ("outage", USAGE, USAGE)


def test_a_spent_allowance_fails_the_job_and_a_higher_one_goes_on_with_it(engine, job, server, tmp_path):
    poor = job.model_copy(update={"judge_allowance": 1000})
    with pytest.raises(KeyboardInterrupt):
        engine.run(job, tmp_path, interrupt)
    with pytest.raises(JobFailed) as raised:
        engine.run(poor, tmp_path, ignore)
    assert (raised.value.fault, raised.value.usage, len(server.requests)) == ("allowance", USAGE, 1)
    assert poor.key("model") == job.key("model")
    assert engine.run(job, tmp_path, ignore).judge_usage == USAGE
