"""Pixels that resizing has mixed with holes or with the background. They float in front of the surface."""

from itertools import product

import numpy as np

JUMP = 0.1  # of the depth, between neighbours that lie on different things
SLOPE = 3.0  # pixels of depth for each pixel across, between neighbours on one surface
LEAST_STEP = 0.006  # of the depth: what noise alone may put between such neighbours
LEAST_AGREEING = 4  # of eight neighbours. A pixel on a sharp outline has five, and one on a blurred outline two.


def is_blurred(depth: np.ndarray) -> bool:
    """Whether many jumps in `depth` [H, W], which is 0 in holes, pass through a value between their two sides."""
    rows = depth[:: len(depth) // 64 + 1]
    left, middle, right = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    jump = JUMP * middle
    to_left, to_right = np.abs(left - middle) > jump, np.abs(right - middle) > jump
    floating = to_left & to_right & (np.maximum(left, right) > middle) & (middle > 0)
    at_jumps = (to_left | to_right) & (middle > 0)
    return bool(np.count_nonzero(floating) > max(4, 0.1 * np.count_nonzero(at_jumps)))


def without_blur(depth: np.ndarray, focal_length: float) -> np.ndarray:
    """With holes in place of the pixels that few of their neighbours agree with."""
    height, width = depth.shape
    padded, tolerance = np.pad(depth, 1, "reflect"), depth * max(SLOPE / focal_length, LEAST_STEP)
    agreeing = np.zeros(depth.shape, np.uint8)
    for top, left in product(range(3), repeat=2):
        if (top, left) != (1, 1):
            agreeing += np.abs(padded[top : top + height, left : left + width] - depth) < tolerance
    return depth * (agreeing >= LEAST_AGREEING)
