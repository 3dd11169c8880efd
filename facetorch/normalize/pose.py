"""Pose correction, from the finder's pose: a fine fit of the mean face, then Hotelling's transform if asked."""

from typing import NamedTuple

import torch
from torch import Tensor

from facetorch.normalize.filters import close
from facetorch.normalize.fit import GRID, Fit, misfit, refine, surface_gap
from facetorch.normalize.hotelling import hotelling
from facetorch.normalize.resample import rough_surface
from facetorch.normalize.rigid import affine, inverse, rounded
from facetorch.normalize.settings import Normalize
from facetorch.normalize.template import Template, template

RIGID_SCALES_MM = (10.0, 7.0, 6.0, 6.0, 6.0)
NOSE_SCALES_MM = (10.0, 6.0, 5.0, 5.0)
TURN_COST_MM2, NO_TURN_MM2 = 150.0, 1e12  # for a radian away from the finder's pose
SHIFT_COST, NOSE_SHIFT_COST = 0.002, 0.004
TIP_BIAS_MM = 1.0  # on simulated faces, the fitted tip lies this far above the true one on average
FURTHEST_MM, FLAT_MM2 = 30.0, 4.0  # in measuring relief; the mean face's heights have a variance of about 150 mm²
FITTING_SIZES = 1.08  # the mean face stretches to faces within this factor of its size; others are scaled to it


class Fitted(NamedTuple):
    frontal: Tensor  # [B, 4, 4]: makes the points frontal like the mean face, with the nose tip at the origin
    pose: Tensor  # [B, 4, 4]: the same, or Hotelling's
    residual_mm: Tensor  # [B]
    seen_share: Tensor  # [B]: of the face
    relief: Tensor  # [B]: how deep the face is, as a multiple of the mean face


def correct_pose(points: Tensor, size: Tensor, nose_given: Tensor, settings: Normalize) -> Fitted:
    """`points` [B, 3, N] are nearly frontal, with the nose tip near the origin, or at it where `nose_given` [B]."""
    scale = size / size.clamp(1 / FITTING_SIZES, FITTING_SIZES)
    height, seen, _ = rough_surface(points / scale.float()[:, None, None], GRID)
    height, device = height.double(), points.device
    surface = torch.stack([height * seen, seen.double()], 1)

    rigid = template("rigid", 512, device)
    fit = refine(rigid, Fit.at_origin(surface), RIGID_SCALES_MM, TURN_COST_MM2, SHIFT_COST, surface)
    residual_mm = misfit(rigid, fit, surface)
    seen_share, relief = _relief(template("face", 256, device), fit, surface)
    fit = refine(template("nose", 96, device), fit, NOSE_SCALES_MM, NO_TURN_MM2, NOSE_SHIFT_COST, surface)
    nose = (fit.nose - TIP_BIAS_MM * fit.rotation[..., 1]).where(~nose_given[:, None], 0)

    rotation = fit.rotation
    if settings.pose == "hotelling":
        rotation = hotelling(height, close(seen, 4), nose, rotation, settings.radius_mm)
    frontal, pose = (rounded(inverse(affine(turn, nose * scale[:, None]))) for turn in (fit.rotation, rotation))
    return Fitted(frontal, pose, residual_mm, seen_share, relief)


def _relief(model: Template, fit: Fit, surface: Tensor) -> tuple[Tensor, Tensor]:
    """The share of `model` that was seen, and the slope of the regression of the surface's heights on the model's.

    A tilt is regressed out too. The slope is drawn towards 1 as far as what was seen is too flat to tell.
    """
    placed = fit.rotation @ model.points + fit.nose[..., None]
    gap, seen = surface_gap(placed, surface)
    gap = gap.clamp(-FURTHEST_MM, FURTHEST_MM)
    terms = torch.cat([placed, torch.ones_like(placed[:, :1])], 1)
    weighted = terms * seen[:, None] / seen.shape[1]
    prior = torch.diag(surface.new_tensor([1e-3, 1e-3, FLAT_MM2, 1e-6]))
    slopes = torch.linalg.solve_ex(weighted @ terms.mT + prior, weighted @ gap[..., None]).result
    return seen.mean(1), 1 + slopes[:, 2, 0]
