"""The scanner's own colour image of a face. A channel gets faces and not files, so it goes by the face's `digest`."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from facetorch.datasets import Dataset, Record
from facetorch.errors import FacetorchError, ScanError
from facetorch.io.companions import IMAGE_SUFFIXES
from facetorch.io.images import read_texture


def photo_file(record: Record) -> Path | None:
    """The image that is read with a scan."""
    _, *beside = record.reader.files(record.path, record.texture) or [Path()]
    return next((path for path in beside if path.suffix.lower() in IMAGE_SUFFIXES), None)


def photo_of(digest: int, data: Path, dataset: Dataset) -> np.ndarray:
    """uint8 [H, W, 3]."""
    path = _files(data, dataset).get(digest)
    if path is None:
        raise FacetorchError(f"photos={data}: a textured scan has no image file here; give the run's DATA, or null")
    return read_texture(path)


@cache
def _files(data: Path, dataset: Dataset) -> dict[int, Path | None]:
    files = {}
    for record in dataset.records(data):
        with suppress(ScanError):  # the run lists it as failed
            files[record.read().digest] = photo_file(record)
    return files
