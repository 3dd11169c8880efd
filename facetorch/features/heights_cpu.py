"""The CPU twin of `heights.heights`. Nodes go in vectors, and a vector whose nodes have all settled drops out.

Each part of a step has its own short loop over a patch's vectors, which lets a CPU work on several of them at once.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from facetorch import simd
from facetorch.features.heights import LEAST_SLOPE, SETTLED_MM
from facetorch.jit import Array, F, bare_inline_jit, kernel
from facetorch.simd import LANES, aligned

COLUMN, ROW, DEPTH = range(3)


class State(NamedTuple):
    """Of the search from one patch's nodes, [D] each."""

    height: Array
    step: Array  # that led to the height
    gap: Array  # up to the surface
    last_gap: Array
    slope: Array
    low: Array
    high: Array
    across: Array  # where a node lies in its cell of four pixels
    down: Array
    cell: Array  # int32: where that cell starts in the table of corners
    start: Array  # [3, D]: the column, row and depth at height 0
    moving: Array  # [D / LANES]: the first node of each vector that has not settled

    @classmethod
    def empty(cls, nodes: int) -> Self:
        floats, moving = aligned(F, cls._fields.index("cell"), nodes), np.empty(nodes // LANES, np.int64)
        return cls._make([*floats, aligned(np.int32, nodes), aligned(F, 3, nodes), moving])


def heights(depth: Tensor, axes: Tensor, nodes: Tensor, lookups: int) -> Tensor:
    out = np.empty((*axes.shape[:2], nodes.shape[1]), F)
    padded = np.pad(nodes.contiguous().numpy(), ((0, 0), (0, -nodes.shape[1] % LANES)), "edge")
    corners, state = aligned(F, *depth.shape[1:], 4), State.empty(padded.shape[1])
    images, all_planes = (tensor.float().contiguous().numpy() for tensor in (depth, axes))
    for image, planes, result in zip(images, all_planes, out, strict=True):
        _face(image, planes, padded, lookups, corners, state, result)
    return torch.from_numpy(out)


@kernel(_nrt=False, fastmath={"contract"})
def _face(image: Array, planes: Array, nodes: Array, lookups: int, corners: Array, s: State, out: Array) -> None:
    _fill_corners(image, corners)
    for k, plane in enumerate(planes):
        count, normal = len(s.moving), plane[2]
        for n in range(count):
            s.moving[n] = n * LANES
            _start(n * LANES, plane, nodes, s)
        for _ in range(lookups):
            for at in s.moving[:count]:
                _locate(at, normal, corners, s)
            for at in s.moving[:count]:
                _measure_gap(at, normal, corners, s)
            for at in s.moving[:count]:
                _advance(at, nodes[2], s)
            count = _drop_settled(count, s)
        for n in range(out.shape[1]):
            out[k, n] = s.height[n]


@bare_inline_jit
def _fill_corners(image: Array, corners: Array) -> None:
    """Put each cell's four pixels side by side, so that one load gets them."""
    for y in range(len(image) - 1):
        upper, lower, cells = image[y], image[y + 1], corners[y]
        for x in range(len(upper) - 1):
            cells[x, 0], cells[x, 1], cells[x, 2], cells[x, 3] = upper[x], upper[x + 1], lower[x], lower[x + 1]


@bare_inline_jit
def _start(at: int, plane: Array, nodes: Array, s: State) -> None:
    u, v = simd.load(nodes[0], at), simd.load(nodes[1], at)
    for axis in range(3):
        simd.store(s.start[axis], at, u * plane[0, axis] + plane[3, axis] + v * plane[1, axis])
    simd.store(s.height, at, simd.full(F(0)))
    simd.store(s.step, at, simd.full(F(0)))
    simd.store(s.slope, at, simd.full(F(1) / plane[2, DEPTH]))
    simd.store(s.low, at, simd.full(F(-np.inf)))
    simd.store(s.high, at, simd.full(F(np.inf)))


@bare_inline_jit
def _coordinate(axis: int, at: int, normal: Array, s: State) -> simd.Vector:
    return simd.load(s.start[axis], at) + simd.load(s.height, at) * normal[axis]


@bare_inline_jit
def _locate(at: int, normal: Array, corners: Array, s: State) -> None:
    rows, columns, _ = corners.shape
    column = min(max(_coordinate(COLUMN, at, normal, s), 0), columns - 1)  # in bounds even for NaN
    row = min(max(_coordinate(ROW, at, normal, s), 0), rows - 1)
    left, top = min(simd.truncate(column), columns - 2), min(simd.truncate(row), rows - 2)
    simd.store(s.cell, at, (top * columns + left) * 4)
    simd.store(s.across, at, column - simd.to_float(left))
    simd.store(s.down, at, row - simd.to_float(top))


@bare_inline_jit
def _measure_gap(at: int, normal: Array, corners: Array, s: State) -> None:
    a, b, c, d = simd.gather_fours(corners, s.cell, at)
    across, down = simd.load(s.across, at), simd.load(s.down, at)
    upper, lower = a + across * (b - a), c + across * (d - c)
    simd.store(s.gap, at, upper + down * (lower - upper) - _coordinate(DEPTH, at, normal, s))


@bare_inline_jit
def _advance(at: int, limits: Array, s: State) -> None:
    height, step, gap = simd.load(s.height, at), simd.load(s.step, at), simd.load(s.gap, at)
    secant = max((simd.load(s.last_gap, at) - gap) / step, LEAST_SLOPE)
    slope = simd.where(simd.absolute(step) > SETTLED_MM, secant, simd.load(s.slope, at))
    low, high = simd.where(gap > 0, height, simd.load(s.low, at)), simd.where(gap > 0, simd.load(s.high, at), height)
    guess, limit = height + gap / slope, simd.load(limits, at)
    guess = simd.where((guess < low) | (guess > high), (low + high) * 0.5, guess)
    guess = min(limit, max(limit * -1, guess))
    simd.store(s.height, at, guess)
    simd.store(s.step, at, guess - height)
    simd.store(s.last_gap, at, gap)
    simd.store(s.slope, at, slope)
    simd.store(s.low, at, low)
    simd.store(s.high, at, high)


@bare_inline_jit
def _drop_settled(count: int, s: State) -> int:
    """Of the first `count` in `s.moving`. It gives how many are left."""
    left = 0
    for at in s.moving[:count]:
        s.moving[left] = at
        left += simd.to_bits(simd.absolute(simd.load(s.step, at)) > SETTLED_MM) != 0
    return left
