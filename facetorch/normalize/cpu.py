"""CPU twins of normalisation's steps. Each does its twin's arithmetic, in the same order."""

import numpy as np
import torch
from torch import Tensor

from facetorch.jit import Array, F, exact_jit
from facetorch.normalize.raster import FAR_MM, STEPS_PER_MM, Grid


def _array(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy()


def transform(pose: Tensor, points: Tensor) -> Tensor:
    return torch.from_numpy(_transform(_array(pose.float()), _array(points)))


@exact_jit
def _transform(pose: Array, points: Array) -> Array:
    moved = np.empty_like(points)
    for scan in range(len(points)):
        x, y, z = points[scan, 0], points[scan, 1], points[scan, 2]
        for axis in range(3):
            (a, b, c, shift), out = pose[scan, axis], moved[scan, axis]
            for i in range(len(x)):
                out[i] = a * x[i] + b * y[i] + c * z[i] + shift
    return moved


def within(points: Tensor, colors: Tensor, centre: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    kept, shades = _within(*map(_array, (points, colors, centre, radius)))
    return torch.from_numpy(kept), torch.from_numpy(shades)


@exact_jit
def _within(points: Array, colors: Array, centre: Array, radius: Array) -> tuple[Array, Array]:
    count, _, length = points.shape
    chosen, counts = np.empty((count, length), np.uint32), np.zeros(count, np.int64)
    for scan in range(count):
        (cx, cy, cz), found = centre[scan], 0
        for i in range(length):
            x, y, z = points[scan, 0, i] - cx, points[scan, 1, i] - cy, points[scan, 2, i] - cz
            chosen[scan, found] = i
            found += x * x + y * y + z * z < radius[scan] * radius[scan]
        counts[scan] = found
    shape = count, 3, max(counts.max(), 1)
    kept, shades = np.full(shape, np.nan, F), np.zeros(shape, np.uint8)
    for scan in range(count):
        for axis in range(3):
            for i in range(counts[scan]):
                kept[scan, axis, i] = points[scan, axis, chosen[scan, i]]
                shades[scan, axis, i] = colors[scan, axis, chosen[scan, i]]
    return kept, shades


def cells(grid: Grid, points: Tensor) -> Tensor:
    return torch.from_numpy(_cells(_array(points), grid.size, F(1 / grid.pixel_mm)))


@exact_jit
def _cells(points: Array, size: int, per_mm: F) -> Array:
    found, middle, side = np.empty((len(points), points.shape[2]), np.int64), F(size // 2), F(size)
    for scan in range(len(points)):
        x, y, out = points[scan, 0], points[scan, 1], found[scan]
        for i in range(len(x)):
            column, row = np.rint(x[i] * per_mm) + middle, middle - np.rint(y[i] * per_mm)
            inside = (column >= 0) & (column < side) & (row >= 0) & (row < side)
            out[i] = np.int32(column + row * side if inside else side * side)
    return found


def nearest(grid: Grid, cells: Tensor, heights: Tensor) -> Tensor:
    return grid.image(torch.from_numpy(_nearest(_array(cells), _array(heights), grid.size**2 + 1, -FAR_MM)))


@exact_jit
def _nearest(cells: Array, heights: Array, size: int, empty: float) -> Array:
    top = np.full((len(cells), size), empty, F)
    for scan in range(len(cells)):
        for i in range(cells.shape[1]):
            cell = np.uint32(cells[scan, i])
            top[scan, cell] = max(top[scan, cell], heights[scan, i])
    return top


def total(grid: Grid, cells: Tensor, values: Tensor) -> Tensor:
    return grid.image(torch.from_numpy(_total(_array(cells), _array(values), grid.size**2 + 1))).float()


@exact_jit
def _total(cells: Array, values: Array, size: int) -> Array:
    sums = np.zeros((len(values), values.shape[1], size), np.int32)
    for scan in range(len(values)):
        for i in range(cells.shape[1]):
            cell = np.uint32(cells[scan, i])
            if cell < size - 1:
                for channel in range(values.shape[1]):
                    sums[scan, channel, cell] += values[scan, channel, i]
    return sums


def splat(grid: Grid, cells: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
    flat = _splat(_array(cells), _array(heights), grid.size**2 + 1, F(STEPS_PER_MM))
    sums, counts = grid.image(torch.from_numpy(flat)).float()
    return sums / STEPS_PER_MM, counts


@exact_jit
def _splat(cells: Array, heights: Array, size: int, steps: F) -> Array:
    sums = np.zeros((2, len(cells), size), np.int64)
    for scan in range(len(cells)):
        for i in range(cells.shape[1]):
            cell = np.uint32(cells[scan, i])
            if cell < size - 1:
                sums[0, scan, cell] += np.int64(np.rint(heights[scan, i] * steps))
                sums[1, scan, cell] += 1
    return sums


def _planes(image: Tensor) -> Array:
    return _array(image).reshape(-1, *image.shape[-2:])


def halve(image: Tensor) -> Tensor:
    return torch.from_numpy(_halve(_planes(image))).unflatten(0, image.shape[:-2])


@exact_jit
def _halve(planes: Array) -> Array:
    count, height, width = planes.shape
    half, line = np.empty((count, (height + 1) // 2, (width + 1) // 2), F), np.empty(width + 2, F)
    for plane in range(count):
        for y in range(0, height, 2):
            above, row, below = planes[plane, max(y - 1, 0)], planes[plane, y], planes[plane, min(y + 1, height - 1)]
            for x in range(width):
                line[x + 1] = (above[x] + below[x]) * F(0.5) + row[x]
            line[0], line[width + 1], out = line[1], line[width], half[plane, y // 2]
            for x in range(len(out)):
                out[x] = (line[2 * x] + line[2 * x + 2]) * F(0.5) + line[2 * x + 1]
    return half


def enlarge(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(_enlarge(_planes(image), shape[-2], shape[-1])).unflatten(0, image.shape[:-2])


@exact_jit
def _enlarge(planes: Array, height: int, width: int) -> Array:
    count, rows, columns = planes.shape
    large, wide = np.empty((count, height, width), F), np.empty((rows, 2 * columns), F)
    for plane in range(count):
        for y in range(rows):
            row, out = planes[plane, y], wide[y]
            for x in range(columns - 1):
                out[2 * x], out[2 * x + 1] = row[x], (row[x] + row[x + 1]) * F(0.5)
            out[-2] = out[-1] = row[-1]
        for y in range(height):
            above, below, out = wide[y // 2], wide[min((y + 1) // 2, rows - 1)], large[plane, y]
            for x in range(width):
                out[x] = (above[x] + below[x]) * F(0.5)
    return large
