"""Sampling a checkpoint or a teacher on the prompts of an entry."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from ade.errors import DeliveryFailed, JobFailed
from ade.experiment.attempts import run_job
from ade.experiment.budget import BudgetSpent
from ade.experiment.metering import AssignmentMeter
from ade.llm.client import is_model, open_client
from ade.llm.wire import ContextOverflow, RequestRefused
from ade.records.base import derive_seed
from ade.records.jobs import EvalJob, Evaluation
from ade.records.llm import ChatRequest, UserMessage
from ade.records.recipe import Scoring
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import Category
from ade.records.research.data import Origin, Row
from ade.records.verdicts import BASE
from ade.research.actions.call import Blocked, Call, perform
from ade.research.actions.data import checked_rows, registered, rows_of
from ade.research.context import OUT_OF_TIME
from ade.tasks.task import locate_model

UNGRADED = "0"
"""The engine grades all that it samples. The pool grades again, where there is an answer, by the Run's own grader."""


@perform.register
def _generate(action: actions.Generate, call: Call) -> object:
    call.require_open()
    teachers = call.research.settings.teachers
    taught = action.model in teachers
    if not taught and action.model != BASE and not call.store.get(rev.ExperimentSubmitted, action.model):
        raise Blocked(
            "forbidden",
            f"You may sample `base`, an accepted experiment, or these teachers: {', '.join(teachers) or 'none'}.",
            Category.FORBIDDEN_TEACHER,
        )
    if not taught:
        call.checkpoint(action.model)
    if action.keep == "correct" and call.context.config.scoring.grader.kind == "judge":
        raise Blocked("malformed", "A Judge grades this Run's evaluations and not its pool, so `keep` must be `all`.")
    entry = call.entry(action.entry).key
    asked = {
        row.prompt: row for row in rows_of(call, entry) if not row.earlier and (row.answer or action.keep == "all")
    }
    if not asked:
        raise Blocked("malformed", f"{entry} has no single-turn prompt (with an answer, for `keep: correct`).")
    seed = derive_seed(call.context.config.seed, "generate", call.key)
    prompts = random.Random(seed).sample(list(asked.values()), min(action.prompts, len(asked)))
    samples = len(prompts) * action.responses
    call.require_samples(samples)
    with call.context.sampling(call.actor, samples), call.unlocked():
        try:
            sample = _ask_teacher if is_model(action.model) else _sample
            texts, seconds = sample(call, action, prompts, seed)
        except (JobFailed, DeliveryFailed, RequestRefused) as error:
            raise Blocked("failed", str(error)) from error
        answered = zip((row for row in prompts for _ in range(action.responses)), texts, strict=True)
        checked = checked_rows(call, [row.model_copy(update={"response": text}) for row, text in answered if text])
    kept = checked._replace(rows=tuple(row for row in checked.rows if row.correct or action.keep == "all"))
    origin = Origin(kind="teacher" if taught else "checkpoint", source=action.model, inputs=(entry,))
    return registered(call, action.name, origin, kept, samples, seconds)


def _sample(call: Call, action: actions.Generate, prompts: Sequence[Row], seed: int) -> tuple[list[str], float]:
    context, config = call.context.timed, call.context.config
    taught = action.model in config.research.teachers
    job = EvalJob(
        model=locate_model(action.model) if taught else call.context.model_of(action.model),
        prompting=config.prompt,
        scoring=Scoring(sandbox=config.scoring.sandbox),
        evaluation=Evaluation(
            problems=tuple(Row(prompt=row.prompt, answer=UNGRADED).problem(str(n)) for n, row in enumerate(prompts)),
            samples=action.responses,
            decoding=config.decoding.model_copy(update={"temperature": action.temperature, "top_p": 1.0}),
            seed=seed,
        ),
    )
    with run_job(context, f"{call.key} generation", job) as finished:
        # One that was cut off would teach a model not to stop.
        return ["" if each.truncated else each.text for each in finished.result.responses], finished.result.seconds


def _ask_teacher(call: Call, action: actions.Generate, prompts: Sequence[Row], _: int) -> tuple[list[str], float]:
    context, config = call.context, call.context.config
    with closing(open_client(action.model, config.llm, context.halted)) as client:

        def ask(number: int) -> str:
            if context.budget.out_of_time:
                raise BudgetSpent(OUT_OF_TIME)
            text = config.prompt.template.replace("{problem}", prompts[number // action.responses].prompt)
            request = ChatRequest(
                system=config.prompt.system or "", messages=(UserMessage(text=text),), temperature=action.temperature
            )
            key = f"{call.key}/{action.digest()[:8]}/{number}"  # Another request may get this key after a resume.
            meter = AssignmentMeter(context.history, context.budget, key, "teacher", call.actor)
            try:
                reply = meter.exchange(action.model, request, partial(client.complete, request)).reply
            except ContextOverflow:
                return ""
            return reply.message.text if reply.stop == "done" else ""

        with ThreadPoolExecutor(config.llm.for_model(action.model).concurrency) as threads:
            return list(threads.map(ask, range(len(prompts) * action.responses))), 0.0
