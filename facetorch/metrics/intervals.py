"""95% intervals from bootstrap rounds.

Percentiles of the rounds fail near 0 and 1: with no error seen, every round has none. So the rounds give the variance,
the variance gives the number of independent trials that the data are worth, and that number gives Wilson's interval.
"""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

from torch import Tensor

Interval = tuple[float, float]

Z = NormalDist().inv_cdf(0.975)
STUDENT_T = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004, 2.262157)


@dataclass(frozen=True)
class Estimate:
    """A rate, with its value in each bootstrap round (NaN in a round that drew none of its `people`)."""

    value: float
    people: int
    trials: int  # the most independent trials that it can be worth
    rounds: Tensor  # [rounds]; empty without a bootstrap


def student_t(freedom: int) -> float:
    """The 97.5% quantile of Student's t, to 1e-5. Importing SciPy's would add a sixth to the time to save a run."""
    if freedom <= len(STUDENT_T):
        return STUDENT_T[freedom - 1]
    # Abramowitz and Stegun, 26.7.5
    return Z + 2.372271 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3 + 1.589534 / freedom**4


def variance(rounds: Tensor, people: int) -> float:
    """The variance of the rounds, widened for few people by Bessel's factor and by Student's t."""
    rounds = rounds[~rounds.isnan()].double()
    widening = people / (people - 1) * (student_t(people - 1) / Z) ** 2
    return float(rounds.var()) * widening if len(rounds) > 1 else 0.0


def interval(estimate: Estimate) -> Interval | None:
    """Wilson's interval. None without rounds, or for one person, who says nothing about how people differ."""
    rate, people = estimate.value, estimate.people
    if not len(estimate.rounds) or people < 2:
        return None
    spread = variance(estimate.rounds, people)
    # Where nothing varies, the data cannot show that one person's trials are worth more than one.
    trials = min(rate * (1 - rate) / spread, estimate.trials) if spread > 1e-13 and 0 < rate < 1 else people
    pull = Z**2 / trials
    centre, half = rate + pull / 2, sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return max(0.0, min(rate, (centre - half) / (1 + pull))), min(1.0, max(rate, (centre + half) / (1 + pull)))
