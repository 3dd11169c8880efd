"""Dividing any number of clouds into batches that fit the device, and gathering their faces in the original order."""

import math
from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor

from facetorch.devices import batch_size, even_size, in_batches, thread_pool, usable_cores
from facetorch.face import Faces
from facetorch.normalize.cloud import Cloud

LEAST_SCANS = 4  # for a thread of their own; with fewer, Python's overhead outweighs the arithmetic
BYTES_PER_POINT = 48
BYTES_PER_SCAN = {"cpu": 900_000, "cuda": 2_000_000}  # a CPU's kernels hold the working images of only one scan


def map_batches(function: Callable[[list[Cloud]], Faces], clouds: list[Cloud], device: torch.device) -> Faces:
    """What `function(clouds)` would give if the device had room for them all."""
    # A CPU's batches are small, and their operations too short to spread over its cores; so several run at once.
    cores = usable_cores()
    workers = min(cores, math.ceil(len(clouds) / LEAST_SCANS)) if device.type == "cpu" else 1
    order = sorted(range(len(clouds)), key=lambda i: -len(clouds[i]))
    batches = _batches([clouds[i] for i in order], device, workers)

    def run(batch: list[Cloud]) -> list[Faces]:
        return list(in_batches(lambda rows: function(batch[rows]), len(batch), len(batch)))

    with thread_pool(cores) as pool:
        spread = pool.map if device.type == "cpu" and cores > 1 else map
        return _gathered(chain.from_iterable(spread(run, batches)), torch.tensor(order, device=device))


def _batches(clouds: list[Cloud], device: torch.device, workers: int) -> Iterator[list[Cloud]]:
    """Even shares that fit the device. `clouds` come largest first, so that a huge one does not pad all the others."""
    start = size = 0
    while start < len(clouds):
        room = batch_size(device, BYTES_PER_POINT * len(clouds[start]) + BYTES_PER_SCAN[device.type])
        if not size <= room < 2 * size:  # equal batches share out evenly among the workers
            size = even_size(len(clouds), room, workers)
        yield clouds[start : start + size]
        start += size


def _gathered(parts: Iterator[Faces], rows: Tensor) -> Faces:
    """The faces of all `parts`, the i-th in row `rows[i]`. Each part is copied as it comes, and its memory reused."""
    first = next(parts)
    faces, start = first.new_empty(len(rows)), 0
    for part in chain([first], parts):
        faces[rows[start : start + len(part)]] = part
        start += len(part)
    return faces
