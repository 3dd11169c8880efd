"""Random numbers and smooth random fields, for varying a batch of face maps."""

import math
from functools import cache

import torch
from torch import Tensor

from facetorch.networks.face_maps import COLUMNS, PIXEL_MM, ROWS


class Draws:
    """Each draw broadcasts against maps [people, scans, 96, 80].

    Its `shape` says who shares it: (people, scans) differs between scans, (people, 1) between people, () not at all.
    """

    def __init__(self, generator: torch.Generator, shape: tuple[int, ...]) -> None:
        self.generator, self.shape = generator, shape

    def normal(self, deviation: float) -> Tensor:
        return deviation * torch.randn(*self.shape, 1, 1, generator=self.generator)

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(*self.shape, 1, 1, generator=self.generator)

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability

    def sometimes(self, probability: float, most: float) -> Tensor:
        """0, or with this probability anything up to `most`."""
        return self.chance(probability) * self.between(0, most)

    def grain(self) -> Tensor:
        """White noise of unit variance."""
        return torch.randn(*self.shape, ROWS, COLUMNS, generator=self.generator)

    def field(self, sigma_mm: float, symmetry: float = 0) -> Tensor:
        """Smooth noise of unit variance. With `symmetry` 1 it equals its mirror image, and with -1 its negative."""
        down, across = _bumps(ROWS, sigma_mm), _bumps(COLUMNS, sigma_mm)
        heights = torch.randn(*self.shape, down.shape[1], across.shape[1], generator=self.generator)
        return down @ ((heights + symmetry * heights.flip(-1)) / math.hypot(1, symmetry)) @ across.T


class Luck:
    """The draws of one batch, by who shares them."""

    def __init__(self, seed: int, people: int, scans: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        self.scan, self.person, self.batch = (Draws(generator, shape) for shape in ((people, scans), (people, 1), ()))
        self._first_half = (torch.arange(people) < people // 2).view(people, 1, 1, 1)

    def crowd(self) -> Tensor:
        """1 for the first half of the people in about a third of the batches, and otherwise 0.

        It gives many strangers one and the same defect, so that the networks learn not to take it for a person.
        """
        return (self._first_half & self.batch.chance(0.35)).float()


@cache
def _bumps(pixels: int, sigma_mm: float) -> Tensor:
    """[pixels, bumps]: overlapping Gaussians along one side of a map."""
    spacing_mm = 1.3 * sigma_mm
    count = int(pixels * PIXEL_MM / spacing_mm) + 3
    middles = (torch.arange(count) - (count - 1) / 2) * spacing_mm
    places = (torch.arange(pixels) - (pixels - 1) / 2) * PIXEL_MM
    bumps = torch.exp(-(((places[:, None] - middles) / sigma_mm) ** 2) / 2)
    return bumps / bumps.norm(dim=1, keepdim=True)
