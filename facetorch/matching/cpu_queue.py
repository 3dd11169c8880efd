"""The CPU matcher's queue: the entries of one pair of faces whose bounds are in a range, roughly in order."""

from typing import NamedTuple, Self

import numpy as np
from numpy import int32, int64, ndarray, uint32, uint64

from facetorch import simd
from facetorch.jit import bare_inline_jit
from facetorch.matching.cpu_bounds import FAR, LOWEST, Band, Face, list_bits
from facetorch.simd import GROUP, LANES, WORD_BITS

BUCKETS = 256  # the queue is sorted this finely


class Queue(NamedTuple):
    """One thread's memory for it."""

    places: ndarray  # [K L]: of the entries in `Band.bounds`
    found: ndarray  # int64 [K L]: `bucket << 32 | row's slot << 16 | column's slot`
    starts: ndarray  # [BUCKETS + 1]
    entries: ndarray  # the same as `found`, by bucket

    @classmethod
    def empty(cls, entries: int) -> Self:
        found, by_bucket = np.empty((2, entries + 1), int64)
        return cls(np.empty(entries + GROUP, int32), found, np.empty(BUCKETS + 1, int32), by_bucket)


@bare_inline_jit
def fill_queue(a: Face, band: Band, refined: int, low: int, high: int, struck: ndarray, queue: Queue) -> int64:
    """Queue the entries with bounds from `low` to `high` whose row and column are not `struck`, and count them.

    No branch depends on a bound, since a CPU could not predict it.
    """
    for spare in range(refined, refined + WORD_BITS // LANES):
        simd.store(band.bounds, spare * LANES, simd.full(int32(FAR + 1)))
    listed = 0
    for start in range(0, refined * LANES, WORD_BITS):
        bits = simd.in_range(band.bounds, start, int32(low), int32(high + 1 - low))
        listed = list_bits(bits, start, queue.places, listed)
    per_bound, count = (BUCKETS << 32) // (high + 1 - low), uint64(listed)
    for n in range(count):
        place = uint32(queue.places[n])
        corner = uint32(band.corners[place // uint32(LANES)])
        row = a.slots[uint32((corner >> 16) + place % uint32(LANES))]
        queue.found[n] = ((band.bounds[place] - low) * per_bound >> 32) << 32 | row << 16 | corner & 0xFFFF
    if low > LOWEST:  # nothing is struck before the first pass
        count = uint64(0)
        for entry in queue.found[:listed]:
            queue.found[count] = entry
            count += uint64(is_free(entry, struck))
    queue.starts[:] = 0
    for n in range(count):
        queue.starts[uint64((queue.found[n] >> 32) + 1)] += 1
    for bucket in range(BUCKETS):
        queue.starts[bucket + 1] += queue.starts[bucket]
    for n in range(count):
        home = uint64(queue.found[n] >> 32)
        queue.entries[uint32(queue.starts[home])] = queue.found[n]
        queue.starts[home] += 1
    queue.entries[count] = BUCKETS << 32  # stands for all the entries above `high`
    return int64(count)


@bare_inline_jit
def least_bound(entry: int, low: int, high: int) -> int:
    """No entry of the queue from this one on has a smaller bound."""
    return low + (entry >> 32) * (high + 1 - low) // BUCKETS


@bare_inline_jit
def row_and_column(entry: int) -> tuple[uint64, uint64]:
    return uint64(entry >> 16 & 0xFFFF), uint64(entry & 0xFFFF)


@bare_inline_jit
def is_free(entry: int, struck: ndarray) -> bool:
    row, column = row_and_column(entry)
    return not struck[0, row] | struck[1, column]
