"""Templates: the learned method's embeddings of one scan, or of several scans of a person merged into one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from facetorch.devices import full_precision
from facetorch.face import Batch, Faces
from facetorch.gallery.conditions import TURNED, conditions
from facetorch.methods.method import Method
from facetorch.methods.recognizer import Recognizer
from facetorch.storage.keys import key, settings_key, tensors_key

LEVELS = 127  # vectors are stored as int8, which moves a cosine by about 0.0005
HEADER_BYTES = 7 * 4  # of a stored channel
TINY = 1e-12
ROWS = {"cpu": 256, "cuda": 65_536}  # of a gallery, made floats at a time


@dataclass(frozen=True, eq=False)
class Embeddings(Batch):
    """One channel of N templates. Where a template lacks the channel, all is 0."""

    vectors: Tensor  # [N, D] int8
    length: Tensor  # [N]: of each vector
    quality: Tensor  # [N] in 0..1
    gain: Tensor  # [N]: 1 over the length of the mean of its scans' unit vectors, so 1 for a single scan
    conditions: Tensor  # [N, 3], as `conditions` gives them

    @classmethod
    def of(cls, vectors: Tensor, quality: Tensor, gain: Tensor, conditions: Tensor) -> Self:
        levels = (vectors * LEVELS / vectors.abs().amax(1, keepdim=True).clamp(min=TINY)).round()
        length = levels.norm(dim=1)
        return cls(levels.to(torch.int8), length, quality * (length > 0), gain * (length > 0), conditions)

    @property
    def present(self) -> Tensor:
        return self.length > 0

    @full_precision()
    def merged(self) -> "Embeddings":
        """One template from those of single scans. A scan counts by its quality."""
        weights = (self.quality**2 / self.quality.square().sum().clamp(min=TINY))[None]
        mean = weights @ (self.vectors / self.length.clamp(min=1)[:, None])
        gain = 1 / mean.norm(dim=1).clamp(min=TINY)
        found = weights @ self.conditions
        found[:, TURNED] = self.conditions[:, TURNED].min()  # together they show at least what the most frontal does
        return Embeddings.of(mean, weights @ self.quality, gain, found)


Templates = dict[str, Embeddings]  # by channel: `shape`, and perhaps `texture`


def merged(templates: Templates) -> Templates:
    return {name: part.merged() for name, part in templates.items()}


def joined(parts: Sequence[Templates]) -> Templates:
    return {name: Embeddings.cat([part[name] for part in parts]) for name in parts[0]}


def rows_of(templates: Templates, rows: slice | list[int]) -> Templates:
    return {name: part[rows] for name, part in templates.items()}


@full_precision()
def cosines(probes: Embeddings, gallery: Embeddings) -> Tensor:
    """[P, G] on the gallery's device; NaN where either lacks the channel. The sums are of integers, so exact."""
    probes = probes.to(gallery.device)
    left = probes.vectors.float()
    products = [left @ part.float().T for part in gallery.vectors.split(ROWS[gallery.device.type])]
    return torch.cat(products, 1) / (probes.length[:, None] * gallery.length)


class TemplateMaker:
    """Frontal faces to templates, by the learned channels of `method`, less what lies in the `shared` directions."""

    stage_version = 5  # covers the conditions, merging, and the bytes of a template

    def __init__(self, method: Method, shared: Mapping[str, Tensor], device: torch.device) -> None:
        self.recognizer, self.shared = Recognizer(method, device), shared
        self.texture_weight = method.weights.get("texture", 1.0)
        self.key = key(self.stage_version, settings_key(method), tensors_key(shared))

    @full_precision()
    def embed(self, faces: Faces) -> Templates:
        """One template a face, on the CPU."""
        templates, found = {}, conditions(faces).cpu()
        for name, features in self.recognizer.describe(faces).items():
            vectors = features.values.flatten(1).float().cpu()
            quality = vectors.norm(dim=1)
            if name in self.shared:
                vectors = vectors - vectors @ self.shared[name].T @ self.shared[name]
            templates[name] = Embeddings.of(vectors, quality, torch.ones_like(quality), found)
        return templates


def to_bytes(template: Templates) -> bytes:
    """Of one template: for each channel, its size and its other numbers as floats, and then its vector."""
    parts = []
    for part in template.values():
        numbers = [
            part.vectors.shape[1],
            float(part.length),
            float(part.quality),
            float(part.gain),
            *part.conditions[0].tolist(),
        ]
        parts += [np.array(numbers, "<f4").tobytes(), part.vectors.numpy().tobytes()]
    return b"".join(parts)


def from_bytes(contents: Sequence[bytes]) -> Templates:
    table = np.frombuffer(b"".join(contents), np.int8).reshape(len(contents), -1)
    templates = {}
    for name in "shape", "texture":
        if table.size:
            header = torch.from_numpy(table[:, :HEADER_BYTES].copy().view("<f4"))
            size, length, quality, gain = header.T[:4]
            vectors, table = np.split(table[:, HEADER_BYTES:], [int(size[0])], 1)
            templates[name] = Embeddings(torch.from_numpy(vectors.copy()), length, quality, gain, header[:, 4:])
    return templates
