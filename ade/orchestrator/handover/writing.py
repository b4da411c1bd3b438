"""Writing a Trial's rows, its reward and a script for another trainer, with what that trainer would do otherwise."""

import json
import random
import shlex
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
from jinja2 import Environment, PackageLoader, StrictUndefined

from ade.engine.common.language import quieten, read_language
from ade.errors import InputError
from ade.experiment.methods import OWN_METHODS
from ade.experiment.methods.realization import groups_of, rewarded
from ade.harness.bindings import BINDING
from ade.memory.contents import load_problems, load_trajectories
from ade.memory.history import History
from ade.orchestrator.export import filling
from ade.orchestrator.kinds import kind_of
from ade.records import events as ev
from ade.records.evidence import Fields
from ade.records.jobs import GrpoJob, SftJob
from ade.records.problems import Rollout
from ade.records.recipe import LORA_SCALE, GrpoBinding, SftBinding
from ade.report.summary import summarize
from ade.report.text import inline
from ade.scoring.portable import SETTINGS_FILE, STRATEGY_FILE
from ade.scoring.strategies.reward import RewardStrategy
from ade.tasks.pools import TrainingData

Trainer = Literal["trl", "verl"]
FILES: dict[tuple[Trainer, str], dict[str, str]] = {
    ("trl", "grpo"): {"reward.py": "trl_reward.py", "train.py": "trl_grpo.py"},
    ("trl", "sft"): {"train.py": "trl_sft.py"},
    ("verl", "grpo"): {
        "reward.py": "verl_reward.py",
        "floored_grpo.py": "verl_advantage.py",
        "train.sh": "verl_grpo.sh",
    },
    ("verl", "sft"): {"train.sh": "verl_sft.sh"},
}
GROUPS_COMPARED = 64
SAME = 1e-9


def hand_over(history: History, trainer: Trainer, folder: Path, subject: str | None) -> str:
    if trainer not in ("trl", "verl"):
        raise InputError(f"ADE exports for trl and verl, not for {trainer!r}.")
    chosen = kind_of(history.config).export(history, subject, adapter=False)
    job = _job(history, chosen.subject)
    quieten()
    if not read_language(job.model).tokenizer.chat_template:
        raise InputError(f"{history.config.model} has no chat template, which the exported rows need. Leave out --for.")
    with filling(folder) as scratch:
        (scratch / STRATEGY_FILE).write_bytes(chosen.files[STRATEGY_FILE].encode())
        rows = list(_prompts(job, trainer) if isinstance(job, GrpoJob) else _conversations(job, trainer))
        if trainer == "trl":
            (scratch / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        else:
            pq.write_table(pa.Table.from_pylist(rows), scratch / "train.parquet")
        differing = 0.0
        if isinstance(job, GrpoJob):
            _write_scoring(job, scratch)
            record = history.store.files.get(history.store.need(ev.Trained, chosen.training).rollouts)
            differing = _differing_alone(job, record) if trainer == "verl" and job.reward_source else 0.0
        facts: dict[str, object] = {
            "job": job,
            "recipe": job.recipe,
            "trainer": trainer,
            "trial": chosen.subject,
            "rows": len(rows),
        }
        facts |= {"differing": differing, "verdict": summarize(history, live=False).verdict, "lora_scale": LORA_SCALE}
        for name, template in {**FILES[trainer, job.kind], "README.md": "readme.md"}.items():
            (scratch / name).write_text(_templates().get_template(f"{template}.jinja").render(facts), encoding="utf-8")
    return chosen.subject


def _job(history: History, trial: str) -> GrpoJob | SftJob:
    if history.config.scoring.environment.name:
        raise InputError("A Run of episodes cannot be exported for another trainer. Leave out --for.")
    store, started, config = history.store, history.started, history.config
    admitted = store.get(ev.StrategyAdmitted, trial)
    binding = BINDING.validate_json(store.files.get(admitted.binding)) if admitted else None
    if not isinstance(binding, GrpoBinding | SftBinding) or (
        isinstance(binding, GrpoBinding) and binding.algorithm_source
    ):
        raise InputError(
            "Only a reward, a selection or a curriculum can be written for another trainer. Leave out --for. "
            "An algorithm runs in verl with --engine verl."
        )
    data = TrainingData(load_problems(store.files, started.train), load_trajectories(store.files, started.trajectories))
    pool = data.pool(store.need(ev.ModelMeasured, ev.RUN).prompt_tokens)
    return OWN_METHODS[binding.method].job(config, pool, binding, None, config.seed)


def _prompts(job: GrpoJob, trainer: Trainer) -> Iterator[Fields]:
    """One row for each prompt of each step, in order."""
    by_id = {problem.id: problem for problem in job.problems}
    for number, problem in enumerate(by_id[each] for batch in job.schedule for each in batch):
        prompt, whole = job.prompting.messages(problem.text), problem.model_dump_json()
        if trainer == "trl":
            yield {"prompt": prompt, "problem": whole}
        else:
            graded: Fields = {"style": "rule", "ground_truth": whole}
            yield {"prompt": prompt, "data_source": "ade", "reward_model": graded, "extra_info": {"index": number}}


def _conversations(job: SftJob, trainer: Trainer) -> Iterator[Fields]:
    for trajectory in job.trajectories:
        messages = job.prompting.conversation(trajectory.turns)
        if trainer == "verl":
            yield {"messages": messages}
            continue
        turns = [turn for turn in trajectory.turns if turn.role != "system"]
        for at, turn in enumerate(turns, start=len(messages) - len(turns)):
            if turn.role == "assistant" and turn.learned:
                yield {"prompt": messages[:at], "completion": [messages[at]]}


def _write_scoring(job: GrpoJob, folder: Path) -> None:
    settings = {
        "scoring": job.scoring.model_dump(mode="json"),
        "has_strategy": job.reward_source is not None,
        "max_tokens": job.max_tokens,
        **job.recipe.model_dump(include={"group_size", "std_floor"}),
    }
    (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def _differing_alone(job: GrpoJob, record: bytes) -> float:
    """The share of the Trial's own responses whose reward depends on their siblings. The Judge is not asked again."""
    groups = rewarded(
        groups_of([Rollout.model_validate_json(line) for line in record.splitlines()], job.problems, job.max_tokens)
    )
    drawn = [
        (group, each)
        for group in random.Random(0).sample(groups, min(len(groups), GROUPS_COMPARED))
        for each in group.rollouts
    ]
    copies = [group.model_copy(update={"rollouts": (each,) * job.recipe.group_size}) for group, each in drawn]
    with RewardStrategy(job.reward_source or "", job.scoring) as strategy:
        alone = strategy.rewards(copies)
    return fmean(abs(own[0] - (each.reward or 0)) > SAME for own, (_, each) in zip(alone, drawn, strict=True))


def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"python": repr, "shell": shlex.quote, "hydra": json.dumps, "inline": inline}
    return environment
