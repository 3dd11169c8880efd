"""Heights of a range image above tangent planes: the resampling of Mian et al., section 3.3."""

import math
import warnings
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from facetorch.features.frames import look_up

EXACT_LOOKUPS = 8
LEAST_SLOPE = 0.25  # bounds a secant step where the line grazes the surface
SETTLED_MM = 0.001  # a step this short measures no slope, and may end the search


def heights(depth: Tensor, axes: Tensor, nodes: Tensor, lookups: int) -> Tensor:
    """How far along each plane's normal the surface lies from each node, [B, K, D].

    depth: [B, H, W].
    axes: [B, K, 4, 3], each plane's x, y, normal and origin, as (column, row, mm of depth).
    nodes: [3, D], each node's x and y, and the largest height allowed there, in mm.
    lookups: 1 measures the surface point that lies under the node in the image. More follow the normal to the surface
        by secant steps, kept inside the interval that is known to hold a crossing.
    """
    if depth.device.type == "cpu":
        from facetorch.features.heights_cpu import heights_cpu

        return heights_cpu(depth, axes, nodes, lookups)
    if depth.device.type == "cuda" and triton_works(depth.device, lookups):
        from facetorch.features.heights_gpu import heights_gpu

        return heights_gpu(depth, axes, nodes, lookups)
    return heights_torch(depth, axes, nodes, lookups)


@cache
def triton_works(device: torch.device, lookups: int) -> bool:
    """Whether the Triton kernel runs on `device` and equals its twin there. If it is installed and does not, warns."""
    if find_spec("triton") is None:
        return False
    depth = torch.arange(2 * 9 * 11, device=device).mul(0.6).sin().view(2, 9, 11)
    plane = torch.tensor([[0.9, 0.1, -0.2], [0.1, -0.9, 0.1], [0.2, 0.1, 0.97], [5, 4, 0]], device=device)
    axes = plane + 0.02 * torch.arange(6, device=device).view(2, 3, 1, 1)
    turns = torch.arange(200, device=device)
    case = depth, axes, torch.stack([7 * turns.cos(), 7 * (0.3 * turns).sin(), turns / 50]), lookups
    expected = heights_torch(*case)
    try:
        from facetorch.features.heights_gpu import heights_gpu

        if torch.allclose(heights_gpu(*case), expected, rtol=0, atol=0.005):
            return True
        fault = "failed its check"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # such as no C compiler for its launcher, or too old a GPU
        fault = f"cannot run: {error!r}"
    warnings.warn(f"cutting patches with the slower torch form on {device}: the Triton kernel {fault}", stacklevel=1)
    return False


def heights_torch(depth: Tensor, axes: Tensor, nodes: Tensor, lookups: int) -> Tensor:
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
