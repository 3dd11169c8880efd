"""Gervei, Ayatollahi and Gervei, "3D Face Recognition Using Modified PCA Methods"."""

import math
from itertools import chain
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features, Pose
from facetorch.features import pca2d
from facetorch.features.batches import by_parts
from facetorch.methods.channel import Channel, Fitted, Training


class TwoDPCA(Channel):
    """A face is its range image, projected on the leading axes of the gallery's rows, and of its columns too."""

    components: int = Field(default=8, ge=1)  # the paper's NOPC
    bidirectional: bool = False  # (2D)^2 PCA
    crop_pixels: int | None = Field(default=100, ge=2)  # section II.B's square around the nose tip; None keeps all

    stage_version: ClassVar[int] = 1
    default_pose: ClassVar[Pose] = "otsu"
    unused_by_fit: ClassVar[tuple[str, ...]] = ("components", "bidirectional")

    def images(self, faces: Faces, /) -> Tensor:
        """The paper's A: the middle of each range image, [B, at most crop_pixels, at most crop_pixels]."""
        if self.crop_pixels is None:
            return faces.depth
        top, left = (max(0, side // 2 - self.crop_pixels // 2) for side in faces.depth.shape[1:])
        return faces.depth[:, top : top + self.crop_pixels, left : left + self.crop_pixels]

    @checked
    def fit(self, training: Training, /) -> Fitted:
        """Both whole bases, so that one decomposition serves a sweep."""
        if len(training) < 2:
            raise FacetorchError(
                f"2DPCA learns how faces differ, so it needs 2 usable scans or more, not {len(training)}"
            )
        batches = chain(training.gallery_batches(), (faces for faces, _ in training.train_batches()))
        x, z = pca2d.principal_axes(self.images(faces) for faces in batches)
        return {"x": x, "z": z}

    @checked
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        """One vector a face: its feature matrix, flattened."""
        x, z = self._axes(fitted, faces.device)
        images = self.images(faces)
        size = len(fitted["z"]), len(fitted["x"])
        if images.shape[1:] != size:
            raise FacetorchError(f"2DPCA was fitted on images of {size} pixels, not {tuple(images.shape[1:])}")

        def project(rows: slice) -> Features:
            return Features(pca2d.project(images[rows], x, z).flatten(1)[:, None], faces.ok[rows, None])

        return by_parts(project, faces, 24 * math.prod(size))

    @checked
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        """Equation 9, in float64, because the faces differ little beside what they share."""
        a, tiles = probes.values[:, 0].double(), gallery.values[:, 0].split(1024)
        distances = torch.cat(
            [torch.cdist(a, b.double(), compute_mode="use_mm_for_euclid_dist").float() for b in tiles], 1
        )
        return distances.masked_fill_(~(probes.mask & gallery.mask.T), math.nan)

    def reconstruct(self, features: Features, fitted: Fitted, /) -> Tensor:
        """What `describe` kept of `images`, in mm: the paper's figure 3."""
        matrices = features.values[:, 0].unflatten(1, (-1, self.components))
        return pca2d.reconstruct(matrices, *self._axes(fitted, features.device))

    def _axes(self, fitted: Fitted, device: torch.device) -> tuple[Tensor, Tensor | None]:
        self.require_fitted(fitted, ["x", "z"])
        x, z = fitted["x"].to(device), fitted["z"].to(device)
        most = min(len(x), len(z)) if self.bidirectional else len(x)
        if self.components > most:
            raise FacetorchError(f"components={self.components}: these range images have at most {most}")
        return x[:, : self.components], z[:, : self.components] if self.bidirectional else None
