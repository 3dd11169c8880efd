"""Fitting the mean face to range images that are nearly frontal: projective point-to-plane ICP."""

from typing import NamedTuple

import torch
from torch import Tensor

from facetorch.kernels import twins
from facetorch.normalize.raster import Grid
from facetorch.normalize.rigid import turn
from facetorch.normalize.template import MODES, Template

GRID = Grid(97, 2.0)
WORST_MM = 7.0  # a point further from the surface counts as this far
SHAPE_COST_MM2 = 0.3  # for one standard deviation of a mode


class Fit(NamedTuple):
    """A placement of the mean face in each of B images, in float64."""

    rotation: Tensor  # [B, 3, 3]
    nose: Tensor  # [B, 3]
    shape: Tensor  # [B, MODES]

    @classmethod
    def at_origin(cls, surface: Tensor) -> "Fit":
        rotation = torch.eye(3, dtype=surface.dtype, device=surface.device).repeat(len(surface), 1, 1)
        return cls(rotation, surface.new_zeros(len(surface), 3), surface.new_zeros(len(surface), MODES))


class _Contact(NamedTuple):
    points: Tensor  # [B, 3, M], turned but not shifted
    normals: Tensor  # [B, 3, M]
    distance: Tensor  # [B, M], along the normal
    shown: Tensor  # [B, M] in 0..1: the surface was seen there, and the point faces the viewer


def refine(
    model: Template, fit: Fit, scales_mm: tuple[float, ...], turn_cost: float, shift_cost: float, surface: Tensor
) -> Fit:
    """One Gauss-Newton step for each scale of Geman and McClure's robust loss.

    `surface` [B, 2, H, W] holds height x seen, and seen, on `GRID`. Moving away from `fit` costs `turn_cost` mm²
    for a radian and `shift_cost` for a mm, so the start decides whatever the surface leaves open.
    """
    costs = surface.new_full((len(surface), 6 + MODES), SHAPE_COST_MM2)
    costs[:, :3], costs[:, 3:6] = turn_cost, shift_cost
    moved = torch.cat([torch.zeros_like(costs[:, :6]), fit.shape], 1)
    for scale in scales_mm:
        products = normal_equations(model, fit, scale, surface)
        step = torch.linalg.solve_ex(products[..., :-1] + costs.diag_embed(), products[..., -1] - costs * moved).result
        moved = moved + step
        fit = Fit(turn(step[:, :3]) @ fit.rotation, fit.nose + step[:, 3:6], moved[:, 6:])
    return fit


@twins(numba="facetorch.normalize.fit_cpu", float64=True)
def normal_equations(model: Template, fit: Fit, scale_mm: float, surface: Tensor) -> Tensor:
    """[B, 6 + MODES, 7 + MODES]: the matrix for a turn, a shift and a change of shape, then the right-hand side."""
    contact = _contact(model, fit, surface)
    weight = contact.shown / (1 + (contact.distance / scale_mm) ** 2) ** 2 / contact.shown.shape[1]
    turns = torch.linalg.cross(contact.points, contact.normals, dim=1)
    modes = (model.modes * model.normals).sum(1).expand(len(surface), -1, -1)
    rows = torch.cat([turns, contact.normals, modes, contact.distance[:, None]], 1)
    return (rows[:, :-1] * weight[:, None]) @ rows.mT


def misfit(model: Template, fit: Fit, surface: Tensor) -> Tensor:
    """The robust RMS distance in mm over the points that were seen, [B]."""
    contact = _contact(model, fit, surface)
    total = (contact.distance.square().clamp(max=WORST_MM**2) * contact.shown).sum(1)
    return (total / contact.shown.sum(1).clamp(min=1e-3)).sqrt()


def surface_gap(points: Tensor, surface: Tensor) -> tuple[Tensor, Tensor]:
    """How far the surface lies in front of `points` [B, 3, M] along z, and how well it was seen there: both [B, M]."""
    height, seen = GRID.sample(surface, points[:, None, :2].mT)[:, :, 0].unbind(1)
    return height / seen.clamp(min=1e-3) - points[:, 2], seen


def _contact(model: Template, fit: Fit, surface: Tensor) -> _Contact:
    deformed = (fit.shape[:, :, None, None] * model.modes).sum(1) + model.points
    points, normals = fit.rotation @ deformed, fit.rotation @ model.normals
    gap, seen = surface_gap(points + fit.nose[..., None], surface)
    towards = normals[:, 2]
    return _Contact(points, normals, gap * towards.clamp(min=0.3), seen * (2 * towards).clamp(0, 1))
