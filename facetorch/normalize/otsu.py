"""Gervei et al.'s normalisation (section II): Otsu's threshold, smoothing, the nearest point, a square crop."""

import torch
from torch import Tensor

from facetorch.normalize.filters import blur, close
from facetorch.normalize.raster import Grid
from facetorch.normalize.resample import resample

GRID = Grid(100, 1.5)
SCENE = Grid(241, GRID.pixel_mm)  # head and shoulders
SCENE_MM = 260.0  # the radius that holds it
BACKGROUND_MM = -100.0
LEVELS = 256


def otsu_threshold(height: Tensor, valid: Tensor) -> Tensor:
    """The height [B] that best splits each image's valid pixels in two."""
    height, valid = height.flatten(1), valid.flatten(1)
    low = height.where(valid, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
    step = (height.where(valid, low).amax(1, keepdim=True) - low).clamp(min=1e-6) / LEVELS
    levels = ((height - low) / step).clamp(0, LEVELS - 1).long()
    counts = levels.new_zeros(len(levels), LEVELS).scatter_add_(1, levels, valid.long()).double()
    below, moment = counts.cumsum(1), (counts * torch.arange(LEVELS, device=height.device)).cumsum(1)
    above = below[:, -1:] - below
    between = (moment[:, -1:] * below - moment * below[:, -1:]).square() / (below * above).clamp(min=1)
    return (low + (between.argmax(1, keepdim=True) + 1) * step)[:, 0]


def otsu_crop(points: Tensor, colors: Tensor, nose_given: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Height and colour [B, 4, 100, 100], mask, measured, and the nearest point [B, 3], on which they are centred.

    Scans that are `nose_given` [B] have a nose tip from the user, at the origin.
    """
    image, measured = resample(points, colors, SCENE, False)
    image[:, 0] = blur(image[:, 0], 2)
    height = image[:, 0]
    mask = close(measured, 4) & (height >= otsu_threshold(height, measured)[:, None, None])
    nearest = height.where(mask & measured, -torch.inf).flatten(1).argmax(1).where(~nose_given, SCENE.size**2 // 2)
    row, column = nearest // SCENE.size, nearest % SCENE.size
    x, y = SCENE.xy(height)
    nose = torch.stack([x[0, column], y[row, 0], height.flatten(1).gather(1, nearest[:, None])[:, 0]], 1)

    offsets = torch.arange(GRID.size, device=points.device) - GRID.size // 2
    rows, columns = row[:, None, None] + offsets[:, None], column[:, None, None] + offsets
    inside = (rows >= 0) & (rows < SCENE.size) & (columns >= 0) & (columns < SCENE.size)
    cells = (rows * SCENE.size + columns).where(inside, 0).flatten(1)[:, None]
    layers = torch.cat([image, mask[:, None], (mask & measured)[:, None]], 1).flatten(2)
    layers = layers.gather(2, cells.expand(-1, 6, -1)).unflatten(2, (GRID.size, GRID.size)) * inside[:, None]
    image, mask, measured = layers[:, :4], layers[:, 4] > 0, layers[:, 5] > 0
    image[:, 0] = (image[:, 0] - nose[:, 2, None, None]).clamp(min=BACKGROUND_MM).where(mask, BACKGROUND_MM)
    return image, mask, measured, nose
