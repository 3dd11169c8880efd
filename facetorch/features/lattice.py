"""Local descriptors at fixed places on a registered face."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from facetorch.face import Faces
from facetorch.features.patches import Patches, patches_at
from facetorch.features.points import at_points
from facetorch.features.sift import descriptors_at

CENTRE_Y_MM, HALF_WIDTH_MM, HALF_HEIGHT_MM = 10.0, 76.0, 90.0  # an ellipse from the chin to the hairline
DARK = 0.03  # added to the luma before its logarithm, so that noise in shadows stays small
DEPTH_RANGE_MM = 20.0
PATCH_SAMPLES = 12


@dataclass(frozen=True)
class Band:
    """One way to describe the square around a point."""

    source: Literal["depth", "texture"]
    kind: Literal["sift", "patch"]
    radius_mm: float
    blur_mm: float
    detail_mm: float | None = None  # what is wider than this is taken out first: shading, or a cheek that a smile moves
    weight: float = 1.0


BANDS = {
    "fine": Band("depth", "sift", 9, 1.5, detail_mm=5, weight=4),  # creases; best on laser scans
    "coarse": Band("depth", "sift", 12, 2),
    "broad": Band("depth", "patch", 24, 2),  # what is left of a face on a noisy depth camera
    "skin": Band("texture", "sift", 12, 1.5, detail_mm=5),
}


@cache
def lattice(spacing_mm: float, device: torch.device) -> Tensor:
    """The points' (x, y) in mm, [K, 2], row by row from the top."""
    reach = math.ceil((CENTRE_Y_MM + HALF_HEIGHT_MM) / spacing_mm)
    steps = torch.arange(-reach, reach + 1, device="cpu") * spacing_mm
    x, y = torch.meshgrid(steps, -steps, indexing="xy")
    inside = (x / HALF_WIDTH_MM) ** 2 + ((y - CENTRE_Y_MM) / HALF_HEIGHT_MM) ** 2 <= 1
    return torch.stack([x[inside], y[inside]], -1).float().to(device)


def describe_band(faces: Faces, band: Band, xy_mm: Tensor, pixel_mm: float) -> Tensor:
    """Raw descriptors [B, K, D] at `xy_mm` [K, 2]."""
    if band.kind == "patch":
        smooth = replace(faces, depth=gaussian(faces.depth, band.blur_mm / pixel_mm))
        shape = Patches(radius_mm=band.radius_mm, samples=PATCH_SAMPLES, frame="upright", exact=False, sphere=False)
        return patches_at(smooth, xy_mm, shape).values
    image = faces.depth / DEPTH_RANGE_MM if band.source == "depth" else (faces.grey + DARK).log()
    if band.detail_mm is not None:
        image = image - gaussian(image, band.detail_mm / pixel_mm)
    sift = descriptors_at(faces, xy_mm, band.blur_mm / pixel_mm, image, 2 * band.radius_mm / band.blur_mm)
    return sift.values.sqrt()  # Hellinger's distance suits histograms


def seen_share(faces: Faces, xy_mm: Tensor, pixel_mm: float) -> Tensor:
    """How much of the surface around each point the scanner saw, [B, K] in 0..1."""
    return at_points(faces, gaussian(faces.measured.float(), 3 / pixel_mm), xy_mm[None])


def gaussian(images: Tensor, sigma_px: float) -> Tensor:
    """A wide blur of [B, H, W], as two matrix products."""
    down, across = (_blur_matrix(size, sigma_px, images.device) for size in images.shape[1:])
    return down @ images @ across.T


@cache
def _blur_matrix(size: int, sigma_px: float, device: torch.device) -> Tensor:
    steps = torch.arange(size, device="cpu")
    sigmas = (steps[:, None] - steps) / sigma_px
    weights = torch.exp(-(sigmas**2) / 2) * (sigmas.abs() < 4)
    return (weights / weights.sum(1, keepdim=True)).to(device)
