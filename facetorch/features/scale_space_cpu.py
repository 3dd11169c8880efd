"""The CPU twins of `scale_space.blur_torch` and `keypoints.extrema_torch`."""

from functools import cache

import numpy as np
import torch
from numba import njit
from torch import Tensor

from facetorch.features.cpu import kernel, on_cores
from facetorch.features.scale_space import BORDER, Octave, blur_matrices

TAPS = 6  # summed in one pass over a row


def blur(images: Tensor, layout: tuple[Octave, ...]) -> Tensor:
    count, height, width = images.shape
    space = images.new_empty(count, layout[-1].stop)
    turned, out = images.mT.double().contiguous().numpy(), space.numpy()
    bands = [
        (
            _bands(width, octave.width, octave.step, octave.sigmas),
            _bands(height, octave.height, octave.step, octave.sigmas),
        )
        for octave in layout
    ]

    def face(index: int) -> None:
        for octave, (across, down) in zip(layout, bands, strict=True):
            _octave(turned[index], *across, *down, _levels(out[index], octave))

    on_cores(face, count)
    return space


def _levels(row: np.ndarray, octave: Octave) -> np.ndarray:
    return row[octave.start : octave.stop].reshape(-1, octave.height, octave.width)


@cache
def _bands(size: int, count: int, step: float, sigmas: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """`blur_matrices` as the span of each row's non-zero weights, and the matrices with room to read past their end."""
    matrices = blur_matrices(size, count, step, sigmas, torch.device("cpu")).numpy()
    first = (matrices > 0).argmax(2)
    return np.stack([first, first + (matrices > 0).sum(2)], 2), np.pad(matrices, ((0, 0), (0, 0), (0, TAPS)))


@kernel
def _octave(turned, across_spans, across, down_spans, down, out):
    """Both passes add up whole rows, which vectorises; the image is transposed between them."""
    levels, height, width = out.shape
    size = turned.shape[1]
    half, block, line = np.empty((size, width)), np.empty((8, size)), np.empty((1, width))
    for level in range(levels):
        for left in range(0, width, 8):
            count = min(8, width - left)
            for j in range(count):
                _add_rows(turned, across_spans, across, level, left + j, block, j)
            for y in range(size):
                for j in range(count):
                    half[y, np.uint64(left + j)] = block[j, y]
        for y in range(height):
            _add_rows(half, down_spans, down, level, y, line, 0)
            for x in range(width):
                out[level, y, x] = line[0, x]


@njit(inline="always")
def _add_rows(rows, spans, weights, level, sample, out, at):
    first, last = spans[level, sample, 0], np.uint64(len(rows) - 1)
    for k in range(first, spans[level, sample, 1], TAPS):
        w0, w1, w2 = weights[level, sample, k], weights[level, sample, k + 1], weights[level, sample, k + 2]
        w3, w4, w5 = weights[level, sample, k + 3], weights[level, sample, k + 4], weights[level, sample, k + 5]
        k0, k1, k2 = np.uint64(k), min(np.uint64(k + 1), last), min(np.uint64(k + 2), last)
        k3, k4, k5 = min(np.uint64(k + 3), last), min(np.uint64(k + 4), last), min(np.uint64(k + 5), last)
        for x in range(rows.shape[1]):
            total = 0.0 if k == first else out[at, x]
            total = total + w0 * rows[k0, x] + w1 * rows[k1, x] + w2 * rows[k2, x]
            out[at, x] = total + w3 * rows[k3, x] + w4 * rows[k4, x] + w5 * rows[k5, x]


def extrema(space: Tensor, layout: tuple[Octave, ...], mask: Tensor, least: float, count: int) -> Tensor:
    keys = space.new_zeros(len(space), count, dtype=torch.int64)
    rows, masks, out = space.numpy(), mask.contiguous().numpy(), keys.numpy()

    def face(index: int) -> None:
        found = [
            _extrema(_levels(rows[index], octave), masks[index], octave.start, octave.step, BORDER, np.float32(least))
            for octave in layout
        ]
        best = np.sort(np.concatenate(found))[::-1][:count]
        out[index, : len(best)] = best

    on_cores(face, len(space))
    return keys


@kernel
def _extrema(levels, mask, start, step, border, least):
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
def _is_extremum(levels, s, y, x):
    centre = levels[s + 1, y, x] - levels[s, y, x]
    smaller = larger = 0
    for level in range(s - 1, s + 2):
        for row in range(y - 1, y + 2):
            for column in range(x - 1, x + 2):
                value = levels[level + 1, row, column] - levels[level, row, column]
                smaller += value < centre
                larger += value > centre
    return smaller == 26 or larger == 26
