"""The CPU twin of `counts.add_impostors`. A table of even cells takes the place of a search among the thresholds."""

import numpy as np
from torch import Tensor

from facetorch.jit import Array, U, exact_jit, inline_jit

CELLS = 16384


def add_impostors(*tensors: Tensor) -> None:
    _add(*(tensor.contiguous().numpy() for tensor in tensors))  # the counts are contiguous already


@exact_jit
def _add(
    impostor: Array, thresholds: Array, row_people: Array, column_people: Array, by_row: Array, by_column: Array
) -> None:
    edges = np.append(thresholds, np.inf)
    low = edges[0]
    per_unit = (CELLS - 1) / (edges[-2] - low)
    before = np.zeros(CELLS + 2, U)  # for each cell, the thresholds in earlier ones
    for threshold in edges[:-1]:
        before[_cell(threshold, low, per_unit) + 1] += 1
    for cell in range(CELLS):
        before[cell + 1] += before[cell]
    for row in range(len(impostor)):
        counts = by_row[row_people[row]]
        for column, distance in enumerate(impostor[row]):
            if distance < np.inf:
                place = before[_cell(distance, low, per_unit)]
                while edges[place] < distance:
                    place += U(1)
                counts[place] += 1
                by_column[U(column_people[column]), place] += 1


@inline_jit
def _cell(distance: float, low: float, per_unit: float) -> U:
    """It never falls as the distance rises."""
    place = (distance - low) * per_unit
    return U(min(place if place > 0 else 0.0, CELLS))  # it is NaN for the only threshold itself
