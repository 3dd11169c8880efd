"""The serial share of reading, hashing and caching: the time for each scan that more cores cannot shorten.

Scans take the path that they take to a GPU, with 16 processes, but ready faces stand in for the normalisation. A
profiling timer samples the main process. A sample is serial if it finds the main thread running, or any thread that
holds the GIL. This needs Linux, and any number of cores.
"""

import ctypes
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import torch
from numba import cfunc

from experiments.benchmarks.harness import Row, Timing, main
from experiments.benchmarks.inputs import write_frgc
from facetorch.datasets import Auto, Record
from facetorch.normalize import Normalize, normalize
from facetorch.pipeline import Cache, Execution, faces
from facetorch.pipeline.stored import StoredScans

PROCESSES = 16
TARGET_MS = 0.5
_MARKS = ctypes.create_string_buffer(b"ps")  # for a parallel sample and a serial one


def serial_seconds(work: Callable[[], object]) -> float:
    """The handler is compiled, because one in Python would itself wait for the GIL."""
    libc, size = ctypes.CDLL(None), ctypes.c_size_t
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    thread = ctypes.CFUNCTYPE(size)(("pthread_self", libc))
    write = ctypes.CFUNCTYPE(size, ctypes.c_int, size, size)(("write", libc))
    with tempfile.TemporaryFile(buffering=0) as samples:
        file, marks, main_thread = samples.fileno(), ctypes.addressof(_MARKS), threading.get_ident()

        @cfunc("void(int32)")
        def sample(number: int) -> None:
            write(file, marks + int(holds_gil() == 1 or thread() == main_thread), 1)

        libc.signal(signal.SIGPROF, sample.ctypes)
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        try:
            work()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, signal.SIG_IGN)
        seconds = time.process_time() - start
        samples.seek(0)
        found = samples.read()
    return seconds * found.count(b"s") / len(found)


def _linked(folder: Path, records: list[Record], count: int) -> list[Record]:
    """`count` scans under names of their own, so that each is hashed, read and cached."""
    folder.mkdir()
    for number in range(count):
        record = records[number % len(records)]
        os.link(record.path, folder / f"{number:05}d0.abs.gz")
        os.link(record.texture, folder / f"{number:05}d1.ppm")
    time.sleep(2)  # the listing of a folder that has just changed is not kept
    return Auto().records(folder)


def measure(device: torch.device, quick: bool) -> Iterator[Row]:
    count, batch = (256 if quick else 2048), faces.BATCH_SCANS["cuda"]
    with tempfile.TemporaryDirectory() as name:
        files = Auto().records(write_frgc(Path(name, "scans"), Auto(people=4, resolution=640).records(None)))
        records = _linked(Path(name, "links"), files, count)
        ready = normalize([files[0].read()])[[0] * batch]
        runtime = Execution(device="cpu", cache=Cache(dir=Path(name, "cache"))).start()
        StoredScans(files[:1], Normalize(), runtime)
        with (
            patch.dict(faces.BATCH_SCANS, cpu=batch, cuda=faces.BATCH_SCANS["cpu"]),  # the first batch stays small
            patch.multiple(faces, usable_cores=lambda: PROCESSES, normalize=lambda clouds, *_: ready[: len(clouds)]),
            patch.object(faces._Loader, "_normalizing_processes", faces._Loader._reading_processes),
        ):
            before = sum(os.times()[:4])
            serial = serial_seconds(lambda: StoredScans(records, Normalize(), runtime))
            total = sum(os.times()[:4]) - before
    each = f"{1000 * serial / count:.2f} of {1000 * total / count:.1f} ms a scan"
    name = f"Serial share of reading, hashing and caching {count:,} `.abs.gz` scans: {each}"
    met = None if quick else 1000 * serial / count < TARGET_MS
    yield Row(name, "scans", count, Timing(serial, 0), "one core", count / total, target=f"{TARGET_MS} ms", met=met)


if __name__ == "__main__":
    main(measure)
