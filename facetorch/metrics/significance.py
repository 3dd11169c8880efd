"""Whether two runs on the same people differ by more than chance."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from facetorch.metrics.intervals import Estimate, Interval, Z, student_t, variance


class Difference(NamedTuple):
    """The interval and the p-value are None without a bootstrap, or for one person."""

    value: float
    interval: Interval | None = None
    p: float | None = None  # two-sided; under 0.05 exactly when the interval leaves out 0


def difference(first: Estimate, second: Estimate) -> Difference:
    """`second` less `first`, whose rounds drew the same people: a t-test with the bootstrap's standard error.

    As Agresti and Min do for matched pairs, half a disagreement is added each way, so that two runs without errors
    are not declared exactly equal.
    """
    from scipy.special import stdtr

    value, people = second.value - first.value, min(first.people, second.people)
    if not len(first.rounds) or len(first.rounds) != len(second.rounds) or people < 2:
        return Difference(value)
    half = Z * sqrt(variance(second.rounds - first.rounds, people) + 1 / min(first.trials, second.trials) ** 2)
    p = 2 * float(stdtr(people - 1, -abs(value) / half * student_t(people - 1)))
    return Difference(value, (max(-1.0, value - half), min(1.0, value + half)), p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: the chance that any true tie gets a result under 0.05 is then at most 0.05."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()
