"""The CPU matcher's lower bounds for one pair of faces, and the queue of the entries whose bounds are small.

An entry's *bound* is half the squared distance between two int16 short vectors. Both faces are sorted by those vectors'
first element, so the small bounds lie in a band along the matrix's diagonal, and only that band is computed.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy import int32, int64, ndarray, uint32, uint64

from facetorch.jit import bare_inline_jit
from facetorch.matching import simd
from facetorch.matching.cpu_short import SPARE_LEAD, aligned, padded
from facetorch.matching.simd import LANES, LINE

FAR = 600_000_000  # above every bound between two features, and below those of a panel's spare places
BUCKETS = 256  # the queue is sorted this finely
FETCHED_A_TILE = LANES * LANES // 2  # elements: a whole face in about ten pairs
WORD_ROWS = 64 // LANES  # whose bounds in one panel give a word of 64 bits


class Face(NamedTuple):
    """One face's features, and its part of a `Short`."""

    values: ndarray
    size: int
    slots: ndarray
    leads: ndarray
    norms: ndarray
    words: ndarray


class Band(NamedTuple):
    """One thread's memory for bounds. A tile is a panel of rows against a panel of columns."""

    bounds: ndarray  # [L / LANES, K, LANES]
    tiles: ndarray  # [L / LANES, 2]: where each panel's computed tiles start and stop
    edges: ndarray  # [2, K / LANES]: each tile's first and last lead
    minima: ndarray  # [L]: each column's smallest bound in the band
    spans: ndarray  # [L]: how many bounds of each column are wanted
    words: ndarray  # int64 [K L]: a bit for each of 64 bounds, set for those that are wanted
    corners: ndarray  # int64 [K L]: `row << 16 | column` of each word's first bit
    found: ndarray  # int64 [K L]: `bucket << 32 | row's slot << 16 | column's slot`
    starts: ndarray  # [BUCKETS + 1]
    queue: ndarray  # the same as `found`, by bucket
    fetched: ndarray  # [1]: how many elements of the next face are on their way

    @classmethod
    def empty(cls, height: int, width: int) -> Self:
        height, width = padded(height), padded(width)
        words, corners, found, queue = (np.empty(height * width + 1, int64) for _ in range(4))
        return cls(
            bounds=torch.empty(width // LANES, height, LANES, dtype=torch.int32, device="cpu").numpy(),
            tiles=np.empty((width // LANES, 2), int64),
            edges=aligned(torch.int32, 2, padded(height // LANES)),
            minima=aligned(torch.int32, width),
            spans=aligned(torch.int32, width),
            words=words,
            corners=corners,
            found=found,
            starts=np.empty(BUCKETS + 1, int32),
            queue=queue,
            fetched=np.zeros(1, int64),
        )


@bare_inline_jit
def start_band(a: Face, b: Face, band: Band) -> None:
    """An empty band for the rows `a` and the columns `b`."""
    for tile in range(band.edges.shape[1]):
        first, last = tile * LANES, min(tile * LANES + LANES, a.size) - 1
        band.edges[0, tile] = a.leads[uint64(first)] if first <= last else 4 * SPARE_LEAD
        band.edges[1, tile] = a.leads[uint64(last)] if first <= last else 4 * SPARE_LEAD
    for panel in range(_panels(b)):
        band.tiles[panel, 0] = band.tiles[panel, 1] = _count_up_to(band.edges[1], b.leads[panel * LANES] - 1)
    band.minima[:] = FAR


@bare_inline_jit
def widen_band(a: Face, b: Face, high: int, band: Band) -> None:
    """Compute what the band lacks of the tiles that can hold a bound up to `high`."""
    reach = int(math.sqrt(2 * high + 2)) + 1  # halving the norms can lower a bound by one
    for panel in range(_panels(b)):
        first, last = b.leads[panel * LANES], b.leads[min(panel * LANES + LANES, b.size) - 1]
        old_start, old_stop = band.tiles[panel, 0], band.tiles[panel, 1]
        start = min(_count_up_to(band.edges[1], first - reach), old_start)
        stop = max(_count_up_to(band.edges[0], last + reach), old_stop)
        least, known = simd.load(band.minima, panel * LANES), old_stop - old_start
        for tile in range(start, stop - known):
            _fetch_next_face(b.values, band.fetched)
            least = _fill_tile(a, b, (tile + known * (tile >= old_start)) * LANES, panel, least, band.bounds)
        simd.store(band.minima, panel * LANES, least)
        band.tiles[panel, 0], band.tiles[panel, 1] = start, stop


@bare_inline_jit
def _fill_tile(a: Face, b: Face, top: int, panel: int, least: simd.Vector, bounds: ndarray) -> simd.Vector:
    """The bounds of LANES rows in one panel. The result is `least`, lowered to each column's smallest."""
    depth = a.words.shape[1]
    rows, totals = top * depth, simd.spread_rows(a.norms, top, 1)
    for word in range(depth):
        columns = simd.load(b.words, (panel * depth + word) * LANES)
        totals = simd.add_products(totals, simd.spread_rows(a.words, rows + word * LANES, 1), columns)
    norms = simd.subtract(simd.full(int32(0)), simd.load(b.norms, panel * LANES))
    for row in range(LANES):
        lanes = simd.subtract(norms, totals[row])
        simd.store(bounds, (panel * bounds.shape[1] + top + row) * LANES, lanes)
        least = simd.minimum(least, lanes)
    return least


@bare_inline_jit
def _fetch_next_face(values: ndarray, fetched: ndarray) -> None:
    """The product leaves main memory idle, so each tile asks for a little of the face that follows `values`."""
    if fetched[0] < values.size:
        for line in range(0, FETCHED_A_TILE, LINE):
            simd.prefetch(values, values.size + fetched[0] + line)
        fetched[0] += FETCHED_A_TILE


@bare_inline_jit
def _panels(face: Face) -> int:
    return (face.size + LANES - 1) // LANES


@bare_inline_jit
def _count_up_to(values: ndarray, limit: int) -> int:
    """It reads whole vectors, so memory must go on to the next multiple of LANES."""
    count = 0
    for start in range(0, len(values), LANES):
        count += simd.count_bits(simd.at_most(simd.load(values, start), simd.full(int32(limit))))
    return count


@bare_inline_jit
def range_of_minima(columns: int, b: Face, band: Band) -> tuple[int64, int64]:
    """The smallest bound in the band, and one that about `columns` columns reach."""
    low = high = band.minima[0]
    for column in range(b.size):
        low, high = min(low, band.minima[column]), max(high, band.minima[column])
    below, above = int64(max(low, 0)), int64(high)
    while above - below > (above - low) >> 7:
        middle = (below + above) >> 1
        too_few = _count_up_to(band.minima[: b.size], middle) < columns
        below, above = (middle + 1, above) if too_few else (below, middle)
    return int64(low), above


@bare_inline_jit
def fill_queue(a: Face, b: Face, low: int, high: int, struck: ndarray, band: Band) -> int64:
    """Queue the entries with bounds from `low` to `high` whose row and column are not `struck`, and count them.

    No branch depends on a bound, since a CPU could not predict it.
    """
    words = _find_words(b, low, high, struck, band)
    band.starts[:] = 0
    per_bound, taken, count = (BUCKETS << 32) // (high + 1 - low), uint64(0), uint64(0)
    while taken < words:  # take one entry from each word, and send the word to the back if it has more
        bits, corner = band.words[taken], band.corners[taken]
        taken += uint64(1)
        band.words[words], band.corners[words] = bits & (bits - 1), corner
        words += uint64(bits & (bits - 1) != 0)
        bit, top, left = uint32(simd.lowest_bit(bits)), uint32(corner >> 16), uint32(corner & 0xFFFF)
        row, lane = uint64(top + bit // LANES), uint64(bit % LANES)
        bucket = (band.bounds[left // LANES, row, lane] - low) * per_bound >> 32
        slot = a.slots[row]
        free = not struck[0, uint32(slot)]
        band.found[count] = bucket << 32 | slot << 16 | b.slots[left + lane]
        band.starts[uint64(bucket + 1)] += free
        count += uint64(free)
    for bucket in range(BUCKETS):
        band.starts[bucket + 1] += band.starts[bucket]
    for n in range(count):
        home = uint64(band.found[n] >> 32)
        band.queue[uint32(band.starts[home])] = band.found[n]
        band.starts[home] += 1
    band.queue[count] = BUCKETS << 32  # stands for all the entries above `high`
    return int64(count)


@bare_inline_jit
def least_bound(entry: int, low: int, high: int) -> int:
    """No entry of the queue from this one on has a smaller bound."""
    return low + (entry >> 32) * (high + 1 - low) // BUCKETS


@bare_inline_jit
def _find_words(b: Face, low: int, high: int, struck: ndarray, band: Band) -> uint64:
    for column in range(_panels(b) * LANES):
        band.spans[column] = (high + 1 - low) * (not struck[1, uint32(b.slots[column])])
    words, lows = uint64(0), simd.full(int32(low))
    for panel in range(_panels(b)):
        spans, bounds = simd.load(band.spans, panel * LANES), band.bounds[panel]
        for step in range(band.tiles[panel, 0] * (LANES // WORD_ROWS), band.tiles[panel, 1] * (LANES // WORD_ROWS)):
            bits = simd.in_range(bounds, step * 64, lows, spans)
            band.words[words], band.corners[words] = bits, step * WORD_ROWS << 16 | panel * LANES
            words += uint64(bits != 0)
    return words
