"""False matches against false non-matches (ISO/IEC 19795-1), read exactly from sorted distances."""

from bisect import bisect_left
from fractions import Fraction
from functools import cached_property, partial
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facetorch.metrics.pairs import Trials

CURVE_POINTS = 400  # for each kind of trial


class OperatingPoint(NamedTuple):
    """Distances strictly below `threshold` are accepted, so tied scores are accepted or rejected together."""

    threshold: float
    fmr: float
    fnmr: float


def _scored(distances: Tensor) -> Tensor:
    """The distances that exist, in rising order."""
    flat = distances.flatten()
    # NumPy sorts with vector instructions, many times faster than torch on a CPU.
    ordered = torch.from_numpy(np.sort(flat.numpy())) if flat.is_cpu else flat.sort().values
    return ordered[: int(torch.searchsorted(ordered, inf))]


class Tradeoff:
    """Error rates at any threshold. They are defined only if `defined`: there are trials of both kinds."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.genuine, self.impostor = _scored(trials.genuine), _scored(trials.impostor)
        self.genuine_count = len(trials.genuine)  # failed ones too
        self.impostor_count = len(self.impostor)
        self.defined = self.genuine_count > 0 and self.impostor_count > 0

    def errors(self, thresholds: Tensor, inclusive: bool = False) -> tuple[Tensor, Tensor]:
        """The numbers of false matches and of false non-matches. `inclusive` accepts the threshold itself too."""
        accepted = torch.searchsorted(self.genuine, thresholds, right=inclusive)
        return torch.searchsorted(self.impostor, thresholds, right=inclusive), self.genuine_count - accepted

    def at(self, threshold: Tensor) -> OperatingPoint:
        matches, misses = self.errors(threshold)
        return OperatingPoint(float(threshold), int(matches) / self.impostor_count, int(misses) / self.genuine_count)

    def at_fmr(self, fmr: float) -> OperatingPoint:
        """The most lenient threshold whose false match rate is at most `fmr` (below 1). Nothing is interpolated."""
        return self.at(self.impostor[int(Fraction(str(fmr)) * self.impostor_count)])

    @cached_property
    def equal_error(self) -> OperatingPoint:
        """Where the two rates are nearest to each other; the EER is their mean. Of two such places, the better."""

        def crossed(side: Tensor, index: int) -> bool:
            matches, misses = self.errors(side[index], inclusive=True)
            return int(matches) * self.genuine_count >= int(misses) * self.impostor_count

        # FMR reaches FNMR at a genuine distance or at an impostor one, and at the last impostor's at the latest.
        crossing = self.impostor[-1]
        for side in self.genuine, self.impostor:
            first = bisect_left(range(len(side)), True, key=partial(crossed, side))
            if first < len(side):
                crossing = crossing.minimum(side[first])
        sides = self.at(crossing), self.at(crossing.nextafter(crossing.new_tensor(inf)))
        return min(sides, key=lambda side: (round(abs(side.fmr - side.fnmr), 14), side.fmr + side.fnmr))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Exact points (FMR, FNMR) of the ROC and DET curves, by rising threshold and densest where errors are rare."""
        impostor = self.impostor[log_spaced(self.impostor, CURVE_POINTS)]
        genuine = self.genuine[-1 - log_spaced(self.genuine, CURVE_POINTS)]
        thresholds = torch.cat([impostor, genuine]).unique()
        below, through = torch.stack(self.errors(thresholds)), torch.stack(self.errors(thresholds, inclusive=True))
        matches, misses = torch.stack([below, through], 2).flatten(1).cpu().numpy()
        return matches / self.impostor_count, misses / self.genuine_count


def log_spaced(values: Tensor, most: int) -> Tensor:
    """All indices of `values`, or if there are more than `most`, ones that thin out geometrically."""
    count = len(values)
    indices = np.arange(count) if count <= most else np.unique(np.geomspace(1, count, most).round()) - 1
    return torch.as_tensor(indices, dtype=torch.int64, device=values.device)
