"""Describing any number of faces in bounded memory."""

from collections.abc import Callable
from typing import TypeVar

from facetorch.devices import batch_size, in_batches
from facetorch.face import Batch, Faces

B = TypeVar("B", bound=Batch)


def by_parts(work: Callable[[slice], B], faces: Faces, bytes_each: int) -> B:
    """`work` on as many rows of `faces` at once as their device has room for, joined."""
    size = batch_size(faces.device, bytes_each)
    result = None
    start = 0
    for part in in_batches(work, len(faces), size):
        if len(part) == len(faces):
            return part
        if result is None:
            result = part.map(lambda value: value.new_empty(len(faces), *value.shape[1:]))
        for name, value in part.tensors().items():
            getattr(result, name)[start : start + len(part)] = value
        start += len(part)
    return work(slice(0, 0)) if result is None else result
