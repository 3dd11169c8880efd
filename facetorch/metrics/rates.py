"""Recognition rates for each channel and group of probes, in the terms of ISO/IEC 19795-1."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facetorch.metrics.bootstrap import draw_people, rank_rounds, tradeoff_rounds
from facetorch.metrics.groups import breakdown_groups, expression_groups
from facetorch.metrics.intervals import Estimate, interval
from facetorch.metrics.mistakes import Mistakes, worst_errors
from facetorch.metrics.pairs import Comparisons, Pairs, Trials
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting
from facetorch.metrics.tradeoff import OperatingPoint, Tradeoff

# The keys of metrics.json that every run has.
MEASURED = ("format", "scores", "breakdowns", "failures", "row_normalized", "reporting", "seconds")
ROW_NORMALIZED = ("fused_paper",)  # channels whose scale is set probe by probe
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

    def summary(self) -> dict[str, Any]:
        """The entry of metrics.json."""
        return {
            **self.counts,
            **{name: estimate and estimate.value for name, estimate in self.estimates.items()},
            "intervals": {name: estimate and interval(estimate) for name, estimate in self.estimates.items()},
            "operating_points": {name: asdict(point) for name, point in self.points.items()},
            "unsupported": self.unsupported,
        }


@dataclass(frozen=True)
class Results:
    scores: dict[str, dict[str, Result]]  # channel -> group
    breakdowns: dict[str, dict[str, dict[str, Result]]]  # column -> channel -> value
    mistakes: dict[str, Mistakes]  # by channel


def measure(scores: Scores, settings: Reporting, device: torch.device | str | None = None) -> Results:
    """Every rate, on `device` (by default the mask's). One channel is there at a time."""
    pairs = Pairs(scores, device)
    groups = expression_groups(scores, pairs.device)
    breakdowns = breakdown_groups(scores, settings.by, pairs.device)
    weights = draw_people(pairs.people, settings.rounds, settings.seed, pairs.device) if settings.rounds else None
    results = Results({}, {column: {} for column in breakdowns}, {})
    for channel, distances in scores.channels.items():
        meter = _Meter(Comparisons(pairs, distances), settings, weights)
        results.mistakes[channel] = worst_errors(meter.comparisons)
        results.scores[channel] = {name: meter.result(probes) for name, probes in groups.items()}
        for column, values in breakdowns.items():
            results.breakdowns[column][channel] = {value: meter.result(probes) for value, probes in values.items()}
        del meter  # before the next channel takes as much memory
    return results


def rate_name(prefix: str, rate: float) -> str:
    return f"{prefix}_{np.format_float_positional(rate)}"


class _Meter:
    """Measures one channel on groups of probes. Groups that hold the same probes are measured once."""

    def __init__(self, comparisons: Comparisons, settings: Reporting, weights: Tensor | None) -> None:
        self.comparisons, self.settings, self.weights = comparisons, settings, weights
        self.pairs = comparisons.pairs
        self.known: dict[bytes, Result] = {}

    def result(self, probes: Tensor) -> Result:
        key = probes.cpu().numpy().tobytes()
        if key not in self.known:
            result = self.known[key] = Result()
            self._identification(result, probes & self.pairs.mated)
            self._verification(result, self.comparisons.verification(probes))
            if (self.pairs.searched & ~self.pairs.mated).any():
                self._open_set(result, self.comparisons.open_set(probes))
        return self.known[key]

    def _identification(self, result: Result, probes: Tensor) -> None:
        ranks, people = self.comparisons.rank[probes], self.pairs.probe_people[probes]
        result.counts.update(probes=len(ranks), people=len(people.unique()))
        wanted = sorted({1, *self.settings.ranks})
        result.estimates.update({f"rank{rank}": None for rank in wanted})
        if not len(ranks):
            return
        size = len(self.comparisons.rival_people)
        found = torch.bincount(ranks[ranks < inf].long(), minlength=size + 1)[1:].cumsum(0)
        cmc = found.cpu().numpy() / len(ranks)
        result.curves["cmc"] = np.arange(1, size + 1), cmc
        rounds: Sequence[Tensor | None] = [None] * len(wanted)
        if self.weights is not None:
            rounds = rank_rounds(self.weights, self.comparisons, probes, wanted)
        for rank, values in zip(wanted, rounds, strict=True):
            rate = float(cmc[min(rank, size) - 1])
            result.estimates[f"rank{rank}"] = Estimate(rate, result.counts["people"], len(ranks), values)

    def _verification(self, result: Result, trials: Trials) -> None:
        tradeoff = Tradeoff(trials)
        result.counts.update(
            genuine_pairs=tradeoff.genuine_count,
            failed_genuine_pairs=tradeoff.genuine_count - len(tradeoff.genuine),
            impostor_pairs=tradeoff.impostor_count,
        )
        fars = {rate_name("vr_at_far", far): far for far in sorted({0.001, *self.settings.fars}, reverse=True)}
        result.estimates.update(dict.fromkeys(["eer", *fars]))
        if len(tradeoff.genuine) or tradeoff.impostor_count:
            result.curves["distributions"] = _histograms(tradeoff)
        if not tradeoff.defined:
            return
        result.curves["det"] = tuple(rates.cpu().numpy() for rates in tradeoff.curve())
        least = result.least_rates["det"] = LEAST_ERRORS * (2 if self.pairs.doubled else 1) / tradeoff.impostor_count
        people, count = result.counts["people"], tradeoff.genuine_count
        eer_rounds, fnmr_rounds = self._rounds(trials, tradeoff, list(fars.values()))
        point = result.points["eer"] = tradeoff.equal_error
        # Half of the EER comes from the genuine pairs, and so a quarter of their variance.
        result.estimates["eer"] = Estimate((point.fmr + point.fnmr) / 2, people, 4 * count, eer_rounds)
        for (name, far), rounds in zip(fars.items(), fnmr_rounds, strict=True):
            point = result.points[name] = tradeoff.at_fmr(far)
            accepted = round((1 - point.fnmr) * count) / count
            result.estimates[name] = Estimate(accepted, people, count, None if rounds is None else 1 - rounds)
            if far < least:
                result.unsupported.append(name)

    def _open_set(self, result: Result, trials: Trials) -> None:
        tradeoff = Tradeoff(trials)
        result.counts["strangers"] = len(trials.impostor)
        fpirs = {rate_name("fnir_at_fpir", fpir): fpir for fpir in sorted(self.settings.fpirs, reverse=True)}
        result.estimates.update(dict.fromkeys(fpirs))
        if not tradeoff.defined:
            return
        result.curves["open_set"] = tuple(rates.cpu().numpy() for rates in tradeoff.curve())
        least = result.least_rates["open_set"] = LEAST_ERRORS / tradeoff.impostor_count
        _, fnir_rounds = self._rounds(trials, tradeoff, list(fpirs.values()))
        for (name, fpir), rounds in zip(fpirs.items(), fnir_rounds, strict=True):
            point = result.points[name] = tradeoff.at_fmr(fpir)
            result.estimates[name] = Estimate(point.fnmr, result.counts["people"], tradeoff.genuine_count, rounds)
            if fpir < least:
                result.unsupported.append(name)

    def _rounds(
        self, trials: Trials, tradeoff: Tradeoff, fmrs: list[float]
    ) -> tuple[Tensor | None, Sequence[Tensor | None]]:
        if self.weights is None:
            return None, [None] * len(fmrs)
        return tradeoff_rounds(self.weights, trials, tradeoff, fmrs)


def _histograms(tradeoff: Tradeoff) -> tuple[np.ndarray, ...]:
    """Edges, and the shares of genuine and of impostor distances between them. Far outliers join the end bins."""
    sides = tradeoff.genuine, tradeoff.impostor
    ends = [float(side[index]) for side in sides if len(side) for index in (len(side) // 500, -1 - len(side) // 500)]
    edges = np.histogram_bin_edges(np.clip(ends, -1e9, 1e9), HISTOGRAM_BINS)
    shares = []
    for side in sides:
        below = torch.searchsorted(side, side.new_tensor(edges[1:-1])).cpu().numpy()
        shares.append(np.diff(below, prepend=0, append=len(side)) / max(len(side), 1))
    return edges, *shares
