"""Threads for files, and processes for reading scans, since a fifth of that work holds the GIL.

The processes are forked, as a DataLoader's are, so they start at once, with the kernels that are loaded and the user's
own readers. They never touch a GPU. Their results come back through shared memory, and are not copied.
"""

import gc
import io
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import chain, cycle
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from facetorch.devices import usable_cores
from facetorch.errors import FacetorchError

S = TypeVar("S")
T = TypeVar("T")
Submit = Callable[[list[int]], Callable[[], T]]  # starts a task, and gives what waits for its result

SLOT_BYTES = 64 << 20  # for one result's arrays; pages count only once written. The rest goes through a pipe
LEAST_BYTES = 4096  # as do smaller arrays
ALIGNMENT = 64
MOST_RUN = 32
WRITING_THREADS = 4  # they mostly wait for the disk

_inherited: dict[str, Any] = {}  # in a worker: its `work` and `slots`


def map_in_threads(function: Callable[[S], T], items: Sequence[S], threads: int) -> list[T]:
    """For work that waits for a disk or frees the GIL. Items go in runs, because each task takes the GIL too."""
    size = min(len(items) // threads + 1, MOST_RUN)
    runs = (items[start : start + size] for start in range(0, len(items), size))
    with ThreadPoolExecutor(threads) as pool:
        return list(chain.from_iterable(pool.map(lambda run: list(map(function, run)), runs)))


def write_in_threads(write: Callable[[S], None], items: Sequence[S]) -> None:
    map_in_threads(write, items, min(usable_cores(), WRITING_THREADS))


def can_fork() -> bool:
    """A child would wait for ever for a lock that another working thread held. On macOS no fork is safe."""
    is_alone = all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate())
    return sys.platform == "linux" and is_alone and not multiprocessing.current_process().daemon


@contextmanager
def forked(work: Callable[[list[int]], T], workers: int, tasks: int) -> Iterator[Submit[T]]:
    """Run `work` in processes of one thread. A result's arrays are valid until `tasks` later ones have started."""
    slots = [mmap.mmap(-1, SLOT_BYTES) for _ in range(tasks)]
    numbers = cycle(range(tasks))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (work, slots))

    def submit(indices: list[int]) -> Callable[[], T]:
        number = next(numbers)
        future = pool.submit(_run, indices, number)

        def result() -> T:
            text, places = future.result()
            return pickle.loads(text, buffers=[memoryview(slots[number])[place] for place in places])  # our own child's

        return result

    try:
        yield submit
    except BrokenProcessPool as error:
        raise FacetorchError(
            "a process that read scans was killed, perhaps for lack of memory; OMP_NUM_THREADS sets how many there are"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[list[int]], Any], slots: list[mmap.mmap]) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    gc.freeze()  # the parent's garbage, such as its open files, is the parent's to close
    _inherited.update(work=work, slots=slots)
    for number in signal.valid_signals():  # Ctrl-C and Slurm's warnings are for the parent
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _run(indices: list[int], number: int) -> tuple[bytes, list[slice]]:
    """The result's pickle, and where its large arrays lie in its slot."""
    slot, places, text = _inherited["slots"][number], list[slice](), io.BytesIO()

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        start = (places[-1].stop // ALIGNMENT + 1) * ALIGNMENT if places else 0
        content = buffer.raw()
        if not LEAST_BYTES <= len(content) <= len(slot) - start:
            return True
        places.append(slice(start, start + len(content)))
        slot[places[-1]] = content
        return False

    _Pickler(text, protocol=5, buffer_callback=stays_in_pickle).dump(_inherited["work"](indices))
    return text.getvalue(), places


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Tensors go as NumPy's arrays, which unlike them can leave their bytes outside the pickle."""
        return (_tensor, (value.numpy(),)) if isinstance(value, Tensor) else NotImplemented


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array)
