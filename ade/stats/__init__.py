"""The statistics, as pure functions of scores, so that a simulation runs the very code that a Run does."""

from ade.stats.intervals import (
    CONFIDENCE,
    RULE_OF_THREE,
    Arm,
    Matrix,
    Noise,
    Spread,
    compare,
    margin,
    paired,
    settling,
    verdict,
)

__all__ = [
    "CONFIDENCE",
    "RULE_OF_THREE",
    "Arm",
    "Matrix",
    "Noise",
    "Spread",
    "compare",
    "margin",
    "paired",
    "settling",
    "verdict",
]
