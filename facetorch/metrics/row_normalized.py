"""Telling from a matrix of distances that each probe's row was given a scale of its own."""

import numpy as np
from torch import Tensor

LEAST_ROWS, MOST_ROWS = 3, 500  # where a fusion's parts rarely agree, few rows reach an end
TOLERANCE = 1e-3  # of a row's spread, since files round their scores
LEAST_AT_BOUNDS = 5  # rows; scaling a whole symmetric matrix to 0..1 leaves four there


def is_row_normalized(distances: Tensor, mask: Tensor) -> bool:
    """Whether all rows have one least, greatest or mean value or one length, as after min-max, z-scores or softmax."""
    step = len(distances) // MOST_ROWS + 1
    matrix, counted = distances[::step].detach().cpu().double().numpy(), mask[::step].cpu().numpy()
    known = np.isfinite(matrix)
    rows = [row[kept] for row, kept in zip(matrix, known & counted, strict=True)]
    whole = [row[kept] for row, kept in zip(matrix, known, strict=True)]  # a scan against itself too
    varied = [at for at, row in enumerate(rows) if len(row) and row.min() < row.max()]
    if varied and _fused_from_min_max([rows[at] for at in varied]):
        return True
    if len(varied) < LEAST_ROWS:
        return False
    spread = np.median([np.median(rows[at]) - rows[at].min() for at in varied])
    statistics = [[rows[at].min() for at in varied]]
    for part in [rows[at] for at in varied], [whole[at] for at in varied]:
        statistics += [[row.mean() for row in part], [np.sqrt((row**2).mean()) for row in part]]
        if np.median([np.count_nonzero(row == row.max()) for row in part]) == 1:  # and not a cap on raw scores
            statistics.append([row.max() for row in part])
    return any(np.ptp(values) <= TOLERANCE * spread for values in statistics)


def _fused_from_min_max(rows: list[np.ndarray]) -> bool:
    """A mean of min-max scores spans most of 0..1 in each row, and reaches an end wherever its parts agree."""
    low = 0 if min(row.min() for row in rows) >= 0 else -1  # negated similarities lie in -1..0
    if any(row.min() < low or row.max() > low + 1 for row in rows) or np.median([np.ptp(row) for row in rows]) < 0.5:
        return False
    at_low, at_high = (np.array([np.count_nonzero(row == end) for row in rows]) for end in (low, low + 1))
    if np.median(at_high) > 1:  # a cap on raw scores
        return False
    return bool(np.count_nonzero((at_low == 1) | (at_high == 1)) >= min(LEAST_AT_BOUNDS, len(rows) / 2))
