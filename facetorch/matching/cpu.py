"""The exact matcher for CPUs: shares faces and pairs out between threads that run the numba kernels."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facetorch.devices import usable_cores
from facetorch.face import Features
from facetorch.matching.bounds import SLACK, Shortener, Shorteners, bounded_sums, choose_shorteners
from facetorch.matching.cpu_costs import COSTS
from facetorch.matching.cpu_kernel import Rules, Scratch, Side, match_pairs
from facetorch.matching.cpu_short import Projection, Short, shorten
from facetorch.matching.inputs import FEW_FACES, Prepared

STREAMED_WIDTHS = 2  # of the narrowest: projecting a face for a few pairs never repays more
PREPARED_PROBES = 1000  # that a prepared gallery expects


class Shortened(NamedTuple):
    """What a `Prepared` gallery keeps."""

    chosen: Shorteners
    side: Side  # by the cheapest


def shortened(gallery: Features, best: int) -> Shortened:
    costs = replace(COSTS, refine=2 * COSTS.refine)  # its features come from main memory
    chosen = choose_shorteners(costs, gallery, gallery, PREPARED_PROBES * len(gallery), best)
    return Shortened(chosen, _side(gallery, chosen.cheapest))


def pair_sums(a: Features, b: Features, pairs: Tensor, best: int) -> Tensor:
    """The sum of the picked distances between `a[i]` and `b[j]`, for each column (i, j) of `pairs`.

    It is infinite if one of the two holds a value that is out of range.
    """
    costs, has_few = COSTS, len(b) <= FEW_FACES < len(a)
    if has_few:  # each face of the many is shortened and matched while it is in the CPU's caches
        costs = replace(costs, widths=costs.widths[:STREAMED_WIDTHS])
        a, b, pairs = b, a, pairs.flip(0)
    height, width = a.mask.shape[1], b.mask.shape[1]

    def kernel(shortener: Shortener, pairs: Tensor, patience: int) -> Tensor:
        left = _kept_side(a, shortener) or _side(a, shortener)
        right = left if b is a else _kept_side(b, shortener) or (None if has_few else _side(b, shortener))
        slack = SLACK + math.sqrt(shortener.width)  # rounding moves each element of both vectors by up to a half
        rules = Rules(best, shortener.scale, slack, patience)
        listed, sums = pairs.T.contiguous().numpy(), np.empty(pairs.shape[1], np.float32)

        def work(tasks: Iterator[slice]) -> None:
            projection, scratch = Projection.of(shortener, width), Scratch.empty(height, width)
            columns = right or Side(b.values.numpy(), b.mask.numpy(), Short.empty(1, width, shortener))
            for task in tasks:
                match_pairs(left, columns, projection, listed[task], rules, scratch, sums[task])

        _in_threads(work, len(sums), 1 + 2 * 10**9 // (height * width * (shortener.width + 32)))
        return torch.from_numpy(sums)

    kept = [faces.shortened.chosen for faces in (a, b) if isinstance(faces, Prepared)]
    chosen = kept[0] if kept else choose_shorteners(costs, a, b, pairs.shape[1], best)
    return bounded_sums(kernel, costs, chosen, height * width, pairs, best)


def _kept_side(faces: Features, shortener: Shortener) -> Side | None:
    if isinstance(faces, Prepared) and shortener is faces.shortened.chosen.cheapest:
        return faces.shortened.side
    return None


def _side(faces: Features, shortener: Shortener) -> Side:
    side = Side(faces.values.numpy(), faces.mask.numpy(), Short.empty(len(faces), faces.mask.shape[1], shortener))

    def work(tasks: Iterator[slice]) -> None:
        projection = Projection.of(shortener, faces.mask.shape[1])
        for task in tasks:
            for face in range(task.start, task.stop):
                shorten(side.values[face], side.mask[face], projection, side.short, face)

    _in_threads(work, len(faces), 16)
    return side


def _in_threads(work: Callable[[Iterator[slice]], None], count: int, most: int) -> None:
    """Each of torch's threads calls `work` once, and takes slices of `range(count)` from the iterator that they share.

    A slice has at most `most` items, so that threads end together and Ctrl-C is heard.
    """
    if count == 1:
        return work(iter([slice(0, 1)]))
    threads = min(usable_cores(), count)
    size = min(math.ceil(count / threads / 16), most)
    tasks = iter([slice(start, min(start + size, count)) for start in range(0, count, size)])
    # Plain threads, for this call only: numba's own would clash with torch's OpenMP, and with fork.
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work, tasks) for _ in range(threads - 1)]
        try:
            work(tasks)
        finally:
            list(tasks)  # after Ctrl-C, leave the others nothing to start
        for other in others:
            other.result()
