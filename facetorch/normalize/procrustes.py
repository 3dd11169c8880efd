"""From the locator's answers for each cell to the pose and the shape of the whole head."""

from typing import NamedTuple

import torch
from torch import Tensor

from facetorch.networks.finder import Locations
from facetorch.normalize.rigid import affine

STRETCH_PRIOR_MM2 = 4.0  # keeps the stretch defined for a face of which only a flat part is seen


class Placement(NamedTuple):
    pose: Tensor  # [B, 4, 4], rigid: from the view to the head's axes, with the nose tip at the origin
    size: Tensor  # [B]: 1 for an average adult
    stretch: Tensor  # [B, 3, 3]: symmetric, in the head's axes; the identity for a head of ordinary proportions


def place(found: Locations) -> Placement:
    """Weighted Procrustes analysis, in float64. Each cell counts by the precision that the locator claims for it."""
    weight = (found.seen * found.head_logits.sigmoid() / found.spread_mm**2).double()[:, None] + 1e-12
    weight = weight / weight.sum(2, keepdim=True)
    points, places = found.points.double(), found.places.double()
    point_mean, place_mean = (points * weight).sum(2, keepdim=True), (places * weight).sum(2, keepdim=True)
    points, places = points - point_mean, places - place_mean

    cross = (places * weight) @ points.mT
    left, strengths, right = torch.linalg.svd(cross)
    left[..., 2] *= torch.linalg.det(left @ right)[:, None]  # a turn, never a mirror image
    turn = left @ right
    spread = (points * weight) @ points.mT
    size = (spread.diagonal(dim1=1, dim2=2).sum(1) / strengths.sum(1).clamp(min=1e-6)).clamp(0.1, 10)
    shift = size[:, None, None] * place_mean - turn @ point_mean

    prior = STRETCH_PRIOR_MM2 * torch.eye(3, dtype=turn.dtype, device=turn.device)
    squeeze = torch.linalg.solve(turn @ spread @ turn.mT + prior, size[:, None, None] * turn @ cross.mT + prior)
    stretch = torch.linalg.inv_ex((squeeze + squeeze.mT) / 2).inverse
    return Placement(affine(turn, shift[..., 0]), size, stretch)
