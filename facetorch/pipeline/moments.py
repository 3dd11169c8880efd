"""A few numbers that a scan shares with its copies."""

import numpy as np

from facetorch.jit import Array, summing_jit
from facetorch.scan import Scan


def moments(scan: Scan) -> list[float]:
    """The number of points, and their moments along each axis. No order, unit or choice of axes changes them."""
    if not len(scan.points):
        return []
    powers = _central_moments(scan.points.contiguous().numpy().ravel())
    radius = np.sqrt(powers[1].mean()) or 1.0
    return [len(scan.points), *np.sort(np.arcsinh(np.abs(powers) / radius ** np.c_[1:4])).ravel().tolist()]


@summing_jit
def _central_moments(xyz: Array) -> Array:
    """The means of |d|, d² and d³ along each axis, [3, 3], where d is a point less the centroid."""
    powers, count = np.empty((3, 3)), len(xyz) // 3
    for axis in range(3):
        mean = first = second = third = 0.0
        for point in range(count):
            mean += xyz[3 * point + axis]
        mean /= count
        for point in range(count):
            offset = xyz[3 * point + axis] - mean
            first += abs(offset)
            second += offset * offset
            third += offset * offset * offset
        powers[0, axis], powers[1, axis], powers[2, axis] = first / count, second / count, third / count
    return powers
