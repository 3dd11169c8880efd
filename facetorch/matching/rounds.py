"""Greedy one-to-one matching in plain torch, for any device: the twin that the kernels are checked against."""

import torch
from torch import Tensor

from facetorch.devices import batch_size, full_precision, in_batches
from facetorch.face import Features


def pair_sums(a: Features, b: Features, pairs: Tensor, best: int) -> Tensor:
    """The sum of the picked distances between `a[i]` and `b[j]`, for each column (i, j) of `pairs`."""
    (_, height, depth), width = a.values.shape, b.values.shape[1]

    def tile(part: slice) -> Tensor:
        return picks(a[pairs[0, part]], b[pairs[1, part]], best)[2].nansum(1)

    bytes_each = 8 * height * width + 16 * (height + width) * depth
    return torch.cat(list(in_batches(tile, pairs.shape[1], batch_size(a.device, bytes_each))))


@full_precision()
def picks(a: Features, b: Features, best: int) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and distances [N, M] of the picks between `a[n]` and `b[n]`, in order. Missing picks are NaN."""
    # The product inside cdist loses digits on features that are close together and far from the centre. So it only
    # chooses, in float64 where that loss would show, and differences give the values.
    distances, reach = _distances(a, b, torch.float32)
    rows, columns, rough = greedy(distances, best)
    unsure = (rough.nan_to_num(posinf=0).amax(1) < 0.05 * reach).nonzero()[:, 0]
    if len(unsure):
        rows[unsure], columns[unsure], _ = greedy(_distances(a[unsure], b[unsure], torch.float64)[0], best)
    faces = torch.arange(len(a), device=a.device)[:, None]
    picked = (a.values[faces, rows] - b.values[faces, columns]).norm(dim=2)
    return rows, columns, picked.masked_fill(rough.isinf(), torch.nan)


def _distances(a: Features, b: Features, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """[N, K, L], infinite where either feature is masked out; and how far `a` reaches from the centre, [N]."""
    # Centring on a's most central feature, not on its mean, keeps integers exact.
    left = a.values.where(a.mask[..., None], 0).to(dtype)
    mean = left.sum(1, keepdim=True) / a.mask.sum(1).clamp(min=1)[:, None, None]
    central = (left - mean).norm(dim=2).masked_fill(~a.mask, torch.inf).argmin(1)
    centre = left.take_along_dim(central[:, None, None], 1)  # [N, 1, D]
    distances = torch.cdist(left.sub_(centre), b.values - centre)
    distances.masked_fill_(~a.mask[:, :, None], torch.inf).masked_fill_(~b.mask[:, None, :], torch.inf)
    return distances, left.norm(dim=2).masked_fill(~a.mask, 0).amax(1)


def greedy(distances: Tensor, best: int) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, columns and distances [N, M] of greedy's first `best` picks in each matrix [N, K, L], which is overwritten.

    An entry that is the smallest of both its row and its column is one that greedy picks, so each round takes all of
    those. Rounds go on until no remaining entry is smaller than the last pick. Missing picks are infinite.
    """
    count, height, width = distances.shape
    best = min(best, height)
    picked = distances.new_full((count, height), torch.inf)  # by row
    partners = torch.zeros_like(picked, dtype=torch.int64)
    every_row = torch.arange(height, device=distances.device)
    every_column = torch.arange(width, device=distances.device)
    while True:
        nearest, columns = distances.min(2)  # [N, K]
        last = picked.kthvalue(best, 1, keepdim=True).values
        if not ((nearest <= last) & nearest.isfinite()).any():
            break
        owners = distances.min(1).indices  # [N, L]
        mutual = (owners.gather(1, columns) == every_row) & nearest.isfinite()
        picked, partners = nearest.where(mutual, picked), columns.where(mutual, partners)
        taken = mutual.gather(1, owners) & (columns.gather(1, owners) == every_column)
        distances.masked_fill_(mutual[:, :, None] | taken[:, None, :], torch.inf)
    picked, order = (part[:, :best] for part in picked.sort(dim=1, stable=True))
    return order, partners.gather(1, order), picked
