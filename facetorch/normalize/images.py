"""The range images of faces whose pose is known: seen from the front, or as the scanner saw them."""

from typing import NamedTuple

import torch
from torch import Tensor

from facetorch.normalize import otsu
from facetorch.normalize.cover import Cover, complete
from facetorch.normalize.found import FoundFaces
from facetorch.normalize.pose import Fitted
from facetorch.normalize.raster import Grid
from facetorch.normalize.resample import crop, resample
from facetorch.normalize.rigid import centred, inverse, transform
from facetorch.normalize.settings import Normalize

BEHIND_TIP_MM = 6  # a surface further behind the fitted nose tip is not the nose


class RangeImages(NamedTuple):
    """The masks are those of `Faces`."""

    grid: Grid
    values: Tensor  # [B, 4, H, W]: height in mm, and colour in 0..255
    mask: Tensor
    measured: Tensor
    covered: Tensor
    pose: Tensor  # [B, 4, 4]: from the cloud to the image's axes
    off_nose_mm: Tensor  # [B]: from the nose tip to the point on which the image is centred


def frontal_images(
    points: Tensor, colors: Tensor, cover: Cover, found: FoundFaces, fitted: Fitted, settings: Normalize
) -> RangeImages:
    """A sphere round the nose tip, in 1 mm pixels. `points` [B, 3, N] are already without their `cover`."""
    grid = Grid(2 * settings.radius_mm + 1, 1.0)
    pose = fitted.pose @ found.pose
    values, measured = resample(transform(pose, points), colors, grid, settings.mirror)
    values, mask, measured = crop(values, measured, grid, settings.mirror)
    depth = values[:, 0]
    complete(depth, mask, grid)

    # The surface puts the tip at height 0 exactly. Where it is a guess, or the cheek behind a profile, the fit does.
    middle = grid.size // 2
    tip_height = depth[:, middle, middle]
    is_tip = found.nose_given | (measured[:, middle, middle] & (tip_height > -BEHIND_TIP_MM))
    tip_height = tip_height.where(is_tip, 0)
    depth -= tip_height[:, None, None]
    pose[:, 2, 3] -= tip_height
    covered = cover.image(pose, depth, found.size, grid) & ~measured
    return RangeImages(grid, values, mask, measured, covered, pose, torch.zeros_like(tip_height))


def otsu_images(points: Tensor, colors: Tensor, found: FoundFaces, fitted: Fitted) -> RangeImages:
    """Gervei et al.'s crop round the nearest point. The head is not turned, and nothing that covers it is taken out."""
    fitted_nose = inverse(fitted.pose @ found.pose)[:, :3, 3]
    pose = centred(found.view, torch.where(found.nose_given[:, None], found.nose, fitted_nose))
    values, mask, measured, nearest = otsu.otsu_crop(transform(pose, points), colors, found.nose_given)
    pose[:, :3, 3] -= nearest
    off_nose_mm = nearest.norm(dim=1).where(~found.nose_given, 0)
    return RangeImages(otsu.GRID, values, mask, measured, torch.zeros_like(mask), pose, off_nose_mm)
