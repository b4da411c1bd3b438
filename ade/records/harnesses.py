"""The events that say how much of a harness's gain needs no training."""

from ade.records.events import Evaluation, Event
from ade.records.verdicts import Interval


class CrossEvaluated(Evaluation):
    """In the loop, under another Trial's harness. Keyed `<training>/under/<that Trial>`."""


class GainSplit(Event):
    """Keyed by the Trial. In Average, on its first seed, so each interval covers sampling only."""

    alone: Interval
    """The untrained model under this harness, less under the baseline's."""
    training: Interval
    """The rest of the Trial's gain over the baseline: what training adds under this harness, less under that one."""
    carried: Interval
    """The Trial's model less the baseline's, both under the baseline's harness."""
