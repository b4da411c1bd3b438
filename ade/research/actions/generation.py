"""Sampling a checkpoint or a teacher on the rows of an entry: their prompts, or an instruction about each."""

import random
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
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
from ade.records.recipe import Prompting, Scoring
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import Category
from ade.records.research.data import Origin, Row
from ade.records.verdicts import BASE
from ade.research.actions.call import Blocked, Call, perform
from ade.research.actions.data import checked_rows, registered, rows_of
from ade.research.context import OUT_OF_TIME
from ade.roles.prompting.schemas import find_object
from ade.tasks.task import locate_model

UNGRADED = "0"
"""The engine grades all that it samples. The pool grades again, where there is an answer, by the Run's own grader."""
PLACEHOLDER = re.compile(r"\{(prompt|answer|response)\}")
AS_A_ROW = (
    'Reply with one JSON object and nothing else: {"prompt": the problem, "answer": its short final answer or null, '
    '"response": a full reply or null}.'
)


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
    if action.into != "response" and not action.instruction:
        raise Blocked("malformed", f"`into: {action.into}` needs an `instruction`.")
    if action.into == "exchange" and action.keep == "correct":
        raise Blocked("malformed", "An exchange has no answer to be graded by, so `keep` must be `all`.")
    needed = set(PLACEHOLDER.findall(action.instruction or ""))
    needed |= {"answer"} if action.keep == "correct" and action.into == "response" else set()
    usable = [row for row in rows_of(call, entry) if not row.earlier and all(getattr(row, each) for each in needed)]
    asked = {(row.prompt, _question(action, row)): row for row in usable}
    if not asked:
        raise Blocked("malformed", f"{entry} has no single-turn row with: {', '.join(sorted(needed | {'prompt'}))}.")
    seed = derive_seed(call.context.config.seed, "generate", call.key)
    prompts = random.Random(seed).sample(list(asked.values()), min(action.prompts, len(asked)))
    samples = len(prompts) * action.responses
    call.require_samples(samples)
    with call.context.sampling(call.actor, samples), call.unlocked():
        try:
            sample = _ask_teacher if is_model(action.model) else _sample
            texts, seconds = sample(call, action, [_question(action, row) for row in prompts], seed)
        except (JobFailed, DeliveryFailed, RequestRefused) as error:
            raise Blocked("failed", str(error)) from error
        answered = zip((row for row in prompts for _ in range(action.responses)), texts, strict=True)
        checked = checked_rows(call, [made for row, text in answered if text and (made := _row(action, row, text))])
    kept = checked._replace(rows=tuple(row for row in checked.rows if row.correct or action.keep == "all"))
    origin = Origin(
        kind="teacher" if taught else "checkpoint", source=action.model, inputs=(entry,), instruction=action.instruction
    )
    return registered(call, action.name, origin, kept, samples, seconds)


def _question(action: actions.Generate, row: Row) -> str:
    if not action.instruction:
        return row.prompt
    filled = PLACEHOLDER.sub(lambda found: getattr(row, found[1]), action.instruction)
    return f"{filled}\n\n{AS_A_ROW}" if action.into == "row" else filled


def _row(action: actions.Generate, asked: Row, reply: str) -> Row | None:
    """A new row takes nothing from the old one, whose answer may no longer be its answer."""
    if action.into == "response":
        return asked.model_copy(update={"response": reply})
    if action.into == "exchange":
        return Row(prompt=_question(action, asked), response=reply)
    with suppress(ValueError):
        written = find_object(reply)
        fields = {name: written.get(name) for name in ("prompt", "answer", "response")}
        return Row.model_validate({name: str(x) if type(x) in (int, float) else x for name, x in fields.items()})
    return None


def _prompting(call: Call, action: actions.Generate) -> Prompting:
    """The task's template and examples are for its problems, and would mislead about an instruction."""
    own = call.context.config.prompt
    return Prompting(max_tokens=own.max_tokens, date=own.date) if action.instruction else own


def _sample(call: Call, action: actions.Generate, prompts: Sequence[str], seed: int) -> tuple[list[str], float]:
    context, config = call.context.timed, call.context.config
    taught = action.model in config.research.teachers
    job = EvalJob(
        model=locate_model(action.model) if taught else call.context.model_of(action.model),
        prompting=_prompting(call, action),
        scoring=Scoring(sandbox=config.scoring.sandbox),
        evaluation=Evaluation(
            problems=tuple(Row(prompt=text, answer=UNGRADED).problem(str(n)) for n, text in enumerate(prompts)),
            samples=action.responses,
            decoding=config.decoding.model_copy(update={"temperature": action.temperature, "top_p": 1.0}),
            seed=seed,
        ),
    )
    with run_job(context, f"{call.key} generation", job) as finished:
        # One that was cut off would teach a model not to stop.
        return ["" if each.truncated else each.text for each in finished.result.responses], finished.result.seconds


def _ask_teacher(call: Call, action: actions.Generate, prompts: Sequence[str], _: int) -> tuple[list[str], float]:
    context, config, prompting = call.context, call.context.config, _prompting(call, action)
    with closing(open_client(action.model, config.llm, context.halted)) as client:

        def ask(number: int) -> str:
            if context.budget.out_of_time:
                raise BudgetSpent(OUT_OF_TIME)
            text = prompting.template.replace("{problem}", prompts[number // action.responses])
            request = ChatRequest(
                system=prompting.system or "", messages=(UserMessage(text=text),), temperature=action.temperature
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
