"""Real Runs and jobs in the test bed's office, made small."""

import json

from ade.data.testbed import offices
from ade.experiment.methods import METHODS
from ade.experiment.training import evaluation_job
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import start
from ade.records.jobs import Selection
from ade.records.recipe import GrpoBinding
from ade.tasks.registry import find_task
from ade.tasks.run_data import run_data
from tests.support.runs import in_process


class QuickOffice:
    def __init__(self, folder):
        sets = offices.problem_sets()
        rows = {"train": sets.train[:32], "val": sets.in_loop[:16], "test": sets.held_out["standard"][:16]}
        for name, problems in rows.items():
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(each.columns) + "\n" for each in problems))
        files = {name: str(folder / f"{name}.jsonl") for name in rows}
        self.settings = {
            "plans": 1,
            "data": files | {"test": [files["test"]]},
            "grpo": {"steps": 2, "prompts_per_step": 8, "group_size": 4, "checkpoint_every": 1},
            "baseline": {"seeds": 1},
            "search": {"replications": 0},
            "confirm": {"enabled": False, "seeds": 2, "controls": []},
            "compute": {"workers": 1},
        }

    def config(self, task, without=(), **settings):
        usual = {key: value for key, value in self.settings.items() if key not in without}
        return configure(find_task(task), [Layer("quick", usual), Layer("the test", settings)])

    def run(self, task, out, without=(), **settings):
        with in_process():
            return start(find_task(task), self.config(task, without, **settings), out)

    def training(self, **settings):
        config = self.config("reward-tools", ["data"], **settings)
        data = run_data(find_task("reward-tools"), config, [])
        scored = Selection(
            evaluation=evaluation_job(config, "", data.in_loop[:4], 1).evaluation, order=("average", "pass")
        )
        pool = data.training.pool({each.id: 1 for each in data.training.problems[:32]})
        return METHODS["grpo"].job(data.config, pool, GrpoBinding(), scored, 1)


def spelled(model, text):
    """Letter by letter, as no tokenizer would spell it."""
    return [token for letter in text for token in model.tokenizer.encode(letter, add_special_tokens=False)]
