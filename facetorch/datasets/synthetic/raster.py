"""A z-buffer for grids of vertices. Apart from the rest so that numba is imported only to render."""

import numba
import numpy as np

from facetorch.datasets.synthetic.anatomy import Array


@numba.njit(cache=True, nogil=True, error_model="numpy")
def draw(grid: Array, values: Array, focal_px: float, depth: Array, image: Array) -> None:
    """Draw vertices [3, R, C] carrying `values` [V, R, C] into `depth` [H, W] and `image` [H, W, V], where nearer.

    The camera is at the origin and looks along -z. Faces that are turned away from it are skipped.
    """
    height, width = depth.shape
    away = -grid[2]
    u = (width - 1) / 2 + focal_px * grid[0] / away
    v = (height - 1) / 2 - focal_px * grid[1] / away
    for row in range(grid.shape[1] - 1):
        for column in range(grid.shape[2] - 1):
            for half in range(2):
                a, b, c = (row, column), (row + half, column + 1), (row + 1, column + 1 - half)
                area = (u[c] - u[a]) * (v[b] - v[a]) - (u[b] - u[a]) * (v[c] - v[a])
                if area <= 0:
                    continue
                top, bottom = _span(v[a], v[b], v[c], height)
                left, right = _span(u[a], u[b], u[c], width)
                for y in range(top, bottom):
                    for x in range(left, right):
                        of_a = (u[c] - x) * (v[b] - y) - (u[b] - x) * (v[c] - y)
                        of_b = (u[a] - x) * (v[c] - y) - (u[c] - x) * (v[a] - y)
                        of_c = (u[b] - x) * (v[a] - y) - (u[a] - x) * (v[b] - y)
                        if min(of_a, of_b, of_c) < 0:
                            continue
                        here = (of_a * away[a] + of_b * away[b] + of_c * away[c]) / area
                        if here < depth[y, x]:
                            depth[y, x] = here
                            for k in range(len(values)):
                                mixed = of_a * values[k, *a] + of_b * values[k, *b] + of_c * values[k, *c]
                                image[y, x, k] = mixed / area


@numba.njit(inline="always")
def _span(a: float, b: float, c: float, size: int) -> tuple[int, int]:
    return max(int(np.ceil(min(a, b, c))), 0), min(int(np.floor(max(a, b, c))) + 1, size)
