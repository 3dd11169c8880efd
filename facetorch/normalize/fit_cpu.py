"""The CPU twin of `fit.normal_equations`, one face at a time."""

import numpy as np
import torch
from torch import Tensor

from facetorch.jit import Array, inline_jit, summing_jit
from facetorch.normalize.filters_cpu import sample
from facetorch.normalize.fit import GRID, Fit
from facetorch.normalize.template import MODES, Template

UNKNOWNS = 6 + MODES  # a turn, a shift and the shape
MIDDLE, PIXEL_MM = GRID.size // 2, GRID.pixel_mm


def normal_equations(model: Template, fit: Fit, scale_mm: float, surface: Tensor) -> Tensor:
    products = np.empty((len(surface), UNKNOWNS, UNKNOWNS + 1))
    _normal_equations(*_arrays(model, fit, surface), scale_mm, products)
    return torch.from_numpy(products)


def _arrays(model: Template, fit: Fit, surface: Tensor) -> list[Array]:
    return [tensor.contiguous().numpy() for tensor in (model.points, model.normals, model.modes, *fit, surface)]


@inline_jit
def _turned(rotation: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2] * z,
        rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2] * z,
        rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z,
    )


@summing_jit
def _normal_equations(
    points: Array,
    normals: Array,
    modes: Array,
    rotations: Array,
    noses: Array,
    shapes: Array,
    surfaces: Array,
    scale_mm: float,
    products: Array,
) -> None:
    count = points.shape[1]
    rows, weight = np.empty((UNKNOWNS + 1, count)), np.empty(count)
    for mode in range(MODES):
        for i in range(count):
            rows[6 + mode, i] = (
                modes[mode, 0, i] * normals[0, i]
                + modes[mode, 1, i] * normals[1, i]
                + modes[mode, 2, i] * normals[2, i]
            )

    for face in range(len(surfaces)):
        rotation, nose, shape, surface = rotations[face], noses[face], shapes[face], surfaces[face]
        for i in range(count):
            x, y, z = points[0, i], points[1, i], points[2, i]
            for mode in range(MODES):
                x += shape[mode] * modes[mode, 0, i]
                y += shape[mode] * modes[mode, 1, i]
                z += shape[mode] * modes[mode, 2, i]
            x, y, z = _turned(rotation, x, y, z)
            nx, ny, nz = _turned(rotation, normals[0, i], normals[1, i], normals[2, i])
            across, down = MIDDLE + (x + nose[0]) / PIXEL_MM, MIDDLE - (y + nose[1]) / PIXEL_MM
            height, seen = sample(surface, 0, across, down), sample(surface, 1, across, down)
            distance = (height / max(seen, 1e-3) - z - nose[2]) * max(nz, 0.3)
            rows[0, i], rows[1, i], rows[2, i] = y * nz - z * ny, z * nx - x * nz, x * ny - y * nx
            rows[3, i], rows[4, i], rows[5, i], rows[UNKNOWNS, i] = nx, ny, nz, distance
            weight[i] = seen * min(max(2 * nz, 0.0), 1.0) / (1 + (distance / scale_mm) ** 2) ** 2 / count

        for row in range(UNKNOWNS):
            for column in range(row, UNKNOWNS + 1):
                total = 0.0
                for i in range(count):
                    total += weight[i] * rows[row, i] * rows[column, i]
                products[face, row, column] = total
                if column < UNKNOWNS:
                    products[face, column, row] = total
