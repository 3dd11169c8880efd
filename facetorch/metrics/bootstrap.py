"""The bootstrap over people: a round draws people with replacement, and each brings all of their trials.

Trials are counted once, by person and threshold. A round is then a weighted sum of those counts, and all rounds
together are one matrix product.
"""

from collections.abc import Sequence
from math import nan

import numpy as np
import torch
from torch import Tensor

from facetorch.devices import full_precision
from facetorch.metrics.counts import count, impostor_counts
from facetorch.metrics.pairs import Comparisons, Trials
from facetorch.metrics.tradeoff import OperatingPoint, Tradeoff, log_spaced

THRESHOLDS_A_SIDE = 100


def draw_people(people: int, rounds: int, seed: int, device: torch.device) -> Tensor:
    """How often each person is drawn in each round, [rounds, people]. Drawn on the CPU, so that devices agree."""
    drawn = np.random.default_rng(seed).integers(people, size=(rounds, people))
    drawn += people * np.arange(rounds)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=rounds * people).reshape(rounds, people)
    return torch.as_tensor(counts, dtype=torch.float32, device=device)


@full_precision()
def _shares(weights: Tensor, counts: Tensor) -> Tensor:
    """From counts [people, T + 1] between T thresholds, each round's share up to each threshold, [rounds, T]."""
    present = counts.any(1)
    totals = weights[:, present] @ counts[present].cumsum(1).to(weights.dtype)
    return totals[:, :-1] / totals[:, -1:]


def _accepted_rounds(weights: Tensor, values: Tensor, people: Tensor, thresholds: Tensor) -> Tensor:
    """The share of `values` [N] that are at most each of the rising `thresholds` [T], in each round: [rounds, T]."""
    counts = people.new_zeros(weights.shape[1], len(thresholds) + 1)
    count(counts, people, torch.bucketize(values, thresholds))
    return _shares(weights, counts)


@full_precision()
def rank_rounds(weights: Tensor, comparisons: Comparisons, probes: Tensor, ranks: Sequence[int]) -> list[Tensor]:
    """The share of `probes` ([P] bool) within each of the rising `ranks`, in each round.

    Redrawing the probes' people is half of it. The gallery is a sample too: one more impostor, or one fewer, decides
    the probes that are just outside a rank. Chance at single pairs is in the first half already, so the impostors'
    effect is scaled to the part that different people's probes have in common.
    """
    if not len(weights):
        return [weights[:, 0]] * len(ranks)
    rank, people = comparisons.rank, comparisons.pairs.probe_people
    found = _accepted_rounds(weights, rank[probes], people[probes], rank.new_tensor(ranks))  # [rounds, ranks]
    effects = weights.new_zeros(weights.shape[1], len(ranks))
    for column, limit in enumerate(ranks):
        near = probes & (rank == limit + 1)
        rows, impostors = comparisons.ahead[near[comparisons.outranked]].nonzero(as_tuple=True)
        decided = torch.bincount(impostors, minlength=len(comparisons.enrolled_people)).to(weights.dtype)
        decided -= decided.mean()
        by_pair = (people[near][rows] * len(decided) + impostors).unique(return_counts=True)[1]
        common = (1 - by_pair.square().sum() / decided.square().sum().clamp(min=1e-30)).clamp(min=0).sqrt()
        effects[comparisons.enrolled_people, column] = common * decided / probes.sum()
    return list((found - weights @ effects).unbind(1))


def _false_match_rounds(weights: Tensor, trials: Trials, thresholds: Tensor) -> Tensor:
    """FMR in each round, [rounds, T]. A pair has two people: redrawing each side scales the rate by its own factor."""
    by_row, by_column = impostor_counts(trials, thresholds, weights.shape[1])
    rates = _shares(weights, by_row)
    if trials.column_people is None:
        return rates
    observed = _shares(weights.new_ones(1, len(by_row)), by_row)
    return rates * _shares(weights, by_column) / observed.clamp(min=1e-30)


def _thresholds(tradeoff: Tradeoff, points: Sequence[OperatingPoint], people: int) -> Tensor:
    """Genuine distances, where FNMR steps: all of them near each operating point, and ever fewer away from it.

    The first of `points` is that of equal error.
    """
    values = tradeoff.genuine.unique()
    if not len(values):
        return values.new_zeros(1)
    # No round moves an operating point further than this, so most impostors need no bin.
    reach = 3 * max(max(point.fmr for point in points), points[0].fnmr) + 10 / people
    values = values[: 1 + int((tradeoff.errors(values)[0] <= reach * tradeoff.impostor_count).sum())]
    centres = torch.searchsorted(values, values.new_tensor([point.threshold for point in points]))
    offsets = log_spaced(values, THRESHOLDS_A_SIDE)
    return values[(centres[:, None] + torch.cat([offsets, -1 - offsets])).clamp(0, len(values) - 1).unique()]


def tradeoff_rounds(weights: Tensor, tradeoff: Tradeoff, fmrs: Sequence[float]) -> tuple[Tensor, list[Tensor]]:
    """The EER, and FNMR at each of `fmrs`, in each round. Every round sets its own thresholds afresh."""
    if not len(weights):
        return weights[:, 0], [weights[:, 0]] * len(fmrs)
    trials = tradeoff.trials
    people = min(len(trials.genuine_people.unique()), len(trials.row_people.unique()))
    thresholds = _thresholds(tradeoff, [tradeoff.equal_error, *map(tradeoff.at_fmr, fmrs)], people)
    fnmr = 1 - _accepted_rounds(weights, trials.genuine, trials.genuine_people, thresholds)  # [rounds, T]
    fmr = _false_match_rounds(weights, trials, thresholds)  # [rounds, T]
    empty = (fnmr[:, 0] + fmr[:, 0]).isnan()  # the round drew nobody with such trials
    at_fmrs = [fnmr.masked_fill(fmr > limit, 1).amin(1).masked_fill(empty, nan) for limit in fmrs]
    return torch.maximum(fmr, fnmr).amin(1), at_fmrs
