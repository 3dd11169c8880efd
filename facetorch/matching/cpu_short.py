"""The CPU matcher's short vectors: `Shortener` in one pass over a face, sorted and laid out for the product."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import float32, int16, int32, ndarray, uint32, uint64

from facetorch import simd
from facetorch.jit import bare_inline_jit, bare_jit
from facetorch.matching.bounds import FLOOR, RADIUS, Shortener
from facetorch.matching.inputs import LARGEST
from facetorch.simd import LANES, aligned

SPARE_NORM = 800_000_000  # puts the bounds of a panel's spare places above all others, and within int32
SPARE_LEAD = 2**15
LARGEST_BITS = int(float32(LARGEST).view(int32))
OUT_OF_RANGE = -1  # in place of the count of a face that holds NaN, infinity or too large a value
ZERO = np.zeros(1, float32)
TERMS = 64  # of a projection that are added up on their own, so that rounding does not grow with a feature's length


def padded(count: int) -> int:
    return math.ceil(count / LANES) * LANES


class Short(NamedTuple):
    """Faces' valid features, sorted by the first element of their short vectors, in panels of LANES features."""

    counts: ndarray  # [N]
    slots: ndarray  # [N, K]: where each feature is in its face
    leads: ndarray  # [N, K]: that first element
    coarse_norms: ndarray  # [N, K]: like `norms` for the first `coarse_words`, plus one
    norms: ndarray  # [N, K]: minus half of the squared length
    words: ndarray  # [N, K / LANES, W, LANES]: the short vectors, two int16 to a word
    coarse_words: int

    @classmethod
    def empty(cls, faces: int, features: int, shortener: Shortener) -> Self:
        slots, leads, coarse_norms, norms = aligned(int32, 4, faces, padded(features))
        words = aligned(int32, faces, padded(features) // LANES, math.ceil(shortener.width / 2), LANES)
        coarse_words = shortener.coarse // 2 or words.shape[2]
        return cls(np.zeros(faces, int32), slots, leads, coarse_norms, norms, words, coarse_words)


class Projection(NamedTuple):
    """A `Shortener`, and one thread's memory for applying it."""

    centre: ndarray  # [D]
    scale: float
    width: int
    axes: ndarray  # [D, width], padded to whole vectors; empty if features keep their length
    centred: ndarray  # [LANES, TERMS]: a piece of LANES features
    sums: ndarray  # [LANES, LANES + width]: the lanes of each one's squared length, and then its projection
    halves: ndarray  # int16 [K, width], in the order of the face
    words: ndarray  # the same memory as int32
    slots: ndarray  # [K]
    keys: ndarray  # [K]: `lead << 16 | place`

    @classmethod
    def of(cls, shortener: Shortener, features: int) -> Self:
        width = shortener.width
        axes = np.zeros((0, 0), float32) if shortener.axes is None else shortener.axes.contiguous().numpy()
        if axes.shape[1] % LANES:
            axes = np.pad(axes, [(0, 0), (0, -width % LANES)])
        centred, sums = aligned(float32, LANES, TERMS), aligned(float32, LANES, LANES + axes.shape[1])
        halves = aligned(int16, features, padded(width))
        working = centred, sums, halves, halves.view(int32)
        return cls(
            shortener.centre.numpy(), shortener.scale, width, axes, *working, *aligned(int32, 2, padded(features))
        )


@bare_jit
def shorten(values: ndarray, mask: ndarray, p: Projection, short: Short, place: int) -> None:
    """Put one face, [K, D] and [K], into `short` at `place`."""
    count = 0
    for slot in range(len(mask)):
        p.slots[uint64(count)] = slot
        count += mask[slot]
    for top in range(0, count, LANES):
        slots = p.slots[top : min(top + LANES, count)]
        if _project(values, slots, p) >= LARGEST_BITS:
            short.counts[place] = OUT_OF_RANGE
            return
        for row in range(len(slots)):
            _round(values[slots[row]], p.sums[row], p.halves[top + row], p)
    short.counts[place] = count
    _sort_into_panels(count, p, short.slots[place], short.leads[place], short.words[place])
    _fill_norms(short.words[place], count, short.words.shape[2], 0, short.norms[place])
    # Rounding must not lift a coarse bound above the entry's bound.
    _fill_norms(short.words[place], count, short.coarse_words, 1, short.coarse_norms[place])


@bare_inline_jit
def _project(values: ndarray, slots: ndarray, p: Projection) -> int32:
    """Fill `p.sums` for up to LANES features. The result is the bits of their largest absolute value."""
    depth, magnitudes = len(p.centre), simd.full(int32(0))
    following = (slots[len(slots) - 1] + 1) * depth
    p.sums[:] = 0
    for start in range(0, depth, TERMS):
        terms = min(TERMS, depth - start)
        for row in range(len(slots)):
            feature, squares = values[uint32(slots[row])], simd.load(p.sums[row], 0)
            for n in range(0, TERMS, LANES):
                lanes = _load(feature, start + n, terms - n)
                centred = lanes - _load(p.centre, start + n, terms - n)
                simd.store(p.centred, row * TERMS + n, centred)
                squares = simd.add_product(squares, centred, centred)
                magnitudes = max(magnitudes, simd.magnitude(lanes))
            simd.store(p.sums[row], 0, squares)
        for first in range(0, p.axes.shape[1], LANES):
            totals = simd.spread_rows(ZERO, 0, 0)
            for n in range(terms):
                simd.prefetch(values, following + (start + n) * LANES)  # the next features, from main memory
                axes = simd.load(p.axes, (start + n) * p.axes.shape[1] + first)
                totals = simd.add_products(totals, simd.spread_rows(p.centred, n, TERMS), axes)
            simd.add_rows(p.sums, LANES + first, p.sums.shape[1], totals)
    return simd.largest(magnitudes)


@bare_inline_jit
def _load(array: ndarray, position: int, left: int) -> simd.Vector:
    return simd.load(array, position) if left >= LANES else simd.load_some(array, position, left)


@bare_inline_jit
def _round(feature: ndarray, sums: ndarray, halves: ndarray, p: Projection) -> None:
    """Scale a feature's short vector, give it the length of its remainder, and round it to `halves`."""
    square, kept = simd.total(simd.load(sums, 0)), simd.full(float32(0))
    factor = min(float32(RADIUS) / np.sqrt(square), float32(p.scale))  # what lies outside the ball moves onto it
    if not len(p.axes):
        for n in range(len(feature)):
            halves[n] = int32(np.rint((feature[n] - p.centre[n]) * factor))
        return
    for start in range(0, len(halves), LANES):
        lanes = simd.load(sums, LANES + start)
        kept = simd.add_product(kept, lanes, lanes)
        for n in range(uint64(start), uint64(start + LANES)):
            halves[n] = int32(np.rint(sums[n + uint64(LANES)] * factor))
    remainder = np.sqrt(max(square - simd.total(kept), float32(0))) * factor
    halves[p.width - 1] = int32(np.rint(max(remainder, float32(FLOOR))))


@bare_inline_jit
def _sort_into_panels(count: int, p: Projection, slots: ndarray, leads: ndarray, words: ndarray) -> None:
    depth, end = words.shape[1], (count + LANES - 1) // LANES * LANES
    for n in range(end):
        p.keys[n] = (p.halves[n, 0] if n < count else SPARE_LEAD - 1) << 16 | n
    for n in range(count):
        key, rank = p.keys[n], -1
        for start in range(0, end, LANES):
            rank += simd.count_bits(simd.to_bits(simd.load(p.keys, start) <= key))
        slots[uint64(rank)], leads[uint64(rank)] = p.slots[n], p.halves[n, 0]
        for word in range(depth):
            words[uint32(rank) // LANES, word, uint32(rank) % LANES] = p.words[n, word]
    for spare in range(count, end):
        slots[spare], leads[spare] = 0, SPARE_LEAD
        for word in range(depth):
            words[spare // LANES, word, spare % LANES] = 0


@bare_inline_jit
def _fill_norms(words: ndarray, count: int, depth: int, extra: int, norms: ndarray) -> None:
    """`extra` less half of the squared length of each feature's first `depth` words."""
    panels = (count + LANES - 1) // LANES
    for panel in range(panels):
        squares = simd.full(int32(0))
        for word in range(depth):
            lanes = simd.load(words[panel], word * LANES)
            squares = simd.add_product(squares, lanes, lanes)
        simd.store(norms, panel * LANES, squares)
    for n in range(panels * LANES):
        norms[n] = extra - (norms[n] >> 1) if n < count else -SPARE_NORM
