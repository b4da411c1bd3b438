"""A look at the held-out sets. They are read only here, and only after research has closed."""

from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean

from ade import stats
from ade.experiment.comparison import scores
from ade.experiment.context import Context
from ade.experiment.episode_validity import lost_row
from ade.experiment.training import episodes_in, score_checkpoint
from ade.memory.contents import load_problems
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.problems import Score
from ade.records.verdicts import BASE, BASELINE, Interval, ValidityRow


def look_is_due(context: Context, by_default: bool) -> bool:
    latest = context.store.last(ev.ConfirmationAsked, ev.HeldOutOpened, ev.Extended)
    return isinstance(latest, ev.ConfirmationAsked) or (by_default and not context.history.current_looks())


def evaluate_held_out(context: Context, training: TrainingId) -> None:
    for each in context.history.started.held_out:
        problems, samples = load_problems(context.store.files, each), context.config.evaluation.samples_on(each.name)
        score_checkpoint(context, ev.HeldOutEvaluated, training, problems, samples, each.name)


def held_out_arm(context: Context, trainings: Sequence[str]) -> stats.Arm:
    sets = [scores(context.store.files, each, "average") for each in _evaluations(context, trainings).values()]
    return stats.Arm(sets, trained=BASE not in trainings)


def held_out_losses(context: Context, trainings: Sequence[TrainingId]) -> ValidityRow | None:
    """If these trainings, of one subject, lost any episode."""
    episodes = episodes_in(context, chain.from_iterable(_evaluations(context, trainings).values()))
    if not any(each.reason for each in episodes):
        return None
    return lost_row(episodes, "{} of {:,} held-out episodes were lost, and not scored")


def held_out_scores(context: Context, subjects: Mapping[str, Sequence[TrainingId]]) -> tuple[ev.HeldOutScore, ...]:
    """Of each subject's trainings, against the untrained model and, if it is among them, the baseline."""
    arms = {subject: held_out_arm(context, trainings) for subject, trainings in subjects.items()}
    baseline = arms.get(BASELINE)

    def against_baseline(subject: str) -> Interval | None:
        if not baseline or subject == BASELINE:
            return None
        partner = TrainingId.of(BASELINE, subjects[subject][0].seed_name)
        if partner not in subjects[BASELINE]:
            return stats.compare(arms[subject], baseline, baseline)
        return stats.paired(arms[subject] - held_out_arm(context, [partner]), stats.Spread.of(baseline))

    def summary(subject: str, trainings: Sequence[str]) -> ev.HeldOutScore:
        sets = {
            name: Score.mean([each.score for each in row]) for name, row in _evaluations(context, trainings).items()
        }
        own = arms[subject]
        return ev.HeldOutScore(
            trial=subject,
            in_loop=Score.mean([context.store.need(ev.Evaluated, each).score for each in trainings]).average,
            sets=sets,
            macro=fmean(score.average for score in sets.values()),
            against_baseline=against_baseline(subject),
            against_base=None if subject == BASE else stats.compare(own, arms[BASE], baseline),
        )

    return tuple(summary(subject, trainings) for subject, trainings in subjects.items())


def _evaluations(context: Context, trainings: Sequence[str]) -> dict[str, list[ev.HeldOutEvaluated]]:
    return {
        each.name: [context.store.need(ev.HeldOutEvaluated, f"{training}/{each.name}") for training in trainings]
        for each in context.history.started.held_out
    }
