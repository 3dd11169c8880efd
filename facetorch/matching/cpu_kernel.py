"""The CPU matcher's greedy, which computes true distances lazily.

Entries come up in order of their lower bounds. One whose row and column are still free gets its true distance and waits
in a heap, until no bound is left below it. So the picks are exactly greedy's on the true float32 distances.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import float32, int32, int64, ndarray, uint64

from facetorch.jit import bare_inline_jit, bare_jit
from facetorch.matching import simd
from facetorch.matching.cpu_bounds import (
    FAR,
    Band,
    Face,
    fill_queue,
    least_bound,
    range_of_minima,
    start_band,
    widen_band,
)
from facetorch.matching.cpu_short import OUT_OF_RANGE, Projection, Short, shorten
from facetorch.matching.simd import LANES, LINE

CHUNK = 6  # true distances that are computed in a row; more would waste some on entries that are about to be struck


class Side(NamedTuple):
    values: ndarray  # [N, K, D] float32
    mask: ndarray  # [N, K] bool
    short: Short


class Rules(NamedTuple):
    best: int
    scale: float  # the shortener's
    slack: float  # by which two short vectors may be too far apart
    patience: int  # the most true distances for a pair


class Scratch(NamedTuple):
    """One thread's memory."""

    band: Band
    struck: ndarray  # bool [2, K or L]: by slot, for rows and for columns
    chunk: ndarray  # int64 [CHUNK + 1]: `row's slot << 16 | column's slot`
    heap: ndarray  # int64 [K L]: `squared distance's bits << 32 | slots`, which sorts as greedy does
    # Guesses from the pairs before, which decide only the speed:
    reach: ndarray  # [1]: the bound that the first pass went up to
    columns_a_pick: ndarray  # [1]: how many columns that pass should reach, for each pick

    @classmethod
    def empty(cls, height: int, width: int) -> Self:
        struck, heap = np.empty((2, max(height, width)), bool), np.empty(height * width, int64)
        return cls(
            Band.empty(height, width), struck, np.empty(CHUNK + 1, int64), heap, np.zeros(1, int64), np.full(1, 1.6)
        )


@bare_jit
def match_pairs(a: Side, b: Side, p: Projection, pairs: ndarray, rules: Rules, s: Scratch, sums: ndarray) -> None:
    """Fill `sums` for the faces of `a` and `b` that `pairs` [N, 2] names; with infinity for a value out of range.

    If `b.short` has room for one face only, each face of `b` is shortened as it comes up, and so is read only once.
    """
    streamed = len(b.short.counts) < len(b.values)
    for n in range(len(sums)):
        i, j = pairs[n, 0], pairs[n, 1]
        if n == 0 or j != pairs[n - 1, 1]:
            s.band.fetched[0] = 0
            if streamed:
                shorten(b.values[j], b.mask[j], p, b.short, 0)
        rows, columns = _face(a, i, i), _face(b, j, 0 if streamed else j)
        if OUT_OF_RANGE in (rows.size, columns.size):
            sums[n] = math.inf
        elif rows.size and columns.size:
            sums[n] = _greedy(rows, columns, rules, s)
        else:
            sums[n] = 0


@bare_inline_jit
def _face(side: Side, n: int, place: int) -> Face:
    counts, slots, leads, norms, words = side.short
    size: int = int64(counts[place])  # type: ignore[assignment]
    return Face(side.values[n], size, slots[place], leads[place], norms[place], words[place])


@bare_inline_jit
def _greedy(rows: Face, columns: Face, rules: Rules, s: Scratch) -> float:
    """The sum of the picked distances, or NaN if that takes more than `rules.patience` true distances.

    Each pass takes the entries with bounds from `low` to `high`. Four pairs in five need only one.
    """
    missing, patience = min(rules.best, rows.size, columns.size), rules.patience
    s.struck[:] = False
    high, step = _first_pass(rows, columns, missing, rules.slack, s)
    low, total, waiting = -1, 0.0, 0
    while True:
        widen_band(rows, columns, high, s.band)
        count, n = fill_queue(rows, columns, low, high, s.struck, s.band), 0
        while n <= count:
            n, taken = _next_distances(rows.values, columns.values, n, count, s)
            patience -= taken
            if patience < 0:
                return math.nan
            for place in range(taken):
                _push(s.heap, waiting + place, s.chunk[place])
            waiting += taken
            floor = _least_square(least_bound(s.band.queue[uint64(n)], low, high), rules)
            while waiting and s.heap[0] >> 32 < floor:
                pick = _pop(s.heap, waiting)
                waiting -= 1
                if _is_free(pick, s.struck):
                    row, column = _row_and_column(pick)
                    s.struck[0, row] = s.struck[1, column] = True
                    total += math.sqrt(int32(pick >> 32).view(float32))
                    missing -= 1
                    if missing == 0:
                        return total
            n += n == count
        if high == FAR:
            return math.nan  # every entry was seen, so a distance was not a number
        if low < 0:
            s.columns_a_pick[0] = min(s.columns_a_pick[0] * 1.05, 4.0)
        low, high, step = high + 1, min(high + step, FAR), 3 * step


@bare_inline_jit
def _first_pass(rows: Face, columns: Face, picks: int, slack: float, s: Scratch) -> tuple[int64, int64]:
    """The bound that the first pass goes up to, and how much further a second would go.

    A narrow band holds most columns' minima, and they tell about how far greedy will have to go.
    """
    start_band(rows, columns, s.band)
    widen_band(rows, columns, s.reach[0] // 2, s.band)
    least, high = range_of_minima(int(s.columns_a_pick[0] * picks), columns, s.band)
    s.reach[0] = high if high < FAR else 0
    s.columns_a_pick[0] = max(s.columns_a_pick[0] * 0.99, 1.0)
    return high, (high - least) // 8 + int(slack * (math.sqrt(2 * high) + slack))


@bare_inline_jit
def _next_distances(a: ndarray, b: ndarray, n: int, count: int, s: Scratch) -> tuple[int, int]:
    """Fill the chunk with heap keys for the queue's free entries from `n` on. Gives the new `n`, and how many."""
    taken = 0
    while taken <= CHUNK and n < count:
        s.chunk[uint64(taken)] = entry = s.band.queue[uint64(n)] & 0xFFFFFFFF
        taken += _is_free(entry, s.struck)
        n += 1
    for place in range(min(taken, CHUNK)):
        row, column = _row_and_column(s.chunk[place])
        next_row, next_column = _row_and_column(s.chunk[min(place + 1, taken - 1)])
        square = _squared_distance(a[row], b[column], a[next_row], b[next_column])
        s.chunk[place] |= int64(float32(square).view(int32)) << 32
    return n - (taken > CHUNK), min(taken, CHUNK)  # the one past the chunk was only fetched


@bare_inline_jit
def _least_square(bound: int, rules: Rules) -> int:
    """The bits of the smallest squared distance that an entry with this bound can have."""
    if bound > FAR:
        return 2**31 - 1
    distance = max(math.sqrt(2 * max(bound, 0)) - rules.slack, 0.0) / rules.scale
    return int64(float32(distance * distance).view(int32))  # type: ignore[return-value]


@bare_inline_jit
def _row_and_column(entry: int) -> tuple[uint64, uint64]:
    return uint64(entry >> 16 & 0xFFFF), uint64(entry & 0xFFFF)


@bare_inline_jit
def _is_free(entry: int, struck: ndarray) -> bool:
    row, column = _row_and_column(entry)
    return not struck[0, row] | struck[1, column]


@bare_inline_jit
def _squared_distance(a: ndarray, b: ndarray, next_a: ndarray, next_b: ndarray) -> float32:
    """Between `a` and `b`. Memory is what it waits for, so it fetches the next two features as it goes."""
    whole = len(a) - len(a) % (2 * LANES)
    even = odd = simd.full(float32(0))
    for start in range(0, whole, 2 * LANES):
        for line in range(0, 2 * LANES, LINE):
            simd.prefetch(next_a, start + line)
            simd.prefetch(next_b, start + line)
        first = simd.subtract(simd.load(a, start), simd.load(b, start))
        second = simd.subtract(simd.load(a, start + LANES), simd.load(b, start + LANES))
        even, odd = simd.add_product(even, first, first), simd.add_product(odd, second, second)
    rest = float32(0)
    for n in range(uint64(whole), uint64(len(a))):
        rest += (a[n] - b[n]) * (a[n] - b[n])
    return simd.total(simd.add(even, odd)) + rest


@bare_inline_jit
def _push(heap: ndarray, size: int, key: int) -> None:
    place = size
    while place and heap[uint64((place - 1) >> 1)] > key:
        heap[uint64(place)] = heap[uint64((place - 1) >> 1)]
        place = (place - 1) >> 1
    heap[uint64(place)] = key


@bare_inline_jit
def _pop(heap: ndarray, size: int) -> int:
    """The hole sinks to a leaf, which needs no unpredictable branch, and the last key rises from there."""
    top, last, place = heap[0], heap[uint64(size - 1)], int64(0)
    while 2 * place + 2 < size:
        child = 2 * place + 1 + int64(heap[uint64(2 * place + 2)] < heap[uint64(2 * place + 1)])
        heap[uint64(place)] = heap[uint64(child)]
        place = child
    _push(heap, place, last)
    return top
