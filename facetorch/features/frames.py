"""Local coordinate bases on the surface (Mian et al., sections 3.1 and 3.2)."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize, pad

from facetorch.face import Faces
from facetorch.features.points import to_pixels

NEIGHBOURS_ACROSS = 12  # a plane is fitted to a disc of samples this wide, whatever its radius


def look_up(images: Tensor, pixels: Tensor) -> Tensor:
    """Bilinear samples, continued flat past the border: [B, C, H, W], [B, K, N, 2] as (column, row) -> [B, C, K, N]."""
    height, width = images.shape[2:]
    grid = pixels * _grid_scale(height, width, images.device)
    return grid_sample(images, grid.sub_(1), padding_mode="border", align_corners=True)


@cache
def _grid_scale(height: int, width: int, device: torch.device) -> Tensor:
    return torch.tensor([2 / (width - 1), 2 / (height - 1)], device=device)


def lift(faces: Faces, xy_mm: Tensor) -> Tensor:
    """The surface's points over `xy_mm`: [B or 1, K, 2] -> [B, K, 3]."""
    z = look_up(faces.depth[:, None], to_pixels(faces, xy_mm)[:, :, None])[:, 0]
    return torch.cat([xy_mm.expand(len(faces), -1, -1), z], -1)


def normals(faces: Faces, points: Tensor, radius_mm: float) -> Tensor:
    """Unit normals of the planes fitted to the surface within `radius_mm` of `points`, both [B, K, 3].

    The fit is total least squares. Each sample counts by the surface area that it stands for and fades out towards
    the sphere, so the plane does not depend on the direction from which the surface was sampled.
    """
    x, y = _disc(faces.device) * radius_mm  # [N] each
    pixel_mm = faces.pixel_mm[:, None, None]
    down, right = torch.gradient(faces.depth, dim=(1, 2))
    area = ((down * down + right * right) / (pixel_mm * pixel_mm) + 1).sqrt()
    around = to_pixels(faces, points[..., :2])[:, :, None] + (torch.stack([x, -y], -1) / pixel_mm)[:, None]
    z, area = look_up(torch.stack([faces.depth, area], 1), around).unbind(1)  # [B, K, N] each
    z = z - points[..., 2:]
    weight = (radius_mm**2 - x * x - y * y - z * z).clamp_(min=1e-6) * area
    weight = weight / weight.sum(-1, keepdim=True)

    # Sums of products rather than a matrix product, whose rounding changes with the size of the batch.
    axes = x, y, z
    weighted = [weight * axis for axis in axes]
    mean = [value.sum(-1) for value in weighted]
    moment = {(i, j): (weighted[i] * axes[j]).sum(-1) - mean[i] * mean[j] for i in range(3) for j in range(i, 3)}
    covariance = torch.stack([moment[min(i, j), max(i, j)] for i in range(3) for j in range(3)])
    return _thinnest_axis(covariance.unflatten(0, (3, 3)) / radius_mm**2)


@cache
def _disc(device: torch.device) -> Tensor:
    """[2, N]: a square grid's nodes inside the unit circle."""
    steps = [(2 * i + 1) / NEIGHBOURS_ACROSS - 1 for i in range(NEIGHBOURS_ACROSS)]
    return torch.tensor([(x, y) for y in steps for x in steps if math.hypot(x, y) < 1], device=device).T.contiguous()


def _thinnest_axis(covariance: Tensor) -> Tensor:
    """The eigenvector with the least eigenvalue, facing +z: [3, 3, ...] -> [..., 3].

    It is the adjugate's dominant one, which repeated squaring finds; `eigh` is slow on many tiny matrices on a GPU.
    """
    power = torch.linalg.cross(covariance.roll(-1, 0), covariance.roll(-2, 0), dim=1)
    for _ in range(5):
        power = power / (power[0, 0] + power[1, 1] + power[2, 2]).abs().clamp(min=1e-30)
        a, b, c = (row[:, None] * row for row in power)
        power = a + b + c
    x, y, z = power[2]
    return normalize(torch.stack([x, y, z + 1e-9], -1), dim=-1)


def bases(normal: Tensor, towards: Tensor | None) -> Tensor:
    """[B, K, 3, 3] with the rows x, y, z: z is `normal`, and x is `towards` projected on the tangent plane.

    Without `towards`, or where its projection vanishes, as at the nose tip, the face's +x stands in for it.
    """
    y = torch.linalg.cross(normal, pad(torch.ones_like(normal[..., :1]), (0, 2)))
    if towards is not None:
        turned = torch.linalg.cross(normal, towards)
        y = torch.where(turned.abs().amax(-1, keepdim=True) > 1e-4, turned, y)
    y = normalize(y, dim=-1)
    return torch.stack([torch.linalg.cross(y, normal), y, normal], -2)
