"""How alike strangers are to the shipped descriptors. Every constant that depends on their weights is read here.

`python -m experiments.strangers` measures them, and writes `assets/strangers.safetensors`.
"""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from facetorch.assets import STRANGERS
from facetorch.gallery.conditions import CLEAN, ODD, TURNED
from facetorch.gallery.templates import Embeddings, Templates, cosines
from facetorch.settings import Settings

MOST_COSINE = 0.999
MARGIN = 0.8  # in deviations
KNOTS = 12
NORMAL = NormalDist()


class Pairs(NamedTuple):
    """Of one channel's probes and gallery. Each is [P, G]."""

    likeness: Tensor  # Fisher's transform of the cosine, which is nearly normal among strangers
    quality: Tensor  # the product of the two sides'
    gain: Tensor  # likewise
    turn: Tensor  # how much more one is turned than the other, in 0..1

    @classmethod
    def of(cls, probes: Embeddings, gallery: Embeddings) -> Self:
        probes = probes.to(gallery.device)
        likeness = cosines(probes, gallery).clamp(-MOST_COSINE, MOST_COSINE).atanh()
        turn = (probes.conditions[:, TURNED, None] - gallery.conditions[:, TURNED]).abs()
        return cls(likeness, probes.quality.outer(gallery.quality), probes.gain.outer(gallery.gain), turn)


def _margin(probes: Tensor, gallery: Tensor) -> Tensor:
    """[P, G] on the CPU: how much more is asked of the shape, by the two sides' `conditions`.

    Two odd faces may be odd in the same way. And one person's clean scans are far more alike than a threshold asks, if
    they show the same part of the face. So asking more of those costs little, and keeps out defects that go unnoticed.
    """
    probes, gallery = probes.cpu()[:, None], gallery.cpu()
    shared, apart = probes.minimum(gallery), (probes - gallery).abs()
    return MARGIN * (shared[..., ODD] + shared[..., CLEAN] * (1 - apart[..., ODD]))


class Scale(Settings):
    """The mean and the deviation of strangers' likeness in one channel."""

    mean: float = 0
    mean_by_quality: float = 0
    mean_by_turn: float = 0
    log_deviation: float = 0
    log_deviation_by_quality: float = 0
    log_deviation_by_gain: float = 0
    log_deviation_by_turn: float = 0

    def deviations(self, pairs: Pairs) -> Tensor:
        log = self.log_deviation + self.log_deviation_by_quality * pairs.quality
        return (log + self.log_deviation_by_gain * pairs.gain.log() + self.log_deviation_by_turn * pairs.turn).exp()

    def distances(self, pairs: Pairs) -> Tensor:
        """On the CPU, in standard deviations from the average stranger; NaN where a side lacks the channel."""
        mean = pairs.gain * (self.mean + self.mean_by_quality * pairs.quality + self.mean_by_turn * pairs.turn)
        return ((mean - pairs.likeness) / self.deviations(pairs)).cpu()


class Tail(Settings):
    """How low strangers' distances get: as low as those of a normal distribution with this mean and deviation."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, distances: Tensor) -> Self:
        """From the low quantiles. The very lowest are not used, so one person under two names does not spoil it."""
        ranked = distances[distances.isfinite()].double().sort().values.numpy()
        count = len(ranked)
        ranks = np.unique(np.geomspace(max(2, min(20, count // 40)), count // 2, KNOTS).round().astype(int))
        deviation, mean = np.polyfit([NORMAL.inv_cdf(rank / (count + 1)) for rank in ranks], ranked[ranks - 1], 1)
        return cls(mean=mean, deviation=max(deviation, 1e-3))

    def at(self, share: float) -> float:
        """The distance below which `share` of the strangers lie."""
        return math.inf if share >= 1 else self.mean + self.deviation * NORMAL.inv_cdf(max(share, 1e-300))

    def share(self, distance: float) -> float:
        """The inverse of `at`."""
        return math.erfc((self.mean - distance) / self.deviation / math.sqrt(2)) / 2


class Strangers(Settings):
    """The numbers in the file."""

    weights: str  # a hash of those that all this was measured with
    scales: dict[str, Scale]  # by channel
    correlation: float  # between the two channels' distances
    tails: dict[str, Tail]  # of `shape`, and of `fused` where a pair has texture

    def distances(
        self, probes: Templates, gallery: Templates, texture_weight: float, with_margin: bool = True
    ) -> dict[str, Tensor]:
        """[P, G] for `shape`, `texture` and `fused`. A pair without texture has the same `fused` as `shape`."""
        found = {name: self.scales[name].distances(Pairs.of(probes[name], gallery[name])) for name in probes}
        shape = found["shape"]
        if with_margin:
            shape += _margin(probes["shape"].conditions, gallery["shape"].conditions)
        texture = found.setdefault("texture", torch.full_like(shape, torch.nan))
        deviation = math.sqrt(1 + texture_weight**2 + 2 * texture_weight * self.correlation)
        return found | {"fused": ((shape + texture_weight * texture) / deviation).where(texture.isfinite(), shape)}


@cache
def strangers() -> Strangers:
    with safetensors.safe_open(STRANGERS, "pt") as file:
        return Strangers.model_validate_json(file.metadata()["numbers"])


@cache
def shared_directions() -> dict[str, Tensor]:
    """By channel, [K, D] orthonormal: where a scanner, a cover or a wrong size moves everybody's embedding alike."""
    return safetensors.torch.load_file(STRANGERS)
