"""Lowe's Gaussian scale space. All of an image's levels lie in one flat row, so one operation serves every octave."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from facetorch.kernels import twins

LAYERS = 3  # scales searched in an octave, which takes LAYERS + 3 blurred levels
SIGMA = 1.6  # the blur of an octave's first level, in that octave's pixels
CAMERA_SIGMA = 0.5  # the blur that an image is taken to have already
BORDER = 5  # of an octave's pixels, where no keypoint is looked for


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
def blur_matrices(size: int, count: int, step: float, sigmas: tuple[float, ...], device: torch.device) -> Tensor:
    """[levels, count, size], float64: blurs a line of `size` pixels to each sigma, and samples it `step` apart."""
    lines = []
    pixel = torch.arange(size, dtype=torch.float64, device="cpu")
    sample = torch.arange(count, dtype=torch.float64, device="cpu") * step
    for sigma in sigmas:
        distance = (pixel - sample[:, None]) / math.sqrt(sigma**2 - CAMERA_SIGMA**2)
        weights = torch.exp(-0.5 * distance**2) * (distance.abs() <= 4)
        lines.append(weights / weights.sum(1, keepdim=True))
    return torch.stack(lines).to(device)


@twins(numba="facetorch.features.scale_space_cpu")
def gaussian_levels(images: Tensor, layout: tuple[Octave, ...]) -> Tensor:
    """[B, H, W] -> [B, N] float32.

    Thresholds follow, so every batch and device should get the same bits. Products in float64, rounded once,
    all but always do; float32 convolutions do not.
    """
    count, height, width = images.shape
    space = images.new_empty(count, layout[-1].stop)
    lines = images.double()
    for octave in layout:
        down = blur_matrices(height, octave.height, octave.step, octave.sigmas, images.device)
        across = blur_matrices(width, octave.width, octave.step, octave.sigmas, images.device)
        for level, out in enumerate(octave.of(space).unbind(1)):
            out.copy_(down[level] @ lines @ across[level].T)
    return space
