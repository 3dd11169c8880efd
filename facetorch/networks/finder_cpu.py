"""The CPU twins of what the finder's networks compute from a depth view before their first layer."""

import numpy as np
import torch
from torch import Tensor

from facetorch.jit import Array, F, exact_jit, inline_jit
from facetorch.networks.finder import HEAD_PIXEL_MM, HEAD_PIXELS, STRIDE, UNIT_MM

EMPTY = F(-np.inf)
CELLS = HEAD_PIXELS // STRIDE


def view_channels(depth: Tensor, pixel_mm: float) -> Tensor:
    return torch.from_numpy(_view_channels(depth.contiguous().numpy(), F(1.5 * pixel_mm))).permute(0, 3, 1, 2)


def cell_means(channels: Tensor) -> tuple[Tensor, Tensor]:
    means = torch.from_numpy(_cell_means(channels.permute(0, 2, 3, 1).contiguous().numpy()))
    return means[:, :3], means[:, 3]


@inline_jit
def _slope(here: F, there: F, softness_mm: F) -> F:
    step = there - here if min(here, there) > EMPTY else F(0)
    return (step + step) / (abs(step) + softness_mm)


@exact_jit
def _view_channels(views: Array, softness_mm: F) -> Array:
    count, height, width = views.shape
    channels = np.empty((count, height, 4 * width), F)
    padded, filled = np.empty((height + 2, width + 2), F), np.empty((height + 1, width + 1), F)
    padded.fill(EMPTY)
    filled.fill(EMPTY)
    for view in range(count):
        for y in range(height):
            for x in range(width):
                padded[y + 1, x + 1] = views[view, y, x]
        for y in range(height):
            for x in range(width):
                nearest = max(padded[y, x + 1], padded[y + 1, x], padded[y + 1, x + 2], padded[y + 2, x + 1])
                filled[y, x] = padded[y + 1, x + 1] if padded[y + 1, x + 1] > EMPTY else nearest
        for y in range(height):
            for x in range(width):
                depth, right, below = filled[y, x], filled[y, x + 1], filled[y + 1, x]
                channels[view, y, 4 * x] = F(1) if depth > EMPTY else F(0)
                channels[view, y, 4 * x + 1] = depth / F(2 * UNIT_MM) if depth > EMPTY else F(0)
                channels[view, y, 4 * x + 2] = _slope(depth, right, softness_mm)
                channels[view, y, 4 * x + 3] = _slope(depth, below, softness_mm)
    return channels.reshape(count, height, width, 4)


@exact_jit
def _cell_means(channels: Array) -> Array:
    """[B, 4, 256]: x, y, z and the share that is seen."""
    means, middle = np.empty((len(channels), 4, CELLS**2), F), (HEAD_PIXELS - 1) / 2
    for view in range(len(channels)):
        for cell in range(CELLS**2):
            top, left = cell // CELLS * STRIDE, cell % CELLS * STRIDE
            x = y = z = count = 0.0
            for row in range(top, top + STRIDE):
                for column in range(left, left + STRIDE):
                    seen = channels[view, row, column, 0]
                    x, y = x + seen * (column - middle), y + seen * (middle - row)
                    z, count = z + channels[view, row, column, 1], count + seen
            each = 1 / max(count, 1.0)
            means[view, 0, cell], means[view, 1, cell] = x * each * HEAD_PIXEL_MM, y * each * HEAD_PIXEL_MM
            means[view, 2, cell], means[view, 3, cell] = z * each * 2 * UNIT_MM, count / STRIDE**2
    return means
