"""From the distances of strangers to a threshold for any error rate."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from facetorch.matching.fusion import fuse_fixed, impostor_statistics
from facetorch.settings import Settings

KNOTS = 12


class Tail(Settings):
    """How low the distance between two people's scans gets: quantiles as far as they were seen, then an exponential."""

    shares: tuple[float, ...]  # rising
    distances: tuple[float, ...]  # the share of impostor pairs that lie below each
    scale: float  # below the first, the share falls by e for each step of this size

    @classmethod
    def of(cls, distances: Tensor) -> Self:
        """The few lowest are not used, so a person who is enrolled under two names does not lock everyone out."""
        ranked = distances[distances.isfinite()].double().sort().values
        count = len(ranked)
        near = max(4, min(20, count // 40))
        far = min(10 * near, count // 3)
        scale = float(ranked[far - 1] - ranked[near - 1]) / math.log(far / near)
        ranks = sorted({round(near * (count / 2 / near) ** (step / KNOTS)) for step in range(KNOTS + 1)})
        shares = tuple(rank / (count + 1) for rank in ranks)
        return cls(shares=shares, distances=tuple(float(ranked[rank - 1]) for rank in ranks), scale=scale)

    def at(self, share: float) -> float:
        """The distance below which `share` of impostor pairs lie."""
        if share < self.shares[0]:
            return self.distances[0] - self.scale * math.log(self.shares[0] / share)
        return float(np.interp(math.log(share), np.log(self.shares), self.distances))


class Calibration(Settings):
    statistics: tuple[tuple[float, float], ...]  # the impostors' mean and deviation in each channel that is fused
    tails: tuple[Tail, ...]  # of pairs that have the first channel only, then the first two
    caution: float = 1  # error rates are divided by this; above 1 in the fallback

    @property
    def calibrated(self) -> bool:
        """Whether this was measured on the gallery's own people."""
        return self.caution == 1

    @classmethod
    def of(cls, distances: Sequence[Tensor], caution: float = 1) -> Self:
        """`distances` has each channel's for the same impostor pairs, with NaN where a pair lacks that channel."""
        channels = [channel[None] for channel in distances]
        statistics = tuple(impostor_statistics(channel, channel.isfinite()) for channel in channels)
        tails = tuple(
            Tail.of(fuse_fixed(channels[:count], statistics[:count])[channels[count - 1].isfinite()])
            for count in range(1, len(channels) + 1)
        )
        return cls(statistics=statistics, tails=tails, caution=caution)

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
