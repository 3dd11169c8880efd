"""A face in the cache. Its tensors are packed into one, since each tensor that is saved or loaded holds the GIL."""

import json
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch

from facetorch.face import Faces
from facetorch.storage.cache import Store

ENTRY_FORMAT = 5


class Packed(NamedTuple):
    content: np.ndarray  # uint8: the bytes of each of one face's tensors in turn
    layout: str  # JSON: their names, types and shapes


class Entry(NamedTuple):
    face: Packed
    warnings: Sequence[str]  # the reader's
    moments: Sequence[float]  # of the scan's points


def packer(faces: Faces) -> Callable[[int], Packed]:
    """What packs any row of `faces`, in any thread."""
    arrays = {name: value.contiguous().numpy() for name, value in faces.tensors().items()}
    layout = json.dumps({name: (array.dtype.str, array.shape[1:]) for name, array in arrays.items()})
    tables = [array.reshape(len(faces), -1).view(np.uint8) for array in arrays.values()]
    return lambda row: Packed(np.concatenate([table[row] for table in tables]), layout)


def unpack(faces: Sequence[Packed]) -> Faces:
    """One or more faces that have the same layout."""
    contents, tensors, start = np.stack([face.content for face in faces]), {}, 0
    for name, (dtype, shape) in json.loads(faces[0].layout).items():
        stop = start + np.dtype(dtype).itemsize * prod(shape)
        tensors[name] = torch.from_numpy(contents[:, start:stop].copy().view(dtype).reshape(len(faces), *shape))
        start = stop
    return Faces(**tensors)


def write_entry(cache: Store, face_key: str, entry: Entry) -> None:
    about = json.dumps([entry.face.layout, entry.warnings, entry.moments]).encode()
    cache.put_bytes("faces", face_key, about + b"\n", entry.face.content.data)


def read_entry(cache: Store, face_key: str) -> Entry | None:
    body = cache.get_bytes("faces", face_key)
    if body is None:
        return None
    end = body.index(b"\n")
    layout, warnings, moments = json.loads(body[:end])
    return Entry(Packed(np.frombuffer(body, np.uint8, offset=end + 1), layout), warnings, moments)
