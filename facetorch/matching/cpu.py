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
from facetorch.matching.cpu_short import OUT_OF_RANGE, Projection, Short, shorten
from facetorch.matching.inputs import FEW_FACES
from facetorch.matching.prepared import is_prepared

STREAMED_WIDTHS = 2  # of the narrowest: projecting a face for a few pairs never repays more
PREPARED_PROBES = 1000  # that a prepared gallery expects


class Shortened(NamedTuple):
    """What a `Prepared` gallery keeps."""

    chosen: Shorteners
    short: Short  # by the cheapest


def shortened(gallery: Features, best: int) -> Shortened:
    costs = replace(COSTS, refine=2 * COSTS.refine)  # its features come from main memory
    chosen = choose_shorteners(costs, gallery, gallery, PREPARED_PROBES * len(gallery), best)
    return Shortened(chosen, _short(gallery, chosen.cheapest))


def pair_sums(a: Features, b: Features, pairs: Tensor, best: int) -> Tensor:
    """The sum of the picked distances between `a[i]` and `b[j]`, for each column (i, j) of `pairs`.

    Some are infinite if a face holds a value that is out of range.
    """
    costs, has_few = COSTS, len(b) <= FEW_FACES < len(a)
    if has_few:  # each face of the many is shortened and matched while it is in the CPU's caches
        costs = replace(costs, widths=costs.widths[:STREAMED_WIDTHS])
        a, b, pairs = b, a, pairs.flip(0)
    streamed = len(b) > FEW_FACES and (has_few or is_prepared(b))  # which may be too large to shorten whole again
    height, width = a.mask.shape[1], b.mask.shape[1]

    def kernel(shortener: Shortener, pairs: Tensor, patience: int) -> Tensor:
        left = _kept(a, shortener) or _short(a, shortener)
        right = left if b is a else _kept(b, shortener) or (None if streamed else _short(b, shortener))
        if any(OUT_OF_RANGE in short.counts for short in (left, right) if short):
            return torch.full_like(pairs[0], torch.inf, dtype=torch.float32)
        slack = SLACK + math.sqrt(shortener.width)  # rounding moves each element of both vectors by up to a half
        rules = Rules(best, shortener.scale, slack, patience)
        listed, sums = pairs.T.contiguous().numpy(), np.empty(pairs.shape[1], np.float32)

        def work(tasks: Iterator[slice]) -> None:
            projection, scratch = Projection.of(shortener, width), Scratch.empty(height, width)
            rows = Side(a.values.numpy(), a.mask.numpy(), left)
            columns = Side(b.values.numpy(), b.mask.numpy(), right or Short.empty(1, width, shortener))
            for task in tasks:
                match_pairs(rows, columns, projection, listed[task], rules, scratch, sums[task])

        _in_threads(work, len(sums), 1 + 2 * 10**9 // (height * width * (shortener.width + 32)))
        return torch.from_numpy(sums)

    kept = [faces.shortened.chosen for faces in (a, b) if is_prepared(faces)]
    chosen = kept[0] if kept else choose_shorteners(costs, a, b, pairs.shape[1], best)
    return bounded_sums(kernel, costs, chosen, height * width, pairs, best)


def _kept(faces: Features, shortener: Shortener) -> Short | None:
    return faces.shortened.short if is_prepared(faces) and shortener is faces.shortened.chosen.cheapest else None


def _short(faces: Features, shortener: Shortener) -> Short:
    values, mask = faces.values.numpy(), faces.mask.numpy()
    short = Short.empty(len(faces), mask.shape[1], shortener)

    def work(tasks: Iterator[slice]) -> None:
        projection = Projection.of(shortener, mask.shape[1])
        for task in tasks:
            for face in range(task.start, task.stop):
                shorten(values[face], mask[face], projection, short, face)

    _in_threads(work, len(faces), 16)
    return short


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
