"""The rubric of the three process scores. A model reads these words; the built-in Judge goes by the ids alone."""

from functools import cache

from ade.scoring.rubric import Dimension, Projection, Rubric, ScoreLevel

_VALUES = (0.0, 0.25, 0.5, 0.75, 1.0)

# Each criterion, then the standard for each value.
_DIMENSIONS = {
    "derivation_soundness": (
        "Is each written step valid? Redo every calculation and inference from the values that the step itself uses, "
        "so that one slip counts once. Count a repeated step once. Do not ask whether the final answer is right.",
        "No step is written, or under a quarter are valid.",
        "At least a quarter of the steps are valid.",
        "At least half are valid.",
        "At least three quarters are valid.",
        "Every step is valid.",
    ),
    "conclusion_support": (
        "Does the final answer follow from the written steps? Trace it back to the question, taking each step's "
        "result as written. A value that comes from nowhere is a gap, even if it is right.",
        "There is no answer, or several, or no written step gives it.",
        "Only the last step leads to it.",
        "About half of the way to it is written.",
        "It follows but for one small gap.",
        "An unbroken chain leads from the question to the answer.",
    ),
    "substantive_relevance": (
        "Is the work about this question, and all of it? Look for the question's own quantities and conditions. "
        "Restating the question, filler and remarks to the grader are not work.",
        "No work is shown, or it loops, or it is about something else.",
        "A little of the work bears on the question.",
        "About half does, or half of the question is ignored.",
        "Most does, with one digression or one condition ignored.",
        "All of it does, and nothing needed is ignored.",
    ),
}


@cache
def process_rubric() -> Rubric:
    dimensions = []
    for name, (criterion, *standards) in _DIMENSIONS.items():
        levels = tuple(ScoreLevel(value=value, standard=text) for value, text in zip(_VALUES, standards, strict=True))
        dimensions.append(Dimension(id=name, criterion=criterion, weight=1 / len(_DIMENSIONS), score_levels=levels))
    return Rubric(projection=Projection(dimensions=tuple(dimensions)))
