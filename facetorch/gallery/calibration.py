"""From the distances of strangers to a threshold for any error rate."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress, product
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from facetorch.errors import FacetorchError
from facetorch.methods.recognizer import Recognizer
from facetorch.settings import Settings

KNOTS, MIN_PAIRS = 12, 30


class Tail(Settings):
    """How low the distance between two people's scans gets.

    Where enough pairs were seen, these are their quantiles. Further out the share is a power of the distance from a
    perfect match, as the volume of a ball is of its radius; the lowest quantiles give the power.
    """

    shares: tuple[float, ...]  # rising, up to a half
    distances: tuple[float, ...]  # below which those shares of the impostor pairs lie
    floor: float  # a perfect match
    slope: float  # log(distance - floor) = slope * log(share) + offset
    offset: float

    @classmethod
    def of(cls, distances: Tensor, floor: float) -> Self:
        """The few lowest are not used, so that one person enrolled under two names does not lock everyone out."""
        ranked = distances[distances.isfinite()].double().sort().values.numpy()
        count = len(ranked)
        if count < MIN_PAIRS:
            raise FacetorchError(f"the method gave a distance for only {count} pairs of people, too few to calibrate")

        def quantiles(first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
            ranks = np.unique(np.geomspace(first, last, KNOTS).round().astype(int))
            return ranks / (count + 1), ranked[ranks - 1]

        lowest = max(3, min(20, count // 40))
        shares, values = quantiles(lowest, min(15 * lowest, count // 5))
        if values[0] <= floor:  # distances that can be negative have no known floor; a far one is the cautious guess
            floor = values[0] - 100 * (ranked.std() or 1)
        slope, offset = np.polyfit(np.log(shares), np.log(values - floor), 1)
        shares, values = quantiles(lowest, count // 2)
        return cls(shares=tuple(shares), distances=tuple(values), floor=floor, slope=slope, offset=offset)

    def at(self, share: float) -> float:
        """The distance below which `share` of the impostor pairs lie."""
        if share < self.shares[0]:
            return min(self.distances[0], self.floor + math.exp(self.offset + self.slope * math.log(share)))
        return float(np.interp(math.log(share), np.log(self.shares), self.distances))


class Calibration(Settings):
    """Thresholds for the fused distance."""

    tails: dict[str, Tail]  # for each set of channels that a pair can have, such as "shape" and "shape+texture"
    margin: float = 1  # error rates are divided by this
    calibrated: bool = True  # measured on the gallery's own people; otherwise the fallback

    stage_version: ClassVar[int] = 2  # covers the choice of scans, the strangers and the fallback too

    @classmethod
    def of(
        cls, recognizer: Recognizer, strangers: Mapping[str, Tensor], margin: float = 1, calibrated: bool = True
    ) -> Self:
        """`strangers` has each channel's distances for the same pairs, with NaN where a pair lacks that channel."""
        primary, *others = recognizer.fused_channels
        tails = {}
        for chosen in product([False, True], repeat=len(others)):
            names = [primary, *compress(others, chosen)]
            # A perfect match comes first, and then the pairs that have all of these channels.
            has_all = torch.stack([strangers[name] for name in names]).isfinite().all(0)
            distances = {name: pad(values[None, has_all], (1, 0)) for name, values in strangers.items()}
            for name in distances.keys() - names:
                distances[name].fill_(torch.nan)
            fused = recognizer.fuse(distances)[0]
            tails["+".join(names)] = Tail.of(fused[1:], floor=float(fused[0]))
        return cls(tails=tails, margin=margin, calibrated=calibrated)

    def threshold(self, names: Sequence[str], known: Tensor, rate: float) -> float:
        """For one probe: a stranger comes under it with some scan at most at `rate`.

        `known` [channels, G] says which of the channels `names` each pair has. Each scan gets an equal part of the
        rate, which is safe however alike they are. If only some pairs have texture, the stricter threshold serves all.
        """
        known = known[:, known[0]]
        share = rate / self.margin / known.shape[1]
        kinds = set(map(tuple, known.T.tolist()))
        return min(self.tails["+".join(compress(names, kind))].at(share) for kind in kinds)
