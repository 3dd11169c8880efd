"""Pose correction, from a rough pose: a fine fit of the mean face, then Hotelling's transform if asked."""

import math

import torch
from torch import Tensor

from facetorch.normalize.filters import blur, close, gradient
from facetorch.normalize.fit import Fit, Surface
from facetorch.normalize.raster import Grid
from facetorch.normalize.resample import rough_surface
from facetorch.normalize.rigid import affine, inverse, turn
from facetorch.normalize.template import template

GRID = Grid(97, 2.0)
RIGID_SCALES_MM = (12.0, 10.0, 8.0, 7.0, 6.0, 6.0, 6.0)
NOSE_SCALES_MM = (10.0, 6.0, 5.0, 5.0)
TIP_BIAS_MM = 1.0  # on simulated faces, the fitted tip lies this far above the true one on average
HOTELLING_ROUNDS = 6
HOTELLING_MAX_DEGREES = 25  # beyond this from the mean face's pose, the axes have followed hair or a missing half


def correct_pose(points: Tensor, known_nose: Tensor, hotelling_mm: float | None) -> Tensor:
    """The transform [B, 4, 4] that makes roughly posed `points` [B, 3, N] frontal, with the nose tip at the origin.

    `known_nose` [B, 3] is NaN where the tip has to be found. `hotelling_mm` is the radius of that transform's crop.
    """
    height, seen, _ = rough_surface(points, GRID)
    height = height.double()
    surface = Surface.of(GRID, height, seen)
    rotation = torch.eye(3, dtype=height.dtype, device=height.device).expand(len(points), 1, 3, 3)
    fit = Fit.start(rotation, height.new_zeros(len(points), 1, 3))
    fit = surface.refine(template("rigid", 512, height.device, height.dtype), fit, RIGID_SCALES_MM)
    fit = surface.refine(template("nose", 96, height.device, height.dtype), fit, NOSE_SCALES_MM, turning=False)
    rotation = fit.rotation[:, 0]
    nose = torch.where(known_nose.isnan(), fit.nose[:, 0] - TIP_BIAS_MM * rotation[..., 1], known_nose)
    if hotelling_mm is not None:
        rotation = _hotelling(height, close(seen, 4), nose, rotation, hotelling_mm)
    return inverse(affine(rotation, nose))


def _hotelling(height: Tensor, seen: Tensor, nose: Tensor, start: Tensor, radius_mm: float) -> Tensor:
    """The principal axes, as columns [B, 3, 3], of the cropped face sampled evenly as seen along the third of them.

    Weighting each pixel by its area in that view stands for the paper's resampling in every round.
    """
    x, y = GRID.xy(height)
    points = torch.stack(torch.broadcast_tensors(x, y, height), 1).flatten(2) - nose[..., None]  # [B, 3, H * W]
    slope_x, slope_y = gradient(blur(height) / GRID.pixel_mm)
    normals = torch.stack([-slope_x, -slope_y, torch.ones_like(height)], 1).flatten(2)
    inside = seen.flatten(1) * ((radius_mm - points.square().sum(1).sqrt()) / GRID.pixel_mm + 0.5).clamp(0, 1)
    axes, eye = start, torch.eye(3, dtype=height.dtype, device=height.device)
    for _ in range(HOTELLING_ROUNDS):
        weight = inside[:, None] * (axes[:, None, :, 2] @ normals).clamp(0, 2)
        weighted = points * (weight / weight.sum(2, keepdim=True).clamp(min=1e-9))
        mean = weighted.sum(2, keepdim=True)
        covariance = weighted @ points.mT - mean * mean.mT
        # Jacobi's rotations, each the smaller of its two solutions, keep the axes' order and signs.
        for i, j, about in ((1, 2, 0), (2, 0, 1), (0, 1, 2)):
            seen_along = axes.mT @ covariance @ axes
            ratio = (2 * seen_along[:, i, j] / (seen_along[:, i, i] - seen_along[:, j, j])).nan_to_num()
            axes = axes @ turn(eye[about] * 2 * (ratio.atan() / 4).tan()[:, None])
    cosine = ((axes * start).sum((1, 2)) - 1) / 2
    return torch.where((cosine > math.cos(math.radians(HOTELLING_MAX_DEGREES)))[:, None, None], axes, start)
