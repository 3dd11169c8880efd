"""95% intervals from bootstrap rounds.

Percentiles of the rounds fail near 0 and 1: with no error seen, every round has none. So the rounds give the variance,
the variance gives the number of independent trials that the data are worth, and that number gives Wilson's interval.
"""

from dataclasses import dataclass
from math import sqrt

from torch import Tensor

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A rate, with its value in each bootstrap round (NaN in a round that drew none of its `people`)."""

    value: float
    people: int
    rounds: Tensor | None = None  # [rounds]


def _variance(rounds: Tensor, people: int) -> float:
    rounds = rounds[~rounds.isnan()].double()
    return float(rounds.var()) * people / (people - 1) if len(rounds) > 1 else 0.0


def interval(estimate: Estimate) -> tuple[float, float] | None:
    """None without rounds, or for one person, who says nothing about how people differ."""
    rate, people = estimate.value, estimate.people
    if estimate.rounds is None or people < 2:
        return None
    variance = _variance(estimate.rounds, people)
    trials = rate * (1 - rate) / variance if variance > 1e-14 and 0 < rate < 1 else people
    pull = Z**2 / trials
    centre, half = rate + pull / 2, sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, min(rate, (centre - half) / (1 + pull))), min(1.0, max(rate, (centre + half) / (1 + pull)))
