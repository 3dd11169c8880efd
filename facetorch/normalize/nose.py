"""Finding the face in one view: protruding candidates, each verified by a rigid fit of the mean face."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from facetorch.normalize.filters import blur, over_3x3
from facetorch.normalize.fit import Surface
from facetorch.normalize.raster import FAR_MM, LAYER_PIXEL_MM, Grid, front_layer
from facetorch.normalize.rigid import affine, turn
from facetorch.normalize.template import template

RING = [(0, 5), (3, 4), (4, 3), (5, 0), (4, -3), (3, -4)]  # half of a circle of 5 pixels
RING_MM = 5 * LAYER_PIXEL_MM
PIXELS_PER_CANDIDATE = 5  # of the image's side
YAWS, PITCHES = (0, -22, 22, -45, 45, -70, 70), (0, -22, 22)
# Successive halving: how many starts go on, with how many points of the mean face, through which ICP steps.
ROUNDS = ((32, 64, (10.0, 8.0, 6.0)), (4, 256, (8.0, 6.0, 6.0, 5.0, 5.0)))
TURN_COST_MM = 0.5  # for a quarter turn: the side of a face is smooth, and fits more things that are not faces


def find_face(points: Tensor, size: int, known_nose: Tensor) -> tuple[Tensor, Tensor]:
    """The mean face's pose [B, 4, 4] among `points` [B, 3, N] in mm, and its residual [B].

    `size` is the side of the search image in pixels. `known_nose` [B, 3] is NaN where the tip has to be found.
    """
    grid = Grid(size, LAYER_PIXEL_MM)
    sums, counts = grid.splat(front_layer(points, size)[1], points[:, 2])
    # Sparse clouds leave single pixels empty.
    gaps = (counts == 0) & (over_3x3(torch.add, counts.clamp(max=1)) >= 5)
    sums, counts = (torch.where(gaps, over_3x3(torch.add, image), image) for image in (sums, counts))
    height, seen = sums / counts.clamp(min=1), counts > 0
    surface = Surface.of(grid, height, seen)

    tips = _candidates(grid, height, seen)
    tips = torch.where(known_nose.isnan()[:, None], tips, known_nose[:, None])
    starts = _starts(points.device)
    nose = tips.repeat_interleave(len(starts), 1)
    rotation = starts.repeat(len(points), tips.shape[1], 1, 1)

    def cost(model: Tensor) -> Tensor:
        return surface.residual_mm(model, rotation, nose) + TURN_COST_MM * (
            2 - rotation[..., 2, 2] - rotation[..., 1, 1]
        )

    costs = cost(template("face", 32, points.device))
    rows = torch.arange(len(points), device=points.device)[:, None]
    for kept, count, scales in ROUNDS:
        best = costs.argsort(dim=1, stable=True)[:, :kept]
        model = template("face", count, points.device)
        rotation, nose = surface.refine(model, rotation[rows, best], nose[rows, best], scales)
        costs = cost(model)
    residual, best = costs.min(1)
    return affine(rotation, nose)[rows[:, 0], best], residual


def _candidates(grid: Grid, height: Tensor, seen: Tensor) -> Tensor:
    """The points [B, C, 3] that stand out most from a ring around them, on a face or on its outline."""
    size = grid.size
    padded = pad(height.where(seen, -FAR_MM), (5, 5, 5, 5), value=-FAR_MM)
    rise = torch.zeros_like(height)
    for row, column in RING + [(-row, -column) for row, column in RING]:
        rise += (height - padded[:, 5 + row : 5 + row + size, 5 + column : 5 + column + size]).clamp_(-RING_MM, RING_MM)
    solid = seen & (over_3x3(torch.add, seen.to(torch.uint8)) >= 5)
    rise = (blur(rise * solid) / blur(solid.float()).clamp(min=1e-3)).where(solid, -torch.inf)
    peaks = rise.where(rise == over_3x3(torch.maximum, over_3x3(torch.maximum, rise)), -torch.inf)
    # Ties go to the first pixel on every device.
    order = torch.arange(size**2, device=height.device)
    keys = (peaks.flatten(1).clamp(min=-1e3) * 1e3).long() * size**2 - order
    cells = keys.topk(size // PIXELS_PER_CANDIDATE).indices
    x, y = grid.xy(height)
    return torch.stack([x[0, cells % size], y[cells // size, 0], height.flatten(1).gather(1, cells) + 1], -1)


@cache
def _starts(device: torch.device) -> Tensor:
    def about(axis: int, degrees: float) -> Tensor:
        return turn(torch.eye(3, device=device)[axis] * 2 * math.tan(math.radians(degrees) / 2))

    return torch.stack([about(1, yaw) @ about(0, pitch) for yaw in YAWS for pitch in PITCHES])
