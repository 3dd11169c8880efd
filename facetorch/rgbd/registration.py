"""Whether a colour image lies on a depth image.

The outline of the nearest things in the depth image is laid on the colour image as it is, and at other scales and
shifts. The colour is unregistered only if the outline clearly follows its edges somewhere else and not where it is.
"""

import numpy as np
from PIL import Image

CELLS = 200  # along the longer side of the grid on which the two are compared
JUMP = 0.1  # of the depth, across an outline
NEAREST = 1.35  # times the depth of the nearest outline. Parallax shifts things behind that by another amount.
LEAST_OUTLINE, MOST_OUTLINE = 40, 128  # cells
CONTRAST = 8, 32  # between which a difference in colour, of 255, goes from no edge to a whole edge
SCALES = 1.025 ** np.arange(-28, 29)
SHIFTS = np.arange(-20, 21, 2)  # cells
# The share of the outline that lies on edges at the best place, and how much more than as given that must then be.
# Registered Kinect frames gain up to 0.39, and up to 0.24 at their highest fits of 0.9.
LEAST_GAINS = {0.6: 0.45, 0.9: 0.3, 0.95: 0.2}


def is_registered(depth: np.ndarray, image: np.ndarray) -> bool:
    """`depth` [H, W] is 0 in holes, and `image` [H, W, 3] is uint8. True where there is no telling."""
    given, best = fits(depth, image)
    return not any(best >= fit and best - given >= gain for fit, gain in LEAST_GAINS.items())


def fits(depth: np.ndarray, image: np.ndarray) -> tuple[float, float]:
    """The share of the outline that lies on colour edges as given, and at the best scale and shift worth trying."""
    step = max(round(max(depth.shape) / CELLS), 1)
    coarse = depth[step // 2 :: step, step // 2 :: step]
    directions, rows, columns = _outline(coarse)
    if len(rows) < LEAST_OUTLINE:
        return 0.0, 0.0
    edges = _edges(np.asarray(Image.fromarray(image).reduce(step)))
    given = float(edges[directions, rows, columns].mean())
    if given > 1 - min(LEAST_GAINS.values()):
        return given, given

    margin = 2 * SHIFTS.max() + 1  # a place that is clipped to half of it stays outside the image at every shift
    padded = np.pad(edges, ((0, 0), (margin, margin), (margin, margin)))
    reach = SHIFTS.max() - SHIFTS.min() + 1
    shifted = np.lib.stride_tricks.sliding_window_view(padded, (reach, reach), (1, 2))[..., ::2, ::2]
    best = given
    for scale in SCALES:
        tops = _scaled(rows, coarse.shape[0], scale) + margin + SHIFTS.min()
        lefts = _scaled(columns, coarse.shape[1], scale) + margin + SHIFTS.min()
        best = max(best, float(shifted[directions, tops, lefts].mean(0).max()))
    return given, best


def _scaled(places: np.ndarray, length: int, scale: float) -> np.ndarray:
    """About the middle of a side of `length`."""
    moved = np.rint((places - length / 2) * scale + length / 2).astype(int)
    return moved.clip(-SHIFTS.max() - 1, length + SHIFTS.max())


def _outline(depth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cells where three of a surface meet three of a hole or of the background: 0 across or 1 down, row and column."""
    far = np.where(depth > 0, depth, np.inf)
    near_sides = np.full((2, *depth.shape), np.inf, np.float32)
    for values, near_side in (far.T, near_sides[0].T), (far, near_sides[1]):
        runs = [values[:-2], values[1:-1], values[2:]]
        low, high = np.minimum.reduce(runs), np.maximum.reduce(runs)
        near = np.minimum(high[:-3], high[3:])
        near_side[2:-3] = np.where(np.maximum(low[:-3], low[3:]) > near * (1 + JUMP), near, np.inf)
    cells = np.flatnonzero(np.isfinite(near_sides))
    if len(cells):
        depths = near_sides.take(cells)
        cells = cells[depths < NEAREST * np.sort(depths)[len(depths) // 10]]
    directions, rows, columns = np.unravel_index(cells[:: len(cells) // MOST_OUTLINE + 1], near_sides.shape)
    return directions, rows, columns


def _edges(image: np.ndarray) -> np.ndarray:
    """[2, H, W] in 0..1: how much the colour changes round each cell, across and down."""
    planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.int16)
    change = np.zeros((2, *image.shape[:2]), np.float32)
    change[0, :, 1:-2] = np.abs(planes[:, :, 3:] - planes[:, :, :-3]).max(0)
    change[1, 1:-2] = np.abs(planes[:, 3:] - planes[:, :-3]).max(0)
    return ((change - CONTRAST[0]) / (CONTRAST[1] - CONTRAST[0])).clip(0, 1)
