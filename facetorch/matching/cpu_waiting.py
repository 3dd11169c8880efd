"""The CPU matcher's waiting list: int64 keys go in, and the least comes out. None is below one that has come out.

A few dozen keys wait as a rule, and a sorted run takes those without a branch. A heap takes any more, so that features
with many equal distances do not cost quadratic time.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import int64, ndarray, uint64

from facetorch import simd
from facetorch.jit import bare_inline_jit
from facetorch.simd import WINDOW

LONGEST_RUN = 512
NO_KEY = 2**63 - 1


class Waiting(NamedTuple):
    """One thread's memory for it. Its `Ends` are apart, so that they stay in registers."""

    run: ndarray  # WINDOW zeros, the keys that have come out, those that wait, and NO_KEY
    heap: ndarray  # starts with NO_KEY if it is empty

    @classmethod
    def empty(cls, keys: int) -> Self:
        run = np.empty(WINDOW + keys + 1, int64)
        run[:WINDOW] = 0
        return cls(run, np.empty(keys + 1, int64))


Ends = tuple[int, int, int]  # where the run's waiting keys start and stop, and the heap's size


@bare_inline_jit
def clear(waiting: Waiting) -> Ends:
    waiting.run[WINDOW] = waiting.heap[0] = NO_KEY
    return WINDOW, WINDOW, 0


@bare_inline_jit
def least(waiting: Waiting, ends: Ends) -> int:
    """NO_KEY if none waits."""
    return min(waiting.run[uint64(ends[0])], waiting.heap[0])


@bare_inline_jit
def push(waiting: Waiting, ends: Ends, key: int) -> Ends:
    start, stop, size = ends
    if stop - start == LONGEST_RUN:
        _rise(waiting.heap, size, key)
        return start, stop, size + 1
    waiting.run[uint64(stop + 1)], place = NO_KEY, stop + 1 - WINDOW
    simd.insert(waiting.run, place, key)
    while waiting.run[uint64(place - 1)] > key:
        place -= WINDOW
        simd.insert(waiting.run, place, key)
    return start, stop + 1, size


@bare_inline_jit
def pop(waiting: Waiting, ends: Ends) -> tuple[int, Ends]:
    start, stop, size = ends
    heap, key = waiting.heap, least(waiting, ends)
    if key < heap[0]:
        return key, (start + 1, stop, size)
    last, place = heap[size - 1] if size > 1 else NO_KEY, 0
    while 2 * place + 2 < size:  # the hole sinks to a leaf, and the last key rises from there
        child = 2 * place + 1 + (heap[2 * place + 2] < heap[2 * place + 1])
        heap[place], place = heap[child], child
    _rise(heap, place, last)
    return key, (start, stop, size - 1)


@bare_inline_jit
def _rise(heap: ndarray, place: int, key: int) -> None:
    while place and heap[(place - 1) >> 1] > key:
        heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
    heap[place] = key
