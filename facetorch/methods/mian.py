"""Mian, Bennamoun and Owens, "Face Recognition Using 2D and 3D Multimodal Local Features"."""

import math
from typing import ClassVar, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
from torch import Tensor

from facetorch.checks import checked
from facetorch.face import Faces, Features
from facetorch.features.patches import Patches, patch_points, patches_at
from facetorch.features.points import Points
from facetorch.features.sift import Keypoints, Sift, find_keypoints, sift_features
from facetorch.matching import match, prepare_gallery
from facetorch.methods.channel import Channel, Fitted
from facetorch.methods.method import Method


class PatchChannel(Channel):
    """Shape: local 3D patches, matched one to one (sections 3.1 to 3.4)."""

    patches: Patches = Field(default_factory=Patches)
    best: int = Field(default=100, ge=1)  # the paper's m
    seed: int = 0
    sift: Sift = Field(default_factory=Sift)  # finds the points when `patches.frame` is `sift`

    stage_version: ClassVar[int] = 1  # covers the patches, the matcher, and SIFT for `patches.frame=sift`
    unused_by_describe: ClassVar[tuple[str, ...]] = ("best",)

    @property
    def needs_texture(self) -> bool:  # type: ignore[override]
        return self.patches.frame == "sift"

    @field_validator("sift")
    @classmethod
    def _only_what_is_used(cls, sift: Sift, info: ValidationInfo) -> Sift:
        """Settings that cannot change a patch go back to their defaults, so a sweep over them reuses shape's scores."""
        if "patches" in info.data and info.data["patches"].frame == "sift":
            return Sift(**sift.model_dump(exclude={"best", "count", "window_sigmas"}))
        return Sift()

    @model_validator(mode="after")
    def _enough_patches(self) -> Self:
        if self.best > self.patches.count:
            raise ValueError(f"match.best={self.best} must be at most patches.count={self.patches.count}")
        return self

    def locate(self, faces: Faces, /) -> Points:
        """Where each feature of `describe` lies."""
        return patch_points(faces, self.patches, self.seed, self.sift)

    @checked
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        return patches_at(faces, self.locate(faces), self.patches)

    @checked
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        # A missing match costs as much as patches that differ everywhere by a quarter of their radius.
        penalty = 0.25 * self.patches.radius_mm * math.sqrt(probes.values.shape[2])
        return match(probes.values, gallery, self.best, probes.mask, penalty=penalty)

    def prepare_gallery(self, gallery: Features, /) -> Features:
        return prepare_gallery(gallery, self.best)


class SiftChannel(Channel):
    """Texture: SIFT descriptors, matched one to one (sections 3.1 and 3.4)."""

    sift: Sift = Field(default_factory=Sift)

    stage_version: ClassVar[int] = 1  # covers SIFT and the matcher
    needs_texture: ClassVar[bool] = True
    store_features: ClassVar[bool] = True
    unused_by_describe: ClassVar[tuple[str, ...]] = ("sift.best",)

    @model_validator(mode="after")
    def _enough_keypoints(self) -> Self:
        if self.sift.best > self.sift.count:
            raise ValueError(f"sift.best={self.sift.best} must be at most sift.count={self.sift.count}")
        return self

    def locate(self, faces: Faces, /) -> Keypoints:
        """Where each feature of `describe` lies."""
        return find_keypoints(faces, self.sift)

    @checked
    def describe(self, faces: Faces, fitted: Fitted, /) -> Features:
        return sift_features(faces, self.sift)

    @checked
    def compare(self, probes: Features, gallery: Features, /) -> Tensor:
        # A missing match costs as much as unit descriptors that are 60 degrees apart.
        return match(probes.values, gallery, self.sift.best, probes.mask, penalty=1.0)

    def prepare_gallery(self, gallery: Features, /) -> Features:
        return prepare_gallery(gallery, self.sift.best)


MIAN = Method(shape=PatchChannel(), texture=SiftChannel(), fusions=("fused", "fused_paper"))
