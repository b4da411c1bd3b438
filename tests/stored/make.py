"""Writes one small Run of each kind into an archive, which every later version must open.

    python -m tests.stored.make

Run it once for each new format, and keep the earlier archives as they are.
"""

import os
import tarfile
import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from ade.data.testbed import MATH_MODEL, pools
from ade.memory.store import FORMAT
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import start
from ade.orchestrator.studies.forking import Branch, fork
from ade.records.jobs import MODEL_FOLDER, Evaluation, Selection, SftJob
from ade.records.recipe import Decoding, Prompting, Scoring, Sft
from ade.tasks.registry import find_task
from tests.orchestrator.test_model_runs import played, researcher, run_with
from tests.servers.scripted import ScriptedServer
from tests.support.research import QuickResearch
from tests.support.runs import Quick, engine, in_process


def micro_model(folder):
    """A twentieth of the packaged model's size, so that the archive stays small. It gets a few answers right."""
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MATH_MODEL, **shape)).save_pretrained(folder / "blank")
    AutoTokenizer.from_pretrained(MATH_MODEL).save_pretrained(folder / "blank")
    unscored = Evaluation(problems=(), samples=1, decoding=Decoding(temperature=0, max_tokens=1), seed=0)
    job = SftJob(
        model=str(folder / "blank"),
        prompting=Prompting(),
        scoring=Scoring(),
        recipe=Sft(epochs=8, batch_size=32, learning_rate=1e-2, max_tokens=256),
        trajectories=pools.math_pool(),
        selection=Selection(evaluation=unscored, order=("average", "pass")),
        seed=0,
    )
    engine().run(job, folder, lambda progress: None)
    return str(folder / MODEL_FOLDER)


def make_runs(scratch, runs):
    quick = Quick(scratch)
    lab, model = QuickResearch(quick), {"model": micro_model(scratch), "profile": "tiny"}
    for each in (quick, lab):
        each.settings |= model

    reward = quick.run(runs / "reward", baseline={"seeds": 2}, confirm={"enabled": True})
    with in_process():
        reward.guide("prefer brevity")
        reward.resume(plans=2)
        fork(reward.folder, Branch("L1-P2", ["avoid brevity"]), runs / "fork").cancel()

    with ScriptedServer(researcher(runs / "model-agents")) as server:
        run_with(quick, runs / "model-agents", **played(server))

    trajectories = {"data": {"train": lab.settings["research"]["demonstrations"]}, "selection": {"size": 16}}
    for name, settings in (("selection-math", trajectories), ("curriculum-math", {}), ("algorithm-math", {})):
        task = find_task(name)
        with in_process():
            start(task, configure(task, [Layer("quick", quick.settings), Layer(name, settings)]), runs / name)

    lab.run(runs / "open", research={"workers": 4, "default_recipe": True}, confirm={"enabled": True})


def archived(member):
    """The page is left out, because it embeds the plotting library."""
    return None if member.name.endswith(".html") else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ade-") as scratch:
        os.environ |= {"ADE_CACHE": f"{scratch}/cache", "OPENAI_API_KEY": "none"}
        make_runs(Path(scratch), Path(scratch, "runs"))
        with tarfile.open(Path(__file__).with_name(f"format-{FORMAT}.tar.xz"), "x:xz") as archive:
            archive.add(Path(scratch, "runs"), ".", filter=archived)
