"""An arm's figures against the reference, from what has been scored so far."""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from ade import stats
from ade.comparison.arms import ArmContext
from ade.errors import InputError
from ade.experiment.held_out import held_out_arm, held_out_losses
from ade.experiment.retries import canary_misses
from ade.experiment.training import load_responses
from ade.records import events as ev
from ade.records.arms import TRAINED, ArmSummary
from ade.records.comparing import ArmReady
from ade.records.verdicts import BASE
from ade.scoring.graders.registry import is_readable
from ade.stats.stages import Stage

FEWEST_SHARED = 2
OFTEN = 0.15
"""Of the responses. Beyond it, a score says more of the length limit or of the format than of the model."""


def described(arm: ArmContext, seeds: int, beside: ArmContext | None = None) -> ArmSummary:
    """Logged samples are described on the problems that they share with those `beside` them."""
    spec = arm.arm
    scores = _logged([arm, *filter(None, [beside])])[0] if spec.kind == "samples" else _scored(arm, seeds)
    return ArmSummary(
        name=spec.name,
        kind=spec.kind,
        average=float(scores.seed_means.mean()),
        seeds=seeds if spec.kind in TRAINED else 0,
        problems=scores.problems,
        warnings=() if spec.kind == "samples" else tuple(_warnings(arm, seeds)),
    )


def judged(arm: ArmContext, reference: ArmContext, stage: Stage) -> ArmSummary:
    is_logged = arm.arm.kind == "samples"
    ours, theirs = _logged([arm, reference]) if is_logged else (_scored(each, stage.seeds) for each in (arm, reference))
    difference = ours - theirs if ours.trained and theirs.trained else None
    delta = stats.paired(difference, tail=stage.tail) if difference else stats.compare(ours, theirs, tail=stage.tail)
    over_base = stats.compare(ours, held_out_arm(arm, [BASE])) if ours.trained and _starts_from_base(arm) else None
    verdict = stats.verdict(delta)
    found = {
        "verdict": "worse_than_untrained" if over_base and over_base.value < 0 and verdict == "confirmed" else verdict,
        "average": float(ours.seed_means.mean()),
        "delta": delta,
        "level": stage.level,
        "against_base": over_base,
        "by_seed": tuple(difference.seed_means.tolist()) if difference else (),
        "problems": ours.problems,
        "settling": stats.settling(difference) if difference and verdict == "not_confirmed" else None,
    }
    whole = described(arm, stage.seeds)
    most = max(whole.problems, described(reference, stage.seeds).problems) if is_logged else 0
    there = f"There {reference.arm.name} scores {theirs.seed_means.mean():.1f}."
    shared = [f"The two logs share {ours.problems:,} problems, of up to {most:,}. {there}"] * (most > ours.problems)
    return whole.model_copy(update={**found, "warnings": (*whole.warnings, *shared)})


def _starts_from_base(arm: ArmContext) -> bool:
    return arm.store.has(ev.ModelMeasured, ev.RUN) and arm.config.model == arm.history.config.model


def _scored(arm: ArmContext, seeds: int) -> stats.Arm:
    return stats.Arm(held_out_arm(arm, arm.trainings(seeds)).sets, trained=arm.arm.kind in TRAINED)


def _logged(arms: Sequence[ArmContext]) -> list[stats.Arm]:
    """On the problems that all of them have."""
    logs = [json.loads(each.store.files.get(each.store.need(ArmReady, each.arm.name).blob or "")) for each in arms]
    shared = {name: sorted(set(logs[0][name]).intersection(*(log.get(name, ()) for log in logs))) for name in logs[0]}
    shared = {name: problems for name, problems in shared.items() if len(problems) >= FEWEST_SHARED}
    if not shared:
        names = " and ".join(each.arm.name for each in arms)
        raise InputError(f"{names}: too few problems are in common. Give logs of one task, with the same ids.")
    return [
        stats.Arm(
            [100 * np.array([[log[name][each] for each in problems]]) for name, problems in shared.items()],
            trained=False,
        )
        for log in logs
    ]


def _warnings(arm: ArmContext, seeds: int) -> Iterator[str]:
    store, trainings = arm.store, arm.trainings(seeds)
    results = [(each, trained.result) for each in trainings if (trained := store.get(ev.Trained, each))]
    rows = (row for each, result in results for row in arm.method.validity(result, canary_misses(store, each)))
    if red := sorted({row.name for row in rows if row.light == "red"}):
        yield f"Its training was red for {', '.join(red)}."
    if lost := held_out_losses(arm, trainings):
        yield f"{lost.reading}. {lost.likely_cause}"
    evaluations = (
        store.need(ev.HeldOutEvaluated, f"{trainings[0]}/{each.name}") for each in arm.history.started.held_out
    )
    responses = [response for each in evaluations for response in load_responses(store.files, each)]
    if (cut := fmean(each.truncated for each in responses)) > OFTEN:
        yield f"{cut:.0%} of its responses were cut off at max_tokens."
    unread = fmean(is_readable(each.text, arm.config.scoring.grader.kind) is False for each in responses)
    if cut <= OFTEN < unread:
        yield f"The grader found no answer in {unread:.0%} of its responses."
