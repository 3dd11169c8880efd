"""Describing any number of faces in bounded memory."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import torch

from facetorch.devices import batch_size, even_size, full_precision, in_batches, thread_pool, usable_cores
from facetorch.face import Batch, Faces

B = TypeVar("B", bound=Batch)

FACES_A_CORE = 16  # with fewer, cores mostly wait for Python's lock
LEAST_FACES, MOST_FACES = 32, 1024


def batch_faces(device: torch.device) -> int:
    """How many faces a channel gets to describe at once."""
    return min(max(FACES_A_CORE * usable_cores(), LEAST_FACES), MOST_FACES) if device.type == "cpu" else MOST_FACES


@full_precision()
def by_parts(work: Callable[[slice], B], faces: Faces, bytes_each: int) -> B:
    """`work` on as many rows of `faces` at once as their device has room for, joined. Each CPU core takes its own."""
    if not len(faces):
        return work(slice(0, 0))
    count, size, cores = len(faces), batch_size(faces.device, bytes_each), usable_cores()
    if faces.device.type != "cpu" or cores == 1 or count == 1:
        return joined(in_batches(work, count, size), count)
    size = even_size(count, size, cores)
    parts = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    with thread_pool(cores) as pool:
        return joined(pool.map(work, parts), count)


def joined(parts: Iterable[B], count: int) -> B:
    """One or more parts, with `count` rows in all, as one batch. Unlike `Batch.cat`, it never holds them twice."""
    result, start = None, 0
    for part in parts:
        if len(part) == count:
            return part
        if result is None:
            result = part.new_empty(count)
        result[start : start + len(part)] = part
        start += len(part)
    assert result is not None
    return result
