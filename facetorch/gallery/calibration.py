"""From the distances of strangers to a threshold for any error rate."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from facetorch.errors import FacetorchError
from facetorch.matching.fusion import fuse_fixed, impostor_statistics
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
        if (count := len(ranked)) < MIN_PAIRS:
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
    statistics: tuple[tuple[float, float], ...]  # the impostors' mean and deviation in each channel that is fused
    tails: tuple[Tail, ...]  # of pairs that have the first channel only, then the first two
    caution: float = 1  # error rates are divided by this
    calibrated: bool = True  # measured on the gallery's own people; otherwise the fallback

    @classmethod
    def of(cls, distances: Sequence[Tensor], caution: float = 1, calibrated: bool = True) -> Self:
        """`distances` has each channel's for the same impostor pairs, with NaN where a pair lacks that channel."""
        channels = [channel[None] for channel in distances]
        statistics = tuple(impostor_statistics(channel, channel.isfinite()) for channel in channels)
        perfect, tails = torch.zeros(1, 1, device="cpu"), []
        for count in range(1, len(channels) + 1):
            fused = fuse_fixed(channels[:count], statistics[:count])[channels[count - 1].isfinite()]
            tails.append(Tail.of(fused, float(fuse_fixed([perfect] * count, statistics[:count]))))
        return cls(statistics=statistics, tails=tuple(tails), caution=caution, calibrated=calibrated)

    def fuse(self, distances: Tensor) -> Tensor:
        """[channels, P, G] to [P, G], in standard deviations from the average stranger."""
        return fuse_fixed(list(distances[: len(self.statistics)]), self.statistics)

    def threshold(self, distances: Tensor, rate: float) -> float:
        """For one probe's `distances` [channels, G]: a stranger comes under it with some scan at most at `rate`.

        Each scan gets an equal part of the rate, which is safe however alike they are. If only some pairs have
        texture, the stricter of the two kinds' thresholds serves for all.
        """
        channels = distances[: len(self.tails), distances[0].isfinite()].isfinite().sum(0)
        return min(
            self.tails[count - 1].at(rate / self.caution / len(channels)) for count in channels.unique().tolist()
        )
