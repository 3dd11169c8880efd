"""Mian et al.'s pose correction (section 2): the iterated Hotelling transform."""

import math

import torch
from torch import Tensor

from facetorch.kernels import twins
from facetorch.normalize.filters import blur, gradient
from facetorch.normalize.fit import GRID
from facetorch.normalize.rigid import turn

HOTELLING_ROUNDS = 6
HOTELLING_MAX_DEGREES = 25  # beyond this from the mean face's pose, the axes have followed hair or a missing half


def hotelling(height: Tensor, seen: Tensor, nose: Tensor, start: Tensor, radius_mm: float) -> Tensor:
    """The face's `principal_axes`, or `start` [B, 3, 3] where they stray too far from it."""
    axes = principal_axes(height, seen, nose, start, radius_mm)
    cosine = ((axes * start).sum((1, 2)) - 1) / 2
    return torch.where((cosine > math.cos(math.radians(HOTELLING_MAX_DEGREES)))[:, None, None], axes, start)


@twins(numba="facetorch.normalize.hotelling_cpu", float64=True)
def principal_axes(height: Tensor, seen: Tensor, nose: Tensor, start: Tensor, radius_mm: float) -> Tensor:
    """The principal axes, as columns [B, 3, 3], of the cropped face sampled evenly as seen along the third of them.

    Weighting each pixel by its area in that view stands for the paper's resampling in every round.
    """
    x, y = GRID.xy(height)
    points = torch.stack(torch.broadcast_tensors(x, y, height), 1).flatten(2) - nose[..., None]  # [B, 3, H * W]
    slope_x, slope_y = gradient(blur(height) / GRID.pixel_mm)
    normals = torch.stack([-slope_x, -slope_y, torch.ones_like(height)], 1).flatten(2)
    inside = seen.flatten(1) * ((radius_mm - points.square().sum(1).sqrt()) / GRID.pixel_mm + 0.5).clamp(0, 1)
    axes, eye = start, torch.eye(3, dtype=height.dtype, device=height.device)
    for _ in range(HOTELLING_ROUNDS):
        weight = inside[:, None] * (axes[:, None, :, 2] @ normals).clamp(0, 2)
        weighted = points * (weight / weight.sum(2, keepdim=True).clamp(min=1e-9))
        mean = weighted.sum(2, keepdim=True)
        covariance = weighted @ points.mT - mean * mean.mT
        # Jacobi's rotations, each the smaller of its two solutions, keep the axes' order and signs.
        for i, j, about in ((1, 2, 0), (2, 0, 1), (0, 1, 2)):
            seen_along = axes.mT @ covariance @ axes
            ratio = (2 * seen_along[:, i, j] / (seen_along[:, i, i] - seen_along[:, j, j])).nan_to_num()
            axes = axes @ turn(eye[about] * 2 * (ratio.atan() / 4).tan()[:, None])
    return axes
