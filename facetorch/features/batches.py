"""Describing any number of faces in bounded memory."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from facetorch.devices import batch_size, in_batches
from facetorch.face import Batch, Faces

B = TypeVar("B", bound=Batch)


def by_parts(work: Callable[[slice], B], faces: Faces, bytes_each: int) -> B:
    """`work` on as many rows of `faces` at once as their device has room for, joined."""
    if not len(faces):
        return work(slice(0, 0))
    return joined(in_batches(work, len(faces), batch_size(faces.device, bytes_each)), len(faces))


def joined(parts: Iterable[B], count: int) -> B:
    """One or more parts, with `count` rows in all, as one batch. Unlike `Batch.cat`, it never holds them twice."""
    result, start = None, 0
    for part in parts:
        if len(part) == count:
            return part
        if result is None:
            result = part.map(lambda value: value.new_empty(count, *value.shape[1:]))
        for name, value in part.tensors().items():
            getattr(result, name)[start : start + len(part)] = value
        start += len(part)
    assert result is not None
    return result
