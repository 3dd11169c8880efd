"""Heights of a range image above tangent planes: the resampling of Mian et al., section 3.3."""

import math

import torch
from torch import Tensor

from facetorch.features.frames import look_up
from facetorch.kernels import twins

EXACT_LOOKUPS = 8
LEAST_SLOPE = 0.25  # bounds a secant step where the line grazes the surface
SETTLED_MM = 0.001  # a step this short measures no slope, and may end the search


@twins(numba="facetorch.features.heights_cpu", triton="facetorch.features.heights_gpu")
def heights(depth: Tensor, axes: Tensor, nodes: Tensor, lookups: int) -> Tensor:
    """How far along each plane's normal the surface lies from each node, [B, K, D].

    depth: [B, H, W].
    axes: [B, K, 4, 3], each plane's x, y, normal and origin, as (column, row, mm of depth).
    nodes: [3, D], each node's x and y, and the largest height allowed there, in mm.
    lookups: 1 measures the surface point that lies under the node in the image. More follow the normal to the surface
        by secant steps, kept inside the interval that is known to hold a crossing.
    """
    u, v, limit = nodes
    x, y, normal, origin = axes[:, :, :, None].unbind(2)  # [B, K, 1, 3] each
    start = origin[..., :2] + u[:, None] * x[..., :2] + v[:, None] * y[..., :2]  # [B, K, D, 2]
    start_z = origin[..., 2] + u * x[..., 2] + v * y[..., 2]

    def gap_at(height: Tensor) -> Tensor:
        surface = look_up(depth[:, None], start + height[..., None] * normal[..., :2])[:, 0]
        return surface - (start_z + height * normal[..., 2])

    height = torch.zeros_like(start_z)
    low, high = torch.full_like(height, -math.inf), torch.full_like(height, math.inf)
    slope = 1 / normal[..., 2]  # exact for a surface that is parallel to the plane
    gap = gap_at(height)
    for remaining in reversed(range(lookups)):
        below = gap > 0
        low, high = torch.where(below, height, low), torch.where(below, high, height)
        guess = height + gap / slope
        guess = torch.where((guess < low) | (guess > high), (low + high) / 2, guess).clamp_(-limit, limit)
        if remaining:
            step, before, gap = guess - height, gap, gap_at(guess)
            slope = torch.where(step.abs() > SETTLED_MM, ((before - gap) / step).clamp_(min=LEAST_SLOPE), slope)
        height = guess
    return height
