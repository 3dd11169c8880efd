"""Two ways to make one distance from several channels. In both, the first channel (shape) is the one that every
working pair has: where it is NaN so is the result, and a pair that lacks another channel fuses on the rest."""

from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.devices import batch_size
from facetorch.errors import FacetorchError

MOST_CONFIDENCE = 1e6  # the weight of a channel whose second-best person is no better than its mean
NEAR_SHARE = 0.15


@checked
def fuse_paper(channels: Sequence[Tensor], mask: Tensor | None, gallery_people: Tensor) -> Tensor:
    """The confidence-weighted sum of row-wise min-max scores (Mian et al., section 3.5), [P, G] in 0..1.

    `channels` are whole matrices [P, G], `mask` marks the pairs that count (the others are NaN), and equal numbers in
    `gallery_people` [G] are one person. A channel's weight in a row is (mean - best) / (mean - second best), over the
    two best people. The sum is divided by the sum of the weights.
    """
    _check(channels)
    first = channels[0]
    if gallery_people.shape != first.shape[1:] or (mask is not None and mask.shape != first.shape):
        raise FacetorchError(f"the mask and gallery_people must fit the channels' shape, {list(first.shape)}")
    if first.numel() == 0:
        return first.clone()
    counted = first.isfinite() if mask is None else first.isfinite() & mask.to(first.device)
    people, size = gallery_people.to(first.device), batch_size(first.device, 256 * first.shape[1])  # to stay cached
    blocks = zip(counted.split(size), *(channel.split(size) for channel in channels), strict=True)
    return torch.cat([_fuse_rows(parts, rows, people) for rows, *parts in blocks])


def _fuse_rows(channels: Sequence[Tensor], counted: Tensor, people: Tensor) -> Tensor:
    total, weights = torch.zeros_like(channels[0]), torch.zeros_like(channels[0])
    for channel in channels:
        known = counted & channel.isfinite()
        scaled = _min_max(channel, known)
        weight = _confidence(scaled, known, people) * known
        total += weight * scaled
        weights += weight
    return total / weights


def _min_max(distances: Tensor, known: Tensor) -> Tensor:
    """Each row's known entries scaled to 0..1; 0 elsewhere, and in a row whose entries are all equal."""
    low = distances.where(known, torch.inf).amin(1, keepdim=True)
    high = distances.where(known, -torch.inf).amax(1, keepdim=True)
    return ((distances - low) / (high - low)).where(known & (high > low), 0)


def _confidence(scaled: Tensor, known: Tensor, people: Tensor) -> Tensor:
    """[P, 1]: 1 where the two best people tie or there are under three, growing as the best one stands out."""
    mean = scaled.sum(1, keepdim=True) / known.sum(1, keepdim=True)
    rivals = known & (people != people[scaled.where(known, torch.inf).argmin(1, keepdim=True)])
    second, column = scaled.where(rivals, torch.inf).min(1, keepdim=True)
    third = (rivals & (people != people[column])).any(1, keepdim=True)
    confidence = mean / torch.maximum(mean - second, mean / MOST_CONFIDENCE)  # the best is 0
    return confidence.where(third & (mean > 0), 1)


@checked
def impostor_statistics(distances: Tensor, impostor_mask: Tensor) -> tuple[float, float]:
    """Mean and standard deviation of one channel over the gallery's impostor pairs, leaving out NaN.

    Under three distinct distances (a gallery of one or two) give no spread. Then a tenth of the mean stands in for
    it, which keeps channels on one scale; with no pair at all, both are NaN.
    """
    if impostor_mask.shape != distances.shape:
        raise FacetorchError(f"impostor_mask {list(impostor_mask.shape)} must fit distances {list(distances.shape)}")
    values = distances[impostor_mask.to(distances.device) & distances.isfinite()].double()
    if len(values) == 0:
        return torch.nan, torch.nan
    mean = float(values.mean())
    if ((values > values.min()) & (values < values.max())).any():
        return mean, float(values.std(correction=0))
    return mean, abs(mean) / 10 or 1.0


@checked
def fuse_fixed(
    channels: Sequence[Tensor], statistics: Sequence[Sequence[float]], weights: Sequence[float | Tensor] | None = None
) -> Tensor:
    """The weighted sum of z-scores from each channel's `impostor_statistics`. A pair's result depends on no other pair.

    The sum is divided by the root of the summed squared weights of the channels that the pair has, so impostors keep a
    mean of 0 and a spread near 1 with or without texture. A channel without statistics is left out; if the first has
    none, as in a gallery of one, the result is that channel's raw distance. A weight may differ by pair.
    """
    _check(channels)
    weights = [1.0] * len(channels) if weights is None else weights
    for name, values in ("statistics", statistics), ("weights", weights):
        if len(values) != len(channels):
            raise FacetorchError(f"{len(channels)} channels need as many {name}, not {len(values)}")
    if not statistics[0][1] > 0:
        return channels[0].clone()
    total, squares = torch.zeros_like(channels[0]), torch.zeros_like(channels[0])
    for channel, (mean, std), weight in zip(channels, statistics, weights, strict=True):
        z = (channel - mean) / std
        known = z.isfinite()
        total += z.nan_to_num_(0, 0, 0).mul_(weight)
        squares += weight**2 * known
    return total.div_(squares.sqrt_()).masked_fill_(~channels[0].isfinite(), torch.nan)


@checked
def t_normalize(distances: Tensor, to_cohort: Tensor) -> Tensor:
    """Z-scores [P, G], each row shifted by how near its probe is to other people, whose z-scores are [P, C].

    A turned or noisy probe is far from everybody, and a common face is near many. The shift puts the nearest 15% of the
    cohort where they would be for an ordinary probe. It changes no ranking, and hardly depends on whether the probe's
    own person is in the cohort, so strangers can still be told.
    """
    near = to_cohort.nanquantile(NEAR_SHARE, dim=1, keepdim=True)
    return distances - (near - NormalDist().inv_cdf(NEAR_SHARE)).nan_to_num(0)


def _check(channels: Sequence[Tensor]) -> None:
    shapes = [list(channel.shape) for channel in channels]
    if not shapes or any(len(shape) != 2 or shape != shapes[0] for shape in shapes):
        raise FacetorchError(f"fusion needs one or more matrices [P, G] of one shape, not {shapes}")
