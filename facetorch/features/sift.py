"""Batched SIFT on equalised face textures (Mian et al., section 3.1; Lowe 2004)."""

from dataclasses import dataclass, replace

import torch
from pydantic import Field
from torch import Tensor

from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features
from facetorch.features import gradients, keypoints, scale_space
from facetorch.features.batches import by_parts
from facetorch.features.keypoints import Spots
from facetorch.features.points import Points, on_face, to_mm, to_pixels
from facetorch.features.scale_space import LAYERS, Octave
from facetorch.features.texture import equalized
from facetorch.settings import Settings

CANDIDATES = 3  # extrema refined for each keypoint wanted


class Sift(Settings):
    best: int = Field(default=20, ge=1)  # the paper's m: how many matches a score averages
    count: int = Field(default=256, ge=1, le=10_000)  # the strongest keypoints kept, each orientation counting as one
    contrast: float = Field(default=0.04, ge=0, le=1)  # the least |D| at a keypoint, times 3, as in OpenCV
    edge_ratio: float = Field(default=10.0, gt=1)  # the largest ratio of principal curvatures
    upsample: bool = True  # start at twice the image's resolution, as Lowe does
    window_sigmas: float = Field(default=15.0, ge=4, le=40)  # the side of the square that a descriptor covers


@dataclass(frozen=True, eq=False)
class Keypoints(Points):
    """Strongest first. A place with several orientations appears once for each."""

    sigma_mm: Tensor  # [B, K]: the scale
    angle: Tensor  # [B, K] radians, from the face's +x towards its +y


def find_keypoints(faces: Faces, settings: Sift) -> Keypoints:
    """Where the features of `sift_features` lie."""

    def find(rows: slice) -> Keypoints:
        _, spots = _detect(faces[rows], settings)
        sigma_mm = spots.sigma * spots.step * faces.pixel_mm[rows, None]
        xy_mm = to_mm(faces[rows], spots.pixels) * spots.mask[..., None]
        return Keypoints(xy_mm, spots.mask, sigma_mm * spots.mask, -spots.angle)

    return by_parts(find, faces, _bytes_each(faces, _layout(faces, settings), settings.count))


def sift_features(faces: Faces, settings: Sift) -> Features:
    """Unit descriptors, [B, settings.count, 128]. A face without texture has none."""

    def describe(rows: slice) -> Features:
        space, spots = _detect(faces[rows], settings)
        return Features(gradients.descriptors(space, spots, settings.window_sigmas), spots.mask)

    return by_parts(describe, faces, _bytes_each(faces, _layout(faces, settings), settings.count))


def descriptors_at(
    faces: Faces, xy_mm: Tensor, sigma_px: float, images: Tensor | None = None, window_sigmas: float = 12.0
) -> Features:
    """Upright unit descriptors, [B, K, 128], at the scale `sigma_px`, around `xy_mm`, [K, 2] or [B, K, 2].

    `images`, [B, H, W] in about 0..1, replaces the equalised texture. Points off the face are masked, and so are faces
    without texture unless `images` is given; their descriptors are still computed.
    """
    if not sigma_px >= 0.6:
        raise FacetorchError(f"sigma_px={sigma_px}: a descriptor needs a scale of at least 0.6 pixels")
    height, width = faces.depth.shape[1:]
    layout = (Octave(0, height, width, 1.0, (sigma_px,)),)
    xy_mm = xy_mm.to(faces.depth).expand(len(faces), -1, -1)

    def describe(rows: slice) -> Features:
        part = faces[rows]
        column, row = to_pixels(part, xy_mm[rows]).unbind(-1)
        zero = torch.zeros_like(column)
        start = zero.long()
        spots = Spots(start, start + height, start + width, zero + 1, column, row, zero + sigma_px, zero, zero == 0)
        space = scale_space.gaussian_levels(equalized(part) if images is None else images[rows].float(), layout)
        mask = on_face(part, xy_mm[rows]) & (part.textured[:, None] | (images is not None))
        return Features(gradients.descriptors(space, spots, window_sigmas), mask)

    return by_parts(describe, faces, _bytes_each(faces, layout, xy_mm.shape[1]))


def _layout(faces: Faces, settings: Sift) -> tuple[Octave, ...]:
    return scale_space.octaves(faces.depth.shape[1], faces.depth.shape[2], settings.upsample)


def _detect(faces: Faces, settings: Sift) -> tuple[Tensor, Spots]:
    layout = _layout(faces, settings)
    space = scale_space.gaussian_levels(equalized(faces), layout)
    mask = faces.mask & faces.textured[:, None, None]
    slots = CANDIDATES * max(settings.count, Sift.model_fields["count"].default)
    keys = keypoints.extrema(space, layout, mask, 0.5 * settings.contrast / LAYERS, slots)
    spots = keypoints.refine(space, layout, keys, settings.contrast, settings.edge_ratio)
    spots = replace(spots, mask=spots.mask & on_face(faces, to_mm(faces, spots.pixels.nan_to_num(-1, -1, -1))))
    spots = keypoints.first(spots, settings.count)
    return space, keypoints.orient(spots, gradients.orientations(space, spots))


def _bytes_each(faces: Faces, layout: tuple[Octave, ...], count: int) -> int:
    if faces.device.type == "cpu":
        return 4 * layout[-1].stop + 40 * faces.depth.shape[1:].numel() + 3000 * count
    return 24 * layout[-1].stop + 80 * gradients.DESCRIPTOR_SAMPLES**2 * count
