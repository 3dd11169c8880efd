"""The CPU twin of `heights.heights`. A patch stays in the cache, and a node that has settled drops out."""

import numpy as np
from torch import Tensor

from facetorch.features.heights import LEAST_SLOPE, SETTLED_MM
from facetorch.jit import Array, F, U, fast_jit


def heights(depth: Tensor, axes: Tensor, nodes: Tensor, lookups: int) -> Tensor:
    out = depth.new_empty(*axes.shape[:2], nodes.shape[1])
    images, planes, grid, results = (value.contiguous().numpy() for value in (depth, axes, nodes, out))
    rules = lookups, F(LEAST_SLOPE), F(SETTLED_MM)
    for face in range(len(depth)):
        _face(images[face], planes[face], grid, *rules, results[face])
    return out


@fast_jit
def _face(image: Array, axes: Array, nodes: Array, lookups: int, least_slope: F, settled: F, out: Array) -> None:
    rows, columns = image.shape
    size = nodes.shape[1]
    # Each pixel with its right neighbour as one 64-bit word, which halves the loads that cannot be vectorised.
    table = np.zeros((rows * columns, 2), F)
    flat = image.ravel()
    for i in range(rows * columns - 1):
        table[i, 0], table[i, 1] = flat[i], flat[i + 1]
    pairs = table.ravel().view(np.uint64)
    upper, lower = np.empty(size, np.uint64), np.empty(size, np.uint64)
    above, below = upper.view(F), lower.view(F)
    place, node, kept = np.empty(size, U), np.empty(size, U), np.empty(size, U)
    across, down, gap = np.empty(size, F), np.empty(size, F), np.empty(size, F)
    state = np.empty((9, size), F)
    u, v, limit, height, step = state[0], state[1], state[2], state[3], state[4]  # unpacking would hide their stride
    before, slope, low, high = state[5], state[6], state[7], state[8]

    for k in range(len(axes)):
        plane, result = axes[k], out[k]
        for i in range(size):
            node[i] = i
        for i in range(size):
            u[i], v[i], limit[i] = nodes[0, i], nodes[1, i], nodes[2, i]
        height[:], step[:], before[:], slope[:], low[:], high[:] = 0, 0, 0, F(1) / plane[2, 2], -1e30, 1e30
        count = size
        for lookup in range(lookups):
            _locate(count, plane, u, v, height, rows, columns, place, across, down)
            for i in range(count):
                upper[i], lower[i] = pairs[place[i]], pairs[place[i] + U(columns)]
            _gaps(count, plane, u, v, height, above, below, across, down, gap)
            _slopes(count, gap, step, before, slope, least_slope, settled)
            _advance(count, gap, slope, limit, height, step, low, high)
            if lookup >= 2 or lookup == lookups - 1:
                count = _retire(count, state, height, step, settled, node, kept, gap, result)


@fast_jit
def _locate(
    count: int,
    plane: Array,
    u: Array,
    v: Array,
    height: Array,
    rows: int,
    columns: int,
    place: Array,
    across: Array,
    down: Array,
) -> None:
    xc, yc, nc, oc = plane[0, 0], plane[1, 0], plane[2, 0], plane[3, 0]
    xr, yr, nr, orow = plane[0, 1], plane[1, 1], plane[2, 1], plane[3, 1]
    for i in range(count):
        column = min(max(oc + u[i] * xc + v[i] * yc + height[i] * nc, F(0)), F(columns - 1))
        row = min(max(orow + u[i] * xr + v[i] * yr + height[i] * nr, F(0)), F(rows - 1))
        left, top = min(np.floor(column), F(columns - 2)), min(np.floor(row), F(rows - 2))
        place[i] = min(U(np.int32(top * F(columns) + left)), U((rows - 1) * columns - 2))  # in bounds even for NaN
        across[i], down[i] = column - left, row - top


@fast_jit
def _gaps(
    count: int,
    plane: Array,
    u: Array,
    v: Array,
    height: Array,
    above: Array,
    below: Array,
    across: Array,
    down: Array,
    gap: Array,
) -> None:
    xz, yz, nz, oz = plane[0, 2], plane[1, 2], plane[2, 2], plane[3, 2]
    for i in range(count):
        top = above[2 * i] + across[i] * (above[2 * i + 1] - above[2 * i])
        bottom = below[2 * i] + across[i] * (below[2 * i + 1] - below[2 * i])
        gap[i] = top + down[i] * (bottom - top) - (oz + u[i] * xz + v[i] * yz + height[i] * nz)


@fast_jit
def _slopes(count: int, gap: Array, step: Array, before: Array, slope: Array, least_slope: F, settled: F) -> None:
    for i in range(count):
        secant, old = max((before[i] - gap[i]) / step[i], least_slope), slope[i]
        slope[i] = secant if abs(step[i]) > settled else old
        before[i] = gap[i]


@fast_jit
def _advance(
    count: int, gap: Array, slope: Array, limit: Array, height: Array, step: Array, low: Array, high: Array
) -> None:
    for i in range(count):
        now, floor, ceiling = height[i], low[i], high[i]
        floor, ceiling = now if gap[i] > 0 else floor, ceiling if gap[i] > 0 else now
        guess = now + gap[i] / slope[i]
        guess = (floor + ceiling) * F(0.5) if (guess < floor) | (guess > ceiling) else guess
        guess = min(max(guess, -limit[i]), limit[i])
        low[i], high[i], step[i], height[i] = floor, ceiling, guess - now, guess


@fast_jit
def _retire(
    count: int,
    state: Array,
    height: Array,
    step: Array,
    settled: F,
    node: Array,
    kept: Array,
    scratch: Array,
    result: Array,
) -> int:
    """Writes every height out, and moves the nodes that still move to the front."""
    left = U(0)
    for i in range(count):
        result[node[i]] = height[i]
        kept[left], node[left] = i, node[i]
        left += U(abs(step[i]) > settled)
    for field in range(len(state)):
        for i in range(left):
            state[field, i] = state[field, kept[i]]
    return int(left)
