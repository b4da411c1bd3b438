import pytest

from ade.memory.contents import Evidence
from ade.orchestrator.runs import start
from ade.tasks.registry import find_task
from tests.support.runs import TASK, history_of, in_process

pytestmark = pytest.mark.integration

MODEL = "openai:smollm2"


def test_a_run_with_a_real_model_as_review_worker_and_judge_ends_in_order(quick, llama):
    config = quick.config(
        agents={"review_worker": MODEL},
        scoring={"judge": {"model": MODEL}},
        llm=llama.settings().model_dump(mode="json"),
        review={"sample": 3},
        grpo={"steps": 1, "prompts_per_step": 3},
    )
    with in_process():
        run = start(find_task(TASK), config, quick.new_folder())
    summary, history = run.summary, history_of(run.folder)
    assert (summary.state, summary.run_memory_version) == ("finished", 1)
    [trial] = summary.trials
    assert trial.status == "scored"
    assert trial.realization in ("verified", "no_op")  # So small a Judge may score every sibling alike.
    assert min(summary.cost.by_role[role].usage.output for role in ("review_worker", "judge")) > 0

    evidence = Evidence(history.tables("L1-P1-T1"), history.store.files)
    assert "labelled" in [row["status"] for row in evidence.table("L1-P1-T1/labels").values()]
    assert any("process" in each for group in evidence.table("L1-P1-T1/groups").values() for each in group["rollouts"])
    assert run.audit() == []
