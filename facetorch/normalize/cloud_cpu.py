"""The CPU twins of the steps that move and choose points. They give the same bits."""

import numpy as np
import torch
from torch import Tensor

from facetorch.jit import Array, F, exact_jit


def _array(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy()


def transform(pose: Tensor, points: Tensor) -> Tensor:
    return torch.from_numpy(_transform(_array(pose.float()), _array(points)))


@exact_jit
def _transform(pose: Array, points: Array) -> Array:
    moved = np.empty_like(points)
    for scan in range(len(points)):
        x, y, z = points[scan, 0], points[scan, 1], points[scan, 2]
        for axis in range(3):
            (a, b, c, shift), out = pose[scan, axis], moved[scan, axis]
            for i in range(len(x)):
                out[i] = a * x[i] + b * y[i] + c * z[i] + shift
    return moved


def within(points: Tensor, colors: Tensor, centre: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    kept, shades = _within(*map(_array, (points, colors, centre, radius)))
    return torch.from_numpy(kept), torch.from_numpy(shades)


@exact_jit
def _within(points: Array, colors: Array, centre: Array, radius: Array) -> tuple[Array, Array]:
    count, _, length = points.shape
    chosen, counts = np.empty((count, length), np.uint32), np.zeros(count, np.int64)
    for scan in range(count):
        (cx, cy, cz), found = centre[scan], 0
        for i in range(length):
            x, y, z = points[scan, 0, i] - cx, points[scan, 1, i] - cy, points[scan, 2, i] - cz
            chosen[scan, found] = i
            found += x * x + y * y + z * z < radius[scan] * radius[scan]
        counts[scan] = found
    shape = count, 3, max(counts.max(), 1)
    kept, shades = np.full(shape, np.nan, F), np.zeros(shape, np.uint8)
    for scan in range(count):
        for axis in range(3):
            for i in range(counts[scan]):
                kept[scan, axis, i] = points[scan, axis, chosen[scan, i]]
                shades[scan, axis, i] = colors[scan, axis, chosen[scan, i]]
    return kept, shades
