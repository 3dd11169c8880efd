"""Made-up faces and a quick method whose fit knows its own faces far too well, as a real one's does a little."""

from typing import ClassVar

import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate, normalize

from facetorch.face import Faces, Features
from facetorch.methods.channel import Channel
from facetorch.methods.method import Method
from facetorch.normalize import Normalize

SIDE, CELLS = 81, 9
SMALL = Normalize(pose="template", crop_mm=SIDE // 2)


class Sketch(Channel):
    """A small picture, less the mean, with the directions in which the fitted faces differ made longer."""

    stretch: float = 1.0

    def pictures(self, faces):
        return faces.depth

    def _usable(self, faces):
        return faces.textured if self.needs_texture else faces.ok

    def _vectors(self, faces):
        return adaptive_avg_pool2d(self.pictures(faces), CELLS).flatten(1)

    def fit(self, training):
        vectors = torch.cat([self._vectors(f)[self._usable(f)] for f in (training.gallery, training.train) if len(f)])
        mean = vectors.sum(0) / (len(vectors) + 1)
        return {"mean": mean, "axes": torch.linalg.svd(vectors - mean, full_matrices=False)[2][:30]}

    def describe(self, faces, fitted):
        vectors = self._vectors(faces) - fitted["mean"]
        vectors = vectors + self.stretch * vectors @ fitted["axes"].T @ fitted["axes"]
        return Features(normalize(vectors)[:, None], self._usable(faces)[:, None])

    def compare(self, probes, gallery):
        distances = torch.cdist(probes.values[:, 0], gallery.values[:, 0])
        return distances.where(probes.mask & gallery.mask.T, torch.nan)


class ColorSketch(Sketch):
    needs_texture: ClassVar[bool] = True

    def pictures(self, faces):
        return faces.grey - 0.5


class ByParity(Channel):
    """Sure that scans are of one person if their digests are both odd or both even."""

    def describe(self, faces, fitted):
        return Features((faces.digest % 2).float()[:, None, None], faces.ok[:, None])

    def compare(self, probes, gallery):
        return (probes.values[:, 0] - gallery.values[:, 0].T).abs() - 1.01


TOY = Method(shape=Sketch(), texture=ColorSketch())


def faces_of(people, take=0, textured=True, noise=0.1):
    """One face of each person, by number."""

    def pictures(person):
        own, day = (torch.Generator().manual_seed(seed) for seed in (person, (take + 1) * 10**6 + person))
        return torch.randn(2, CELLS, CELLS, generator=own) + noise * torch.randn(2, CELLS, CELLS, generator=day)

    depth, grey = interpolate(torch.stack([pictures(person) for person in people]), SIDE).unbind(1)
    count = len(depth)
    return Faces.from_images(
        depth=depth,
        mask=torch.ones_like(depth, dtype=torch.bool),
        measured=torch.ones_like(depth, dtype=torch.bool),
        colors=((128 + 30 * grey).clamp(0, 255) * textured).byte()[:, None].expand(-1, 3, -1, -1),
        textured=torch.full((count,), textured),
        pixel_mm=torch.ones(count),
        pose=torch.eye(4).expand(count, 4, 4),
        nose=torch.zeros(count, 3),
        residual_mm=torch.ones(count),
        view=torch.zeros(count, dtype=torch.int64),
        status=torch.zeros(count, dtype=torch.int64),
        digest=torch.tensor([hash((person, take)) % 2**63 for person in people]),
    )
