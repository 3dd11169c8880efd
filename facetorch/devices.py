"""Choosing a device, and fitting work into its memory."""

import math
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import psutil
import torch

from facetorch.errors import FacetorchError

T = TypeVar("T")

CPU_BATCH_BYTES = 64 << 20  # larger batches fall out of a CPU's caches and run slower


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. A GPU that is asked for and missing is an error, never a CPU run."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d{0,1}))?", name):
        raise FacetorchError(f"device={name}: use auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        count = torch.cuda.device_count()
        raise FacetorchError(f"device={name}: torch {torch.__version__} sees {count} usable GPUs; use device=cpu")
    return device


def free_bytes(device: torch.device) -> int:
    """Memory that new tensors on `device` can take."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def batch_size(device: torch.device, bytes_each: int) -> int:
    """How many items to work on at once, when each needs `bytes_each` of working memory."""
    budget = free_bytes(device) // 4
    return max(1, (budget if device.type == "cuda" else min(budget, CPU_BATCH_BYTES)) // max(bytes_each, 1))


def even_size(count: int, most: int, workers: int) -> int:
    """The largest batch, of at most `most`, that gives each worker about the same share of `count` items."""
    return math.ceil(count / (workers * math.ceil(count / (most * workers))))


def in_batches(work: Callable[[slice], T], count: int, size: int) -> Iterator[T]:
    """`work` on consecutive slices of `range(count)`. Running out of device memory halves the size and goes on."""
    start = 0
    while start < count:
        rows = slice(start, min(start + size, count))
        try:
            result = work(rows)
        except torch.OutOfMemoryError:
            if rows.stop - start == 1:
                raise
            size = (rows.stop - start) // 2
        else:
            start = rows.stop
            yield result


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that divide torch's cores among them.

    torch's own threads spin while they wait for each other, which is many times slower once others share their cores.
    """
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, "facetorch", torch.set_num_threads, (max(cores // workers, 1),))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # for threads that start later


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep TF32 and bf16 out of float32 products and convolutions, whatever the caller has set. Also a decorator."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
