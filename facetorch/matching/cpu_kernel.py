"""The CPU matcher's greedy, which computes true distances lazily.

Entries come up in order of their lower bounds. One whose row and column are still free gets its true distance, and
waits until no bound is left below it. So the picks are exactly greedy's on the true float32 distances.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import float32, int32, int64, ndarray, uint64

from facetorch import simd
from facetorch.jit import bare_inline_jit, bare_jit
from facetorch.matching import cpu_waiting
from facetorch.matching.cpu_bounds import FAR, LOWEST, Band, Face, range_of_minima, refine, start_band, widen_band
from facetorch.matching.cpu_queue import Queue, fill_queue, is_free, least_bound, row_and_column
from facetorch.matching.cpu_short import OUT_OF_RANGE, Projection, Short, shorten
from facetorch.matching.cpu_waiting import Ends, Waiting
from facetorch.simd import LANES, LINE

CHUNK = 8  # true distances that are computed in a row; more would waste some on entries that are about to be struck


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
    queue: Queue
    struck: ndarray  # bool [2, K or L]: by slot, for rows and for columns
    chunk: ndarray  # int64 [CHUNK + 1]: `row's slot << 16 | column's slot`
    waiting: Waiting  # of `squared distance's bits << 32 | slots`, which sorts as greedy does
    # Guesses from the pairs before, which decide only the speed:
    reach: ndarray  # [1]: the bound that the first pass went up to
    columns_a_pick: ndarray  # [1]: how many columns that pass should reach, for each pick

    @classmethod
    def empty(cls, height: int, width: int) -> Self:
        band, queue, waiting = Band.empty(height, width), Queue.empty(height * width), Waiting.empty(height * width)
        struck, chunk = np.empty((2, max(height, width)), bool), np.empty(CHUNK + 1, int64)
        return cls(band, queue, struck, chunk, waiting, np.full(1, FAR), np.full(1, 1.6))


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
    counts, slots, leads, coarse_norms, norms, words, coarse_words = side.short
    size: int = int64(counts[place])  # type: ignore[assignment]
    sorted_features = slots[place], leads[place], coarse_norms[place], norms[place], words[place]
    return Face(side.values[n], size, *sorted_features, coarse_words)


@bare_inline_jit
def _greedy(rows: Face, columns: Face, rules: Rules, s: Scratch) -> float:
    """The sum of the picked distances, or NaN if that takes more than `rules.patience` true distances.

    Each pass takes the entries with bounds from `low` to `high`. Most pairs need only one.
    """
    missing, patience = min(rules.best, rows.size, columns.size), rules.patience
    s.struck[:] = False
    high, step = _first_pass(rows, columns, missing, rules.slack, s)
    low, total, refined, ends = LOWEST, 0.0, 0, cpu_waiting.clear(s.waiting)
    while True:
        widen_band(rows, columns, high, s.band)
        refined = refine(rows, columns, low, high, refined, s.struck[1], s.band)
        count, n = fill_queue(rows, s.band, refined, low, high, s.struck, s.queue), 0
        while n <= count:
            n, taken, ends = _next_distances(rows.values, columns.values, n, count, ends, s)
            patience -= taken
            if patience < 0:
                return math.nan
            floor = _least_square(least_bound(s.queue.entries[uint64(n)], low, high), rules)
            while cpu_waiting.least(s.waiting, ends) >> 32 < floor:
                key, ends = cpu_waiting.pop(s.waiting, ends)
                row, column = row_and_column(key)
                is_pick = is_free(key, s.struck)
                s.struck[0, row] |= is_pick
                s.struck[1, column] |= is_pick
                total += math.sqrt(int32(key >> 32).view(float32)) * is_pick
                missing -= is_pick
                if missing == 0:
                    return total
            n += n == count
        if high == FAR:
            return math.nan  # every entry was seen, so a distance was not a number
        if low == LOWEST:
            s.columns_a_pick[0] = min(s.columns_a_pick[0] * 1.05, 4.0)
        low, high, step = high + 1, min(high + step, FAR), 2 * step


@bare_inline_jit
def _first_pass(rows: Face, columns: Face, picks: int, slack: float, s: Scratch) -> tuple[int64, int64]:
    """The bound that the first pass goes up to, and how much further a second would go.

    A narrow band holds most columns' minima, and they tell about how far greedy will have to go.
    """
    start_band(rows, columns, s.band)
    widen_band(rows, columns, s.reach[0] // 2, s.band)
    least, high = range_of_minima(int(s.columns_a_pick[0] * picks), columns, s.band)
    s.reach[0] = high
    s.columns_a_pick[0] = max(s.columns_a_pick[0] * 0.985, 0.5)
    return high, (high - least) // 10 + int(slack * (math.sqrt(2 * high) + slack))


@bare_inline_jit
def _next_distances(a: ndarray, b: ndarray, n: int, count: int, ends: Ends, s: Scratch) -> tuple[int, int, Ends]:
    """Let a chunk of the queue's free entries, from `n` on, wait. Gives the new `n`, how many, and the new `ends`."""
    taken = 0
    while taken <= CHUNK and n < count:
        s.chunk[uint64(taken)] = entry = s.queue.entries[uint64(n)] & 0xFFFFFFFF
        taken += is_free(entry, s.struck)
        n += 1
    for place in range(min(taken, CHUNK)):
        row, column = row_and_column(s.chunk[place])
        next_row, next_column = row_and_column(s.chunk[min(place + 1, taken - 1)])
        square = _squared_distance(a[row], b[column], a[next_row], b[next_column])
        bits = int64(float32(square).view(int32)) & 0x7FFFFFFF  # a NaN may have a sign
        ends = cpu_waiting.push(s.waiting, ends, bits << 32 | s.chunk[place])
    return n - (taken > CHUNK), min(taken, CHUNK), ends  # the one past the chunk was only fetched


@bare_inline_jit
def _least_square(bound: int, rules: Rules) -> int:
    """The bits of the smallest squared distance that an entry with this bound can have."""
    if bound > FAR:
        return 2**31 - 1
    distance = max(math.sqrt(2 * max(bound, 0)) - rules.slack, 0.0) / rules.scale
    return int64(float32(distance * distance).view(int32))  # type: ignore[return-value]


@bare_inline_jit
def _squared_distance(a: ndarray, b: ndarray, next_a: ndarray, next_b: ndarray) -> float32:
    """Between `a` and `b`. Memory is what it waits for, so it fetches the next two features as it goes."""
    whole = len(a) - len(a) % (2 * LANES)
    even = odd = simd.full(float32(0))
    for start in range(0, whole, 2 * LANES):
        for line in range(0, 2 * LANES, LINE):
            simd.prefetch(next_a, start + line)
            simd.prefetch(next_b, start + line)
        first = simd.load(a, start) - simd.load(b, start)
        second = simd.load(a, start + LANES) - simd.load(b, start + LANES)
        even, odd = simd.add_product(even, first, first), simd.add_product(odd, second, second)
    rest = float32(0)
    for n in range(uint64(whole), uint64(len(a))):
        rest += (a[n] - b[n]) * (a[n] - b[n])
    return simd.total(even + odd) + rest
