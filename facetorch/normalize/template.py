"""The mean face, as points with normals and a few ways to deform."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from facetorch.assets import mean_face
from facetorch.mesh import surface_points
from facetorch.normalize.filters import blur, fill, gradient
from facetorch.normalize.raster import Grid, front_layer

GRID = Grid(101, 2.0)
MODES = 5

# Ellipses: centre y, half width and half height in mm, and a power that crowds the points inwards when above 0.5.
REGIONS = {
    "face": (12.0, 66.0, 72.0, 0.7),
    "rigid": (30.0, 60.0, 48.0, 0.6),  # nose, eye sockets and forehead, which expressions move least
    "nose": (3.0, 15.0, 15.0, 0.5),
}


@cache
def range_image() -> Tensor:
    """Height and its slopes along x and y, [1, 3, H, W]."""
    points = surface_points(mean_face(), 100_000)[0].T[None].contiguous()
    cells = GRID.only(GRID.cells(points), front_layer(points, GRID.size)[0])
    height = fill(*GRID.splat(cells, points[:, 2]))
    return torch.stack([height, *gradient(blur(height) / GRID.pixel_mm)], 1)


@dataclass(frozen=True)
class Template:
    points: Tensor  # [3, M]
    normals: Tensor  # [3, M]
    modes: Tensor  # [MODES, 3, M]: displacements for one standard deviation


@cache
def template(region: str, count: int, device: torch.device) -> Template:
    """`count` points on a symmetric sunflower spiral over one of `REGIONS`."""
    centre, half_width, half_height, power = REGIONS[region]
    steps = torch.arange(count // 2, device="cpu") + 0.5
    radius, angle = (steps / len(steps)) ** power, steps * math.pi * (3 - math.sqrt(5)) / 2 % math.pi
    x, y = half_width * radius * angle.sin(), centre + half_height * radius * angle.cos()
    x, y = torch.cat([x, -x]), torch.cat([y, y])
    z, slope_x, slope_y = GRID.sample(range_image(), torch.stack([x, y], -1)[None, None])[0, :, 0]
    normals = torch.stack([-slope_x, -slope_y, torch.ones_like(z)])
    normals /= normals.norm(dim=0)
    parts = torch.stack([x, y, z]), normals, _modes(x, y)
    return Template(*(part.to(device, torch.float64) for part in parts))


def _modes(x: Tensor, y: Tensor) -> Tensor:
    """The main ways in which faces differ. All are symmetric and leave the nose tip in place.

    Without them a robust fit to a wide or narrow face settles on one cheek.
    """
    zero = torch.zeros_like(x)
    nose = torch.exp(-((x / 16) ** 2) - (y / torch.where(y > 0, 35, 12)) ** 2)
    return torch.stack(
        [
            torch.stack([0.05 * x, zero, zero]),  # width
            torch.stack([zero, 0.06 * y, zero]),  # length
            torch.stack([zero, zero, 4 * (x / 50) ** 2]),  # flatness
            torch.stack([zero, zero, 4 * (1 - nose)]),  # the nose's height
            torch.stack([zero, zero, 4 * (y.clamp(max=0) / 50) ** 2]),  # the jaw's
        ]
    )
