"""Short vectors whose distances are lower bounds on the features' distances.

Greedy needs true distances only for the entries that come up as the smallest, a few hundred of 90,000. The kernels
find those from the bounds. How features are shortened is drawn from the call, and decides its speed, never its scores.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from facetorch.devices import batch_size, full_precision, in_batches
from facetorch.face import Features
from facetorch.matching.inputs import LARGEST

SAMPLES = 64, 1024  # the fewest and most features of each side that give the axes
MOST_TRIED = 256  # of those, on which each width is tried
RADIUS = 16000  # no short vector is longer, so int16 and float16 hold them, and int32 their products
# The remainder's length comes from a difference of squares, good to 1e-5 of RADIUS². Above this floor, that and the
# projection's rounding move two short vectors apart by less than SLACK.
FLOOR, SLACK = 0.03 * RADIUS, 8.0


@dataclass(frozen=True)
class Costs:
    """What a kernel's work takes, in multiply-adds of its product of short vectors."""

    widths: tuple[int, ...]  # of short vectors worth trying, ascending
    search: float  # finding the axes, for each element of a feature
    project: float  # shortening, for each element of a feature and of its short vector
    refine: float  # a true distance, for each element of a feature
    visit: float  # a true distance, besides that
    whole: float = 1  # a product of whole features, for each of its multiply-adds

    def products(self, left: Tensor, right: Tensor, last_pick: float, widths: list[int]) -> list[tuple[float, int]]:
        """For each width, what the product takes for an entry, and the `Shortener.coarse` for that.

        `left` and `right` are samples of features on the axes, of which greedy would reach those within `last_pick`.
        """
        return [(width, 0) for width in widths]


@dataclass(frozen=True)
class Shortener:
    """Keeps a feature's coordinates on `axes` and the length of what remains, or without axes all of it.

    No step lengthens a distance, so |short(a) - short(b)| <= scale * |a - b| + SLACK before they are rounded.
    """

    centre: Tensor  # [D]
    scale: float
    axes: Tensor | None = None  # [D, width]: orthonormal, but for a last column of zeros
    coarse: int = 0  # an even number of first elements that a kernel may try before the rest; 0 for all

    @property
    def width(self) -> int:
        return len(self.centre) if self.axes is None else self.axes.shape[1]

    def __call__(self, values: Tensor) -> Tensor:
        """[..., D] to [..., width]."""
        centred = values - self.centre
        length = torch.linalg.vector_norm(centred, dim=-1, keepdim=True)
        factor = self.factors(length)
        if self.axes is None:
            return centred.mul_(factor)
        return _with_remainder((centred @ self.axes).mul_(factor), length * factor)

    def factors(self, lengths: Tensor) -> Tensor:
        """What centred features of these lengths are scaled by. What lies outside the ball moves onto it."""
        return (RADIUS / lengths).clamp_(max=self.scale)

    def rounded(self, values: Tensor, dtype: torch.dtype, multiple: int) -> Tensor:
        """Short vectors of faces [N, K, D] in a floating `dtype`, padded with zeros to a `multiple` of elements."""
        width = self.width
        short = values.new_empty(*values.shape[:2], math.ceil(width / multiple) * multiple, dtype=dtype)
        short[..., width:] = 0

        def fill(faces: slice) -> None:
            short[faces, :, :width] = self(values[faces])

        list(in_batches(fill, len(values), batch_size(values.device, 16 * values[0].nbytes)))
        return short


def _with_remainder(short: Tensor, lengths: Tensor) -> Tensor:
    """Fill in the last element, so far 0, of vectors [..., width] from their features' `lengths` [..., 1]."""
    remainder = lengths.square() - short.square().sum(-1, keepdim=True)
    short[..., -1:] = remainder.clamp_(min=FLOOR**2).sqrt_()
    return short


# (shortener, pairs [2, N], patience) -> sums [N]; NaN for a pair that needs more true distances than that
Kernel = Callable[[Shortener, Tensor, int], Tensor]


class Shorteners(NamedTuple):
    cheapest: Shortener
    whole: Shortener  # without axes; it may be the cheapest


@full_precision()
def choose_shorteners(costs: Costs, a: Features, b: Features, pairs: int, best: int) -> Shorteners:
    """For that many `pairs` between the two sides."""
    count = min(max(4 * math.isqrt(pairs), SAMPLES[0]), SAMPLES[1])  # a small call cannot repay a long search
    left, right = _places(a, 0, count), _places(b, count, count)  # unlike each other, even if the sides are equal
    # All is done in place, since fresh memory costs more than the arithmetic.
    sample = a.values.new_empty(len(left) + len(right), a.values.shape[2])
    torch.index_select(a.values.flatten(0, 1), 0, left, out=sample[: len(left)])
    torch.index_select(b.values.flatten(0, 1), 0, right, out=sample[len(left) :])
    sample.nan_to_num_().clamp_(-LARGEST, LARGEST)  # a kernel that checks the values has yet to see them
    centre = sample.mean(0)
    lengths = sample.sub_(centre).norm(dim=1)
    ordered = lengths.sort().values.tolist()
    radius = min(1.1 * ordered[-1], 2 * ordered[len(ordered) * 9 // 10])
    whole = Shortener(centre, RADIUS / max(radius, 1e-12))
    sample.mul_(whole.factors(lengths[:, None]))
    return Shorteners(cheapest_shortener(whole, sample, len(left), costs, a, b, pairs, best), whole)


@full_precision()
def bounded_sums(kernel: Kernel, costs: Costs, chosen: Shorteners, entries: int, pairs: Tensor, best: int) -> Tensor:
    """Run `kernel` on `pairs` [2, N] of so many `entries` at the cheapest width, and again whole where that was bad."""
    if chosen.cheapest is chosen.whole:
        return kernel(chosen.whole, pairs, entries)
    # A pair is given up once its true distances have cost as much as its whole product would.
    depth = chosen.whole.width
    sums = kernel(chosen.cheapest, pairs, best + int(entries * depth / (costs.refine * depth + costs.visit)))
    again = sums.isnan().nonzero()[:, 0]
    if len(again):
        sums[again] = kernel(chosen.whole, pairs[:, again], entries)
    return sums


def _places(side: Features, first: int, count: int) -> Tensor:
    """Of up to `count` valid features from all over the faces. Golden-ratio steps fall in with no period."""
    valid = side.mask.flatten().nonzero()[:, 0]
    if len(valid) <= count:
        return valid
    places = torch.arange(first, first + count, device=side.device, dtype=torch.float64) * (math.sqrt(5) - 1) / 2
    return valid[(places.frac() * len(valid)).long().unique()]


def cheapest_shortener(
    whole: Shortener, sample: Tensor, split: int, costs: Costs, a: Features, b: Features, pairs: int, best: int
) -> Shortener:
    """Try each width on a `sample` of `whole` vectors, as if those before and after `split` were a pair of faces."""
    depth = len(whole.centre)
    height, columns = (float(side.mask.count_nonzero()) / len(side) for side in (a, b))
    entries = height * columns
    features = height * len(a) + (0 if b is a else columns * len(b))
    widths = [width for width in costs.widths if 4 * width <= 3 * depth and width < split]
    choice, least = whole, entries * depth * costs.whole
    if not widths or pairs * least < 2 * costs.search * depth:
        return whole
    axes = rough_axes(sample, widths[-1])
    left, right = (side[:: math.ceil(len(side) / MOST_TRIED)] for side in (sample[:split], sample[split:]))
    true = torch.cdist(left, right)
    # Patches take about 1.5 rows' minima for a pick. A row's minimum is larger among fewer columns.
    last_pick = true.amin(1).quantile(min(1.5 * best / min(height, columns) * math.sqrt(len(right) / columns), 0.95))
    projected, lengths = (left @ axes, right @ axes), [side.norm(dim=1, keepdim=True) for side in (left, right)]
    products = costs.products(*projected, float(last_pick), widths)
    for width, (product, coarse) in zip(widths, products, strict=True):
        short_left, short_right = map(
            _with_remainder, (pad(side[:, : width - 1], (0, 1)) for side in projected), lengths
        )
        misleading = float(((torch.cdist(short_left, short_right) < last_pick) & (true > last_pick)).count_nonzero())
        # Some of them are struck before they come up, but the axes also suit this sample better than other faces.
        refining = misleading / true.numel() * entries * (costs.refine * depth + costs.visit)
        cost = entries * product + refining + features / pairs * depth * width * costs.project
        if cost < least:
            choice, least = replace(whole, axes=pad(axes[:, : width - 1], (0, 1)), coarse=coarse), cost
    return choice


def rough_axes(sample: Tensor, count: int) -> Tensor:
    """[D, count], by subspace iteration from some of the sample's own rows. Rough axes only loosen the bounds."""
    axes = sample[:: len(sample) // count][:count].T
    for _ in range(2):
        axes = torch.linalg.qr(sample.T @ (sample @ axes)).Q
    return axes
