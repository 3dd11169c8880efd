"""An evaluation's scans. Their images stay on disk and are read a batch at a time, so that memory does not grow."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Status
from facetorch.normalize import Normalize
from facetorch.pipeline.entries import Packed, packer, read_entry, unpack
from facetorch.pipeline.faces import Loaded, face_batches, load_faces
from facetorch.pipeline.runtime import Runtime

CACHE_SHARE = 0.5  # faces that would fill more of the cache could be evicted by the run that needs them
SPARE_MEMORY_BYTES = 32 << 20


class StoredScans:
    """Reads and normalises `records`, and then gives `scans[rows]` as `Faces`. A scan that failed keeps its place.

    The images come from the cache. Those that it does not hold go into a temporary file without a name, which nobody
    else can open, and which the system removes however the process ends.
    """

    def __init__(self, records: Sequence[Record], settings: Normalize, runtime: Runtime) -> None:
        self.records, self._settings, self._runtime = list(records), settings, runtime
        self.rows: list[dict[str, Any]] = [{}] * len(records)  # of scans.csv
        self.keys = [""] * len(records)  # each face's cache key
        self.moments: list[Sequence[float]] = [()] * len(records)  # of its points, which name its likely copies
        self._spare = SpooledTemporaryFile(SPARE_MEMORY_BYTES)  # noqa: SIM115
        self._spare_places: dict[int, tuple[int, int, str]] = {}  # by row: its face's start there, length and layout
        weakref.finalize(self, self._spare.close)
        summaries, order = [], []
        for batch in face_batches(records, settings, runtime):
            self._keep(batch)
            summaries.append(_without_pixels(batch.faces))
            order += batch.indices
        # Every scan's `ok`, `textured`, `pose` and so on, with images of no pixels.
        self.summary = Faces.cat(summaries)[sorted(range(len(order)), key=order.__getitem__)]
        self.grid = batch.faces.depth.shape[1:]  # the rows and columns of each image

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: list[int], /) -> Faces:
        if not rows:
            return self[[0]][:0]
        faces = {row: self._stored(row) for row in rows}
        if lost := [row for row, face in faces.items() if face is None]:
            faces.update(zip(lost, map(packer(self._load_again(lost)), range(len(lost))), strict=True))
        return unpack([faces[row] for row in rows])  # type: ignore[misc]

    def by_key(self, rows: Sequence[int]) -> list[int]:
        """`rows` in an order that depends on content alone, even among scans whose points are the same."""
        return sorted(rows, key=self.keys.__getitem__)

    def _keep(self, batch: Loaded) -> None:
        cache, pack = self._runtime.cache, packer(batch.faces)
        all_fit = batch.faces.nbytes / len(batch.faces) * len(self) < CACHE_SHARE * cache.max_bytes
        for place, row in enumerate(batch.indices):
            self.rows[row], self.keys[row] = batch.rows[place], batch.keys[place]
            self.moments[row] = batch.moments[place]
            if not (all_fit and cache.has("faces", self.keys[row])):
                content, layout = pack(place)
                self._spare_places[row] = self._spare.tell(), self._spare.write(content.data), layout

    def _stored(self, row: int) -> Packed | None:
        if row not in self._spare_places:
            entry = read_entry(self._runtime.cache, self.keys[row])
            return entry.face if entry else None
        start, length, layout = self._spare_places[row]
        self._spare.seek(start)
        return Packed(np.frombuffer(self._spare.read(length), np.uint8), layout)

    def _load_again(self, rows: list[int]) -> Faces:
        """Faces that were cleared from the cache, or evicted by other jobs, while this run was using them."""
        loaded = load_faces([self.records[row] for row in rows], self._settings, replace(self._runtime, progress=False))
        for row, face_key, status in zip(rows, loaded.keys, loaded.faces.status.tolist(), strict=True):
            if face_key != self.keys[row] or status == Status.UNREAD:
                raise FacetorchError(f"{self.records[row].path}: changed during the run; run again")
        return loaded.faces


def _without_pixels(faces: Faces) -> Faces:
    images = "depth", "mask", "measured", "covered", "colors"
    return replace(faces, **{name: getattr(faces, name)[..., :0, :0].clone() for name in images})
