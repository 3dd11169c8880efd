"""One result from those of runs that differ only in their seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np
import torch

from facetorch.metrics.intervals import Estimate, Interval
from facetorch.metrics.rates import Result


@dataclass
class MeanResult(Result):
    """Its rates, intervals and curves are the means of the runs'."""

    runs: Sequence[Result] = field(default_factory=list)

    def interval(self, name: str) -> Interval | None:
        return mean_interval(run.interval(name) for run in self.runs)


def mean_interval(intervals: Iterable[Sequence[float] | None]) -> Interval | None:
    """It is as wide as one run's: more seeds test the same people again, and so say no more about other people."""
    known = [interval for interval in intervals if interval]
    return (fmean(low for low, _ in known), fmean(high for _, high in known)) if known else None


def mean_result(runs: Sequence[Result], same_people: bool) -> Result:
    """`same_people` says that every run's bootstrap drew from one list of people."""
    if len(runs) == 1:
        return runs[0]
    mean = MeanResult(runs=runs, row_normalized=any(run.row_normalized for run in runs))
    mean.counts = {name: round(fmean(run.counts.get(name, 0) for run in runs)) for name in runs[0].counts}
    mean.unsupported = list(dict.fromkeys(name for run in runs for name in run.unsupported))
    for name in runs[0].estimates:
        estimates = [estimate for run in runs if (estimate := run.estimates.get(name))]
        mean.estimates[name] = _mean_estimate(estimates, same_people) if estimates else None
    for name in "cmc", "det", "open_set":
        if all(name in run.curves for run in runs):
            mean.curves[name] = _mean_curve([run.curves[name] for run in runs])
    mean.least_rates = {name: max(run.least_rates.get(name, 0) for run in runs) for name in runs[0].least_rates}
    return mean


def _mean_estimate(estimates: Sequence[Estimate], same_people: bool) -> Estimate:
    """The rounds of different people cannot be averaged. They are joined, which gives the variance of one run."""
    rounds = [estimate.rounds - estimate.value for estimate in estimates]
    value = fmean(estimate.value for estimate in estimates)
    deviations = torch.stack(rounds).mean(0) if same_people else torch.cat(rounds)
    return replace(estimates[0], value=value, rounds=value + deviations)


def _mean_curve(curves: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """The mean height of curves that are steps, at every x of any of them."""
    places = np.unique(np.concatenate([x for x, _ in curves]))
    return places, np.mean([y[(x.searchsorted(places, "right") - 1).clip(0)] for x, y in curves], 0)
