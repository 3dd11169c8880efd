"""Fits of the mean face to range images: projective point-to-plane ICP, for many starts at once."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from facetorch.normalize.raster import Grid
from facetorch.normalize.rigid import turn
from facetorch.normalize.template import MODES, Template

WORST_MM = 7.0  # a point further from the surface counts as this far
UNSEEN_MM = 6.0  # the cost of a point that should be visible but has no data
SHAPE_COST_MM2 = 0.3  # for one standard deviation of a mode
TURN_DAMPING_MM2, SHIFT_DAMPING = 3.0, 3e-4


class Fit(NamedTuple):
    """S placements of the mean face in each of B images."""

    rotation: Tensor  # [B, S, 3, 3]
    nose: Tensor  # [B, S, 3]
    shape: Tensor  # [B, S, MODES]

    @classmethod
    def start(cls, rotation: Tensor, nose: Tensor) -> "Fit":
        return cls(rotation, nose, nose.new_zeros(*nose.shape[:2], MODES))

    def pick(self, chosen: Tensor) -> "Fit":
        rows = torch.arange(len(chosen), device=chosen.device)[:, None]
        return Fit(*(part[rows, chosen] for part in self))


class _Contact(NamedTuple):
    points: Tensor  # [B, S, 3, M], turned but not shifted
    normals: Tensor  # [B, S, 3, M]
    distance: Tensor  # [B, S, M], along the normal
    seen: Tensor  # [B, S, M] in 0..1
    facing: Tensor  # [B, S, M]: how much the point should show; fully, until it turns 60 degrees away

    def weight(self, scale_mm: float) -> Tensor:
        """Geman and McClure's."""
        return self.seen * self.facing / (self.distance / scale_mm).square_().add_(1).square_()


@dataclass(frozen=True)
class Surface:
    grid: Grid
    image: Tensor  # [B, 2, H, W]: height x seen, and seen

    @classmethod
    def of(cls, grid: Grid, height: Tensor, seen: Tensor) -> "Surface":
        return cls(grid, torch.stack([height * seen, seen.to(height.dtype)], 1))

    def _contact(self, model: Template, fit: Fit) -> _Contact:
        deformed = (fit.shape @ model.modes.flatten(1)).unflatten(-1, (3, -1)).add_(model.points)
        points, normals = fit.rotation @ deformed, fit.rotation @ model.normals
        height, seen = self.grid.sample(self.image, (points[:, :, :2] + fit.nose[..., :2, None]).mT).unbind(1)
        gap = (height / seen.clamp(min=1e-3)).sub_(points[:, :, 2]).sub_(fit.nose[..., 2:])
        towards = normals[:, :, 2]
        return _Contact(points, normals, gap.mul_(towards.clamp(min=0.3)), seen, (towards * 2).clamp_(0, 1))

    def residual_mm(self, model: Template, fit: Fit) -> Tensor:
        """The robust RMS misfit, [B, S]."""
        _, _, distance, seen, facing = self._contact(model, fit)
        cost = distance.square_().clamp_(max=WORST_MM**2).sub_(UNSEEN_MM**2).mul_(seen).add_(UNSEEN_MM**2)
        mean = cost.mul_(facing).sum(-1) / facing.sum(-1).clamp(min=1e-3)
        return (mean + SHAPE_COST_MM2 * fit.shape.square().sum(-1)).sqrt()

    def relief(self, model: Template, fit: Fit) -> Tensor:
        """The correlation [B, S] of the surface's relief with the model's, once a smooth trend is taken from both.

        A shoulder or the back of a head can lie close to the mean face, but it has no nose and no eye sockets.
        """
        contact = self._contact(model, fit)
        height = model.points[2] * model.normals[2]
        deformation = fit.shape @ (model.modes * model.normals).sum(1)
        observed = height + deformation + contact.distance.clamp(-2 * WORST_MM, 2 * WORST_MM)
        fixed = torch.cat([model.trend, height[None]]).expand(*observed.shape[:2], -1, -1)
        rows = torch.cat([fixed, observed[:, :, None]], 2).double()
        products = (rows * contact.weight(10)[:, :, None]) @ rows.mT
        trend = products[..., :-2, :-2] + 1e-3 * torch.eye(len(model.trend), device=rows.device)
        explained = products[..., -2:, :-2] @ torch.linalg.solve_ex(trend, products[..., :-2, -2:]).result
        left = products[..., -2:, -2:] - explained
        return (left[..., 0, 1] / (left[..., 0, 0] * left[..., 1, 1]).clamp(min=1).sqrt()).to(observed.dtype)

    def refine(self, model: Template, fit: Fit, scales_mm: tuple[float, ...], *, turning: bool = True) -> Fit:
        """One Gauss-Newton step for each scale of the robust loss."""
        stiffness = model.points.new_tensor([TURN_DAMPING_MM2] * 3 + [SHIFT_DAMPING] * 3 + [SHAPE_COST_MM2] * MODES)
        modes = (model.modes * model.normals).sum(1).expand(*fit.shape.shape, -1)
        for scale in scales_mm:
            contact = self._contact(model, fit)
            weight = contact.weight(scale)
            weight /= weight.sum(-1, keepdim=True).clamp(min=1)
            turns = torch.linalg.cross(contact.points, contact.normals, dim=2).mul_(turning)
            rows = torch.cat([turns, contact.normals, modes, contact.distance[:, :, None]], 2)
            products = (rows[:, :, :-1] * weight[:, :, None]) @ rows.mT
            products[..., 6:, -1] -= SHAPE_COST_MM2 * fit.shape
            step = torch.linalg.solve_ex(products[..., :-1] + stiffness.diag(), products[..., -1]).result
            fit = Fit(turn(step[..., :3]) @ fit.rotation, fit.nose + step[..., 3:6], fit.shape + step[..., 6:])
        return fit
