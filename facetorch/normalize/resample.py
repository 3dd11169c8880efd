"""Cleaning and resampling a posed face on a square grid (Mian et al., section 2)."""

import torch
from torch import Tensor

from facetorch.kernels import twins
from facetorch.normalize.filters import blur, close, enlarge, fill, gradient, median, over_3x3
from facetorch.normalize.raster import LAYER_PIXEL_MM, Grid, front_layer

OUTLIER_MM = 4.0  # from the rough surface where it is level; more where it slopes
DENSE = 0.5  # points a pixel from which a pixel needs no wider neighbourhood
GRAZING = 0.3  # a place with less than this share of its mirror image's points was seen too obliquely to trust
HOLE_PIXELS = 4  # on the rough grid: holes up to twice as wide count as face


@twins(numba="facetorch.normalize.resample_cpu")
def rough_surface(points: Tensor, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """The front surface of `points` [B, 3, N]: its height and where it was seen [B, H, W], and its points [B, N]."""
    keep = front_layer(points, int(grid.size * grid.pixel_mm / LAYER_PIXEL_MM) + 2)[0]
    sums, counts = grid.splat(grid.only(grid.cells(points), keep), points[:, 2])
    return fill(sums, counts), close(counts > 0, 1), keep


def for_half_grid(points: Tensor, grid: Grid) -> Tensor:
    """`points` from the middle of every other row and column of `grid`, which lies a pixel off if its own is odd."""
    if grid.size // 2 % 2 == 0:
        return points
    return points - points.new_tensor([[grid.pixel_mm], [-grid.pixel_mm], [0]])


@twins(numba="facetorch.normalize.resample_cpu")
def resample(points: Tensor, colors: Tensor, grid: Grid, mirror: bool) -> tuple[Tensor, Tensor]:
    """Height and colour [B, 4, H, W], with holes filled, and where they were measured [B, H, W].

    A rough surface takes the slopes, so that what is left to average per pixel is level, also between sparse points.
    """
    coarse = Grid((grid.size + 1) // 2, 2 * grid.pixel_mm)
    coarse_points = for_half_grid(points, grid)
    rough, seen, keep = rough_surface(coarse_points, coarse)
    shape = grid.size, grid.size
    rough = blur(rough)
    slope_x, slope_y = gradient(rough)
    limit = OUTLIER_MM + slope_x.abs() + slope_y.abs()
    xy = coarse_points[:, None, :2].mT.nan_to_num(1e4)
    under, limit = coarse.sample(torch.stack([rough, limit], 1), xy)[:, :, 0].unbind(1)
    rest = points[:, 2] - under
    cells = grid.only(grid.cells(points), keep & (rest.abs() < limit))
    sums, counts = grid.splat(cells, rest)
    height = median(fill(blur(sums), blur(counts), DENSE)) + enlarge(rough, shape)
    lit = colors.amax(1, keepdim=True).clamp(max=1)  # depth cameras write pure black where they have no colour
    totals = blur(grid.total(cells, torch.cat([lit, colors], 1)))
    image = torch.cat([height[:, None], fill(totals[:, 1:], totals[:, :1], DENSE)], 1)
    if mirror:
        density = blur(blur(counts)[:, ::2, ::2], 4)
        seen &= density >= GRAZING * density.flip(-1)
    return image, enlarge(seen.float(), shape) > 0.5


@twins(numba="facetorch.normalize.resample_cpu")
def crop(image: Tensor, measured: Tensor, grid: Grid, mirror: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Cut to the sphere that fits the grid, extend the rest: image, mask, measured. May overwrite its arguments."""
    middle = grid.size // 2
    x, y = grid.xy(image)

    def inside(height: Tensor) -> Tensor:
        return x**2 + y**2 + height**2 <= (middle * grid.pixel_mm) ** 2

    measured = measured & inside(image[:, 0])
    known = measured | measured.flip(-1) if mirror else measured
    # Filling is smooth, so it is done at half the resolution.
    weight, small = measured[:, None, ::2, ::2].float(), image[..., ::2, ::2]
    if mirror:
        sums = small * weight
        guide = fill(sums + sums.flip(-1), weight + weight.flip(-1))
        seam = over_3x3(torch.minimum, weight) < weight
        small = guide + fill((small - guide) * seam, seam.float())
    else:
        small = fill(small * weight, weight)
    image = torch.where(measured[:, None], image, enlarge(small, image.shape))
    closed = enlarge(close(known[:, ::2, ::2], HOLE_PIXELS).float(), image.shape) > 0.5
    return image, measured | (closed & inside(image[:, 0])), measured
