"""The CPU twins of `resample.py`. They finish one scan before the next, so that its images stay in the cache."""

import numpy as np
import torch
from torch import Tensor

from facetorch.jit import Array, F, U, exact_jit, inline_jit
from facetorch.normalize.filters_cpu import BLUR, MAXIMUM, MINIMUM, SUM, enlarge, fill, median, over_3x3, sample, slopes
from facetorch.normalize.raster import FAR_MM, LAYER_DEPTH_MM, LAYER_PIXEL_MM, SPIKE_MM, STEPS_PER_MM, Grid
from facetorch.normalize.resample import DENSE, GRAZING, HOLE_PIXELS, OUTLIER_MM, for_half_grid

OUTSIDE = -1  # the row of a point that is off the grid, or is padding


def rough_surface(points: Tensor, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    surfaces = [_rough_surface(cloud, grid.size, grid.pixel_mm) for cloud in points.contiguous().numpy()]
    height, seen, keep = (torch.from_numpy(np.stack(parts)) for parts in zip(*surfaces, strict=True))
    return height, seen > 0, keep


def resample(points: Tensor, colors: Tensor, grid: Grid, mirror: bool) -> tuple[Tensor, Tensor]:
    images = np.empty((len(points), 4, grid.size, grid.size), F)
    measured = np.empty((len(points), grid.size, grid.size), bool)
    coarse_points = for_half_grid(points, grid).contiguous().numpy()
    for scan, (cloud, shades) in enumerate(zip(points.contiguous().numpy(), colors.contiguous().numpy(), strict=True)):
        rough, seen, keep = _rough_surface(coarse_points[scan], (grid.size + 1) // 2, 2 * grid.pixel_mm)
        counts = _resample(cloud, shades, keep, rough, grid.pixel_mm, images[scan])
        if mirror:
            _drop_grazing(seen, counts)
        np.greater(enlarge(seen, grid.size, grid.size), 0.5, out=measured[scan])
    return torch.from_numpy(images), torch.from_numpy(measured)


def crop(image: Tensor, measured: Tensor, grid: Grid, mirror: bool) -> tuple[Tensor, Tensor, Tensor]:
    image, measured = image.contiguous(), measured.contiguous()
    mask = np.empty(measured.shape, bool)
    for scan, (layers, known) in enumerate(zip(image.numpy(), measured.numpy(), strict=True)):
        _keep_sphere(known, layers[0], grid.pixel_mm)
        weight = known[::2, ::2].astype(F)
        _extend(layers, known, weight, mirror)
        closed = _close(np.maximum(weight, weight[:, ::-1]) if mirror else weight, HOLE_PIXELS)
        np.greater(enlarge(closed, grid.size, grid.size), 0.5, out=mask[scan])
        _keep_sphere(mask[scan], layers[0], grid.pixel_mm)
    return image, torch.from_numpy(mask).logical_or_(measured), measured


@exact_jit
def _pixels(points: Array, size: int, pixel_mm: float) -> tuple[Array, Array]:
    """The row and the column of each of `points` [3, N]."""
    rows, columns = np.empty(points.shape[1], np.int32), np.empty(points.shape[1], np.int32)
    middle, per_mm = F(size // 2), F(1 / pixel_mm)
    for i in range(points.shape[1]):
        column, row = middle + np.rint(points[0, i] * per_mm), middle - np.rint(points[1, i] * per_mm)
        inside = (column >= 0) & (column < F(size)) & (row >= 0) & (row < F(size))
        rows[i], columns[i] = np.int32(row if inside else F(OUTSIDE)), np.int32(column if inside else F(0))
    return rows, columns


@inline_jit
def _in_steps(height: F) -> F:
    return np.rint(height * F(STEPS_PER_MM)) / F(STEPS_PER_MM)


@exact_jit
def _close(mask: Array, radius: int) -> Array:
    """In place."""
    for step in range(2 * radius):
        over_3x3(MAXIMUM if step < radius else MINIMUM, mask, mask)
    return mask


@exact_jit
def _layer_bounds(nearest: Array) -> tuple[Array, Array]:
    """The heights between which `raster.front_layer` keeps a pixel's points."""
    size, far = len(nearest), F(FAR_MM)
    occupied, lowest = np.empty((size, size), F), np.empty((size, size), F)
    for y in range(size):
        for x in range(size):
            occupied[y, x] = nearest[y, x] > -far
            lowest[y, x] = nearest[y, x] if occupied[y, x] else far
    over_3x3(MINIMUM, lowest, lowest)
    for y in range(size):
        for x in range(size):
            nearest[y, x] = nearest[y, x] if occupied[y, x] else lowest[y, x]
    surface, low, high = median(nearest), np.empty((size, size), F), np.empty((size, size), F)
    for y in range(size):
        for x in range(size):
            surface[y, x] = surface[y, x] if occupied[y, x] else lowest[y, x]
            high[y, x] = surface[y, x] if surface[y, x] < far else -far
    over_3x3(MINIMUM, surface, low)
    over_3x3(MAXIMUM, high, high)
    neighbours = over_3x3(SUM, occupied, occupied)
    for y in range(size):
        for x in range(size):
            low[y, x] = max(low[y, x] - F(SPIKE_MM), surface[y, x] - F(LAYER_DEPTH_MM))
            high[y, x] = high[y, x] + F(SPIKE_MM) if neighbours[y, x] >= 3 else -far
    return low, high


@exact_jit
def _front_layer(points: Array, size: int) -> Array:
    rows, columns = _pixels(points, size, LAYER_PIXEL_MM)
    nearest, keep = np.empty((size, size), F), np.empty(len(rows), np.bool_)
    nearest.fill(-FAR_MM)
    for i in range(len(rows)):
        if rows[i] != OUTSIDE:
            y, x = U(rows[i]), U(columns[i])
            nearest[y, x] = max(nearest[y, x], points[2, i])
    low, high = _layer_bounds(nearest)
    for i in range(len(rows)):
        y, x = U(rows[i]), U(columns[i])
        keep[i] = rows[i] != OUTSIDE and low[y, x] < points[2, i] < high[y, x]
    return keep


def _rough_surface(points: Array, size: int, pixel_mm: float) -> tuple[Array, Array, Array]:
    keep = _front_layer(points, int(size * pixel_mm / LAYER_PIXEL_MM) + 2)
    height, counts = np.zeros((1, size, size), F), np.zeros((size, size), F)
    _splat(points, keep, pixel_mm, height[0], counts)
    fill(height, counts, F(1))
    return height[0], _close(np.minimum(counts, 1), 1), keep


@exact_jit
def _splat(points: Array, keep: Array, pixel_mm: float, sums: Array, counts: Array) -> None:
    rows, columns = _pixels(points, len(sums), pixel_mm)
    for i in range(len(rows)):
        if keep[i] and rows[i] != OUTSIDE:
            y, x = U(rows[i]), U(columns[i])
            sums[y, x] += _in_steps(points[2, i])
            counts[y, x] += F(1)


def _resample(points: Array, colors: Array, keep: Array, rough: Array, pixel_mm: float, image: Array) -> Array:
    """Fills `image` [4, H, W], and returns the blurred number of points in each pixel."""
    size = image.shape[1]
    counts, lit = np.zeros((2, size, size), F)
    image.fill(0)
    over_3x3(BLUR, rough, rough)
    _splat_inliers(points, colors, keep, rough, pixel_mm, image, counts, lit)
    for layer in (counts, lit, *image):
        over_3x3(BLUR, layer, layer)
    fill(image[:1], counts, F(DENSE))
    fill(image[1:], lit, F(DENSE))
    np.add(median(image[0]), enlarge(rough, size, size), out=image[0])
    return counts


@exact_jit
def _splat_inliers(
    points: Array, colors: Array, keep: Array, rough: Array, pixel_mm: float, sums: Array, counts: Array, lit: Array
) -> None:
    """Adds up the height over `rough` and the colour of the points that lie near it."""
    bounds = np.empty((2, len(rough), len(rough)), F)
    for y in range(len(rough)):
        for x in range(len(rough)):
            slope_x, slope_y = slopes(rough, y, x)
            bounds[0, y, x], bounds[1, y, x] = rough[y, x], F(OUTLIER_MM) + abs(slope_x) + abs(slope_y)

    rows, columns = _pixels(points, len(counts), pixel_mm)
    middle, per_mm = F(len(counts) // 2 / 2), F(0.5 / pixel_mm)
    for i in range(len(rows)):
        if keep[i] and rows[i] != OUTSIDE:
            across, down = middle + points[0, i] * per_mm, middle - points[1, i] * per_mm
            rest = points[2, i] - sample(bounds, 0, across, down)
            if abs(rest) < sample(bounds, 1, across, down):
                row, column = U(rows[i]), U(columns[i])
                sums[0, row, column] += _in_steps(rest)
                counts[row, column] += F(1)
                lit[row, column] += F((colors[0, i] | colors[1, i] | colors[2, i]) > 0)
                for channel in range(3):
                    sums[1 + channel, row, column] += F(colors[channel, i])


def _drop_grazing(seen: Array, counts: Array) -> None:
    density = counts[::2, ::2].copy()
    for _ in range(4):
        over_3x3(BLUR, density, density)
    seen *= density >= GRAZING * density[:, ::-1]


@exact_jit
def _keep_sphere(mask: Array, height: Array, pixel_mm: float) -> None:
    middle, step = len(mask) // 2, F(pixel_mm)
    for row in range(len(mask)):
        for column in range(len(mask)):
            x, y, z = F(column - middle) * step, F(row - middle) * step, height[row, column]
            mask[row, column] &= x * x + y * y + z * z <= F((middle * pixel_mm) ** 2)


def _extend(image: Array, measured: Array, weight: Array, mirror: bool) -> None:
    """Fills `image` [4, H, W] outside `measured`, of which `weight` holds every other row and column."""
    small, guide = np.empty((2, len(image), *weight.shape), F)
    _weighted_samples(image, weight, small, guide)
    if mirror:
        fill(guide, weight + weight[:, ::-1], F(1))
        seam = weight - over_3x3(MINIMUM, weight, np.empty_like(weight))
        small -= guide
        small *= seam
        fill(small, seam, F(1))
        small += guide
    else:
        fill(small, weight, F(1))
    for layer, smooth in zip(image, small, strict=True):
        _replace_outside(layer, measured, enlarge(smooth, *layer.shape))


@exact_jit
def _weighted_samples(image: Array, weight: Array, sums: Array, both_sides: Array) -> None:
    """Fills `sums` from every other row and column, and `both_sides` with those plus their mirror image."""
    size = len(weight)
    for layer in range(len(image)):
        for y in range(size):
            for x in range(size):
                sums[layer, y, x] = image[layer, 2 * y, 2 * x] * weight[y, x]
        for y in range(size):
            for x in range(size):
                both_sides[layer, y, x] = sums[layer, y, x] + sums[layer, y, U(size - 1 - x)]


@exact_jit
def _replace_outside(image: Array, mask: Array, other: Array) -> None:
    for y in range(len(image)):
        for x in range(image.shape[1]):
            kept, replacement = image[y, x], other[y, x]
            image[y, x] = kept if mask[y, x] else replacement
