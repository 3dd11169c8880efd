"""The CPU matcher's numba kernel: integer products give lower bounds, and greedy computes true distances lazily.

An entry's *bound* is half the squared distance between two int16 short vectors. Entries come up in order of their
bounds, in passes of a few hundred. One whose row and column are still free gets its true distance and waits in a heap,
until no bound is left below it. So the picks are exactly greedy's on the true float32 distances.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from numpy import float32, int32, int64, ndarray, uint32, uint64

from facetorch.jit import OPTIONS
from facetorch.matching import simd
from facetorch.matching.simd import LANES

ROWS = 8  # of one tile of the product
BUCKETS = 256  # a pass sorts its entries this finely
GONE = 2**31 - 1  # above every bound


class Side(NamedTuple):
    values: ndarray  # [N, K, D] float32
    words: ndarray  # [N, K, W] int32: the short vectors, two int16 to a word
    mask: ndarray  # [N, K] bool


class Scratch(NamedTuple):
    """One thread's memory. Rows and columns number a pair's valid features; an entry is `row << 16 | column`."""

    row_slots: ndarray  # [K]: where each row's feature is in its face
    column_slots: ndarray  # [L]
    panels: ndarray  # [L / LANES, W, LANES]: the columns' words, negated
    row_norms: ndarray  # [K]: half the squared length of each short vector
    column_norms: ndarray  # [L]
    bounds: ndarray  # [K, L]; GONE once the true distance is known
    minima: ndarray  # [K]: each row's smallest bound in a free column
    rows_gone: ndarray  # [K]: 0, or GONE once struck
    columns_gone: ndarray  # [L]
    queue: ndarray  # int64 [K L]
    found: ndarray  # int64 [K L]: `bucket << 32 | entry`
    starts: ndarray  # [BUCKETS + 1]
    floors: ndarray  # [BUCKETS + 1]: the bits of the smallest squared distance that a bucket can hold
    heap: ndarray  # int64 [K L]: `squared distance's bits << 32 | entry`, which sorts as greedy does


def new_scratch(height: int, width: int, words: int) -> Scratch:
    height, width = (math.ceil(count / 64) * 64 for count in (height, width))

    def aligned(*shape: int) -> ndarray:
        return torch.empty(shape, dtype=torch.int32, device="cpu").numpy()

    queue, found, heap = np.empty((3, height * width + 64), int64)
    return Scratch(
        row_slots=aligned(height),
        column_slots=aligned(width),
        panels=aligned(width // LANES, words, LANES),
        row_norms=aligned(height),
        column_norms=aligned(width),
        bounds=aligned(height, width),
        minima=aligned(height),
        rows_gone=aligned(height),
        columns_gone=aligned(width),
        queue=queue,
        found=found,
        starts=aligned(BUCKETS + 1),
        floors=aligned(BUCKETS + 1),
        heap=heap,
    )


# Nothing below allocates, so it can do without reference counts, which are atomic and shared between threads.
# Unsigned indices spare numba's test for negative ones.
_OPTIONS: dict[str, Any] = OPTIONS | {"_nrt": False}
_INNER: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_compiled: Any = njit(**_OPTIONS, **_INNER)


@njit(cache=True, **_OPTIONS)
def match_pairs(
    a: Side,
    b: Side,
    first: ndarray,
    second: ndarray,
    best: int,
    scale: float,
    slack: float,
    patience: int,
    s: Scratch,
    sums: ndarray,
) -> None:
    """Fill `sums` for the faces `a[first]` and `b[second]`. Runs of one `second` face share its packing."""
    height = width = 0
    for n in range(len(sums)):
        i, j = first[n], second[n]
        if n == 0 or i != first[n - 1]:
            height = _list_valid(a.words[i], a.mask[i], s.row_slots, s.row_norms)
        if n == 0 or j != second[n - 1]:
            width = _list_valid(b.words[j], b.mask[j], s.column_slots, s.column_norms)
            _fill_panels(b.words[j], width, s)
        sums[n] = 0
        if height and width:
            _fill_bounds(a.words[i], height, width, s)
            sums[n] = _greedy(a.values[i], b.values[j], height, width, best, scale, slack, patience, s)


@_compiled
def _list_valid(words: ndarray, mask: ndarray, slots: ndarray, norms: ndarray) -> int:
    """Note the slot and norm of each of a face's features, and count them."""
    count = 0
    for slot in range(len(mask)):
        if mask[slot]:
            square = int32(0)
            for word in range(words.shape[1]):
                low, high = int32(np.int16(words[slot, word])), words[slot, word] >> 16
                square = int32(square + low * low + high * high)
            slots[count], norms[count] = slot, square >> 1
            count += 1
    for spare in range(count, len(slots)):
        slots[spare] = norms[spare] = 0
    return count


@_compiled
def _fill_panels(words: ndarray, width: int, s: Scratch) -> None:
    """Lay the columns' words side by side, negating both halves of each."""
    for column in range(width):
        slot = uint64(s.column_slots[column])
        for word in range(words.shape[1]):
            both = words[slot, word]
            s.panels[uint64(column // LANES), word, uint64(column % LANES)] = (-both & 0xFFFF) | -(both >> 16) << 16


@_compiled
def _fill_bounds(words: ndarray, height: int, width: int, s: Scratch) -> None:
    """The product, in tiles of ROWS x LANES that stay in registers, and each row's minimum."""
    depth, stride = words.shape[1], s.bounds.shape[1]
    for row in range(len(s.minima)):
        s.minima[row], s.rows_gone[row] = GONE, 0
    for column in range(stride):
        s.columns_gone[column] = 0 if column < width else GONE
    for top in range(0, height, ROWS):
        slots, norms, out = s.row_slots[top:], s.row_norms[top:], s.bounds[top:]
        w0, w1, w2, w3 = words[slots[0]], words[slots[1]], words[slots[2]], words[slots[3]]
        w4, w5, w6, w7 = words[slots[4]], words[slots[5]], words[slots[6]], words[slots[7]]
        for column in range(0, width, LANES):
            start = simd.load(s.column_norms, column)
            t0, t1 = simd.add(start, simd.spread(norms, 0)), simd.add(start, simd.spread(norms, 1))
            t2, t3 = simd.add(start, simd.spread(norms, 2)), simd.add(start, simd.spread(norms, 3))
            t4, t5 = simd.add(start, simd.spread(norms, 4)), simd.add(start, simd.spread(norms, 5))
            t6, t7 = simd.add(start, simd.spread(norms, 6)), simd.add(start, simd.spread(norms, 7))
            for word in range(depth):
                panel = simd.load(s.panels, column * depth + word * LANES)
                t0 = simd.add_pair_products(t0, panel, simd.spread(w0, word))
                t1 = simd.add_pair_products(t1, panel, simd.spread(w1, word))
                t2 = simd.add_pair_products(t2, panel, simd.spread(w2, word))
                t3 = simd.add_pair_products(t3, panel, simd.spread(w3, word))
                t4 = simd.add_pair_products(t4, panel, simd.spread(w4, word))
                t5 = simd.add_pair_products(t5, panel, simd.spread(w5, word))
                t6 = simd.add_pair_products(t6, panel, simd.spread(w6, word))
                t7 = simd.add_pair_products(t7, panel, simd.spread(w7, word))
            simd.store(out, column, t0)
            simd.store(out, column + stride, t1)
            simd.store(out, column + 2 * stride, t2)
            simd.store(out, column + 3 * stride, t3)
            simd.store(out, column + 4 * stride, t4)
            simd.store(out, column + 5 * stride, t5)
            simd.store(out, column + 6 * stride, t6)
            simd.store(out, column + 7 * stride, t7)
        _update_minima(top, min(top + ROWS, height), width, s)


@_compiled
def _free_bounds(row: int, column: int, s: Scratch) -> simd.Vector:
    """LANES bounds from `column` on: GONE in struck columns, and 0 where halving the norms left -1."""
    return simd.maximum(simd.load(s.bounds, row * s.bounds.shape[1] + column), simd.load(s.columns_gone, column))


@_compiled
def _update_minima(start: int, stop: int, width: int, s: Scratch) -> None:
    for row in range(start, stop):
        least = simd.full(int32(GONE))
        if not s.rows_gone[uint64(row)]:
            for column in range(0, width, LANES):
                least = simd.minimum(least, _free_bounds(row, column, s))
        s.minima[uint64(row)] = simd.smallest(least)


@_compiled
def _greedy(
    a: ndarray, b: ndarray, height: int, width: int, best: int, scale: float, slack: float, patience: int, s: Scratch
) -> float:
    """The sum of the picked distances, or NaN if that takes more than `patience` true distances."""
    missing = best = min(best, height, width)
    total, waiting, extra = 0.0, 0, 4
    while True:
        # Patches take about 1.7 rows' minima for a pick. Widening each pass keeps loose bounds from costing many.
        rows = min(missing * 7 // 4, (height - best + missing) * 3 // 5) + extra
        low, high = _range_of_pass(rows, height, s)
        shift = 0
        while (high - low) >> shift >= BUCKETS:
            shift += 1
        count = _gather(low, high, shift, height, width, s)
        _fill_floors(low, high, shift, scale, slack, s.floors)
        s.queue[count] = BUCKETS << 32  # stands for all the entries of later passes
        for n in range(count + 1):
            entry = s.queue[n]
            row, column = _row_and_column(entry)
            if s.rows_gone[row] | s.columns_gone[column] and n < count:
                continue
            while waiting and s.heap[0] >> 32 < s.floors[uint64(entry >> 32)]:
                pick = _pop(s.heap, waiting)
                waiting -= 1
                pick_row, pick_column = _row_and_column(pick)
                if not s.rows_gone[pick_row] | s.columns_gone[pick_column]:
                    s.rows_gone[pick_row] = s.columns_gone[pick_column] = GONE
                    total += math.sqrt(int32(pick >> 32).view(float32))
                    missing -= 1
                    if missing == 0:
                        return total
            if n < count and not s.rows_gone[row] | s.columns_gone[column]:
                if patience == 0:
                    return math.nan
                patience -= 1
                square = _squared_distance(a[uint32(s.row_slots[row])], b[uint32(s.column_slots[column])])
                _push(s.heap, waiting, int64(float32(square).view(int32)) << 32 | entry & 0xFFFFFFFF)
                waiting += 1
                s.bounds[row, column] = GONE
        if low == GONE:
            return math.nan  # every entry was seen, so a distance was not a number
        extra = min(2 * extra, height)
        _update_minima(0, height, width, s)


@_compiled
def _fill_floors(low: int, high: int, shift: int, scale: float, slack: float, floors: ndarray) -> None:
    for bucket in range(BUCKETS + 1):
        bound = min(low + (bucket << shift), high)
        floor = max(np.sqrt(float32(2) * float32(bound)) - float32(slack), float32(0)) * float32(1 / scale)
        floors[bucket] = GONE if low == GONE else float32(floor * floor).view(int32)


@_compiled
def _row_and_column(entry: int) -> tuple[uint64, uint64]:
    return uint64(entry >> 16 & 0xFFFF), uint64(entry & 0xFFFF)


@_compiled
def _range_of_pass(rows: int, height: int, s: Scratch) -> tuple[int64, int64]:
    """The smallest bound, and one that about `rows` rows reach; both GONE if none is left."""
    low, high = int32(GONE), int32(0)
    for row in range(height):
        low, high = min(low, s.minima[row]), max(high, int32(0) if s.minima[row] == GONE else s.minima[row])
    below, above = int64(low), int64(max(low, high))
    while above - below > (above - low) >> 6:
        middle, count = (below + above) >> 1, 0
        for row in range(0, height, LANES):
            count += simd.count_bits(simd.at_most(simd.load(s.minima, row), simd.full(int32(middle))))
        below, above = (middle + 1, above) if count < rows else (below, middle)
    return int64(low), above


@_compiled
def _gather(low: int, high: int, shift: int, height: int, width: int, s: Scratch) -> int64:
    """Put the free entries with bounds up to `high` in the queue, by bucket, and count them."""
    if low == GONE:
        return int64(0)
    # No branch below depends on a bound, since a CPU could not predict it.
    limit, words = simd.full(int32(high)), uint64(0)
    for top in range(0, height, LANES):
        rows = simd.at_most(simd.load(s.minima, top), limit)
        while rows:
            row = top + simd.lowest_bit(rows)
            rows &= rows - 1
            for column in range(0, width, LANES):
                bits = simd.at_most(_free_bounds(row, column, s), limit)
                s.queue[words] = (row << 16 | column) << 32 | bits
                words += uint64(bits != 0)
    for bucket in range(BUCKETS + 1):
        s.starts[bucket] = 0
    count = uint64(0)
    while count < words:  # take one entry from each word, and send the word to the back if it has more
        word = s.queue[count]
        entry = (word >> 32) + simd.lowest_bit(word)
        bucket = (max(s.bounds[_row_and_column(entry)], 0) - low) >> shift
        s.found[count] = bucket << 32 | entry
        s.starts[uint64(bucket + 1)] += 1
        s.queue[words] = word & (word - 1)
        words += uint64(word & (word - 1) & 0xFFFFFFFF != 0)
        count += uint64(1)
    for bucket in range(BUCKETS):
        s.starts[bucket + 1] += s.starts[bucket]
    for n in range(count):
        home = uint64(s.found[n] >> 32)
        s.queue[uint32(s.starts[home])] = s.found[n]
        s.starts[home] += 1
    return int64(count)


@_compiled
def _squared_distance(a: ndarray, b: ndarray) -> float32:
    whole = len(a) - len(a) % LANES
    lanes = simd.full(float32(0))
    for start in range(0, whole, LANES):
        lanes = simd.add_squared_difference(lanes, simd.load(a, start), simd.load(b, start))
    rest = float32(0)
    for n in range(uint64(whole), uint64(len(a))):
        rest += (a[n] - b[n]) * (a[n] - b[n])
    return simd.total(lanes) + rest


@_compiled
def _push(heap: ndarray, size: int, key: int) -> None:
    place = size
    while place and heap[uint64((place - 1) >> 1)] > key:
        heap[uint64(place)] = heap[uint64((place - 1) >> 1)]
        place = (place - 1) >> 1
    heap[uint64(place)] = key


@_compiled
def _pop(heap: ndarray, size: int) -> int:
    """The hole sinks to a leaf, which needs no unpredictable branch, and the last key rises from there."""
    top, last, place = heap[0], heap[uint64(size - 1)], int64(0)
    while 2 * place + 2 < size:
        child = 2 * place + 1 + int64(heap[uint64(2 * place + 2)] < heap[uint64(2 * place + 1)])
        heap[uint64(place)] = heap[uint64(child)]
        place = child
    _push(heap, place, last)
    return top
