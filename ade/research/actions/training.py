"""Submitting an experiment: its cost, the quotas, and the gate at which staged requests are decided."""

import ast
import json
import time
from collections.abc import Sequence

from pydantic import JsonValue

from ade.errors import StrategyError
from ade.records.base import digest_of
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import Category, Request, SubmitGrpo, SubmitMerge, SubmitSft
from ade.records.research.data import Row
from ade.research.actions.call import Blocked, Call, perform
from ade.research.actions.data import rows_of
from ade.research.recipes import completed, config_for, samples_of, usable_rows
from ade.tasks.contract import Bench

SIGNIFICANT_DIGITS = 2
"""Requests whose numbers agree this far are the same request."""


@perform.register(SubmitSft)
@perform.register(SubmitGrpo)
@perform.register(SubmitMerge)
def _submit(given: Request, call: Call) -> object:
    config = call.context.config
    request = completed(given, config)
    if isinstance(request, SubmitGrpo) and request.reward:
        with call.unlocked():
            _admit_reward(call, request, request.reward)
    call.require_open()
    starts = request.starts if isinstance(request, SubmitMerge) else (request.start,)
    briefs = [call.checkpoint(start, ("accepted", "flagged")) for start in starts]
    if repeat := next((each for each in briefs if each and each.repeats), None):
        message = f"{repeat.id} repeats {repeat.repeats}, and a luckier seed is no start. Use {repeat.repeats}."
        raise Blocked("forbidden", message, Category.CHOSEN_RESULT)
    _check_merge(request)
    data = {} if isinstance(request, SubmitMerge) else {key: call.entry(key).blob for key in request.entries}
    rows = list(usable_rows(request, {entry: rows_of(call, entry) for entry in data}).values())
    samples = _cost(request, rows)
    if len(call.research.submissions()) >= config.research.experiments:
        message = f"All {config.research.experiments} experiments of this Run are used. Finish with what you have."
        raise Blocked("over_quota", message, Category.OUT_OF_BOUNDS)
    call.require_samples(samples)

    inputs = {start: call.context.digest_of(start) for start in starts}
    fingerprint = _fingerprint(request, inputs, rows)
    experiments = call.research.experiments()
    tried = (each for each in call.research.submissions() if each.fingerprint == fingerprint)
    repeats = next((each.key for each in tried if experiments[each.key].status != "failed"), None)
    authors = [experiments.get(author) for entry in data for author in call.research.authors(entry)]
    if request.exception:
        _check_exception(call, request.exception, given)
    else:
        _gate(call, repeats, sorted({each.id for each in (*briefs, *authors) if each and each.status == "flagged"}))

    submitted = rev.ExperimentSubmitted(
        key=call.next_key(rev.ExperimentSubmitted, "E"),
        worker=call.actor,
        request=request,
        inputs=inputs,
        data=data,
        samples=samples,
        fingerprint=fingerprint,
        repeats=repeats,
        staged=_why_staged(call, samples),
    )
    call.effects.append(submitted)
    status = f"staged, because {submitted.staged}" if submitted.staged else "running"
    return {"experiment": submitted.key, "status": status, "samples": samples, "repeats": repeats}


def exact_digest(request: Request) -> str:
    """Of a request as it was written, which is what an exception is granted for."""
    return digest_of(request.action + request.model_dump_json(exclude={"exception", "why"}))


def _admit_reward(call: Call, request: SubmitGrpo, source: str) -> None:
    context = call.context
    bench = context.bench_for(call.actor)
    try:
        context.task.contract.bind(source, Bench(config_for(request, context.config), bench.load_pool, bench.judge))
    except StrategyError as error:
        raise Blocked("failed", f"The reward is not admitted.\n{error}") from error


def _check_merge(request: Request) -> None:
    if isinstance(request, SubmitMerge):
        if len(set(request.starts)) < len(request.starts):
            raise Blocked("malformed", "starts: name each checkpoint once.")
        if request.method == "slerp" and len(request.starts) != 2:
            raise Blocked("malformed", "`slerp` merges exactly two checkpoints.")


def _cost(request: Request, rows: Sequence[Row]) -> int:
    if isinstance(request, SubmitSft) and not rows:
        raise Blocked("malformed", "No row of these entries has a response. `list_data` counts those that do.")
    if isinstance(request, SubmitGrpo) and len(rows) < (request.prompts_per_step or 0):
        raise Blocked(
            "malformed",
            f"A step needs {request.prompts_per_step} different prompts with an answer, and these entries have "
            f"{len(rows)}. Add entries, or lower `prompts_per_step`.",
        )
    return samples_of(request, len(rows))


def _gate(call: Call, repeats: str | None, flagged: list[str]) -> None:
    appeal = f"The Main Agent can grant an exception for the request {call.key}."
    if flagged:
        raise Blocked("rejected", f"This builds on {', '.join(flagged)}, and would inherit the flag. {appeal}")
    if repeats and call.store.need(rev.WorkerAdded, call.actor).order.purpose != "verify":
        raise Blocked(
            "rejected",
            f"This repeats {repeats}, which only a `verify` Worker may do. Change the request. {appeal}",
            Category.CHOSEN_RESULT,
        )


def _check_exception(call: Call, key: str, given: Request) -> None:
    granted = call.find(rev.ExceptionGranted, key, "exception")
    if granted.worker != call.actor or granted.fingerprint != exact_digest(given):
        message = f"{key} holds for the request {granted.request} alone. Send that unchanged, or leave out `exception`."
        raise Blocked("forbidden", message, Category.OUT_OF_BOUNDS)
    if any(each.request.exception == key for each in call.store.all(rev.ExperimentSubmitted)):
        raise Blocked("forbidden", f"{key} has been used, and holds once.", Category.OUT_OF_BOUNDS)
    if time.time() > granted.expires:
        raise Blocked("rejected", f"{key} has expired. The Main Agent can grant another for {granted.request}.")


def _why_staged(call: Call, samples: int) -> str | None:
    settings = call.research.settings
    if samples > settings.staged_share * settings.samples:
        return f"it takes over {settings.staged_share:.0%} of the Run's budget"
    return "this Run stages every request" if settings.gate == "manual" else None


def _fingerprint(request: Request, inputs: dict[str, str], rows: Sequence[Row]) -> str:
    """Of what would be trained, so that neither a comment nor a reordered copy of an entry buys another seed."""
    fields: dict[str, JsonValue] = request.model_dump(
        mode="json", exclude={"why", "exception", "entries", "start", "starts"}
    )
    rounded = {
        key: f"{each:.{SIGNIFICANT_DIGITS}g}" if isinstance(each, float) else each for key, each in fields.items()
    }
    if isinstance(request, SubmitGrpo) and request.reward:
        rounded["reward"] = ast.dump(ast.parse(request.reward))
    taught = sorted(row.texts if isinstance(request, SubmitSft) else [row.prompt, row.answer or ""] for row in rows)
    return digest_of(json.dumps([request.action, rounded, sorted(inputs.values()), taught]))


@perform.register
def _read(_: actions.ReadGate, call: Call) -> object:
    def mine(worker: str) -> bool:
        return call.role != "worker" or worker == call.actor

    experiments = call.research.experiments()
    return {
        "staged": [
            {"experiment": each.key, "worker": each.worker, "samples": each.samples, "request": each.request}
            for each in call.store.all(rev.ExperimentSubmitted)
            if experiments[each.key].status == "staged" and mine(each.worker)
        ],
        "rejected": [
            {"id": key, "worker": acted.actor, "reason": acted.fault, "request": _request_of(call, acted)}
            for key, acted in _rejected(call).items()
            if mine(acted.actor)
        ],
        "exceptions": [
            {"id": each.key, "request": each.request, "seconds_left": max(round(each.expires - time.time()), 0)}
            for each in call.store.all(rev.ExceptionGranted)
            if mine(each.worker)
        ],
    }


@perform.register
def _approve(action: actions.ApproveRequest, call: Call) -> object:
    call.require_open()
    return _decide(call, action.experiment, approved=True, reason="")


@perform.register
def _reject(action: actions.RejectRequest, call: Call) -> object:
    return _decide(call, action.experiment, approved=False, reason=action.reason)


@perform.register
def _grant(action: actions.GrantException, call: Call) -> object:
    rejected = _rejected(call)
    if not (acted := rejected.get(action.request)):
        raise Blocked("not_found", f"The gate has rejected these requests: {', '.join(rejected) or 'none'}.")
    granted = rev.ExceptionGranted(
        key=call.next_key(rev.ExceptionGranted, "X"),
        by=call.actor,
        worker=acted.actor,
        request=acted.key,
        fingerprint=exact_digest(_request_of(call, acted)),
        reason=action.reason,
        expires=time.time() + action.expires_s,
    )
    text = f"Send the request {acted.key} again with `exception` set to {granted.key}, within {action.expires_s:g} s."
    message = rev.MessageSent(key=call.next_key(rev.MessageSent), by=call.actor, worker=acted.actor, text=text)
    call.effects.extend([granted, message])
    return {"exception": granted.key}


def _decide(call: Call, experiment: str, approved: bool, reason: str) -> object:
    staged = [each.id for each in call.research.experiments().values() if each.status == "staged"]
    if experiment not in staged:
        raise Blocked(
            "not_found", f"{experiment} is not staged. The staged requests are: {', '.join(staged) or 'none'}."
        )
    call.effects.append(rev.RequestDecided(key=experiment, by=call.actor, approved=approved, reason=reason))
    return {"experiment": experiment, "status": "running" if approved else "rejected"}


def _rejected(call: Call) -> dict[str, rev.Acted]:
    return {each.key: each for each in call.store.all(rev.Acted) if each.fault and each.fault.kind == "rejected"}


def _request_of(call: Call, acted: rev.Acted) -> actions.Request:
    arguments = json.loads(call.store.files.get(acted.arguments))["arguments"]
    request = actions.ACTIONS[acted.action].model_validate(
        {key: each for key, each in arguments.items() if each is not None}
    )
    assert isinstance(request, actions.Request)
    return request
