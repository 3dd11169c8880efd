"""The CPU twins of `scale_space.gaussian_levels` and `keypoints.extrema`."""

from functools import cache

import numpy as np
import torch
from numba import njit
from torch import Tensor

from facetorch import simd
from facetorch.features.scale_space import BORDER, Octave, blur_matrices
from facetorch.jit import Array, F, U, fast_jit, inline_jit
from facetorch.simd import LANES, aligned

ROWS = 4  # of a product's tile


def gaussian_levels(images: Tensor, layout: tuple[Octave, ...]) -> Tensor:
    count, height, width = images.shape
    space = images.new_empty(count, layout[-1].stop)
    pixels, out = np.pad(images.numpy().astype(float), ((0, 0), (0, -height % ROWS), (0, 0))), space.numpy()
    for octave in layout:
        across = _bands(width, octave.width, octave.step, octave.sigmas, LANES)
        down = _bands(height, octave.height, octave.step, octave.sigmas, ROWS)
        half = aligned(np.float64, across[1].shape[1], pixels.shape[1], LANES)
        for index in range(count):
            _octave(pixels[index], *across, *down, half, _levels(out[index], octave))
    return space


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
    """A vectorised pass marks the extrema along rows and columns; only those meet all 26 neighbours."""
    count, height, width = levels.shape
    keys = np.empty(levels.size // 4 + 8, np.int64)  # no two strict maxima touch, nor two minima
    marks = np.zeros(width // 8 * 8 + 8, np.uint8)
    words = marks.view(np.uint64)
    found = 0
    for s in range(1, count - 2):
        a, b = levels[s], levels[s + 1]
        for y in range(border, height - border):
            up, at, on = np.uint64(y - 1), np.uint64(y), np.uint64(y + 1)
            for x in range(width - 2):
                d = b[at, x + 1] - a[at, x + 1]
                west, east = b[at, x] - a[at, x], b[at, x + 2] - a[at, x + 2]
                north, south = b[up, x + 1] - a[up, x + 1], b[on, x + 1] - a[on, x + 1]
                peak = (d > max(max(west, east), max(north, south))) | (d < min(min(west, east), min(north, south)))
                marks[x + 1] = peak & (abs(d) > least)
            for word in range(len(words)):
                if words[word] == 0:
                    continue
                for x in range(max(8 * word, border), min(8 * word + 8, width - border)):
                    if marks[x] and mask[int(y * step), int(x * step)] and _is_extremum(levels, s, y, x):
                        bits = np.float32(abs(b[y, x] - a[y, x])).view(np.int32)
                        keys[found] = np.int64(bits) << 32 | (start + (s * height + y) * width + x)
                        found += 1
    return keys[:found]


@njit(inline="always")
def _is_extremum(levels: Array, s: int, y: int, x: int) -> bool:
    centre = levels[s + 1, y, x] - levels[s, y, x]
    smaller = larger = 0
    for level in range(s - 1, s + 2):
        for row in range(y - 1, y + 2):
            for column in range(x - 1, x + 2):
                value = levels[level + 1, row, column] - levels[level, row, column]
                smaller += value < centre
                larger += value > centre
    return smaller == 26 or larger == 26
