"""Rigid fits of the mean face to range images: projective point-to-plane ICP, for many starts at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from facetorch.normalize.raster import Grid
from facetorch.normalize.rigid import turn

WORST_MM = 7.0  # a point further from the surface counts as this far
UNSEEN_MM = 6.0  # the cost of a point that should be visible but has no data
DAMPING = (30.0, 30.0, 30.0, 0.003, 0.003, 0.003)  # per point, for turns (mm^2) and shifts


@dataclass(frozen=True)
class Surface:
    grid: Grid
    image: Tensor  # [B, 2, H, W]: height x seen, and seen

    @classmethod
    def of(cls, grid: Grid, height: Tensor, seen: Tensor) -> "Surface":
        return cls(grid, torch.stack([height * seen, seen.to(height.dtype)], 1))

    def _compare(self, model: Tensor, rotation: Tensor, nose: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The turned points and normals [B, S, 3, M]; their distance to the surface and how seen it is [B, S, M]."""
        points, normals = (rotation @ model).chunk(2, -1)
        xy = (points[:, :, :2] + nose[..., :2, None]).mT
        height, seen = self.grid.sample(self.image, xy).unbind(1)
        gap = height / seen.clamp(min=1e-3) - points[:, :, 2] - nose[..., 2:]
        return points, normals, gap * normals[:, :, 2].clamp(min=0.3), seen

    def residual_mm(self, model: Tensor, rotation: Tensor, nose: Tensor) -> Tensor:
        """The robust RMS misfit [B, S] of `model` when turned by `rotation` [B, S, 3, 3] and put at `nose`."""
        _, normals, distance, seen = self._compare(model, rotation, nose)
        facing = (normals[:, :, 2] * 2).clamp(0, 1)
        cost = distance.square().clamp(max=WORST_MM**2) * seen + UNSEEN_MM**2 * (1 - seen)
        return ((cost * facing).sum(-1) / facing.sum(-1).clamp(min=1e-3)).sqrt()

    def refine(
        self, model: Tensor, rotation: Tensor, nose: Tensor, scales_mm: tuple[float, ...], *, turning: bool = True
    ) -> tuple[Tensor, Tensor]:
        """One Gauss-Newton step for each scale of the robust loss. Gives the new rotation and nose."""
        damping = torch.diag(model.new_tensor(DAMPING)) * (model.shape[-1] / 20)
        for scale in scales_mm:
            points, normals, distance, seen = self._compare(model, rotation, nose)
            weight = seen * (normals[:, :, 2] * 2).clamp(0, 1) / (1 + (distance / scale).square()).square()
            rows = torch.cat([torch.linalg.cross(points, normals, dim=2) * turning, normals, distance[:, :, None]], 2)
            products = (rows[:, :, :6] * weight[:, :, None]) @ rows.mT  # [B, S, 6, 7]
            step = torch.linalg.solve_ex(products[..., :6] + damping, products[..., 6]).result
            rotation, nose = turn(step[..., :3]) @ rotation, nose + step[..., 3:]
        return rotation, nose
