"""Smooth random fields over the head's grid of vertices."""

from functools import cache

import numpy as np
from numpy.random import Generator

from facetorch.simulation.builtin.anatomy import ANGLE, Array, mean_head, product

_RADIUS_MM = 75  # turns a column's angle into a distance round the head


def field(random: Generator, size_mm: float, size_across_mm: float | None = None) -> Array:
    """Noise of unit variance over the head, [ROWS, COLUMNS], whose blobs are about `size_mm` across."""
    up, across = _blobs(size_mm, size_across_mm or size_mm)
    return product(product(up, random.standard_normal((up.shape[1], across.shape[1]), np.float32)), across.T)


def mirrored_field(random: Generator, size_mm: float, sign: int = 1) -> Array:
    """A field that is nearly the same on both sides of the face; with `sign=-1`, nearly opposite."""
    values = field(random, size_mm)
    return 0.75 * values + 0.6 * sign * values[:, ::-1]


@cache
def _blobs(size_up_mm: float, size_across_mm: float) -> tuple[Array, Array]:
    def along(places: Array, size_mm: float) -> Array:
        centres = np.arange(places[0] - size_mm, places[-1] + size_mm, size_mm / 2)
        weights = np.exp(-np.minimum(((places[:, None] - centres) / (0.6 * size_mm)) ** 2, 20))
        return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)

    return along(mean_head()[1, :, 0], size_up_mm), along(_RADIUS_MM * ANGLE, size_across_mm)
