"""What covers a face: taking it out of the scan, and letting the mean face stand in for what it hid."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from facetorch.networks.finder import HEAD_CENTRE_MM, HEAD_PIXEL_MM, HEAD_PIXELS, pixel_places
from facetorch.normalize import template
from facetorch.normalize.filters import enlarge, fill, over_3x3
from facetorch.normalize.raster import Grid
from facetorch.normalize.rigid import transform

VIEW_MM = HEAD_PIXELS * HEAD_PIXEL_MM
SURELY_COVERED, PERHAPS_COVERED = 0.1, 0.6  # probabilities of bare skin; the second counts only beside the first
LEAST_COVERED = 0.3  # of a place between cells; under a half, so that a cover's rim goes too
LEAST_CELLS = 12  # of 7 x 7 mm; a smaller cover does less harm than a hole would
OVAL_MM = (70.0, 78.0)  # half the width and height of the face, on which covers count
FACE_Z_MM = -25.0  # about where its surface lies
LEAST_MISSING = 0.04  # the share of that oval from which the mean face stands in


@dataclass(frozen=True)
class Cover:
    """Where masks, glasses, hands or hair lie, on the C faces of a batch that have any."""

    rows: Tensor  # [C]: their places in the batch
    cells: Tensor  # [C, 1, 32, 32] float32: 1 where covered, over the finder's last view
    view: Tensor  # [C, 4, 4]: from the cloud to that view

    @classmethod
    def of(cls, skin: Tensor, view: Tensor) -> Self:
        """From `Sightings.skin` and `Sightings.view`."""
        x = pixel_places(skin.shape[-1], VIEW_MM / skin.shape[-1], skin.device)
        on_face = in_oval(x[None], HEAD_CENTRE_MM[1] - x[:, None])
        sure = (skin < SURELY_COVERED) & on_face
        cells = over_3x3(torch.logical_or, sure) & (skin < PERHAPS_COVERED)
        rows = (sure.sum((1, 2)) >= LEAST_CELLS).nonzero()[:, 0]
        return cls(rows, cells[rows, None].float(), view[rows])

    def removed_from(self, points: Tensor) -> Tensor:
        """`points` [B, 3, N], with NaN for those of a cover."""
        if not len(self.rows):
            return points
        xy = transform(self.view, points[self.rows])[:, None, :2].mT.nan_to_num(VIEW_MM)
        where = xy * xy.new_tensor([2, -2]) / VIEW_MM
        covered = grid_sample(self.cells, where, align_corners=False)[:, 0] > LEAST_COVERED
        return points.index_copy(0, self.rows, points[self.rows].masked_fill(covered, torch.nan))

    def image(self, pose: Tensor, depth: Tensor, size: Tensor, grid: Grid) -> Tensor:
        """[B, H, W] bool: the covered part of the faces in the range images `depth`, whose `pose` is [B, 4, 4]."""
        image = torch.zeros_like(depth, dtype=torch.bool)
        if not len(self.rows):
            return image
        to_view = (self.view @ torch.linalg.inv_ex(pose[self.rows]).inverse)[:, :2]
        flip = to_view.new_tensor([1, -1])  # rows run down
        linear = to_view[..., :2] * flip * grid.size * grid.pixel_mm / 2
        shift = to_view[..., 2:3] * FACE_Z_MM + to_view[..., 3:]
        between = torch.cat([linear, shift], 2) * flip[:, None] * 2 / VIEW_MM
        where = affine_grid(between.float(), [len(self.rows), 1, grid.size, grid.size], align_corners=False)
        covered = grid_sample(self.cells, where, align_corners=False)[:, 0] > LEAST_COVERED

        x, y = grid.xy(depth)
        scale = size[self.rows, None, None]
        in_crop = x**2 + y**2 + depth[self.rows] ** 2 < (grid.size // 2 * grid.pixel_mm) ** 2
        image[self.rows] = covered & in_crop & in_oval(x / scale, y / scale)
        return image


def in_oval(x: Tensor, y: Tensor) -> Tensor:
    half_width, half_height = OVAL_MM
    return (x / half_width) ** 2 + (y / half_height) ** 2 < 1


def complete(depth: Tensor, mask: Tensor, grid: Grid) -> None:
    """Where much of a face is outside its `mask`, continue `depth` [B, H, W] there with the mean face's relief.

    A smooth continuation would leave a face under a surgical mask without a nose.
    """
    relief, middle = _mean_relief(grid, depth.device)
    small_mask = mask[:, ::2, ::2]
    rows = ((middle & ~small_mask).sum((1, 2)) > LEAST_MISSING * middle.sum()).nonzero()[:, 0]
    if len(rows):
        weight = small_mask[rows].float()
        smoothed = fill(relief * weight, weight)  # what the smooth continuation made of the mean face
        depth[rows] += enlarge(relief - smoothed, depth.shape) * ~mask[rows]


@cache
def _mean_relief(grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """At every other pixel of `grid`: the mean face's height, continued past its oval; and the middle of that oval."""
    height = template.range_image()[:, :1]
    x, y = torch.broadcast_tensors(*Grid((grid.size + 1) // 2, 2 * grid.pixel_mm).xy(height))
    weight = in_oval(x, y).float()[None]
    relief = fill(template.GRID.sample(height, torch.stack([x, y], -1)[None])[0] * weight, weight)
    return relief.to(device), in_oval(x / 0.7, y / 0.7).to(device)
