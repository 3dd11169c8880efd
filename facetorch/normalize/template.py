"""The mean face, as points with normals for rigid fits."""

import math
from functools import cache

import torch
from torch import Tensor

from facetorch.datasets.synthetic import mean_face
from facetorch.mesh import surface_points
from facetorch.normalize.filters import blur, fill, gradient
from facetorch.normalize.raster import Grid, front_layer

GRID = Grid(101, 2.0)

# Ellipses: centre y, half width and half height in mm, and a power that crowds the points inwards when above 0.5.
REGIONS = {
    "face": (12.0, 66.0, 72.0, 0.7),
    "rigid": (30.0, 60.0, 48.0, 0.6),  # nose, eye sockets and forehead, which expressions move least
    "nose": (3.0, 15.0, 15.0, 0.5),
}


@cache
def _range_image() -> Tensor:
    """Height and its slopes along x and y, [1, 3, H, W]."""
    points = surface_points(mean_face(), 100_000)[0].T[None].contiguous()
    cells = GRID.only(GRID.cells(points), front_layer(points, GRID.size)[0])
    height = fill(*GRID.splat(cells, points[:, 2]))
    return torch.stack([height, *gradient(blur(height) / GRID.pixel_mm)], 1)


@cache
def template(region: str, count: int, device: torch.device) -> Tensor:
    """`count` points on a sunflower spiral over a region, then their unit normals: [3, 2 * count]."""
    centre, half_width, half_height, power = REGIONS[region]
    with torch.device("cpu"):
        steps = torch.arange(count // 2) + 0.5
        radius, angle = (steps / len(steps)) ** power, steps * math.pi * (3 - math.sqrt(5)) / 2 % math.pi
        x, y = half_width * radius * angle.sin(), centre + half_height * radius * angle.cos()
        x, y = torch.cat([x, -x]), torch.cat([y, y])
        z, slope_x, slope_y = GRID.sample(_range_image(), torch.stack([x, y], -1)[None, None])[0, :, 0]
        normals = torch.stack([-slope_x, -slope_y, torch.ones_like(z)])
        return torch.cat([torch.stack([x, y, z]), normals / normals.norm(dim=0)], 1).to(device)
