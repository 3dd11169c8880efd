"""`FaceDataset`: normalised faces for a `DataLoader`."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from facetorch.checks import checked
from facetorch.datasets import Dataset
from facetorch.datasets.inputs import Data, records_of
from facetorch.errors import FacetorchError
from facetorch.evaluation.run import check_not_all_failed
from facetorch.face import Faces
from facetorch.interop.surfaces import normals
from facetorch.normalize import Normalize
from facetorch.pipeline import Cache, Execution, face_batches, load_faces
from facetorch.pipeline.entries import read_entry, unpack

Item = dict[str, Any]


class FaceDataset(torch.utils.data.Dataset[Item]):
    """The faces in `data`, frontal, with the nose tip in the middle. The arguments are those of `evaluate`.

    The scans are normalised here, once and in batches on `device`, and the items are then read from the cache. Scans
    that fail are left out, and listed in `failed`. An item is a dict, which `transform` may change:

        depth            [1, H, W] float32, in mm from the nose tip
        normals          [3, H, W] float32 unit vectors
        colors           [3, H, W] float32 in 0..1; all 0 unless `textured`
        mask             [1, H, W] bool: the face, with its holes filled. The images are 0 outside it
        measured         [1, H, W] bool: the part of `mask` that the scanner saw
        textured, pixel_mm, label, subject, path
    """

    @checked
    def __init__(
        self,
        data: Data = None,
        *,
        transform: Callable[[Item], Any] | None = None,
        normalize: Normalize | None = None,
        dataset: Dataset | None = None,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
        progress: bool = False,
    ) -> None:
        self.transform, self.cache = transform, cache or Cache()
        self.normalize = normalize or Normalize(pose="template")
        records, _ = records_of(data, dataset)
        runtime = Execution(device=str(device), cache=self.cache).start(progress=progress)
        rows: dict[int, dict[str, Any]] = {}
        keys: dict[int, str] = {}
        for batch in face_batches(records, self.normalize, runtime):
            rows.update(zip(batch.indices, batch.rows, strict=True))
            keys.update(zip(batch.indices, batch.keys, strict=True))
        if not rows:
            raise FacetorchError("there are no scans to read")
        check_not_all_failed(list(rows.values()))

        kept = [index for index in range(len(records)) if rows[index]["status"] == "ok"]
        self.records = [records[index] for index in kept]  # of each item, with its role and other labels
        self.scans = [rows[index] for index in kept]  # each item's row of scans.csv
        self.failed = [rows[index] for index in range(len(records)) if rows[index]["status"] != "ok"]
        self.subjects = sorted({record.subject for record in self.records})  # an item's `label` indexes these
        label_of = {subject: label for label, subject in enumerate(self.subjects)}
        self.labels = [label_of[record.subject] for record in self.records]
        self._keys = [keys[index] for index in kept]
        if self.failed:
            message = "%d of %d scans failed, and are left out; the data set's `failed` says why"
            logging.getLogger(__name__).warning(message, len(self.failed), len(records))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Item:
        face, record = self._face(index), self.records[index]
        item = {
            "depth": face.depth * face.mask,
            "normals": normals(face)[0],
            "colors": face.colors[0] * face.mask / 255,
            "mask": face.mask,
            "measured": face.measured,
            "textured": face.textured[0],
            "pixel_mm": face.pixel_mm[0],
            "label": self.labels[index],
            "subject": record.subject,
            "path": record.path,
        }
        return self.transform(item) if self.transform else item

    def _face(self, index: int) -> Faces:
        """A face that the cache does not hold is normalised again on the CPU, since a forked worker cannot use CUDA."""
        if entry := read_entry(self.cache.open(), self._keys[index]):
            return unpack([entry.face])
        loaded = load_faces([self.records[index]], self.normalize, Execution(device="cpu", cache=self.cache).start())
        if not loaded.faces.ok:
            raise FacetorchError(f"{self.records[index].path}: no longer gives a face: {loaded.rows[0]['reason']}")
        return loaded.faces
