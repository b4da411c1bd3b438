"""Training by the user's own command. ADE sees only its time, its output and the model that it leaves."""

from collections.abc import Iterator

from ade.experiment.methods.method import EXAMPLES, Done, Examined, Fit, Forecast, Method, TrainingJob, evenly_spaced
from ade.experiment.methods.sft import LARGEST_SAMPLE_VARIANCE
from ade.experiment.validity import Limits
from ade.records.config import RunConfig
from ade.records.evidence import Fields, Table
from ade.records.jobs import OUTPUT_FILE, MeasureResult, ScriptJob, Selection, TrainResult
from ade.records.problems import Group, Problem
from ade.records.recipe import Binding
from ade.records.script import ScriptBinding
from ade.records.verdicts import RealizationCheck, ValidityRow
from ade.scoring.graders.registry import training_target
from ade.tasks.contract import Pool
from ade.tasks.pools import TrainingData
from ade.tasks.script.folder import data_files
from ade.tasks.task import locate_model

LINES_KEPT, LONGEST_LINE = 60, 400
TIME = Limits("time", 0.9, 2.0, "It nearly ran out of time, and on another seed it may.")


class ScriptMethod(Method):
    record_file = OUTPUT_FILE

    def recipe(self, config: RunConfig) -> str:
        return f"The user's script trains {config.model}. Responses have up to {config.decoding.max_tokens} tokens."

    def fit(self, config: RunConfig, data: TrainingData, measured: MeasureResult, prompt_limit: int) -> Fit:
        """What is too long is the script's own business."""
        return Fit(dict(zip((each.id for each in data.problems), measured.prompt_tokens, strict=False)), [])

    def job(self, config: RunConfig, pool: Pool, binding: Binding, selection: Selection | None, seed: int) -> ScriptJob:
        assert isinstance(binding, ScriptBinding)
        script = config.script
        return ScriptJob(
            model=locate_model(config.model),
            prompting=config.prompt,
            script=script.model_copy(update={"sources": script.sources | binding.edited}),
            confined=not config.compare.arms,
            unsafe=config.scoring.sandbox.unsafe,
            hidden=data_files(config),
            rows=tuple(_rows(config, pool)) if "{train}" in (script.command or "") else (),
            seed=seed,
        )

    def rehearsal(self, job: TrainingJob, pool: Pool) -> ScriptJob:
        """A script cannot be cut short, so its first real training is the baseline's."""
        assert isinstance(job, ScriptJob)
        return job.model_copy(update={"is_rehearsal": True})

    def forecast(self, config: RunConfig, rehearsed: Done) -> Forecast:
        return Forecast(
            refusal=None,
            samples=(),
            sample_variance=LARGEST_SAMPLE_VARIANCE,
            update_seconds=config.script.time_s or 0,
            reply_tokens=None,
            checkpoints=0,
            stored_samples=0,
        )

    def validity(self, result: TrainResult, canary_misses: int) -> tuple[ValidityRow, ...]:
        return (
            ValidityRow(
                name="training", light="not_checked", reading="ADE does not see inside a script", likely_cause=None
            ),
        )

    def examine(self, done: Done, pool: Pool) -> Examined:
        assert isinstance(done.job, ScriptJob)
        lines = [line for line in done.record.decode(errors="replace").splitlines() if line.strip()][-LINES_KEPT:]
        printed: dict[str, Fields] = {str(number): {"line": line[:LONGEST_LINE]} for number, line in enumerate(lines)}
        limit = done.job.script.time_s
        return Examined(
            tables=(Table("output", "The last lines that the script printed. ADE has checked none of it.", printed),),
            realization=RealizationCheck(verdict="verified", reason="The edited files ran, and left a model."),
            consumed=(),
            validity=(TIME.row(done.result.seconds / limit, "{:.0%} of its limit"),) if limit else (),
        )

    def recorded_groups(self, config: RunConfig, pool: Pool, record: bytes) -> list[Group]:
        return []

    def examples(self, pool: Pool) -> tuple[Problem, ...]:
        return evenly_spaced(pool.problems, EXAMPLES)

    def statistics(self, pool: Pool) -> Fields:
        return {"training_problems": len(pool.problems)} if pool.problems else {}


def _rows(config: RunConfig, pool: Pool) -> Iterator[Fields]:
    """As TRL's conversational prompt and completion, with the prompt as the evaluation will ask it."""
    for problem in pool.problems:
        target = training_target(problem, config.scoring.grader.kind)
        taught: Fields = {"completion": [{"role": "assistant", "content": target}]} if target else {}
        yield {"prompt": config.prompt.messages(problem.text), **taught, "answer": problem.answer}
    for each in pool.trajectories:
        *asked, reply = config.prompt.conversation(each.turns)
        yield {"prompt": [*asked], "completion": [reply]}
