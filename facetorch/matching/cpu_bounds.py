"""The CPU matcher's lower bounds for one pair of faces.

An entry's *bound* is half the squared distance between two int16 short vectors. Few bounds are small enough to matter,
and three steps find them, each for a part of what the one before has left:

1. Both faces are sorted by the vectors' first element, so small bounds lie in a band along the matrix's diagonal.
2. In the band, the vectors' first few elements give *coarse* bounds. Each column keeps its least for a panel of rows.
3. Where that is small, the column is *refined*: it gets its bounds against that panel.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import int32, int64, ndarray, uint64

from facetorch import simd
from facetorch.jit import bare_inline_jit
from facetorch.matching.cpu_short import SPARE_LEAD, padded
from facetorch.simd import GROUP, LANES, LINE, WORD_BITS, aligned

LOWEST = -3  # of all bounds, as norms are rounded down
FAR = 600_000_000  # above every bound between two features, and below those of a panel's spare places
FETCHED_A_TILE = LANES * LANES // 2  # elements: a whole face in about ten pairs


class Face(NamedTuple):
    """One face's features, and its part of a `Short`."""

    values: ndarray
    size: int
    slots: ndarray
    leads: ndarray
    coarse_norms: ndarray
    norms: ndarray
    words: ndarray
    coarse_words: int


class Band(NamedTuple):
    """One thread's memory for bounds. A tile is a panel of rows against a panel of columns."""

    edges: ndarray  # [2, L / LANES]: the first and last lead of each panel of columns
    tiles: ndarray  # [K / LANES, 2]: where the computed tiles of each panel of rows start and stop
    coarse: ndarray  # [K / LANES, L]: the least coarse bound of a panel of rows in each column
    minima: ndarray  # [L]: the least of each column in the band
    chosen: ndarray  # [2, L]: the columns to refine for one panel, and where their short vectors start
    bounds: ndarray  # [K L]: LANES for each column that was refined against a panel
    corners: ndarray  # [K / LANES * L]: for each of those, `panel's first row << 16 | column's slot`
    fetched: ndarray  # [1]: how many elements of the next face are on their way

    @classmethod
    def empty(cls, height: int, width: int) -> Self:
        panels, width = padded(height) // LANES, padded(width)
        return cls(
            edges=aligned(int32, 2, padded(width // LANES)),
            tiles=np.empty((panels, 2), int64),
            coarse=aligned(int32, panels, width + WORD_BITS),
            minima=aligned(int32, width),
            chosen=aligned(int32, 2, width + LANES),
            bounds=aligned(int32, (panels * width + GROUP) * LANES),
            corners=np.empty(panels * width + GROUP, int32),
            fetched=np.zeros(1, int64),
        )


@bare_inline_jit
def start_band(a: Face, b: Face, band: Band) -> None:
    """An empty band for the rows `a` and the columns `b`."""
    for panel in range(band.edges.shape[1]):
        first, last = panel * LANES, min(panel * LANES + LANES, b.size) - 1
        band.edges[0, panel] = b.leads[uint64(first)] if first <= last else 4 * SPARE_LEAD
        band.edges[1, panel] = b.leads[uint64(last)] if first <= last else 4 * SPARE_LEAD
    for panel in range(_panels(a)):
        band.tiles[panel, 0] = band.tiles[panel, 1] = _count_up_to(band.edges[1], a.leads[panel * LANES] - 1)
    band.minima[:] = FAR


@bare_inline_jit
def widen_band(a: Face, b: Face, high: int, band: Band) -> None:
    """Compute what the band lacks of the tiles that can hold a coarse bound up to `high`."""
    reach = int(math.sqrt(2 * (high - LOWEST))) + 1
    for panel in range(_panels(a)):
        first, last = a.leads[panel * LANES], a.leads[min(panel * LANES + LANES, a.size) - 1]
        old_start, old_stop = band.tiles[panel, 0], band.tiles[panel, 1]
        start = min(_count_up_to(band.edges[1], first - reach), old_start)
        stop = max(_count_up_to(band.edges[0], last + reach), old_stop)
        known = old_stop - old_start
        for tile in range(start, stop - known):
            _fetch_next_face(b, band.fetched)
            left = (tile + known * (tile >= old_start)) * LANES
            least = _coarse_tile(a, b, panel * LANES, left)
            simd.store(band.coarse[panel], left, least)
            simd.store(band.minima, left, min(simd.load(band.minima, left), least))
        band.tiles[panel, 0], band.tiles[panel, 1] = start, stop


@bare_inline_jit
def _coarse_tile(a: Face, b: Face, top: int, left: int) -> simd.Vector:
    """Each column's least coarse bound in one tile."""
    depth, totals = a.words.shape[1], simd.spread_rows(a.coarse_norms, top, 1)
    for word in range(a.coarse_words):
        columns = simd.load(b.words, left * depth + word * LANES)
        totals = simd.add_products(totals, simd.spread_rows(a.words, top * depth + word * LANES, 1), columns)
    nearest = totals[0]
    for row in range(1, LANES):
        nearest = max(nearest, totals[row])
    return simd.full(int32(0)) - (nearest + simd.load(b.coarse_norms, left))


@bare_inline_jit
def refine(a: Face, b: Face, low: int, high: int, refined: int, struck: ndarray, band: Band) -> int:
    """Add the columns whose coarse bounds are from `low` to `high` to the `refined` ones, and give their new number.

    Columns that are `struck`, by slot, are left out and dropped.
    """
    kept = 0
    for n in range(refined):
        simd.store(band.bounds, kept * LANES, simd.load(band.bounds, n * LANES))
        band.corners[uint64(kept)] = corner = band.corners[n]
        kept += not struck[uint64(corner & 0xFFFF)]
    refined = kept
    columns, places, depth = band.chosen[0], band.chosen[1], a.words.shape[1]
    for panel in range(_panels(a)):
        count, stop = 0, band.tiles[panel, 1] * LANES
        for left in range(band.tiles[panel, 0] * LANES, stop, WORD_BITS):
            bits = simd.in_range(band.coarse[panel], left, int32(low), int32(high + 1 - low))
            count = list_bits(bits & int64(~uint64(0) >> uint64(max(left + WORD_BITS - stop, 0))), left, columns, count)
        if low > LOWEST:
            count = _without_struck(columns, count, b.slots, struck)
        simd.store(columns, count, simd.full(int32(0)))  # the last group's spare members
        for first in range(0, count, GROUP):
            for n in range(uint64(first), uint64(first + GROUP)):
                column = uint64(columns[n])
                places[n] = column // uint64(LANES) * uint64(depth * LANES) + column % uint64(LANES)
                band.corners[uint64(refined) + n] = panel * LANES << 16 | b.slots[column]
            _refine_group(a, b, panel * LANES, first, refined + first, band)
        refined += count
    return refined


@bare_inline_jit
def _without_struck(columns: ndarray, count: int, slots: ndarray, struck: ndarray) -> int:
    kept = 0
    for column in columns[:count]:
        columns[uint64(kept)] = column
        kept += not struck[uint64(slots[uint64(column)])]
    return kept


@bare_inline_jit
def _refine_group(a: Face, b: Face, top: int, first: int, place: int, band: Band) -> None:
    """Put the bounds of GROUP chosen columns against one panel at `place`."""
    depth, totals = a.words.shape[1], simd.spread_group(b.norms, 0, band.chosen[0], first)
    for word in range(depth):
        rows = simd.load(a.words, top * depth + word * LANES)
        totals = simd.add_products(totals, simd.spread_group(b.words, word * LANES, band.chosen[1], first), rows)
    norms = simd.full(int32(0)) - simd.load(a.norms, top)
    for n in range(GROUP):
        simd.store(band.bounds, (place + n) * LANES, norms - totals[n])


@bare_inline_jit
def list_bits(bits: int, start: int, places: ndarray, count: int) -> int:
    """Append `start` plus the number of each set bit to `count` places, and give the new count.

    It writes a group at a time, and so past the end, since a CPU could not predict when to stop.
    """
    end = count + simd.count_bits(bits)
    while True:
        for n in range(GROUP):
            places[uint64(count + n)] = start + simd.lowest_bit(bits)
            bits &= bits - 1
        count += GROUP
        if count >= end:
            return end


@bare_inline_jit
def _fetch_next_face(face: Face, fetched: ndarray) -> None:
    """The product leaves main memory idle, so each tile asks for a little of the next face: first its short vectors."""
    start, words, values = fetched[0], face.words.size, face.values.size
    if start < words:
        for line in range(0, FETCHED_A_TILE, LINE):
            simd.prefetch(face.words, words + start + line)
    elif start < words + values:
        for line in range(0, FETCHED_A_TILE, LINE):
            simd.prefetch(face.values, values + start - words + line)
    fetched[0] += FETCHED_A_TILE


@bare_inline_jit
def _panels(face: Face) -> int:
    return (face.size + LANES - 1) // LANES


@bare_inline_jit
def _count_up_to(values: ndarray, limit: int) -> int:
    """It reads whole vectors, so memory must go on to the next multiple of LANES."""
    count = 0
    for start in range(0, len(values), LANES):
        count += simd.count_bits(simd.to_bits(simd.load(values, start) <= limit))
    return count


@bare_inline_jit
def range_of_minima(columns: int, b: Face, band: Band) -> tuple[int64, int64]:
    """The smallest coarse bound in the band, and one that about `columns` columns reach."""
    low = high = band.minima[0]
    for column in range(b.size):
        low, high = min(low, band.minima[column]), max(high, band.minima[column])
    below, above = int64(max(low, 0)), int64(max(high, 0))
    while above - below > (above - low) >> 7:
        middle = (below + above) >> 1
        too_few = _count_up_to(band.minima[: b.size], middle) < columns
        below, above = (middle + 1, above) if too_few else (below, middle)
    return int64(low), above
