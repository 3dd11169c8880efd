"""Histograms of the gradients around keypoints: orientations and descriptors (Lowe 2004, sections 5 and 6)."""

import math
from functools import cache

import torch
from torch import Tensor

from facetorch.devices import full_precision
from facetorch.features.keypoints import ORIENTATION_BINS, LevelKeypoints
from facetorch.kernels import twins

ORIENTATION_SAMPLES = 15  # along a side of the window, with a rim of one for the differences
ORIENTATION_SPACING = 0.65  # in sigmas of the keypoint
ORIENTATION_SIGMA = 1.5  # of the Gaussian weight, likewise
HISTOGRAM_STEPS = 2.0**48  # to a gradient of length 1
DESCRIPTOR_SAMPLES = 20
CLIP = 0.2  # the most that one entry of a unit descriptor may hold


def windows(space: Tensor, keypoints: LevelKeypoints, samples: int, spacing: float) -> Tensor:
    """[B, K, samples, samples]: bilinear samples of each keypoint's level, turned and scaled with it."""
    at = keypoints.map(lambda value: value[..., None, None])
    u = torch.arange(samples, device=space.device) - (samples - 1) / 2
    cos, sin = at.angle.cos() * at.sigma * spacing, at.angle.sin() * at.sigma * spacing
    column = (at.column + cos * u - sin * u[:, None]).clamp_(min=0).minimum(at.width - 1)
    row = (at.row + sin * u + cos * u[:, None]).clamp_(min=0).minimum(at.height - 1)
    left, top = column.long().minimum(at.width - 2), row.long().minimum(at.height - 2)
    corner = at.start + top * at.width + left

    def line(place: Tensor) -> Tensor:
        a, b = (source.gather(1, place.flatten(1)).view(place.shape) for source in (space, space[:, 1:]))
        return a.lerp_(b, column - left)

    return line(corner).lerp_(line(corner + at.width), row - top)


@cache
def orientation_weights(device: torch.device) -> Tensor:
    u = (torch.arange(ORIENTATION_SAMPLES - 2, device="cpu") - (ORIENTATION_SAMPLES - 3) / 2) * ORIENTATION_SPACING
    return torch.exp(-(u**2 + u[:, None] ** 2) / (2 * ORIENTATION_SIGMA**2)).to(device)


@twins(numba="facetorch.features.gradients_cpu")
def orientations(space: Tensor, keypoints: LevelKeypoints) -> Tensor:
    """[B, K, 36]: each gradient's weighted length, shared between the two nearest directions."""
    window = windows(space, keypoints, ORIENTATION_SAMPLES, ORIENTATION_SPACING)
    dx, dy = window[..., 1:-1, 2:] - window[..., 1:-1, :-2], window[..., 2:, 1:-1] - window[..., :-2, 1:-1]
    length = ((dx * dx + dy * dy).sqrt() * orientation_weights(space.device)).flatten(2)
    direction = (torch.atan2(dy, dx) * (ORIENTATION_BINS / math.tau)).flatten(2)
    lower = direction.floor()
    upper_share = (direction - lower) * length
    # In whole steps, so that the order in which a GPU adds cannot matter.
    histograms = space.new_zeros(*keypoints.mask.shape, ORIENTATION_BINS, dtype=torch.int64)
    for offset, share in enumerate((length - upper_share, upper_share)):
        histograms.scatter_add_(2, (lower.long() + offset) % ORIENTATION_BINS, (share * HISTOGRAM_STEPS).long())
    return histograms.float() / HISTOGRAM_STEPS * keypoints.mask[..., None]


@twins(numba="facetorch.features.gradients_cpu")
@full_precision()
def descriptors(space: Tensor, keypoints: LevelKeypoints, window_sigmas: float) -> Tensor:
    """[B, K, 128] of unit length, as 8 directions x 4 rows x 4 columns; zero for empty slots and flat windows."""
    if not keypoints.mask.numel():
        return space.new_zeros(*keypoints.mask.shape, 128)
    window = windows(space, keypoints, DESCRIPTOR_SAMPLES, window_sigmas / DESCRIPTOR_SAMPLES).flatten(0, 1)
    values = _kornia_descriptor(space.device)(window[:, None] * 255)
    return values.unflatten(0, keypoints.mask.shape) * keypoints.mask[..., None]


@cache
def _kornia_descriptor(device: torch.device) -> torch.nn.Module:
    from kornia.feature import SIFTDescriptor

    with torch.device("cpu"), torch.random.fork_rng(devices=[]):  # its layer draws weights that it then overwrites
        module = SIFTDescriptor(DESCRIPTOR_SAMPLES, rootsift=False, clipval=CLIP)
    return module.requires_grad_(False).to(device)
