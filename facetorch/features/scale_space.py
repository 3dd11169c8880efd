"""Lowe's Gaussian scale space. All of an image's levels lie in one flat row, so one operation serves every octave."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from facetorch.devices import full_precision
from facetorch.kernels import twins

LAYERS = 3  # scales searched in an octave, which takes LAYERS + 3 blurred levels
SIGMA = 1.6  # the blur of an octave's first level, in that octave's pixels
CAMERA_SIGMA = 0.5  # the blur that an image is taken to have already
BORDER = 5  # of an octave's pixels, where no keypoint is looked for
COARSE_STEPS = 2048  # sums of products of two multiples of 1 / 2048 are exact in float32, up to 4


@dataclass(frozen=True)
class Octave:
    start: int  # in the flat row
    height: int
    width: int
    step: float  # image pixels from one sample to the next
    sigmas: tuple[float, ...]  # each level's blur, in image pixels

    @property
    def stop(self) -> int:
        return self.start + len(self.sigmas) * self.height * self.width

    def of(self, space: Tensor) -> Tensor:
        """This octave's levels: [B, N] -> [B, levels, height, width]."""
        return space[:, self.start : self.stop].unflatten(1, (len(self.sigmas), self.height, self.width))


def octaves(height: int, width: int, upsample: bool) -> tuple[Octave, ...]:
    """From the image's own resolution, or twice it, by halves until no pixel is left inside the border."""
    found: list[Octave] = []
    step = 0.5 if upsample else 1.0
    while True:
        rows, columns = int((height - 1) / step) + 1, int((width - 1) / step) + 1
        if found and min(rows, columns) <= 2 * BORDER + 1:
            return tuple(found)
        sigmas = tuple(step * SIGMA * 2 ** (level / LAYERS) for level in range(LAYERS + 3))
        found.append(Octave(found[-1].stop if found else 0, rows, columns, step, sigmas))
        step *= 2


@cache
def blur_matrices(size: int, count: int, step: float, sigmas: tuple[float, ...]) -> Tensor:
    """[levels, count, size] on the CPU: blurs a line of `size` pixels to each sigma, and samples it `step` apart."""
    lines = []
    pixel = torch.arange(size, dtype=torch.float64, device="cpu")
    sample = torch.arange(count, dtype=torch.float64, device="cpu") * step
    for sigma in sigmas:
        distance = (pixel - sample[:, None]) / math.sqrt(sigma**2 - CAMERA_SIGMA**2)
        weights = torch.exp(-0.5 * distance**2) * (distance.abs() <= 4)
        lines.append(weights / weights.sum(1, keepdim=True))
    return torch.stack(lines)


@cache
def _split_blur(
    size: int, count: int, step: float, sigmas: tuple[float, ...], device: torch.device
) -> tuple[Tensor, Tensor]:
    """`blur_matrices`, transposed and in float32: the coarse part [levels, size, count], and it above the rest."""
    matrices = blur_matrices(size, count, step, sigmas).mT
    coarse = _coarse(matrices)
    return coarse.float().contiguous().to(device), torch.cat([coarse, matrices - coarse], 1).float().to(device)


def _coarse(values: Tensor) -> Tensor:
    return (values * COARSE_STEPS).round_().div_(COARSE_STEPS)


def _blur_rows(values: Tensor, rest: Tensor | float, coarse: Tensor, stacked: Tensor) -> tuple[Tensor, Tensor]:
    """(values + rest) @ weights, as an exact product of the coarse parts and a small remainder."""
    rough = _coarse(values)
    return rough @ coarse, torch.cat([values - rough + rest, values + rest], -1) @ stacked


@twins(numba="facetorch.features.scale_space_cpu")
@full_precision()
def gaussian_levels(images: Tensor, layout: tuple[Octave, ...]) -> Tensor:
    """[B, H, W] in about 0..1 -> [B, N] float32.

    Thresholds follow, so every batch and device should get the same bits, and most GPUs are slow at float64. So pixels
    and weights are split: the products of their coarse parts add up exactly in any order, and the rest is so small that
    its rounding is all but always lost in the final sum's.
    """
    count, height, width = images.shape
    space = images.new_empty(count, layout[-1].stop)
    for octave in layout:
        across = _split_blur(width, octave.width, octave.step, octave.sigmas, images.device)
        down = _split_blur(height, octave.height, octave.step, octave.sigmas, images.device)
        parts = _blur_rows(images.flatten(0, 1)[None], 0.0, *across)  # [levels, B x H, the octave's width]
        turned, rest = (part.unflatten(1, (count, height)).mT.flatten(1, 2) for part in parts)
        blurred = torch.add(*_blur_rows(turned, rest, *down))
        octave.of(space).copy_(blurred.unflatten(1, (count, octave.width)).permute(1, 0, 3, 2))
    return space
