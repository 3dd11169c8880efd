"""The CPU twin of `hotelling.principal_axes`, one face at a time."""

import math

import numpy as np
import torch
from torch import Tensor

from facetorch.jit import Array, F, exact_jit, summing_jit
from facetorch.normalize.filters_cpu import BLUR, over_3x3, slopes
from facetorch.normalize.fit import GRID
from facetorch.normalize.hotelling import HOTELLING_ROUNDS

SIZE, PIXEL_MM = GRID.size, GRID.pixel_mm


def principal_axes(height: Tensor, seen: Tensor, nose: Tensor, start: Tensor, radius_mm: float) -> Tensor:
    heights, masks, noses = (tensor.contiguous().numpy() for tensor in (height.float(), seen, nose))
    axes = start.numpy().copy()
    for face, image in enumerate(heights):
        smooth = over_3x3(BLUR, image, np.empty(image.shape, F))
        _iterate(*_samples(image, smooth, masks[face], noses[face], float(radius_mm)), axes[face])
    return torch.from_numpy(axes)


@exact_jit
def _samples(height: Array, smooth: Array, seen: Array, nose: Array, radius_mm: float) -> tuple[Array, int]:
    """For the pixels in the sphere: x, y and z from the nose, both slopes and the share inside; and their number."""
    samples, count = np.empty((6, SIZE * SIZE)), 0
    for row in range(SIZE):
        for column in range(SIZE):
            x, y = (column - SIZE // 2) * PIXEL_MM - nose[0], (SIZE // 2 - row) * PIXEL_MM - nose[1]
            z = height[row, column] - nose[2]
            inside = (radius_mm - math.sqrt(x * x + y * y + z * z)) / PIXEL_MM + 0.5
            if seen[row, column] and inside > 0:
                slope_x, slope_y = slopes(smooth, row, column)
                samples[0, count], samples[1, count], samples[2, count] = x, y, z
                samples[3, count], samples[4, count] = slope_x / PIXEL_MM, slope_y / PIXEL_MM
                samples[5, count] = min(inside, 1.0)
                count += 1
    return samples, count


@summing_jit
def _iterate(samples: Array, count: int, axes: Array) -> None:
    """Turns `axes` [3, 3] in place."""
    covariance = np.empty((3, 3))
    for _ in range(HOTELLING_ROUNDS):
        total = sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
        for i in range(count):
            x, y, z = samples[0, i], samples[1, i], samples[2, i]
            area = axes[2, 2] - axes[0, 2] * samples[3, i] - axes[1, 2] * samples[4, i]
            weight = samples[5, i] * min(max(area, 0.0), 2.0)
            total += weight
            sx, sy, sz = sx + weight * x, sy + weight * y, sz + weight * z
            xx, yy, zz = xx + weight * x * x, yy + weight * y * y, zz + weight * z * z
            xy, xz, yz = xy + weight * x * y, xz + weight * x * z, yz + weight * y * z
        total = max(total, 1e-9)
        sums, products = (sx, sy, sz), ((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))
        for row in range(3):
            for column in range(3):
                covariance[row, column] = (products[row][column] - sums[row] * sums[column] / total) / total
        for about in range(3):
            _jacobi_rotation(covariance, axes, (about + 1) % 3, (about + 2) % 3)


@exact_jit
def _jacobi_rotation(covariance: Array, axes: Array, i: int, j: int) -> None:
    """Turns the columns `i` and `j` of `axes` by the least angle after which they are uncorrelated."""
    shared = difference = 0.0
    for row in range(3):
        for column in range(3):
            shared += covariance[row, column] * axes[row, i] * axes[column, j]
            difference += covariance[row, column] * (axes[row, i] * axes[column, i] - axes[row, j] * axes[column, j])
    angle = math.atan(2 * shared / difference) / 2 if shared else 0.0
    cosine, sine = math.cos(angle), math.sin(angle)
    for row in range(3):
        first, second = axes[row, i], axes[row, j]
        axes[row, i], axes[row, j] = cosine * first + sine * second, cosine * second - sine * first
