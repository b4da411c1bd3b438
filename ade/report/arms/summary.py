"""What a comparison found, in one sentence for each arm."""

from collections.abc import Iterator

from ade.memory.history import History
from ade.records import events as ev
from ade.records.arms import ArmSummary
from ade.records.comparing import ArmReady, ArmsJudged
from ade.records.ids import Key
from ade.records.seeds import TrainingLost
from ade.report.confirmation import level, over_untrained
from ade.report.text import counted, first_line

ARM_HEADINGS = ("Arm", "Kind", "Average", "vs the first", "Seeds", "Verdict")
OPENINGS = {
    "confirmed": "Confirmed",
    "not_confirmed": "Not confirmed",
    "worse": "Worse",
    "worse_than_untrained": "Worse than untrained",
}


def arms_of(history: History) -> tuple[ArmSummary, ...]:
    """An arm has no verdict while its test goes on, since a later stage may still change it."""
    store = history.store
    judged = next((each for each in reversed(store.all(ArmsJudged)) if each.is_final), None) or store.last(ArmsJudged)
    if not judged:
        return tuple(ArmSummary(name=arm.name, kind=arm.kind) for arm in history.config.compare.arms)
    arms = [arm if judged.is_final or arm.failure else arm.model_copy(update={"verdict": None}) for arm in judged.arms]
    return tuple(arm.model_copy(update={"sentence": _sentence(arm, arms[0])}) for arm in arms)


def arm_row(arm: ArmSummary) -> list[str]:
    average = "" if arm.average is None else f"{arm.average:.1f}"
    return [
        arm.name,
        arm.kind,
        average,
        str(arm.delta or ""),
        str(arm.seeds or ""),
        (arm.verdict or "").replace("_", " "),
    ]


def best_arm(history: History) -> str | None:
    gains = {arm.name: arm.delta.value for arm in arms_of(history) if arm.verdict == "confirmed" and arm.delta}
    return max(gains, key=gains.__getitem__, default=None)


def comparison_result(history: History) -> str:
    reference, *others = arms = arms_of(history)
    said = [arm.sentence for arm in (*others, reference) if arm.sentence]
    if any(arm.delta and arm.verdict and not (arm.seeds and reference.seeds) for arm in arms):
        said.append("For a finished model, the interval covers sampling and problems, not training seeds.")
    return " ".join(said)


def narrate_comparison(history: History, event: ev.Event) -> Iterator[str]:
    match event:
        case ev.ResearchClosed():
            yield "Every arm is checked."
        case ArmReady():
            yield from (f"{event.key}: {note}" for note in event.notes)
        case ev.HeldOutEvaluated():
            key = Key(event.key)
            seed, _, name = key.part.partition("/")
            what = (
                f"{key.subject}, seed {int(seed[1:]) + 1},"
                if history.store.has(ev.Trained, f"{key.subject}/{seed}")
                else key.subject
            )
            yield f"  {what} scores {event.score.average:.1f} on {name or seed}."
        case TrainingLost():
            yield f"  {Key(event.key).subject} failed. {first_line(event.reason)}"
        case ArmsJudged() if not event.is_final:
            figures = "; ".join(f"{arm.name} {arm.delta}" for arm in event.arms if arm.delta)
            yield f"On {event.arms[0].seeds or max(arm.seeds for arm in event.arms)} seeds: {figures}. Adding seeds."


def _sentence(arm: ArmSummary, reference: ArmSummary) -> str:
    warnings = "".join(f" {each}" for each in arm.warnings)
    if arm.failure:
        return f"Failed: {arm.name} has no score{', so nothing is compared' if arm is reference else ''}. {arm.failure}"
    if not (delta := arm.delta) or not arm.verdict:
        return f"On {arm.name}:{warnings}" if warnings else ""
    seeds = f"{counted(len(arm.by_seed), 'paired seed')} and " if arm.by_seed else ""
    how = (
        f"on {seeds}{arm.problems:,} problems ({level(arm.level or 0)} interval {delta.low:+.1f} to {delta.high:+.1f})"
    )
    figure = {
        "confirmed": f"beats {reference.name} by {delta.value:.1f} points",
        "worse": f"trails {reference.name} by {-delta.value:.1f} points",
    }.get(arm.verdict, f"scores {delta.value:+.1f} points against {reference.name}")
    below = over_untrained(arm.against_base, "held out") if arm.against_base and arm.against_base.value < 0 else ""
    settling = arm.settling and (
        f" Telling a gain of {arm.settling.gain:.1f} from none would take about {arm.settling.seeds} seeds on "
        f"{arm.settling.problems:,} problems."
    )
    return f"{OPENINGS[arm.verdict]}: {arm.name} {figure} {how}.{below}{settling or ''}{warnings}"
