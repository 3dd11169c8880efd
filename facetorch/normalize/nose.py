"""Finding the face in one view: protruding candidates, each verified by a fit of the mean face."""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from facetorch.normalize.filters import blur, close, over_3x3
from facetorch.normalize.fit import Fit, Surface
from facetorch.normalize.raster import FAR_MM, LAYER_PIXEL_MM, Grid, front_layer
from facetorch.normalize.rigid import affine, turn
from facetorch.normalize.template import Template, template

RING = [(0, 5), (3, 4), (4, 3), (5, 0), (4, -3), (3, -4)]  # half of a circle of 5 pixels
RING_MM = 5 * LAYER_PIXEL_MM
FIRST_START_MM = 1.0  # favours each candidate's best start, so that one candidate cannot crowd out the others
FLAT_COST_MM = 1.8  # for a surface whose relief is unrelated to a face's
LEAST_RELIEF = 0.65  # faces correlate more than this, so the cost climbs faster below it
TURN_COST_MM = 1.25  # for a quarter turn: the side of a face is smooth, and fits more things that are not faces
# Successive halving: the points of the mean face, and the ICP steps, in each round.
ROUNDS = ((64, (10.0, 8.0, 6.0)), (256, (8.0, 6.0, 6.0, 5.0, 5.0)))


class Effort(NamedTuple):
    candidates: int  # for each 128 pixels of the image's side
    yaws: tuple[int, ...]
    pitches: tuple[int, ...]
    rolls: tuple[int, ...]
    kept: tuple[int, int]  # starts that go into each round


QUICK = Effort(24, (0, -22, 22, -45, 45, -70, 70), (0, -22, 22), (0,), (32, 6))
THOROUGH = Effort(48, (0, -20, 20, -40, 40, -60, 60, -80, 80), (0, -20, 20, -40, 40), (0, -30, 30), (384, 32))


def find_face(points: Tensor, size: int, effort: Effort, known_nose: Tensor) -> tuple[Tensor, Tensor]:
    """The mean face's pose [B, 4, 4] among `points` [B, 3, N] in mm, and its residual [B].

    `size` is the side of the search image in pixels. `known_nose` [B, 3] is NaN where the tip has to be found.
    """
    grid = Grid(size, LAYER_PIXEL_MM)
    sums, counts = grid.splat(front_layer(points, size)[1], points[:, 2])
    # Sparse clouds leave single pixels empty.
    gaps = (counts == 0) & close(counts > 0, 1)
    sums, counts = (torch.where(gaps, over_3x3(torch.add, image), image) for image in (sums, counts))
    height, seen = sums / counts.clamp(min=1), counts > 0
    surface = Surface.of(grid, height, seen)

    tips = _candidates(grid, height, seen, effort.candidates * size // 128)
    tips = torch.where(known_nose.isnan()[:, None], tips, known_nose[:, None])
    starts = _starts(effort, points.device)
    fit = Fit.start(starts.repeat(len(points), tips.shape[1], 1, 1), tips.repeat_interleave(len(starts), 1))

    def cost(model: Template, fit: Fit) -> Tensor:
        turned = 2 - fit.rotation[..., 2, 2] - fit.rotation[..., 1, 1]
        return surface.residual_mm(model, fit) + TURN_COST_MM * turned * (1 + turned) / 2

    costs = cost(template("face", 32, points.device), fit).unflatten(1, (-1, len(starts)))
    costs = (costs - FIRST_START_MM * (costs == costs.amin(2, keepdim=True))).flatten(1)
    for kept, (count, scales) in zip(effort.kept, ROUNDS, strict=True):
        model = template("face", count, points.device)
        fit = surface.refine(model, fit.pick(costs.argsort(dim=1, stable=True)[:, :kept]), scales)
        costs = cost(model, fit)
    relief = surface.relief(model, fit)
    costs = costs + FLAT_COST_MM * (1 - relief + 2 * (LEAST_RELIEF - relief).clamp(min=0))
    residual, best = costs.min(1, keepdim=True)
    rotation, nose, _ = fit.pick(best)
    return affine(rotation, nose)[:, 0], residual[:, 0]


def _candidates(grid: Grid, height: Tensor, seen: Tensor, count: int) -> Tensor:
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
    cells = keys.topk(count).indices
    x, y = grid.xy(height)
    return torch.stack([x[0, cells % size], y[cells // size, 0], height.flatten(1).gather(1, cells) + 1], -1)


@cache
def _starts(effort: Effort, device: torch.device) -> Tensor:
    def about(axis: int, degrees: float) -> Tensor:
        return turn(torch.eye(3, device="cpu")[axis] * 2 * math.tan(math.radians(degrees) / 2))

    angles = product(effort.yaws, effort.pitches, effort.rolls)
    return torch.stack([about(2, roll) @ about(1, yaw) @ about(0, pitch) for yaw, pitch, roll in angles]).to(device)
