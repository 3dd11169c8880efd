"""Choosing a device, and fitting work into its memory and cores."""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import psutil
import torch

from facetorch import cgroups
from facetorch.errors import FacetorchError

T = TypeVar("T")

CPU_BATCH_BYTES = 64 << 20  # larger batches fall out of a CPU's caches and run slower
# Only torch's own allocator raises its OutOfMemoryError. These are the words of CUDA, its libraries and the CPU's.
NO_MEMORY = re.compile("out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED|can't allocate memory")


class OutOfMemory(FacetorchError, torch.OutOfMemoryError):
    """Even the smallest batch does not fit."""


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`, once it has run a first kernel.

    A GPU that is asked for and does not work is an error, never a CPU run. `auto` warns of one, and takes the CPU.
    """
    device = find_device(name)
    fault = _gpu_fault(device) if device.type == "cuda" else ""
    if fault and name == "auto":
        warnings.warn(f"running on the CPU, because {fault}", stacklevel=1)
        return torch.device("cpu")
    if fault:
        raise FacetorchError(f"device={name}: {fault}; or use device=cpu")
    return device


def find_device(name: str | torch.device) -> torch.device:
    """`resolve_device` without touching the GPU, for a process that leaves the work to others."""
    name, count = str(name), torch.cuda.device_count
    if name == "auto":
        name = "cuda" if count() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d{0,1}))?", name):
        raise FacetorchError(f"device={name}: use auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= count():
        raise FacetorchError(f"device={name}: torch {torch.__version__} sees {count()} usable GPUs; use device=cpu")
    return device


@cache
def _gpu_fault(device: torch.device) -> str:
    """Why torch's own kernels, cuBLAS or cuDNN cannot run on `device`, with the cure; empty if they can."""
    try:
        _run_first_kernels(device)
    except RuntimeError as error:
        if is_out_of_memory(error):  # which may pass, so it is not remembered
            raise OutOfMemory(
                f"{device} has no memory left; choose another with device=cuda:N or device=cpu"
            ) from error
        reason = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on {device} ({reason}){_wheel_advice(device, reason)}"
    return ""


def _run_first_kernels(device: torch.device) -> None:
    ones = torch.ones(1, 1, 8, 8, device=device)
    torch.nn.functional.conv2d(ones @ ones, ones).item()


def _wheel_advice(device: torch.device, reason: str) -> str:
    """Wheels for CUDA 12.6 serve sm_50 to sm_90. Those for CUDA 13 begin at sm_75, and need a newer driver."""
    built_for = tuple(map(int, (torch.version.cuda or "0").split(".")))
    if re.search("driver.*(too old|insufficient)", reason):
        what, wheel = "The driver is too old for it", "cu126" if built_for >= (13,) else ""
    elif torch.cuda.is_initialized():
        capability = torch.cuda.get_device_capability(device)
        what = "It has no kernels for the {} (sm_{}{})".format(torch.cuda.get_device_name(device), *capability)
        too_old, too_new = capability < (7, 5) and built_for > (12, 6), capability >= (10, 0) and built_for < (12, 8)
        wheel = "cu126" if too_old else "cu130" if too_new else ""
    else:
        return ""
    release, index = torch.__version__.partition("+")[0], f"https://download.pytorch.org/whl/{wheel}"
    return f". {what}: pip install torch=={release}+{wheel} --index-url {index}" if wheel else ""


def usable_cores() -> int:
    """torch's number of threads, within what Slurm or a container allows."""
    threads = torch.get_num_threads()
    return min(threads, cgroups.allowed_cores() or threads)


def free_bytes(device: torch.device) -> int:
    """Memory that new tensors on `device` can take."""
    if device.type != "cuda":
        return int(min(psutil.virtual_memory().available, cgroups.spare_bytes()))
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def batch_size(device: torch.device, bytes_each: int) -> int:
    """How many items to work on at once, when each needs `bytes_each` of working memory."""
    # A power of two, an eighth to a quarter of what is free, so that a batch's shape seldom changes between runs.
    budget = 1 << max(free_bytes(device).bit_length() - 3, 0)
    return max(1, (budget if device.type == "cuda" else min(budget, CPU_BATCH_BYTES)) // max(bytes_each, 1))


def even_size(count: int, most: int, workers: int) -> int:
    """The largest batch, of at most `most`, that gives each worker about the same share of `count` items."""
    return math.ceil(count / (workers * math.ceil(count / (most * workers))))


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and NO_MEMORY.search(str(error)) is not None


def in_batches(work: Callable[[slice], T], count: int, size: int) -> Iterator[T]:
    """`work` on consecutive slices of `range(count)`. Running out of memory halves the size, warns and goes on."""
    start = 0
    while start < count:
        rows = slice(start, min(start + size, count))
        try:
            result = work(rows)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if rows.stop - start == 1:
                advice = "free some, ask for more, or choose another device"
                raise OutOfMemory(f"out of memory even for a batch of one; {advice}") from error
        else:
            start = rows.stop
            yield result
            continue
        # Only now has the error let go of the batch's tensors. cuBLAS and Triton cannot use what torch keeps cached.
        torch.cuda.empty_cache()
        size = (rows.stop - start) // 2
        warnings.warn("out of memory; going on in smaller batches", stacklevel=1)


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that divide torch's cores among them.

    torch's own threads spin while they wait for each other, which is many times slower once others share their cores.
    """
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, "facetorch", torch.set_num_threads, (max(usable_cores() // workers, 1),))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # for threads that start later


class _PrecisionFlags:
    """torch has one set for all threads, so the first to enter saves the caller's and the last to leave restores it."""

    def __init__(self) -> None:
        backends: Any = torch.backends
        self._backends = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
        self._lock, self._users, self._before = Lock(), 0, list[str]()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [backend.fp32_precision for backend in self._backends]
            self._users += 1
            for backend in self._backends:
                backend.fp32_precision = "ieee"

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for backend, precision in zip(self._backends, self._before, strict=True):
                    backend.fp32_precision = precision


_IEEE = _PrecisionFlags()


@contextmanager
def full_precision() -> Iterator[None]:
    """Compute float32 as float32, whatever autocast, TF32 or bf16 the caller has switched on. Also a decorator."""
    with _IEEE, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
