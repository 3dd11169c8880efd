"""Batched SIFT on equalised face textures (Mian et al., section 3.1; Lowe 2004)."""

import math
from dataclasses import dataclass, replace

from pydantic import Field
from torch import Tensor

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.face import Faces, Features
from facetorch.features import gradients, scale_space
from facetorch.features.batches import by_parts
from facetorch.features.keypoints import LevelKeypoints, extrema, first_filled, orient, refine
from facetorch.features.points import Points, for_each_face, on_face, to_mm, to_pixels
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
        _, keypoints = _detect(faces[rows], settings)
        sigma_mm = keypoints.sigma * keypoints.step * faces.pixel_mm[rows, None]
        xy_mm = to_mm(faces[rows], keypoints.pixels) * keypoints.mask[..., None]
        return Keypoints(xy_mm, keypoints.mask, sigma_mm * keypoints.mask, -keypoints.angle)

    return by_parts(find, faces, _bytes_each(faces, _layout(faces, settings), settings.count))


def sift_features(faces: Faces, settings: Sift) -> Features:
    """Unit descriptors, [B, settings.count, 128]. A face without texture has none."""

    def describe(rows: slice) -> Features:
        space, keypoints = _detect(faces[rows], settings)
        return Features(gradients.descriptors(space, keypoints, settings.window_sigmas), keypoints.mask)

    return by_parts(describe, faces, _bytes_each(faces, _layout(faces, settings), settings.count))


@checked
def descriptors_at(
    faces: Faces, xy_mm: Tensor, sigma_px: float, images: Tensor | None = None, window_sigmas: float = 12.0
) -> Features:
    """Upright unit descriptors, [B, K, 128], at the scale `sigma_px`, around `xy_mm`, [K, 2] or [B, K, 2].

    `images`, [B, H, W] in about 0..1, replaces the equalised texture. Points off the face are masked, and so are faces
    without texture unless `images` is given; their descriptors are still computed.
    """
    if not sigma_px >= 0.6:
        raise FacetorchError(f"sigma_px={sigma_px}: a descriptor needs a scale of at least 0.6 pixels")
    if not 0 < window_sigmas < math.inf:
        raise FacetorchError(f"window_sigmas={window_sigmas}: give the side of the described square, such as 12")
    if images is not None and images.shape != faces.depth.shape:
        raise FacetorchError(f"images must be {list(faces.depth.shape)} like the faces, not {list(images.shape)}")
    height, width = faces.depth.shape[1:]
    layout = (Octave(0, height, width, 1.0, (sigma_px,)),)
    xy_mm = for_each_face(faces, xy_mm)

    def describe(rows: slice) -> Features:
        part = faces[rows]
        keypoints = LevelKeypoints.upright(to_pixels(part, xy_mm[rows]), sigma_px, height, width)
        space = scale_space.gaussian_levels(equalized(part) if images is None else images[rows].float(), layout)
        mask = on_face(part, xy_mm[rows])
        if images is None:
            mask &= part.textured[:, None]
        return Features(gradients.descriptors(space, keypoints, window_sigmas), mask)

    return by_parts(describe, faces, _bytes_each(faces, layout, xy_mm.shape[1]))


def _layout(faces: Faces, settings: Sift) -> tuple[Octave, ...]:
    return scale_space.octaves(faces.depth.shape[1], faces.depth.shape[2], settings.upsample)


def _detect(faces: Faces, settings: Sift) -> tuple[Tensor, LevelKeypoints]:
    layout = _layout(faces, settings)
    space = scale_space.gaussian_levels(equalized(faces), layout)
    mask = faces.mask & faces.textured[:, None, None]
    slots = CANDIDATES * max(settings.count, Sift.model_fields["count"].default)
    keys = extrema(space, layout, mask, 0.5 * settings.contrast / LAYERS, slots)
    if keys.is_cpu:  # drop the empty slots; on a GPU, counting them would synchronise
        keys = keys[:, : max(int(keys.any(0).sum()), settings.count)]
    keypoints = refine(space, layout, keys, settings.contrast, settings.edge_ratio)
    keypoints = replace(
        keypoints, mask=keypoints.mask & on_face(faces, to_mm(faces, keypoints.pixels.nan_to_num(-1, -1, -1)))
    )
    keypoints = first_filled(keypoints, settings.count)
    return space, orient(keypoints, gradients.orientations(space, keypoints))


def _bytes_each(faces: Faces, layout: tuple[Octave, ...], count: int) -> int:
    if faces.device.type == "cpu":
        return 4 * layout[-1].stop + 40 * faces.depth.shape[1:].numel() + 3000 * count
    return 32 * layout[-1].stop + 80 * gradients.DESCRIPTOR_SAMPLES**2 * count
