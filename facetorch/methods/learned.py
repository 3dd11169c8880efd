"""The learned method: one embedding of a face's shape and one of its texture, from networks that need no gallery."""

from pathlib import Path
from typing import Annotated, ClassVar

import torch
from pydantic import AfterValidator
from torch import Tensor
from torch.nn.functional import normalize as unit

from facetorch.assets import DESCRIPTOR_WEIGHTS
from facetorch.checks import checked
from facetorch.devices import full_precision
from facetorch.face import Faces, Features, Pose
from facetorch.features.batches import by_parts
from facetorch.features.points import Points, pixel_size_mm
from facetorch.methods.channel import Channel, Fitted
from facetorch.methods.method import Method
from facetorch.networks.descriptor import CELLS, Descriptor, Descriptors, cell_places
from facetorch.networks.trained_on import TrainedOn
from facetorch.networks.weights import load_for_inference
from facetorch.storage.files import absolute

USUAL_LENGTH = 0.78  # of the embedding of a depth camera's frontal scan
WORKING_BYTES = 2 << 20  # for each face that is described


class LearnedChannel(Channel):
    """Shape. Its features are the embedding, cut into its cells: [B, 60, 16], masked where a cell was not seen."""

    weights: Annotated[Path, AfterValidator(absolute)] | None = None  # None for the shipped ones

    stage_version: ClassVar[int] = 2  # covers the shipped weights
    default_pose: ClassVar[Pose] = "template"
    store_features: ClassVar[bool] = True
    typical_impostors: ClassVar[tuple[float, float] | None] = (0.79, 0.14)  # on RAP3DF's first part

    def load(self, device: torch.device, /) -> Descriptor:
        descriptors = load_for_inference(Descriptors, self.weights or DESCRIPTOR_WEIGHTS, device)
        return descriptors.texture if self.needs_texture else descriptors.shape

    @checked
    @full_precision()
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        network = self.network(faces.device)
        pixel_mm = pixel_size_mm(faces)

        def describe(rows: slice) -> Features:
            part = faces[rows]
            image, usable = (part.grey, part.textured) if self.needs_texture else (part.depth, part.ok)
            cells = network(image, part.measured & usable[:, None, None], pixel_mm).unflatten(1, (CELLS, -1))
            return Features(cells, cells.any(2))

        return by_parts(describe, faces, WORKING_BYTES)

    @checked
    @full_precision()
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        """1 minus the cosine; NaN for a face without an embedding."""
        left, right = _embeddings(probes), _embeddings(gallery)
        return 1 - left @ right.T / (left.norm(dim=1)[:, None] * right.norm(dim=1))  # 0 / 0 is NaN

    def reliability(self, features: Features, /) -> Tensor:
        """From the embedding's length, which falls with noise and with what was not seen."""
        return (_embeddings(features).norm(dim=1) / USUAL_LENGTH) ** 3

    def trained_on(self) -> TrainedOn:
        return TrainedOn.read(self.weights or DESCRIPTOR_WEIGHTS)

    def locate(self, faces: Faces, /) -> Points:
        """The middles of the cells at x > 0. Each cell also describes its mirror image."""
        return Points(cell_places(faces.device).expand(len(faces), -1, -1), faces.ok[:, None].expand(-1, CELLS))

    def cell_scores(self, a: Features, b: Features) -> Tensor:
        """For one face in each, what each cell of `locate` adds to their cosine; 0 where either was not seen."""
        return (unit(_embeddings(a)) * unit(_embeddings(b))).view(CELLS, -1).sum(1)


class LearnedTextureChannel(LearnedChannel):
    """Texture."""

    needs_texture: ClassVar[bool] = True
    typical_impostors: ClassVar[tuple[float, float] | None] = (0.74, 0.14)


LEARNED = Method(shape=LearnedChannel(), texture=LearnedTextureChannel(), t_norm=True)


def _embeddings(features: Features) -> Tensor:
    return features.values.float().flatten(1)
