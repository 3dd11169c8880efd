"""Records to normalised faces, through the cache. Threads read the next batch while the device works on this one."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from facetorch.checks import checked
from facetorch.datasets.record import Record
from facetorch.devices import thread_pool, usable_cores
from facetorch.errors import FacetorchError, ScanError
from facetorch.face import Faces
from facetorch.normalize import Cloud, Normalize, normalize, prepare, scan_reports
from facetorch.pipeline.moments import moments
from facetorch.pipeline.runtime import Execution, Runtime
from facetorch.pipeline.sources import Source, identify, readers_of
from facetorch.report.findings import with_warnings
from facetorch.storage.cache import Store
from facetorch.storage.keys import code_versions, key, settings_key

BATCH_SCANS = {"cpu": 16, "cuda": 128}
ENTRY_FORMAT = 4  # of a face in the cache: the tensors of `Faces`, and the rest of `Found` as JSON


class Found(NamedTuple):
    item: Faces | Cloud | str  # a face from the cache, a scan to normalise, or why there is neither
    warnings: Sequence[str] = ()  # the reader's
    moments: Sequence[float] = ()  # of the scan's points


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
    with (
        thread_pool(usable_cores()) as readers,
        runtime.bar("read and normalise", len(records), "scan") as bar,
    ):
        for indices, found in loader.read_ahead(readers):
            batch = loader.finish(indices, found)
            bar.update(len(indices))
            yield batch
    runtime.cache.trim()


def cached_face(cache: Store, face_key: str) -> Found | None:
    tensors = cache.get("faces", face_key)
    if tensors is None:
        return None
    about = json.loads(tensors.pop("about").numpy().tobytes())
    return Found(Faces(**tensors), *about)


class _Loader:
    def __init__(self, sources: list[Source], settings: Normalize, runtime: Runtime) -> None:
        self.sources, self.settings, self.runtime = sources, settings, runtime
        readers = {type(reader): reader for reader in readers_of([source.record for source in sources])}
        versions: dict[type, dict[str, str]] = {kind: code_versions(reader) for kind, reader in readers.items()}
        stage = key(settings_key(settings), runtime.device.type, ENTRY_FORMAT)
        self.keys = [key(source.key, versions[type(source.record.reader)], stage) for source in sources]

    def read_ahead(self, pool: ThreadPoolExecutor) -> Iterator[tuple[list[int], list[Future[Found]]]]:
        """Each batch, locked against other jobs, with the next one already being read."""
        size = BATCH_SCANS[self.runtime.device.type]
        started: deque[tuple[list[int], list[Future[Found]], ExitStack]] = deque()
        taken = []  # by other jobs
        with ExitStack() as locks:
            for start in range(0, len(self.keys), size):
                batch = list(range(start, min(start + size, len(self.keys))))
                lock = self._lock(batch, wait=False)
                if lock is None:
                    taken.append(batch)
                    continue
                started.append((batch, [pool.submit(self._find, i) for i in batch], locks.enter_context(lock)))
                if len(started) > 1:
                    batch, found, lock = started.popleft()
                    with lock:
                        yield batch, found
            for batch, found, _ in started:
                yield batch, found
        # Waiting for a lock while holding another could stall two jobs, so these are not read ahead.
        for batch in taken:
            with self._lock(batch, wait=True) or ExitStack():
                yield batch, [pool.submit(self._find, i) for i in batch]

    def _lock(self, batch: list[int], wait: bool) -> ExitStack | None:
        keys = [self.keys[i] for i in batch]
        if all(self.runtime.cache.has("faces", name) for name in keys):
            return ExitStack()
        return self.runtime.cache.lock("faces", key(keys), wait)

    def _find(self, index: int) -> Found:
        if cached := cached_face(self.runtime.cache, self.keys[index]):
            return cached
        source = self.sources[index]
        try:
            scan = source.record.read()
            source.check()
            return Found(prepare(scan), scan.warnings, moments(scan))
        except (ScanError, OSError) as error:
            return Found(str(error))
        except Exception as error:  # a library's parser may raise anything, and one scan must not stop a run
            return Found(f"{source.record.path}: {type(error).__name__}: {error}")

    def finish(self, indices: list[int], futures: list[Future[Found]]) -> Loaded:
        runtime, keys = self.runtime, [self.keys[i] for i in indices]
        with runtime.timing("read"):
            found, warnings, scan_moments = zip(*(future.result() for future in futures), strict=True)
        parts = {place: item for place, item in enumerate(found) if isinstance(item, Faces)}
        runtime.reused["faces"] += len(parts)
        if new := [place for place in range(len(found)) if place not in parts]:
            with runtime.timing("normalize"):
                clouds = [item if isinstance(item, Cloud) else None for item in found if not isinstance(item, Faces)]
                fresh = normalize(clouds, self.settings, runtime.device).to("cpu")
                for row, place in enumerate(new):
                    parts[place] = fresh[row : row + 1]
                    if clouds[row] is not None:  # a failure to read may pass, so it is never kept
                        about = json.dumps([warnings[place], scan_moments[place]])
                        text = torch.frombuffer(bytearray(about.encode()), dtype=torch.uint8)
                        runtime.cache.put("faces", keys[place], parts[place].tensors() | {"about": text})
                        runtime.computed["faces"] += 1
        faces = Faces.cat([parts[place] for place in range(len(found))])
        records = [self.sources[index].record for index in indices]
        reports = map(with_warnings, scan_reports(faces), warnings)
        rows = [{"path": record.path} | report for record, report in zip(records, reports, strict=True)]
        for row_of_scan, item in zip(rows, found, strict=True):
            if isinstance(item, str):
                row_of_scan["reason"] = item
        return Loaded(indices, faces, rows, keys, records, list(scan_moments))
