"""Depth views: what a cloud looks like from +z, once it is moved by a pose."""

import torch
from torch import Tensor

from facetorch.kernels import twins
from facetorch.normalize.rigid import transform


@twins(numba="facetorch.normalize.depth_views_cpu")
def depth_views(
    rows: Tensor, poses: Tensor, points: Tensor, shape: tuple[int, int], pixel_mm: float, depth_mm: tuple[float, float]
) -> Tensor:
    """[J, H, W]: the largest z in each pixel, and -inf in empty ones, of the clouds `rows` [J] under `poses` [J, 4, 4].

    `points` is [B, 3, N], padded with NaN. x = y = 0 is the middle of a view, and z outside `depth_mm` is left out.
    """
    height, width = shape
    x, y, z = transform(poses, points[rows]).unbind(1)
    column, row = (x * (1 / pixel_mm) + width / 2).floor(), (height / 2 - y * (1 / pixel_mm)).floor()
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height) & (z > depth_mm[0]) & (z < depth_mm[1])
    pixels = (row * width + column).where(inside, height * width).long()  # a spare pixel takes the rest
    views = z.new_full((len(rows), height * width + 1), -torch.inf).scatter_reduce_(1, pixels, z, "amax")
    return views[:, :-1].unflatten(1, shape)
