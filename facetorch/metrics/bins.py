"""Cutting a column of numbers into bins with round edges."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, floor, log10

import numpy as np

from facetorch.errors import FacetorchError

MOST_CHOSEN_BINS = 7
USUAL_PROBES, LEAST_PROBES = 15, 8  # in a bin that is chosen for the user: on average, and in the two outer ones
MOST_BINS = 100


def bin_edges(column: str, values: np.ndarray, bins: float | Sequence[float] | None) -> list[float]:
    """The rising edges between the bins of `values` [N]. `bins` is those edges, or a width, or None to choose one."""
    if isinstance(bins, Sequence):
        return list(bins)
    if not len(values):
        return []
    if bins is not None:
        if np.ptp(values) > bins * MOST_BINS:
            raise FacetorchError(f"bins of {bins:g} cut {column} into more than {MOST_BINS}; choose wider ones")
        return _edges(values, bins)
    low, high = np.quantile(values, [0.02, 0.98])
    count = np.clip(len(values) // USUAL_PROBES, 2, MOST_CHOSEN_BINS)
    if low == high:
        return []
    power = 10.0 ** floor(log10((high - low) / count))
    width = next(step * power for step in (1, 2, 5, 10, 20) if step * power * count >= high - low)
    edges = _edges(values.clip(low, high), width)
    least = min(LEAST_PROBES, len(values) // 4)
    return [edge for edge in edges if least <= np.count_nonzero(values < edge) <= len(values) - least]


def _edges(values: np.ndarray, width: float) -> list[float]:
    """Multiples of `width`. Signed values, such as angles, get a bin centred on 0 instead."""
    offset = 0.5 if values.min() < 0 < values.max() else 0
    steps = range(floor(values.min() / width) - 1, ceil(values.max() / width) + 1)
    edges = [float(f"{(step + offset) * width:.12g}") for step in steps]
    return [edge for edge in edges if values.min() < edge <= values.max()]


def bin_names(edges: Sequence[float]) -> list[str]:
    """One more than `edges`. A bin holds its lower edge."""
    words = [f"{edge:.12g}" for edge in edges]
    if not words:
        return ["any"]
    return [f"under {words[0]}", *(f"{low} to {high}" for low, high in pairwise(words)), f"{words[-1]} or more"]
