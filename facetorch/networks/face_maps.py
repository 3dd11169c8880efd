"""What the descriptors see of a face: one small image, and where it was measured."""

from functools import cache

import torch
from torch import Tensor

ROWS, COLUMNS, PIXEL_MM = 96, 80, 2.0
TOP_MM = 104.0  # above the nose tip


def face_maps(image: Tensor, measured: Tensor, pixel_mm: float) -> Tensor:
    """[B, 2, 96, 80]: the mean of what was `measured` of `image` [B, H, W] in each pixel, and the share that was.

    `image` has the nose tip in its middle, as in `Faces`, and may have any size.
    """
    down = _shrinking(image.shape[1], pixel_mm, ROWS, TOP_MM, image.device)
    across = _shrinking(image.shape[2], pixel_mm, COLUMNS, COLUMNS * PIXEL_MM / 2, image.device)
    weight = measured.float()
    total, seen = (down @ each @ across.T for each in (image * weight, weight))
    return torch.stack([total / seen.clamp(min=1e-3), seen], 1)


def pixel_places(device: torch.device) -> tuple[Tensor, Tensor]:
    """x [1, 80] and y [96, 1] of the maps' pixels, in mm."""
    x = (torch.arange(COLUMNS, device=device) + 0.5 - COLUMNS / 2) * PIXEL_MM
    y = TOP_MM - (torch.arange(ROWS, device=device) + 0.5) * PIXEL_MM
    return x[None], y[:, None]


def blurred(maps: Tensor, sigma_mm: float) -> Tensor:
    """A Gaussian blur of [..., 96, 80]."""
    return _blurring(ROWS, sigma_mm, maps.device) @ maps @ _blurring(COLUMNS, sigma_mm, maps.device).T


def smoothed(values: Tensor, seen: Tensor, sigma_mm: float) -> Tensor:
    """`blurred`, of only what was `seen`."""
    return blurred(values * seen, sigma_mm) / blurred(seen, sigma_mm).clamp(min=1e-3)


@cache
@torch.inference_mode(False)  # a kept tensor may later serve a backward pass
def _shrinking(size: int, pixel_mm: float, count: int, start_mm: float, device: torch.device) -> Tensor:
    """[count, size]: triangular weights for `count` pixels, of which the first begins `start_mm` before the middle."""
    old = (torch.arange(size, device="cpu") - size // 2) * pixel_mm
    new = (torch.arange(count, device="cpu") + 0.5) * PIXEL_MM - start_mm
    weights = (1 - (new[:, None] - old).abs() / PIXEL_MM).clamp(min=0)
    return (weights / weights.sum(1, keepdim=True).clamp(min=1e-6)).to(device)


@cache
@torch.inference_mode(False)
def _blurring(size: int, sigma_mm: float, device: torch.device) -> Tensor:
    steps = torch.arange(size, device="cpu") * PIXEL_MM / sigma_mm
    sigmas = steps[:, None] - steps
    weights = torch.exp(-(sigmas**2) / 2) * (sigmas.abs() < 4)
    return (weights / weights.sum(1, keepdim=True)).to(device)
