"""A study's table and plots, and the files beside its Runs that hold them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, stdev

from ade.memory.files import write_atomically
from ade.records.evidence import Fields
from ade.records.study import ArmResult, RunResult, Scores, StudyResult
from ade.report.pages.charts import Axis, Chart, Mark, Point
from ade.report.pages.shell import standalone
from ade.report.sheets import Sheet
from ade.report.text import duration

ROW_HEIGHT, FRAME_HEIGHT = 44, 70

Reading = Callable[[RunResult], float | None]


def study_charts(result: StudyResult, task: str) -> list[Chart]:
    runs = [run for run in result.runs if run.task == task and run.state == "finished"]
    if not runs:
        return []
    arms = [arm.name for arm in result.design.arms]
    metric = (runs[0].metric or "").capitalize()
    panels: list[tuple[str, str, Reading, Reading | None]] = [
        ("in the loop", metric, lambda run: run.in_loop, lambda run: run.baseline_in_loop),
        ("held out", "macro Average", lambda run: run.held_out, lambda run: run.baseline_held_out),
        ("cost", *_cost(runs), None),
    ]
    return [
        Chart(
            title=f"{task}: {title}",
            x=Axis(label=label),
            y=Axis(categories=arms),
            marks=[*_baseline(runs, baseline), *_marks(runs, arms, read, scored=baseline is not None)],
            height=FRAME_HEIGHT + ROW_HEIGHT * len(arms),
        )
        for title, label, read, baseline in panels
        if any(read(run) is not None for run in runs)
    ]


def _cost(runs: Sequence[RunResult]) -> tuple[str, Reading]:
    if any(run.usd for run in runs) and all(run.usd is not None for run in runs):
        return "dollars", lambda run: run.usd
    if any(run.tokens for run in runs):
        return "tokens", lambda run: run.tokens
    return "seconds in the engine", lambda run: run.engine_seconds


def _baseline(runs: Sequence[RunResult], read: Reading | None) -> list[Mark]:
    values = [value for run in runs if read and (value := read(run)) is not None]
    return [Mark(kind="guide", tone="grey", label="baseline, mean", points=[Point(x=fmean(values))])] if values else []


def _marks(runs: Sequence[RunResult], arms: Sequence[str], read: Reading, scored: bool) -> list[Mark]:
    each = [(run, value) for run in runs if (value := read(run)) is not None]
    by_arm = {arm: values for arm in arms if (values := [value for run, value in each if run.arm == arm])}
    means = {arm: fmean(values) for arm, values in by_arm.items()}
    sds = {arm: stdev(values) for arm, values in by_arm.items() if len(values) > 1}
    rings = [
        Point(y=run.arm, x=value, tip=f"seed {run.seed}: {value:.1f}", href=f"{run.folder}/report.html")
        for run, value in each
    ]
    best = [Point(y=arm, x=max(values), tip=f"best {max(values):.1f}") for arm, values in by_arm.items() if scored]
    return [
        Mark(kind="whisker", points=[Point(y=arm, x=means[arm] - sd, x2=means[arm] + sd) for arm, sd in sds.items()]),
        Mark(kind="diamond", tone="orange", label="best", points=best),
        Mark(kind="ring", tone="grey", label="one Run", points=rings),
        Mark(
            kind="dot",
            label="mean, with one standard deviation",
            points=[Point(y=arm, x=mean, tip=f"mean {mean:.1f}") for arm, mean in means.items()],
        ),
    ]


NONE = "-"
PAGE_FILE = "report.html"
METHOD = "Scores are those of each finished Run's winner. Differences are paired by seed, with 95% intervals."


def write_study(study: Path, result: StudyResult) -> None:
    write_atomically(study / "results.json", result.model_dump_json(indent=2) + "\n")
    write_atomically(study / "results.csv", arms_sheet(result).as_csv())
    write_atomically(study / "runs.csv", _runs_sheet(result).as_csv())
    write_atomically(study / PAGE_FILE, _page(study.resolve().name, result))


def study_rows(result: StudyResult, task: str) -> list[list[str]]:
    """For people: a heading, then two rows for each arm."""
    arms = [arm for arm in result.arms if arm.task == task]
    metric = next((arm.metric for arm in arms if arm.metric), "score").capitalize()
    rows = [["arm", "Runs", "score", "mean", "sd", "best", "over the baseline", f"over {arms[0].arm}", "cost a Run"]]
    for arm in arms:
        rows.append([arm.arm, f"{arm.finished} of {arm.planned}", f"in-loop {metric}", *_scores(arm.in_loop)])
        rows[-1].append(NONE if arm.engine_seconds is None else f"{duration(arm.engine_seconds)} engine")
        rows.append(["", f"{arm.failed} failed" if arm.failed else "", "held-out Average", *_scores(arm.held_out)])
        rows[-1].append(_bill(arm))
    return rows


def study_notes(result: StudyResult) -> list[str]:
    """Every Run and Trial that the means leave out."""
    notes = [
        f"{run.folder}: {run.state}. {run.reason or ''}".strip()
        for run in result.runs
        if run.state not in ("finished", "waiting")
    ]
    notes += [
        f"{run.folder}: {run.failed_trials} of {run.trials} Trials failed." for run in result.runs if run.failed_trials
    ]
    if waiting := sum(run.state == "waiting" for run in result.runs):
        notes.append(f"Not yet begun: {waiting} of {len(result.runs)} Runs.")
    return notes


def arms_sheet(result: StudyResult) -> Sheet:
    return Sheet("results", [_flat(arm) for arm in result.arms])


def _runs_sheet(result: StudyResult) -> Sheet:
    return Sheet("runs", [run.model_dump(mode="json") for run in result.runs])


def _page(name: str, result: StudyResult) -> str:
    tasks = list(dict.fromkeys(arm.task for arm in result.arms))
    sheets = []
    for task in tasks:
        heading, *rows = study_rows(result, task)
        sheets.append(Sheet(task, [dict(zip(heading, row, strict=True)) for row in rows]))
    charts = [chart for task in tasks for chart in study_charts(result, task)]
    return standalone(f"Study: {name}", [METHOD, *study_notes(result)], charts, [*sheets, _runs_sheet(result)])


def _flat(arm: ArmResult) -> Fields:
    row = arm.model_dump(exclude={"in_loop", "held_out"})
    parts: Sequence[tuple[str, str, Sequence[str]]] = (
        ("spread", "", ("mean", "sd", "best")),
        ("against_baseline", "over_baseline_", ("value", "low", "high")),
        ("against_first_arm", "over_first_arm_", ("value", "low", "high", "pairs")),
    )
    for name, scores in (("in_loop", arm.in_loop), ("held_out", arm.held_out)):
        for part, prefix, fields in parts:
            row |= {f"{name}_{prefix}{field}": getattr(getattr(scores, part), field, None) for field in fields}
    return row


def _scores(scores: Scores) -> list[str]:
    spread = scores.spread
    figures = (spread.mean, spread.sd, spread.best) if spread else (None, None, None)
    differences = (scores.against_baseline, scores.against_first_arm)
    return [
        *(NONE if each is None else f"{each:.1f}" for each in figures),
        *(str(each or NONE) for each in differences),
    ]


def _bill(arm: ArmResult) -> str:
    if not arm.tokens:
        return ""
    return f"{arm.tokens:,.0f} tokens" + (f", ${arm.usd:.2f}" if arm.usd else "")
