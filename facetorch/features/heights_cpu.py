"""The CPU twin of `heights.heights`. A patch stays in the cache, and a node that has settled drops out."""

import numpy as np
from torch import Tensor

from facetorch.features.heights import LEAST_SLOPE, SETTLED_MM
from facetorch.jit import Array, F, U, fast_jit

# The rows of `state`, which has a column for each node that still moves.
X, Y, LIMIT, HEIGHT, STEP, LAST_GAP, SLOPE, LOW, HIGH = range(9)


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

    for k in range(len(axes)):
        plane = axes[k]
        for i in range(size):
            node[i] = i
        for field in X, Y, LIMIT:
            for i in range(size):
                state[field, i] = nodes[field, i]
        state[HEIGHT], state[STEP], state[LAST_GAP] = 0, 0, 0
        state[SLOPE], state[LOW], state[HIGH] = F(1) / plane[2, 2], -1e30, 1e30
        count = size
        for lookup in range(lookups):
            _locate(count, plane, state, rows, columns, place, across, down)
            for i in range(count):
                upper[i], lower[i] = pairs[place[i]], pairs[place[i] + U(columns)]
            _gaps(count, plane, state, above, below, across, down, gap)
            _slopes(count, gap, state, least_slope, settled)
            _advance(count, gap, state)
            if lookup >= 2 or lookup == lookups - 1:
                count = _retire(count, state, settled, node, kept, out[k])


@fast_jit
def _locate(
    count: int, plane: Array, state: Array, rows: int, columns: int, place: Array, across: Array, down: Array
) -> None:
    u, v, height = state[X], state[Y], state[HEIGHT]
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
    count: int, plane: Array, state: Array, above: Array, below: Array, across: Array, down: Array, gap: Array
) -> None:
    u, v, height = state[X], state[Y], state[HEIGHT]
    xz, yz, nz, oz = plane[0, 2], plane[1, 2], plane[2, 2], plane[3, 2]
    for i in range(count):
        top = above[2 * i] + across[i] * (above[2 * i + 1] - above[2 * i])
        bottom = below[2 * i] + across[i] * (below[2 * i + 1] - below[2 * i])
        gap[i] = top + down[i] * (bottom - top) - (oz + u[i] * xz + v[i] * yz + height[i] * nz)


@fast_jit
def _slopes(count: int, gap: Array, state: Array, least_slope: F, settled: F) -> None:
    step, before, slope = state[STEP], state[LAST_GAP], state[SLOPE]
    for i in range(count):
        secant, old = max((before[i] - gap[i]) / step[i], least_slope), slope[i]
        slope[i] = secant if abs(step[i]) > settled else old
        before[i] = gap[i]


@fast_jit
def _advance(count: int, gap: Array, state: Array) -> None:
    height, step, slope = state[HEIGHT], state[STEP], state[SLOPE]
    low, high, limit = state[LOW], state[HIGH], state[LIMIT]
    for i in range(count):
        now, floor, ceiling = height[i], low[i], high[i]
        floor, ceiling = now if gap[i] > 0 else floor, ceiling if gap[i] > 0 else now
        guess = now + gap[i] / slope[i]
        guess = (floor + ceiling) * F(0.5) if (guess < floor) | (guess > ceiling) else guess
        guess = min(max(guess, -limit[i]), limit[i])
        low[i], high[i], step[i], height[i] = floor, ceiling, guess - now, guess


@fast_jit
def _retire(count: int, state: Array, settled: F, node: Array, kept: Array, result: Array) -> int:
    """Writes every height out, and moves the nodes that still move to the front."""
    left = U(0)
    for i in range(count):
        result[node[i]] = state[HEIGHT, i]
        kept[left], node[left] = i, node[i]
        left += U(abs(state[STEP, i]) > settled)
    for field in range(len(state)):
        for i in range(left):
            state[field, i] = state[field, kept[i]]
    return int(left)
