"""The CPU twins of `scale_space.gaussian_levels` and `keypoints.extrema`."""

from functools import cache

import numpy as np
import torch
from numba import njit
from torch import Tensor

from facetorch.features.scale_space import BORDER, Octave, blur_matrices
from facetorch.jit import Array, F, U, fast_jit


def gaussian_levels(images: Tensor, layout: tuple[Octave, ...]) -> Tensor:
    count, height, width = images.shape
    space = images.new_empty(count, layout[-1].stop)
    pixels, out = images.contiguous().numpy(), space.numpy()
    for octave in layout:
        across = _bands(width, octave.width, octave.step, octave.sigmas)
        down = _bands(height, octave.height, octave.step, octave.sigmas)
        for index in range(count):
            _octave(pixels[index], *across, *down, _levels(out[index], octave))
    return space


def _levels(row: Array, octave: Octave) -> Array:
    return row[octave.start : octave.stop].reshape(-1, octave.height, octave.width)


@cache
def _bands(size: int, count: int, step: float, sigmas: tuple[float, ...]) -> tuple[Array, Array]:
    """`blur_matrices`, 4 rows a group: spans [levels, groups, 2] that hold weight, and [levels, groups, size, 4]."""
    matrices = blur_matrices(size, count, step, sigmas).numpy()
    groups = np.pad(matrices, ((0, 0), (0, -count % 4), (0, 3))).reshape(len(sigmas), -1, 4, size + 3)
    used = groups.max(2) > 0
    first = used.argmax(2)
    return np.stack([first, size + 3 - used[..., ::-1].argmax(2)], 2), np.ascontiguousarray(groups.swapaxes(2, 3))


@fast_jit
def _octave(image: Array, across_spans: Array, across: Array, down_spans: Array, down: Array, out: Array) -> None:
    """Both passes add up whole rows, which vectorises; the image is transposed before each."""
    levels, height, width = out.shape
    turned, half = _rows(image.shape[1] + 3, len(image)), _rows(len(image) + 3, width)
    columns, lines = _rows(4, len(image)), _rows(4, width)
    for x in range(image.shape[1]):
        for y in range(len(image)):
            turned[x, y] = image[y, x]
    for level in range(levels):
        for group in range(across.shape[1]):
            _product(across[level, group], across_spans[level, group], turned, columns)
            for y in range(len(image)):
                for j in range(4):
                    half[y, U(4 * group + j)] = columns[j, y]
        for group in range(down.shape[1]):
            _product(down[level, group], down_spans[level, group], half, lines)
            for j in range(min(4, height - 4 * group)):
                for x in range(width):
                    out[level, U(4 * group + j), x] = lines[j, x]


@fast_jit
def _rows(count: int, length: int) -> Array:
    """Zeros, [count, at least length], with every row on a cache line's boundary."""
    stride = (length + 7) // 8 * 8
    memory = np.zeros(count * stride + 8)
    start = -(np.int64(memory.ctypes.data) // 8) % 8
    return memory[start : start + count * stride].reshape(count, stride)


@fast_jit
def _product(weights: Array, span: Array, rows: Array, out: Array) -> None:
    """`out` = `weights`.T @ `rows` over `span`, in blocks of 4 x 4 that stay in registers."""
    out[:] = 0
    for k in range(span[0], span[1], 4):
        w = weights[k : k + 4]
        a = w[0, 0], w[1, 0], w[2, 0], w[3, 0]
        b = w[0, 1], w[1, 1], w[2, 1], w[3, 1]
        c = w[0, 2], w[1, 2], w[2, 2], w[3, 2]
        d = w[0, 3], w[1, 3], w[2, 3], w[3, 3]
        block = rows[k : k + 4]
        for x in range(rows.shape[1]):
            p, q, r, s = block[0, x], block[1, x], block[2, x], block[3, x]
            out[0, x] = out[0, x] + a[0] * p + a[1] * q + a[2] * r + a[3] * s
            out[1, x] = out[1, x] + b[0] * p + b[1] * q + b[2] * r + b[3] * s
            out[2, x] = out[2, x] + c[0] * p + c[1] * q + c[2] * r + c[3] * s
            out[3, x] = out[3, x] + d[0] * p + d[1] * q + d[2] * r + d[3] * s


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
