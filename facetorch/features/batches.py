"""Describing any number of faces in bounded memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from facetorch.devices import batch_size, in_batches
from facetorch.face import Batch, Faces

B = TypeVar("B", bound=Batch)


def by_parts(work: Callable[[slice], B], faces: Faces, bytes_each: int) -> B:
    """`work` on as many rows of `faces` at once as their device has room for, joined."""
    size = batch_size(faces.device, bytes_each)
    result = None
    start = 0
    for part in in_batches(work, len(faces), size):
        if len(part) == len(faces):
            return part
        if result is None:
            result = part.map(lambda value: value.new_empty(len(faces), *value.shape[1:]))
        for name, value in part.tensors().items():
            getattr(result, name)[start : start + len(part)] = value
        start += len(part)
    return work(slice(0, 0)) if result is None else result


def on_cores(kernel: Callable[[int], object], count: int) -> None:
    """`kernel` for each of `count` faces, on as many threads as torch uses. It must release the GIL."""
    threads = min(torch.get_num_threads(), count)

    def share(thread: int) -> None:
        for face in range(thread, count, threads):
            kernel(face)

    if threads == 1:
        share(0)
    elif threads:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(share, range(threads)))
