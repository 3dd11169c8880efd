"""Recognition rates for each channel and group of probes, in the terms of ISO/IEC 19795-1."""

from dataclasses import dataclass, field
from functools import cache, partial
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facetorch.metrics.bootstrap import draw_people, rank_rounds, tradeoff_rounds
from facetorch.metrics.groups import Breakdown, Group, ProbeRows, breakdowns, expression_groups
from facetorch.metrics.intervals import Estimate, Interval, interval
from facetorch.metrics.pairs import Comparisons, Pairs
from facetorch.metrics.row_normalized import is_row_normalized
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting
from facetorch.metrics.tradeoff import OperatingPoint, Tradeoff

# The keys of metrics.json that every run has.
MEASURED = ("format", "scores", "breakdowns", "failures", "row_normalized", "reporting", "seconds")
LEAST_ERRORS = 3  # the rule of three: a rate r cannot be shown by fewer than 3 / r trials
HISTOGRAM_BINS = 60


@dataclass
class Result:
    """One channel on one group of probes. An estimate is None where the group has no trials for it."""

    counts: dict[str, int] = field(default_factory=dict)
    estimates: dict[str, Estimate | None] = field(default_factory=dict)
    points: dict[str, OperatingPoint] = field(default_factory=dict)
    unsupported: list[str] = field(default_factory=list)
    # cmc: (rank, rate); det: (FMR, FNMR); open_set: (FPIR, FNIR); distributions: (edges, genuine, impostor)
    curves: dict[str, tuple[np.ndarray, ...]] = field(default_factory=dict)
    least_rates: dict[str, float] = field(default_factory=dict)  # the lowest FMR (det) and FPIR (open_set) supported
    row_normalized: bool = False  # the channel's scale is set probe by probe

    def interval(self, name: str) -> Interval | None:
        estimate = self.estimates.get(name)
        return interval(estimate) if estimate else None

    def summary(self) -> dict[str, Any]:
        """The entry of metrics.json."""
        return {
            **self.counts,
            **{name: estimate and estimate.value for name, estimate in self.estimates.items()},
            "intervals": {name: self.interval(name) for name in self.estimates},
            "operating_points": {name: point._asdict() for name, point in self.points.items()},
            "unsupported": self.unsupported,
        }


@dataclass(frozen=True)
class Results:
    """Every `Result` of a run."""

    scores: dict[str, dict[str, Result]]  # channel -> group
    breakdowns: dict[str, dict[str, dict[str, Result]]]  # column -> channel -> value
    columns: dict[str, Breakdown]


def summaries(channels: dict[str, dict[str, Result]]) -> dict[str, Any]:
    """The entries of metrics.json, by channel and group."""
    return {name: {group: result.summary() for group, result in groups.items()} for name, groups in channels.items()}


def measure(
    scores: Scores, settings: Reporting, device: torch.device | str | None = None, rows: ProbeRows = ()
) -> Results:
    """Every rate, on `device` (by default the mask's). One channel is there at a time."""
    pairs = Pairs(scores, device)
    groups, columns = expression_groups(scores), breakdowns(scores, settings, rows)
    weights = draw_people(pairs.people, settings.rounds, settings.seed, pairs.device)
    results = Results({}, {column: {} for column in columns}, columns)
    for channel, distances in scores.channels.items():
        row_normalized = is_row_normalized(distances, scores.mask)
        # Groups that hold the same probes are measured once.
        result_of = cache(partial(_measure_group, Comparisons(pairs, distances), row_normalized, settings, weights))
        results.scores[channel] = {name: result_of(group) for name, group in groups.items()}
        for column, breakdown in columns.items():
            results.breakdowns[column][channel] = {name: result_of(group) for name, group in breakdown.groups.items()}
        del result_of  # before the next channel takes as much memory
    return results


def _measure_group(
    comparisons: Comparisons, row_normalized: bool, settings: Reporting, weights: Tensor, group: Group
) -> Result:
    pairs, result = comparisons.pairs, Result(row_normalized=row_normalized)
    probes = torch.tensor(group, device=pairs.device)
    _add_ranks(result, comparisons, probes & pairs.mated, sorted({1, *settings.ranks}), weights)

    verification = Tradeoff(comparisons.verification(probes))
    result.counts["genuine_pairs"] = verification.genuine_count
    result.counts["failed_genuine_pairs"] = verification.genuine_count - len(verification.genuine)
    result.counts["impostor_pairs"] = verification.impostor_count
    if len(verification.genuine) or verification.impostor_count:
        result.curves["distributions"] = _histograms(verification)
    result.estimates["eer"] = None
    _add_error_rates(result, "det", verification, {0.001, *settings.fars}, weights, repeats=2 if pairs.symmetric else 1)

    if (pairs.searched & ~pairs.mated).any():
        searches = comparisons.open_set(probes)
        result.counts["strangers"] = len(searches.impostor)
        _add_error_rates(result, "open_set", Tradeoff(searches), set(settings.fpirs), weights)
    return result


def _add_ranks(result: Result, comparisons: Comparisons, probes: Tensor, wanted: list[int], weights: Tensor) -> None:
    """The CMC of `probes` ([P] bool), and its rates at the `wanted` ranks."""
    ranks = comparisons.rank[probes]
    people = len(comparisons.pairs.probe_people[probes].unique())
    result.counts.update(probes=len(ranks), people=people)
    result.estimates.update({f"rank{rank}": None for rank in wanted})
    if not len(ranks):
        return
    size = len(comparisons.enrolled_people)
    cmc = torch.bincount(ranks[ranks < inf].long(), minlength=size + 1)[1:].cumsum(0).cpu().numpy() / len(ranks)
    result.curves["cmc"] = np.arange(1, size + 1), cmc
    for rank, rounds in zip(wanted, rank_rounds(weights, comparisons, probes, wanted), strict=True):
        result.estimates[f"rank{rank}"] = Estimate(float(cmc[min(rank, size) - 1]), people, len(ranks), rounds)


def _add_error_rates(
    result: Result, curve: str, tradeoff: Tradeoff, fmrs: set[float], weights: Tensor, repeats: int = 1
) -> None:
    """The curve `det` or `open_set`, and its rates at `fmrs`. The matrix holds each trial `repeats` times."""
    prefix = "vr_at_far" if curve == "det" else "fnir_at_fpir"
    limits = {f"{prefix}_{np.format_float_positional(fmr)}": fmr for fmr in sorted(fmrs, reverse=True)}
    result.estimates.update(dict.fromkeys(limits))
    if not tradeoff.defined:
        return
    result.curves[curve] = tradeoff.curve()
    result.least_rates[curve] = LEAST_ERRORS * repeats / tradeoff.impostor_count
    people, trials = result.counts["people"], tradeoff.genuine_count
    eer_rounds, fnmr_rounds = tradeoff_rounds(weights, tradeoff, list(limits.values()))
    if curve == "det":
        point = result.points["eer"] = tradeoff.equal_error
        # Half of the EER comes from the genuine pairs, and so a quarter of their variance.
        result.estimates["eer"] = Estimate((point.fmr + point.fnmr) / 2, people, 4 * trials, eer_rounds)
    for (name, fmr), rounds in zip(limits.items(), fnmr_rounds, strict=True):
        point = result.points[name] = tradeoff.at_fmr(fmr)
        if curve == "det":
            result.estimates[name] = Estimate(round((1 - point.fnmr) * trials) / trials, people, trials, 1 - rounds)
        else:
            result.estimates[name] = Estimate(point.fnmr, people, trials, rounds)
        if fmr < result.least_rates[curve]:
            result.unsupported.append(name)


def _histograms(tradeoff: Tradeoff) -> tuple[np.ndarray, ...]:
    """Edges, and the shares of genuine and of impostor distances between them. Far outliers join the end bins."""
    sides = tradeoff.genuine, tradeoff.impostor
    low = min(float(side[len(side) // 500]) for side in sides if len(side))
    high = max(float(side[-1 - len(side) // 500]) for side in sides if len(side))
    edges = np.histogram_bin_edges(np.clip([low, high], -1e9, 1e9), HISTOGRAM_BINS)
    shares = []
    for side in sides:
        below = torch.searchsorted(side, side.new_tensor(edges[1:-1])).cpu().numpy()
        shares.append(np.diff(below, prepend=0, append=len(side)) / max(len(side), 1))
    return edges, *shares
