"""The CPU twins of `gradients.orientations` and `gradients.descriptors`, which skip empty slots."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from facetorch.features import gradients
from facetorch.features.keypoints import ORIENTATION_BINS, LevelKeypoints
from facetorch.jit import Array, F, U, fast_jit

# Abramowitz and Stegun's 4.4.49, highest power first. Unlike the library's arctangent, it vectorises.
ARCTANGENT = (
    0.0028662257,
    -0.0161657367,
    0.0429096138,
    -0.07528964,
    0.1065626393,
    -0.1420889944,
    0.1999355085,
    -0.3333314528,
)


def orientations(space: Tensor, keypoints: LevelKeypoints) -> Tensor:
    weights = gradients.orientation_weights(space.device).numpy()
    return _each_face(_orientations, space, keypoints, gradients.ORIENTATION_SPACING, ORIENTATION_BINS, weights)


def descriptors(space: Tensor, keypoints: LevelKeypoints, window_sigmas: float) -> Tensor:
    spacing = window_sigmas / gradients.DESCRIPTOR_SAMPLES
    return _each_face(_descriptors, space, keypoints, spacing, 128, _cells(), F(gradients.CLIP))


def _each_face(
    run: Callable, space: Tensor, keypoints: LevelKeypoints, spacing: float, length: int, *constants: object
) -> Tensor:
    out = space.new_zeros(*keypoints.mask.shape, length)
    cos, sin = keypoints.angle.cos() * keypoints.sigma * spacing, keypoints.angle.sin() * keypoints.sigma * spacing
    levels = torch.stack([keypoints.start, keypoints.height, keypoints.width, keypoints.mask], -1).numpy()
    frames = torch.stack([keypoints.column, keypoints.row, cos, sin], -1).numpy()
    rows, results = space.numpy(), out.numpy()
    for face in range(len(space)):
        run(rows[face], levels[face], frames[face], results[face], *constants)
    return out


@cache
def _cells() -> Array:
    """[4, samples]: each cell's weights along a side, as in kornia: a triangle under a Gaussian."""
    samples = gradients.DESCRIPTOR_SAMPLES
    u = np.arange(samples) - (samples - 1) / 2
    centres = (np.arange(4)[:, None] - 1.5) * (samples // 4)
    return (np.maximum(samples // 5 + 0.5 - np.abs(u - centres), 0) * np.exp(-((u / samples) ** 2))).astype(F)


@fast_jit
def _orientations(space: Array, levels: Array, frames: Array, out: Array, weights: Array) -> None:
    side, bins = len(weights) + 2, out.shape[1]
    offsets, place, work = _workspace(side)
    dx, dy, length, direction = work[0], work[1], work[2], work[3]
    flat = weights.ravel()
    histogram = np.empty(bins + 2, F)
    for k in range(len(out)):
        if not levels[k, 3]:
            continue
        window = _window(space, levels[k], frames[k], offsets, place, work)
        for y in range(side - 2):
            for x in range(side - 2):
                at, to = U((y + 1) * side + x + 1), U(y * (side - 2) + x)
                dx[to], dy[to] = window[at + U(1)] - window[at - U(1)], window[at + U(side)] - window[at - U(side)]
        _polar(len(flat), dx, dy, F(bins), length, direction)
        histogram[:] = 0
        for i in range(len(flat)):
            lower = U(direction[i])
            vote = length[i] * flat[i]
            share = (direction[i] - F(lower)) * vote
            histogram[lower] += vote - share
            histogram[lower + U(1)] += share
        for i in range(bins + 2):
            out[k, i % bins] += histogram[i]


@fast_jit
def _descriptors(space: Array, levels: Array, frames: Array, out: Array, cells: Array, clip: F) -> None:
    side = cells.shape[1]
    size = side * side
    offsets, place, work = _workspace(side)
    dx, dy, length, direction = work[0], work[1], work[2], work[3]
    votes, strips = np.empty((side, side * 8), F), np.empty((4, side * 8), F)
    flat = votes.ravel()
    for k in range(len(out)):
        if not levels[k, 3]:
            continue
        window = _window(space, levels[k], frames[k], offsets, place, work)
        _differences(window, side, dx, dy)
        _polar(size, dx, dy, F(8), length, direction)
        flat[:] = 0
        for i in range(size):
            lower = U(direction[i])
            share = (direction[i] - F(lower)) * length[i]
            flat[U(8 * i) + (lower & U(7))] = length[i] - share
            flat[U(8 * i) + ((lower + U(1)) & U(7))] = share
        strips[:] = 0
        for cell in range(4):
            for y in range(side):
                weight = cells[cell, y]
                if weight > 0:
                    for i in range(side * 8):
                        strips[cell, i] += weight * votes[y, i]
        for row in range(4):
            for turn in range(8):
                a = b = c = d = F(0)  # the row's four cells, which add up side by side
                for x in range(side):
                    vote = strips[row, U(8 * x + turn)]
                    a, b = a + cells[0, x] * vote, b + cells[1, x] * vote
                    c, d = c + cells[2, x] * vote, d + cells[3, x] * vote
                for column, total in enumerate((a, b, c, d)):
                    out[k, 16 * turn + 4 * row + column] = total
        _to_unit(out[k], clip)
        _to_unit(out[k], F(1))


@fast_jit
def _workspace(side: int) -> tuple[Array, Array, Array]:
    offsets = np.empty((2, side * side), F)
    for i in range(side * side):
        offsets[0, i], offsets[1, i] = i % side - (side - 1) / 2, i // side - (side - 1) / 2
    return offsets, np.empty(side * side, U), np.empty((5, side * side), F)


@fast_jit
def _window(space: Array, level: Array, frame: Array, offsets: Array, place: Array, work: Array) -> Array:
    """`gradients.windows` for one keypoint, flattened."""
    start, height, width = level[0], level[1], level[2]
    centre_column, centre_row, cos, sin = frame[0], frame[1], frame[2], frame[3]
    u, v, across, down, window = offsets[0], offsets[1], work[0], work[1], work[4]
    for i in range(len(place)):
        column = min(max(centre_column + cos * u[i] - sin * v[i], F(0)), F(width - 1))
        row = min(max(centre_row + sin * u[i] + cos * v[i], F(0)), F(height - 1))
        left, top = min(np.floor(column), F(width - 2)), min(np.floor(row), F(height - 2))
        place[i] = min(U(np.int32(top) * width + np.int32(left)), U((height - 1) * width - 2))  # in bounds even for NaN
        across[i], down[i] = column - left, row - top
    upper, lower = space[start:], space[start + width :]
    for i in range(len(place)):
        a, b = place[i], place[i] + U(1)
        above = upper[a] + across[i] * (upper[b] - upper[a])
        below = lower[a] + across[i] * (lower[b] - lower[a])
        window[i] = above + down[i] * (below - above)
    return window


@fast_jit
def _differences(window: Array, side: int, dx: Array, dy: Array) -> None:
    """Central differences, with the rim repeated."""
    size = side * side
    for i in range(size - 2):
        dx[i + 1] = window[i + 2] - window[i]
    inner, below = dy[side:], window[2 * side :]
    for i in range(size - 2 * side):
        inner[i] = below[i] - window[i]
    for i in range(side):
        first, last, bottom = i * side, i * side + side - 1, size - side + i
        dx[first], dx[last] = window[first + 1] - window[first], window[last] - window[last - 1]
        dy[i], dy[bottom] = window[side + i] - window[i], window[bottom] - window[bottom - side]


@fast_jit
def _polar(count: int, dx: Array, dy: Array, turn: F, length: Array, direction: Array) -> None:
    """Each gradient's length, and its direction from 0 to `turn`."""
    for i in range(count):
        x, y = abs(dx[i]), abs(dy[i])
        t = min(x, y) / max(max(x, y), F(1e-30))
        s = t * t
        series = F(0)
        for coefficient in ARCTANGENT:
            series = F(coefficient) + s * series
        angle = t * (F(1) + s * series)
        angle = F(math.pi / 2) - angle if y > x else angle
        angle = F(math.pi) - angle if dx[i] < 0 else angle
        angle = F(math.tau) - angle if dy[i] < 0 else angle
        length[i], direction[i] = np.sqrt(x * x + y * y), angle * (turn / F(math.tau))


@fast_jit
def _to_unit(values: Array, clip: F) -> None:
    total = F(0)
    for value in values:
        total += value * value
    scale = F(1) / max(np.sqrt(total), F(1e-12))
    for i in range(len(values)):
        values[i] = min(values[i] * scale, clip)
