import json
import shutil
import threading
from contextlib import ExitStack

import pytest

from ade.records import views
from ade.records.jobs import ROLLOUTS_FILE, EvalJob, GrpoJob
from ade.report.serving import Server
from tests.report.reading import FAILED, IN_A_FILE_NAME, IN_A_PLAN, IN_A_ROLLOUT, MARKUP, SCORED
from tests.support.agents import Scripted, honest, proposal, shaped, strategy
from tests.support.runs import InProcessExecutor


@pytest.fixture(scope="session")
def marked_up(quick, tmp_path_factory):
    """A Run whose agents, model and files have markup wherever they can. Its second Trial fails."""
    lesson = {"kind": "open", "text": MARKUP, "trials": [SCORED]}
    cited = [{"record": f"{SCORED}/responses/0"}, {"record": f"{SCORED}/groups/0"}]
    audit = {
        "summary": MARKUP,
        "violations": [{"trial": SCORED, "text": f"At the close: {MARKUP}"}],
        "next_steps": [MARKUP],
    }
    script = {
        ("L1-P1", views.CoordinatorView): [proposal(title=IN_A_PLAN, hypothesis=MARKUP, rivals=[MARKUP, IN_A_PLAN])],
        (SCORED, views.BuilderView): [strategy(f"'''\n{MARKUP}\n{IN_A_PLAN}\n'''\n{shaped(0.1)}", changes=MARKUP)],
        (SCORED, views.FindingsView): [{"findings": [{"claim": MARKUP, "citations": cited}], "limits": [MARKUP]}],
        (SCORED, views.PlanSummaryView): [lambda given: honest(given) | {"reasoning": MARKUP, "lessons": [lesson]}],
        (SCORED, views.RunSummaryView): [{"overview": MARKUP, "add": [lesson], "retire": ["M0.1"]}],
        ("L1-P2", views.CoordinatorView): [proposal(title=MARKUP, relation="revisit", sources=["L1-P1"])],
        (FAILED, views.BuilderView): [strategy(f"raise ValueError({IN_A_PLAN!r})")],
        ("run", views.ReviewerView): [audit],
    }
    held_out = tmp_path_factory.mktemp("data") / f"{IN_A_FILE_NAME}.jsonl"
    held_out.parent.mkdir()
    shutil.copy(quick.settings["data"]["test"][0], held_out)
    run_job = InProcessExecutor.run

    def planting(executor, job, folder, report):
        result = run_job(executor, job, folder, report)
        if isinstance(job, GrpoJob) and job.selection:
            rollouts = map(json.loads, (folder / ROLLOUTS_FILE).read_text().splitlines())
            lines = [json.dumps(each | {"text": IN_A_ROLLOUT + each["text"]}) + "\n" for each in rollouts]
            (folder / ROLLOUTS_FILE).write_text("".join(lines))
        if isinstance(job, EvalJob):
            planted = tuple(each.model_copy(update={"text": IN_A_ROLLOUT + each.text}) for each in result.responses)
            return result.model_copy(update={"responses": planted})
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InProcessExecutor, "run", planting)
        patch.setenv("ADE_CACHE", str(tmp_path_factory.mktemp("planted-cache")))
        settings = {"plans": 2, "data": {"test": [str(held_out)]}, "confirm": {"enabled": True, "seeds": None}}
        private = {"llm": {"base_url": "http://127.0.0.1:9/PRIVATE"}}
        return quick.run(agents=Scripted(script).roles, **settings, **private)


@pytest.fixture
def serve():
    """Serves a folder on a free loopback port, and returns the address."""
    with ExitStack() as stack:

        def start(folder):
            server = Server(folder, "127.0.0.1", 0)
            thread = threading.Thread(target=server.run)
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            return server.url

        yield start
