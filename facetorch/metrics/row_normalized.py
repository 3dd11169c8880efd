"""Telling from a matrix of distances that each probe's row was given a scale of its own."""

import numpy as np
from torch import Tensor

LEAST_ROWS, MOST_ROWS = 3, 200
TOLERANCE = 1e-3  # of a row's spread, since files round their scores


def is_row_normalized(distances: Tensor, mask: Tensor) -> bool:
    """Whether all rows have one least, greatest or mean value or one length, as after min-max, z-scores or softmax."""
    step = len(distances) // MOST_ROWS + 1
    matrix, counted = distances[::step].detach().cpu().double().numpy(), mask[::step].cpu().numpy()
    known = np.isfinite(matrix)
    rows = [row[kept] for row, kept in zip(matrix, known & counted, strict=True)]
    whole = [row[kept] for row, kept in zip(matrix, known, strict=True)]  # a scan against itself too
    varied = [at for at, row in enumerate(rows) if len(row) and row.min() < row.max()]
    if len(varied) < LEAST_ROWS:
        return False
    spread = np.median([np.median(rows[at]) - rows[at].min() for at in varied])
    statistics = [[rows[at].min() for at in varied]]
    for part in [rows[at] for at in varied], [whole[at] for at in varied]:
        statistics += [[row.mean() for row in part], [np.sqrt((row**2).mean()) for row in part]]
        if np.median([np.count_nonzero(row == row.max()) for row in part]) == 1:  # and not a cap on raw scores
            statistics.append([row.max() for row in part])
    return any(np.ptp(values) <= TOLERANCE * spread for values in statistics)
