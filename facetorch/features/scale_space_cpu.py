"""The CPU twins of `scale_space.gaussian_levels` and `keypoints.extrema`."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from facetorch import simd
from facetorch.features.scale_space import BORDER, Octave, blur_matrices
from facetorch.jit import Array, F, U, fast_jit, inline_jit
from facetorch.simd import LANES, aligned

ROWS = 4  # of a product's tile


def gaussian_levels(images: Tensor, layout: tuple[Octave, ...]) -> Tensor:
    count, height, width = images.shape
    space = np.empty((count, layout[-1].stop), F)  # NumPy asks for huge pages; small ones take as long as the blur
    pixels = np.pad(images.numpy().astype(float), ((0, 0), (0, -height % ROWS), (0, 0)))
    for octave in layout:
        across = _bands(width, octave.width, octave.step, octave.sigmas, LANES)
        down = _bands(height, octave.height, octave.step, octave.sigmas, ROWS)
        half = aligned(np.float64, across[1].shape[1], pixels.shape[1], LANES)
        for index in range(count):
            _octave(pixels[index], *across, *down, half, _levels(space[index], octave))
    return torch.from_numpy(space)


def _levels(row: Array, octave: Octave) -> Array:
    return row[octave.start : octave.stop].reshape(-1, octave.height, octave.width)


@cache
def _bands(size: int, count: int, step: float, sigmas: tuple[float, ...], group: int) -> tuple[Array, Array]:
    """`blur_matrices` in groups of rows: spans [levels, groups, 2] with weight, and [levels, groups, size, group]."""
    matrices = blur_matrices(size, count, step, sigmas).numpy()
    groups = np.pad(matrices, ((0, 0), (0, -count % group), (0, 0))).reshape(len(sigmas), -1, group, size)
    used, weights = groups.max(2) > 0, aligned(np.float64, *groups.shape[:2], size, group)
    weights[:] = groups.swapaxes(2, 3)
    return np.stack([used.argmax(2), size - used[..., ::-1].argmax(2)], 2), weights


@fast_jit
def _octave(
    image: Array, across_spans: Array, across: Array, down_spans: Array, down: Array, half: Array, out: Array
) -> None:
    """Blur along the rows into `half`, which holds panels of LANES columns, and then down each panel."""
    levels, height, width = out.shape
    lines = np.empty((ROWS, len(half) * LANES))
    for level in range(levels):
        for panel in range(len(half)):
            for top in range(0, len(image), ROWS):
                tile = _product(image[top : top + ROWS].T, across[level, panel], across_spans[level, panel])
                for row in range(ROWS):
                    simd.store(half[panel], (top + row) * LANES, tile[row])
        for group in range(down.shape[1]):
            for panel in range(len(half)):
                tile = _product(down[level, group], half[panel], down_spans[level, group])
                for row in range(ROWS):
                    simd.store(lines[row], panel * LANES, tile[row])
            for row in range(min(ROWS, height - ROWS * group)):
                for x in range(width):
                    out[level, U(ROWS * group + row), x] = lines[row, x]


@inline_jit
def _product(left: Array, right: Array, span: Array) -> tuple[simd.Vector, ...]:
    """`left`.T @ `right` over `span`, of [N, ROWS] and [N, LANES]. It stays in registers."""
    a = b = c = d = simd.full(0.0)
    for k in range(U(span[0]), U(span[1])):
        lanes = simd.load(right[k], 0)
        a, b = simd.add_product(a, simd.full(left[k, 0]), lanes), simd.add_product(b, simd.full(left[k, 1]), lanes)
        c, d = simd.add_product(c, simd.full(left[k, 2]), lanes), simd.add_product(d, simd.full(left[k, 3]), lanes)
    return a, b, c, d


def extrema(space: Tensor, layout: tuple[Octave, ...], mask: Tensor, least: float, count: int) -> Tensor:
    keys = space.new_zeros(len(space), count, dtype=torch.int64)
    rows, masks, out = space.numpy(), mask.contiguous().numpy(), keys.numpy()

    for index in range(len(space)):
        found = [
            _extrema(_levels(rows[index], octave), masks[index], octave.start, octave.step, BORDER, np.float32(least))
            for octave in layout
        ]
        best = np.sort(np.concatenate(found))[::-1][:count]
        out[index, : len(best)] = best
    return keys


@fast_jit
def _extrema(levels: Array, mask: Array, start: int, step: float, border: int, least: F) -> Array:
    """Most vectors of a row hold no strong extremum of their own level, and never meet the two others."""
    count, height, width = levels.shape
    keys = np.empty(levels.size // 4 + 8, np.int64)  # no two strict maxima touch, nor two minima
    found, area = 0, height * width
    for s in range(1, count - 2):
        for y in range(border, height - border):
            for left in range(border, width - border, LANES):  # it may read on into the next rows
                at = (s * height + y) * width + left
                value = _difference(levels, at)
                low, high = _range_around(levels, at)
                bits = simd.to_bits((value > max(high, least)) | (value < min(low, -least)))
                if not bits:
                    continue
                for other in at - area, at + area:
                    lowest, highest = _range_around(levels, other)
                    middle = _difference(levels, other)
                    low, high = min(low, min(lowest, middle)), max(high, max(highest, middle))
                bits &= simd.to_bits((value > high) | (value < low))
                while bits:
                    lane, bits = simd.lowest_bit(bits), bits & bits - 1
                    x = left + lane
                    if x < width - border and mask[int(y * step), int(x * step)]:
                        strength = F(abs(levels[s + 1, y, x] - levels[s, y, x]))
                        keys[found] = np.int64(strength.view(np.int32)) << 32 | start + at + lane
                        found += 1
    return keys[:found]


@inline_jit
def _difference(levels: Array, at: int) -> simd.Vector:
    """Of Gaussians, from the flat place `at` on."""
    return simd.load(levels, at + levels.shape[1] * levels.shape[2]) - simd.load(levels, at)


@inline_jit
def _range_around(levels: Array, at: int) -> tuple[simd.Vector, simd.Vector]:
    """The least and the greatest difference among each place's eight neighbours in its level."""
    width = levels.shape[2]
    low = high = _difference(levels, at - 1)
    for offset in 1, -width - 1, -width, -width + 1, width - 1, width, width + 1:
        value = _difference(levels, at + offset)
        low, high = min(low, value), max(high, value)
    return low, high
