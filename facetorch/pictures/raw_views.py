"""A raw scan from the front and from both sides, on axes in the file's own units, to read the nose tip from.

The views are parallel projections along the file's axes. Whichever way the head faces, one of them shows its nose.
"""

import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from PIL.ImageDraw import ImageDraw
from torch import Tensor
from torch.nn.functional import pad

from facetorch.normalize import Cloud
from facetorch.normalize.raster import Grid
from facetorch.pictures.drawing import FAINT, INK, cross, font, write_line
from facetorch.pictures.shading import CLAY, Colour, brightness, painted

PANEL = 400  # the side of a view, in pixels
CELLS = 200  # the most cells along a side of its range image
TABLE = 100  # and of the table of depths that a page looks a click up in
LEFT, TOP, BOTTOM = 62, 44, 40  # margins
BACKGROUND: Colour = (228, 233, 239)
GRID_LINE = (0, 70, 140, 44)
# The view's right, up and towards the viewer, in the front view's.
TURNS = {"front": np.eye(3), "from the left": np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])}
TURNS["from the right"] = TURNS["from the left"].T


@dataclass(frozen=True, eq=False)
class View:
    """A raw scan from one direction."""

    title: str
    axes: np.ndarray  # [3, 3]: right, up and towards the viewer, each along one of the file's axes
    centre: np.ndarray  # [3]: the point of the file that is in the middle, at height 0
    side: float  # in the file's units
    heights: Tensor  # [S, S], in sides; NaN where there is no surface
    image: Image.Image

    def pixel(self, point: Sequence[float] | np.ndarray) -> tuple[float, float]:
        """Where a point of the file is, from the panel's top left."""
        right, up, _ = self.axes @ (point - self.centre) / self.side
        return (0.5 + right) * PANEL, (0.5 - up) * PANEL

    def ticks(self, axis: int) -> list[tuple[tuple[float, float], str]]:
        """Up to 12 round values along one of the file's axes: their pixels and labels."""
        steps = np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(self.side / 12))
        step = steps[12 * steps >= self.side][0]
        low, high = (self.centre[axis] + np.array([-0.48, 0.48]) * self.side) / step
        values = step * np.arange(math.ceil(low), math.floor(high) + 1)
        return [(self.pixel(np.where(np.arange(3) == axis, value, self.centre)), f"{value:.7g}") for value in values]


def raw_views(cloud: Cloud, rotation: np.ndarray, zoom: float | None = None) -> list[View]:
    """The front, in colour too if there is any, and both sides. `rotation` turns the file's axes to the front's.

    With `zoom`, only what is within that many units of the scan's given nose is shown.
    """
    points, colors, centre, extent = cloud.points, cloud.colors, cloud.centre, cloud.extent
    if zoom and cloud.nose is not None:
        near = ((points - points.new_tensor(cloud.nose)[:, None]).abs() < zoom).all(0)
        if near.sum() > CELLS:
            points, colors = points[:, near], None if colors is None else colors[:, near]
            low, high = (corner.numpy().astype(float) for corner in points.aminmax(dim=1))
            points = points - points.new_tensor(low + high)[:, None] / 2
            centre, extent = centre + (low + high) / 2, high - low
    views = []
    for title, turn in TURNS.items():
        axes = turn @ rotation
        side = 1.16 * float(np.abs(axes[:2] @ extent).max()) or 1.0
        order = np.abs(axes).argmax(1).tolist()
        turned = points[order] * points.new_tensor(axes.sum(1) / side)[:, None]
        if title != "front":
            turned[0] += _dither(turned[0])
        heights, shape, texture = _render(turned, colors if title == "front" else None)
        images = {title: shape} if texture is None else {title: shape, "front, in colour": texture}
        views += [View(name, axes, centre, side, heights, image) for name, image in images.items()]
    return views


def _dither(depths: Tensor) -> Tensor:
    """Offsets that spread depths over their step. A depth camera's would show as stripes from the side."""
    steps = depths[:: len(depths) // 2048 + 1].unique().diff()
    spread = torch.arange(len(depths), dtype=torch.float64, device=depths.device).mul_(0.618034).frac_().sub_(0.5)
    return spread.float() * (min(float(steps.median()), 0.03) if len(steps) else 0.0)


def _render(points: Tensor, colors: Tensor | None) -> tuple[Tensor, Image.Image, Image.Image | None]:
    """The nearest surface of points [3, N] in a unit square: its heights, its shape and its colours."""
    coarse = Grid(32, 1 / 32)
    covered = int(coarse.cells(points[None])[0].bincount().count_nonzero()) / coarse.size**2
    size = min(CELLS, max(16, int(0.9 * math.sqrt(points.shape[1] / covered)))) | 1  # about a point a cell
    grid = Grid(size, 1 / size)
    cells = grid.cells(points[None])[0]
    nearest = points.new_full((size**2 + 1,), torch.nan)
    nearest.scatter_reduce_(0, cells, points[2], "amax", include_self=False)
    around = _neighbours(grid.image(nearest))
    solid = around.isfinite().sum(0) >= 4  # closes pinholes and drops strays
    heights = around.nanmedian(0).values.where(solid, torch.nan)
    smooth = _neighbours(heights).nanmean(0)
    light = brightness(smooth[None], grid.pixel_mm)[0].nan_to_num(0.5)
    shape = _enlarged(painted(0.2 + 0.8 * light, solid.int(), (CLAY,), BACKGROUND))
    if colors is None:
        return heights, shape, None
    front = grid.only(cells, points[2] > nearest[cells] - 3 * grid.pixel_mm)[None]
    mean = grid.total(front, colors[None])[0] / grid.total(front, torch.ones_like(front)[None])[0]  # NaN in pinholes
    mean = mean.where(mean.isfinite(), torch.stack([_neighbours(plane).nanmean(0) for plane in mean]))
    return heights, shape, _enlarged(mean.permute(1, 2, 0).where(solid[..., None], mean.new_tensor(BACKGROUND)).byte())


def _neighbours(image: Tensor) -> Tensor:
    """[S, S] -> [9, S, S], with NaN past the edges."""
    padded, size = pad(image, (1, 1, 1, 1), value=torch.nan), len(image)
    return torch.stack([padded[row : row + size, column : column + size] for row in range(3) for column in range(3)])


def _enlarged(image: Tensor) -> Image.Image:
    return Image.fromarray(image.contiguous().numpy()).resize((PANEL, PANEL), Image.Resampling.BILINEAR)


def chart(views: Sequence[View], title: str, nose: Sequence[float] | None = None) -> Image.Image:
    """The views side by side, with their axes and a mark on `nose`."""
    image = Image.new("RGB", (len(views) * (LEFT + PANEL) + 16, TOP + PANEL + BOTTOM), "white")
    draw = ImageDraw(image, "RGBA")
    write_line(draw, LEFT, 4, title, image.width - LEFT)
    for place, view in enumerate(views):
        left = LEFT + place * (LEFT + PANEL)
        image.paste(view.image, (left, TOP))
        across, up = np.abs(view.axes[:2]).argmax(1)
        for (x, _), label in view.ticks(across):
            draw.line([(left + x, TOP), (left + x, TOP + PANEL + 3)], GRID_LINE)
            draw.text((left + x, TOP + PANEL + 6), label, FAINT, font(11), "ma")
        for (_, y), label in view.ticks(up):
            draw.line([(left - 4, TOP + y), (left + PANEL - 1, TOP + y)], GRID_LINE)
            draw.text((left - 6, TOP + y), label, FAINT, font(11), "rm")
        draw.text((left + PANEL / 2, TOP + PANEL + 20), "xyz"[across], INK, font(15), "ma")
        draw.text((left - 8, TOP - 6), "xyz"[up], INK, font(15), "rd")
        draw.text((left + PANEL / 2, TOP - 4), view.title, FAINT, font(), "md")
        if nose is not None and all(0 <= along <= PANEL for along in view.pixel(nose)):
            x, y = view.pixel(nose)
            cross(draw, left + x, TOP + y, 12)
    return image


def click_map(views: Sequence[View]) -> dict[str, Any]:
    """What a page needs to turn a click on the `chart` of these views into a point of the file."""
    panels = []
    for place, view in enumerate(views):
        rows = ((torch.arange(TABLE, device="cpu") + 0.5) * len(view.heights) / TABLE).long()
        table = view.heights[rows][:, rows]
        reach = float(table.nan_to_num().abs().max()) or 1.0
        steps = (table / reach * 32767).round().nan_to_num(-32768).numpy().astype("<i2")
        panels.append(
            {
                "left": LEFT + place * (LEFT + PANEL),
                "axes": view.axes.tolist(),
                "centre": view.centre.tolist(),
                "side": view.side,
                "step": reach / 32767,
                "heights": b64encode(steps.tobytes()).decode(),
            }
        )
    return {"top": TOP, "pixels": PANEL, "cells": TABLE, "panels": panels}
