"""The plain baseline for normalisation: section 2 of Mian et al. in NumPy, SciPy and OpenCV, one scan at a time.

It needs what facetorch does not: a range scanner's grid, in mm, with the face looking along +z.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import CloughTocher2DInterpolator, LinearNDInterpolator

RADIUS_MM, SPIKE_MM, RING_MM = 80, 5, 14
SIDE = 2 * RADIUS_MM + 1
SQUARE = np.ones((3, 3), np.uint8)

# (x, y) of N points and their values [N, C] -> an image [SIDE, SIDE, C] at 1 mm, with NaN off the face
Resample = Callable[[np.ndarray, np.ndarray], np.ndarray]


class PlainFace(NamedTuple):
    depth: np.ndarray  # [SIDE, SIDE]
    mask: np.ndarray
    colors: np.ndarray  # [SIDE, SIDE, 3] uint8
    nose: np.ndarray  # in the scan
    axes: np.ndarray  # the face's, as columns


def interpolated(xy: np.ndarray, values: np.ndarray) -> np.ndarray:
    """SciPy's `griddata`, with one triangulation for depth and colour."""
    steps = np.arange(-RADIUS_MM, RADIUS_MM + 1)
    return LinearNDInterpolator(xy, values)(steps[None], -steps[:, None])


def binned(xy: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rougher and much faster: the mean in each pixel, and for an empty one the mean of its neighbours."""
    column, row = np.rint(xy * (1, -1) + RADIUS_MM).astype(int).clip(0, SIDE - 1).T
    sums = np.dstack([np.bincount(row * SIDE + column, w, SIDE**2).reshape(SIDE, SIDE) for w in (None, *values.T)])
    sums = np.where(sums[..., :1] > 0, sums, cv2.blur(sums, (3, 3)))
    return sums[..., 1:] / np.where(sums[..., :1] > 0.01, sums[..., :1], np.nan)


def plain_normalize(grid: np.ndarray, colors: np.ndarray, resample: Resample = interpolated) -> PlainFace:
    """`grid` [H, W, 3] has NaN where there is no point, and `colors` [H, W, 3] is uint8."""
    box = _box(np.isfinite(grid[..., 2]))
    grid, colors = grid[box].astype(np.float32), colors[box]
    depth = np.nan_to_num(grid[..., 2], nan=-1e5)
    median = cv2.medianBlur(depth, 5)
    valid = (abs(depth - median) < SPIKE_MM) & (median > -1e5)
    nose = _nose(grid, median, valid)

    valid &= np.einsum("ijk,ijk->ij", grid - nose, grid - nose) < RADIUS_MM**2
    box = _box(valid)
    points, colors, valid = _filled(np.nan_to_num(grid[box] - nose), colors[box], valid[box])
    smooth = cv2.medianBlur(np.ascontiguousarray(points[..., 2]), 3)
    points[..., 2] = np.where(cv2.erode(valid.view(np.uint8), SQUARE), smooth, points[..., 2])

    cloud = points[valid]
    axes = _hotelling(cloud)
    cloud = cloud @ axes
    image = resample(cloud[:, :2], np.column_stack([cloud[:, 2], colors[valid]]))
    mask, image = np.isfinite(image[..., 0]), np.nan_to_num(image)
    return PlainFace(image[..., 0], mask, image[..., 1:].astype(np.uint8), nose, axes)


def _box(mask: np.ndarray) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def _nose(grid: np.ndarray, median: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The point that stands highest above every chord of a ring around it, searched on a grid of about 2 mm."""
    pixel_mm = np.nanmedian(abs(np.diff(grid[::8, :, 0], axis=1)))
    step = max(1, round(2 / pixel_mm))
    reach, seen = round(RING_MM / (step * pixel_mm)), valid[::step, ::step].astype(np.float32)
    cover = cv2.GaussianBlur(seen, (5, 5), 0)
    height = cv2.GaussianBlur(median[::step, ::step] * seen, (5, 5), 0) / np.where(cover > 0.1, cover, np.nan)
    padded, (rows, columns) = np.pad(height, reach, constant_values=np.nan), height.shape

    def drop(down: int, right: int) -> np.ndarray:
        """Bounded, or the step from the jaw to the neck would outdo any nose."""
        return np.minimum(height - padded[reach + down :, reach + right :][:rows, :columns], RING_MM)

    slant = round(reach / 2**0.5)
    chords = (0, reach), (reach, 0), (slant, slant), (slant, -slant)
    rises = np.array([drop(down, right) + drop(-down, -right) for down, right in chords])
    score = np.where((seen > 0) & np.isfinite(rises).all(0), rises.min(0) + rises.mean(0), -np.inf)
    row, column = np.unravel_index(score.argmax(), score.shape)
    return np.append(grid[step * row, step * column, :2], median[step * row, step * column])


def _filled(points: np.ndarray, colors: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cubic interpolation of the holes. Only their rims are triangulated, not the whole face."""
    face = np.zeros(valid.shape, np.uint8)
    outlines = cv2.findContours(valid.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    holes = (cv2.drawContours(face, outlines, -1, 1, cv2.FILLED) > 0) & ~valid
    if holes.any():
        rims = valid & (cv2.dilate(holes.view(np.uint8), SQUARE) > 0)
        values = CloughTocher2DInterpolator(np.argwhere(rims), np.hstack([points[rims], colors[rims]]))
        filling, colors = values(np.argwhere(holes)), colors.copy()
        points[holes], colors[holes] = filling[:, :3], np.nan_to_num(filling[:, 3:]).clip(0, 255)
    return points, colors, (valid | holes) & np.isfinite(points[..., 2])


def _hotelling(cloud: np.ndarray) -> np.ndarray:
    """Turn the face to its principal axes and sample it evenly again, at 2 mm, until they stay where they are."""
    axes, side = np.eye(3), RADIUS_MM + 1
    for _ in range(10):
        posed = cloud @ axes
        column, row = np.rint((posed[:, :2] + RADIUS_MM) / 2).astype(int).clip(0, side - 1).T
        counts = np.bincount(row * side + column)
        cells = np.flatnonzero(counts)
        heights = np.bincount(row * side + column, posed[:, 2])[cells] / counts[cells]
        vectors = np.linalg.eigh(np.cov([2 * (cells % side), 2 * (cells // side), heights])).eigenvectors
        z, y = vectors[:, 0], vectors[:, 1 + abs(vectors[1, 1:]).argmax()]
        z, y = z * np.sign(z[2]), y * np.sign(y[1])
        turn = np.column_stack([np.cross(y, z), y, z])
        axes = axes @ turn
        if np.trace(turn) > 1 + 2 * np.cos(np.radians(0.3)):
            break
    return axes
