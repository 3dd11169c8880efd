"""From padded points to range images, seen from +z."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from facetorch.normalize.filters import median, over_3x3

LAYER_PIXEL_MM = 4.0
SPIKE_MM = 6.0  # how far a point may stand out from the surface around it
LAYER_DEPTH_MM = 24.0  # points further behind the front surface are hidden by it
FAR_MM = 1e6
STEPS_PER_MM = 256


@dataclass(frozen=True)
class Grid:
    """A square image with x = y = 0 in the middle of pixel (size // 2, size // 2)."""

    size: int
    pixel_mm: float

    def cells(self, points: Tensor) -> Tensor:
        """Each point's flat pixel index, [B, 3, N] -> [B, N]. Padding and outsiders get a spare cell, size ** 2."""
        middle = self.size // 2
        column = (points[:, 0] * (1 / self.pixel_mm)).round_().add_(middle).nan_to_num_(-1).clamp_(-1, self.size)
        row = (points[:, 1] * (-1 / self.pixel_mm)).round_().add_(middle).clamp_(-1, self.size)
        inside = (torch.minimum(row, column) >= 0) & (torch.maximum(row, column) < self.size)
        return self.only(column.add_(row, alpha=self.size), inside).long()

    def only(self, cells: Tensor, keep: Tensor) -> Tensor:
        return torch.where(keep, cells, self.size**2)

    def image(self, flat: Tensor) -> Tensor:
        return flat[..., :-1].unflatten(-1, (self.size, self.size))

    def total(self, cells: Tensor, values: Tensor) -> Tensor:
        """Sums of integers [B, C, N] per pixel, [B, C, H, W]. Unlike float sums, they do not depend on order."""
        sums = torch.zeros(*values.shape[:2], self.size**2 + 1, dtype=torch.int64, device=cells.device)
        return self.image(sums.scatter_add_(2, cells[:, None].expand_as(values), values.long())).float()

    def splat(self, cells: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of `heights` [B, N] and the number of points in each pixel, both [B, H, W]."""
        steps = (heights * STEPS_PER_MM).round_().nan_to_num_(0, 0, 0)[:, None]
        ones = cells.new_ones(1).expand_as(steps)
        return self.total(cells, steps)[:, 0] / STEPS_PER_MM, self.total(cells, ones)[:, 0]

    def nearest(self, cells: Tensor, heights: Tensor) -> Tensor:
        """The largest of `heights` [B, N] in each pixel, [B, H, W]; -FAR_MM where there is none."""
        top = heights.new_full((len(cells), self.size**2 + 1), -FAR_MM)
        return self.image(top.scatter_reduce_(1, cells, heights, "amax"))

    def between(self, cells: Tensor, heights: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Which of `heights` [B, N] lie between their pixel's bounds [B, H, W]."""
        low, high = (pad(bound.flatten(1), (0, 1)).gather(1, cells) for bound in (low, high))
        return (heights > low) & (heights < high)

    def sample(self, image: Tensor, xy: Tensor) -> Tensor:
        """Bilinear lookup of [B, C, H, W] at `xy` [B, P, Q, 2] in mm, giving [B, C, P, Q] and 0 outside."""
        where = xy * (2 / self.size / self.pixel_mm)
        where[..., 1].neg_()
        return grid_sample(image, where.add_((1 - self.size % 2) / self.size), align_corners=False)

    def xy(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The pixels' x [1, W] and y [H, 1]."""
        steps = (torch.arange(self.size, dtype=like.dtype, device=like.device) - self.size // 2) * self.pixel_mm
        return steps[None], -steps[:, None]


def front_layer(points: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Which points [B, 3, N] lie on the visible surface: not spikes, strays, the back of the head or a wall.

    Also gives their cells in `Grid(size, LAYER_PIXEL_MM)`.
    """
    grid = Grid(size, LAYER_PIXEL_MM)
    cells, z = grid.cells(points), points[:, 2].contiguous()
    nearest = grid.nearest(cells, z)
    occupied = nearest > -FAR_MM
    lowest_nearby = over_3x3(torch.minimum, nearest.where(occupied, FAR_MM))
    surface = median(nearest.where(occupied, lowest_nearby)).where(occupied, lowest_nearby)
    crowded = over_3x3(torch.add, occupied.to(torch.uint8)) >= 3
    high = over_3x3(torch.maximum, surface.where(surface < FAR_MM, -FAR_MM)) + SPIKE_MM
    low = torch.maximum(over_3x3(torch.minimum, surface) - SPIKE_MM, surface - LAYER_DEPTH_MM)
    keep = grid.between(cells, z, low, high.where(crowded, -FAR_MM))
    return keep, grid.only(cells, keep)
