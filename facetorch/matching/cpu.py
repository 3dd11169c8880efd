"""The exact matcher for CPUs: shares the pairs out between threads that run the numba kernel."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from facetorch.face import Features
from facetorch.matching.bounds import SLACK, Costs, Shortener, bounded_sums
from facetorch.matching.cpu_kernel import Side, match_pairs, new_scratch

COSTS = Costs(widths=(16, 24, 32, 48, 64), search=6e5, project=2.5, refine=14, visit=12000)


def pair_sums(a: Features, b: Features, pairs: Tensor, best: int) -> Tensor:
    """The sum of the picked distances between `a[i]` and `b[j]`, for each column (i, j) of `pairs`."""

    def kernel(shortener: Shortener, pairs: Tensor, patience: int) -> Tensor:
        def side(faces: Features) -> Side:
            words = shortener.rounded(faces.values, torch.int16, 2).view(torch.int32)
            return Side(faces.values.numpy(), words.numpy(), faces.mask.numpy())

        left = side(a)
        right = left if b is a else side(b)
        (_, height, words), width = left.words.shape, right.words.shape[1]
        slack = SLACK + math.sqrt(2 * words)  # rounding moves each element of both vectors by up to a half
        (first, second), sums = pairs.contiguous().numpy(), np.empty(pairs.shape[1], np.float32)
        threads = torch.get_num_threads()
        # Tasks are short, so that threads end together and Ctrl-C is heard.
        size = min(math.ceil(len(first) / threads / 4), 1 + 10**9 // (height * width * (words + 16)))
        tasks = iter(range(0, len(first), size))

        def work() -> None:
            scratch = new_scratch(height, width, words)
            for start in tasks:
                i, j, out = (array[start : start + size] for array in (first, second, sums))
                match_pairs(left, right, i, j, best, shortener.scale, slack, patience, scratch, out)

        # Plain threads, for this call only: numba's own would clash with torch's OpenMP, and with fork.
        with ThreadPoolExecutor(threads) as pool:
            others = [pool.submit(work) for _ in range(min(threads, len(first)) - 1)]
            try:
                work()
            finally:
                list(tasks)  # after Ctrl-C, leave the others nothing to start
            for other in others:
                other.result()
        return torch.from_numpy(sums)

    return bounded_sums(kernel, COSTS, a, b, pairs, best)
