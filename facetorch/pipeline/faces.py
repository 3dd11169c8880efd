"""Records to normalised faces, through the cache. Later batches are read while the device works on this one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from math import ceil
from typing import Any, NamedTuple

import torch

from facetorch.checks import checked
from facetorch.datasets.record import Record
from facetorch.devices import thread_pool, usable_cores
from facetorch.errors import FacetorchError, ScanError
from facetorch.face import Faces
from facetorch.normalize import Cloud, Normalize, normalize, prepare, scan_reports
from facetorch.pipeline.entries import ENTRY_FORMAT, Entry, packer, read_entry, unpack, write_entry
from facetorch.pipeline.moments import moments
from facetorch.pipeline.runtime import Execution, Runtime, Tally
from facetorch.pipeline.sources import Source, identify, readers_of
from facetorch.pipeline.workers import can_fork, forked, write_in_threads
from facetorch.report.findings import with_warnings
from facetorch.storage.keys import code_versions, key, settings_key

BATCH_SCANS = {"cpu": 16, "cuda": 128}
TASK_SCANS = 8  # of a GPU's batch, that one process reads
FORK_SCANS = 64  # fewer, after the first batch, do not repay starting processes
MOST_PROCESSES = 32


class Read(NamedTuple):
    """A scan that the cache lacks."""

    cloud: Cloud | None  # None if it could not be read
    warnings: Sequence[str] = ()  # the reader's
    moments: Sequence[float] = ()  # of the scan's points
    error: str = ""


@dataclass(frozen=True, eq=False)
class Loaded:
    """Some of the records that were asked for. A scan that failed keeps its place."""

    indices: list[int]  # into the records
    faces: Faces  # on the CPU
    rows: list[dict[str, Any]]  # of scans.csv
    keys: list[str]  # each face's cache key
    records: list[Record]
    moments: list[Sequence[float]]  # of each scan's points, which name its likely copies


@checked
def load_faces(records: Sequence[Record], settings: Normalize | None = None, runtime: Runtime | None = None) -> Loaded:
    """Every record's face, in order. `runtime` is `Execution(...).start()`; by default, any GPU and the cache."""
    faces, rows, keys = None, [dict[str, Any]()] * len(records), [""] * len(records)
    scan_moments: dict[int, Sequence[float]] = {}
    for batch in face_batches(records, settings, runtime):
        scan_moments.update(zip(batch.indices, batch.moments, strict=True))
        if faces is None:
            faces = batch.faces.new_empty(len(records))
        faces[batch.indices] = batch.faces
        for index, row, face_key in zip(batch.indices, batch.rows, batch.keys, strict=True):
            rows[index], keys[index] = row, face_key
    if faces is None:
        raise FacetorchError("there are no scans to read")
    indices = list(range(len(records)))
    return Loaded(indices, faces, rows, keys, list(records), [scan_moments[index] for index in indices])


@checked
def face_batches(
    records: Sequence[Record], settings: Normalize | None = None, runtime: Runtime | None = None
) -> Iterator[Loaded]:
    """Every record's face once, in bounded memory. Batches that another job is working on come last."""
    runtime = runtime or Execution().start()
    with runtime.timing("read"):
        loader = _Loader(identify(records, runtime.cache), settings or Normalize(), runtime)
    with runtime.bar("read and normalise", len(records), "scan") as bar:
        for batch in loader.batches():
            bar.update(len(batch.indices))
            yield batch
    runtime.cache.trim()


class _Readers(NamedTuple):
    start: Callable[[list[int]], Callable[[], Loaded]]  # begins on a batch, and gives what completes it
    ahead: int  # how many later batches keep them busy


class _Loader:
    def __init__(self, sources: list[Source], settings: Normalize, runtime: Runtime) -> None:
        self.sources, self.settings, self.runtime = sources, settings, runtime
        readers = {type(reader): reader for reader in readers_of([source.record for source in sources])}
        versions: dict[type, dict[str, str]] = {kind: code_versions(reader) for kind, reader in readers.items()}
        stage = key(settings_key(settings), runtime.device.type, ENTRY_FORMAT)
        self.keys = [key(source.key, versions[type(source.record.reader)], stage) for source in sources]

    def batches(self) -> Iterator[Loaded]:
        first, count = min(BATCH_SCANS.values()), len(self.keys)  # a GPU too should soon have work
        edges = [0, *range(first, count, BATCH_SCANS[self.runtime.device.type]), count] if count else []
        batches = [list(range(start, stop)) for start, stop in pairwise(edges)]
        taken: list[list[int]] = []  # by other jobs
        new = (name for name in self.keys[first:] if not self.runtime.cache.has("faces", name))
        if usable_cores() > 1 and len(list(islice(new, FORK_SCANS))) == FORK_SCANS:
            # The first batch loads the kernels and networks, which the processes then inherit.
            yield from self._read_ahead(batches[:1], self._threads(), taken)
            yield from self._read_ahead(batches[1:], self._processes() if can_fork() else self._threads(), taken)
        else:
            yield from self._read_ahead(batches, self._threads(), taken)
        # Waiting for a lock while holding another could stall two jobs, so these are not read ahead.
        with self._threads() as readers:
            for batch in taken:
                with self._lock(batch, wait=True) or ExitStack():
                    loaded = readers.start(batch)()
                yield loaded

    def _read_ahead(
        self, batches: list[list[int]], pool: AbstractContextManager[_Readers], taken: list[list[int]]
    ) -> Iterator[Loaded]:
        """Each batch that can be locked against other jobs. The others are added to `taken`."""
        started: deque[tuple[Callable[[], Loaded], ExitStack]] = deque()

        def oldest() -> Loaded:
            complete, lock = started.popleft()
            with lock:
                return complete()

        with ExitStack() as locks, pool as readers:
            for batch in batches:
                lock = self._lock(batch, wait=False)
                if lock is None:
                    taken.append(batch)
                    continue
                locks.enter_context(lock)
                started.append((readers.start(batch), lock))
                if len(started) > readers.ahead:
                    yield oldest()
            while started:
                yield oldest()

    def _lock(self, batch: list[int], wait: bool) -> ExitStack | None:
        keys = [self.keys[i] for i in batch]
        if all(self.runtime.cache.has("faces", name) for name in keys):
            return ExitStack()
        return self.runtime.cache.lock("faces", key(keys), wait)

    @contextmanager
    def _threads(self) -> Iterator[_Readers]:
        def start(batch: list[int]) -> Callable[[], Loaded]:
            tasks = [pool.submit(self._find, [index]).result for index in batch]
            return lambda: self._finish(batch, tasks)

        with thread_pool(usable_cores()) as pool:
            yield _Readers(start, ahead=1)

    def _processes(self) -> AbstractContextManager[_Readers]:
        count = min(usable_cores(), MOST_PROCESSES)
        return (
            self._normalizing_processes(count) if self.runtime.device.type == "cpu" else self._reading_processes(count)
        )

    @contextmanager
    def _reading_processes(self, count: int) -> Iterator[_Readers]:
        """They share the scans of each batch, which this process then normalises on its GPU."""

        def start(batch: list[int]) -> Callable[[], Loaded]:
            tasks = [submit(batch[at : at + TASK_SCANS]) for at in range(0, len(batch), TASK_SCANS)]
            return lambda: self._finish(batch, tasks)

        tasks_each = ceil(BATCH_SCANS[self.runtime.device.type] / TASK_SCANS)
        ahead = ceil(2 * count / tasks_each)
        with forked(self._find, count, (ahead + 1) * tasks_each) as submit:
            yield _Readers(start, ahead)

    @contextmanager
    def _normalizing_processes(self, count: int) -> Iterator[_Readers]:
        """Each takes a batch from its files to the cache."""
        runtime, count = self.runtime, min(count, len(self.keys) // BATCH_SCANS["cpu"])

        def work(batch: list[int]) -> tuple[Loaded, Tally]:
            runtime.take_tally()  # this process's copy, which so far holds the parent's
            loaded = self._finish(batch, [partial(self._find, batch)])
            runtime.cache.trim()
            return replace(loaded, records=[]), runtime.take_tally()  # a user's reader may not pickle

        def complete(result: Callable[[], tuple[Loaded, Tally]]) -> Loaded:
            loaded, tally = result()
            runtime.add_tally(tally, count)
            records = [self.sources[index].record for index in loaded.indices]
            return replace(loaded, faces=loaded.faces.map(torch.clone), records=records)

        with forked(work, count, 2 * count + 1) as submit:
            yield _Readers(lambda batch: partial(complete, submit(batch)), ahead=2 * count)

    def _find(self, indices: list[int]) -> list[Entry | Read]:
        return [read_entry(self.runtime.cache, self.keys[i]) or _read(self.sources[i]) for i in indices]

    def _finish(self, indices: list[int], tasks: Sequence[Callable[[], list[Entry | Read]]]) -> Loaded:
        """Wait for what `_find` gives, and normalise what the cache lacked."""
        runtime, keys = self.runtime, [self.keys[i] for i in indices]
        with runtime.timing("read"):
            found = [item for task in tasks for item in task()]
        new = [item for item in found if isinstance(item, Read)]
        runtime.reused["faces"] += len(found) - len(new)
        if new:
            with runtime.timing("normalize"):
                faces = normalize([item.cloud for item in new], self.settings, runtime.device).to("cpu")
                self._store(
                    [name for name, item in zip(keys, found, strict=True) if isinstance(item, Read)], new, faces
                )
        if len(new) < len(found):
            fresh = map(packer(faces), range(len(new))) if new else iter(())
            faces = unpack([item.face if isinstance(item, Entry) else next(fresh) for item in found])
        records = [self.sources[index].record for index in indices]
        reports = zip(records, scan_reports(faces), found, strict=True)
        rows = [{"path": record.path} | with_warnings(report, item.warnings) for record, report, item in reports]
        for row, item in zip(rows, found, strict=True):
            if isinstance(item, Read) and item.cloud is None:
                row["reason"] = item.error
        return Loaded(indices, faces, rows, keys, records, [item.moments for item in found])

    def _store(self, keys: list[str], reads: list[Read], faces: Faces) -> None:
        """A failure to read may pass, so it is never kept."""
        rows, pack = [row for row, read in enumerate(reads) if read.cloud is not None], packer(faces)
        self.runtime.computed.update("faces" for _ in rows)

        def write(row: int) -> None:
            write_entry(self.runtime.cache, keys[row], Entry(pack(row), reads[row].warnings, reads[row].moments))

        if self.runtime.cache.folder is not None:
            write_in_threads(write, rows)


def _read(source: Source) -> Read:
    try:
        scan = source.record.read()
        source.check()
        return Read(prepare(scan), scan.warnings, moments(scan))
    except (ScanError, OSError) as error:
        return Read(None, error=str(error))
    except Exception as error:  # a library's parser may raise anything, and one scan must not stop a run
        return Read(None, error=f"{source.record.path}: {type(error).__name__}: {error}")
