"""Judging a face: whether it fails, whether to doubt its shape, and whether its colour shows a face at all."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from facetorch.face import Flaw, Status
from facetorch.normalize.found import FoundFaces
from facetorch.normalize.images import RangeImages
from facetorch.normalize.pose import Fitted
from facetorch.normalize.raster import Grid
from facetorch.normalize.search import SURE_LOGIT
from facetorch.normalize.settings import Normalize

LEAST_MEASURED_MM2 = 1000
USUAL_SIZES = (0.86, 1.14)  # adults and older children
USUAL_STRETCH = 1.16  # a face's most stretched direction over its least
USUAL_RELIEFS, HEAD_RELIEFS = (0.65, 1.5), (0.52, 1.8)  # a face's depth, as a multiple of the mean face's
SURE_MM = 3.9  # the mean face's misfit
NOSE_MM = 20  # a point further from the tip is not on the nose
LEAST_SEEN = 0.4  # of the face; a profile shows about half

MIDDLE_MM = 50  # colour is judged this far from the nose tip,
SQUARE_PIXELS = 5  # in squares that average the noise away
LEAST_CONTRAST = 1.0  # the standard deviation of their luma, of 255
MOST_SATURATED = 0.6  # the share of them in which two channels are at their maximum
MOST_EXPLAINED = 0.98  # the share of its variance that the distance along any one direction may explain


def status_of(found: FoundFaces, fitted: Fitted, images: RangeImages, settings: Normalize) -> Tensor:
    """A `Status` [B] for each scan: the first reason for it to fail. A given nose is trusted more than the fit."""
    too_little = images.measured.sum((1, 2)) * images.grid.pixel_mm**2 < LEAST_MEASURED_MM2
    failures = {
        Status.NOSE_OFF_SURFACE: too_little & found.nose_given,
        Status.NO_FACE: too_little,
        Status.MISFIT: (fitted.residual_mm > settings.max_residual_mm) & ~found.nose_given,
        Status.WRONG_SIZE: ~_between(fitted.relief, HEAD_RELIEFS) & ~found.nose_given,
    }
    status = found.status
    for failure, failed in failures.items():
        status = status.masked_fill(failed & (status == Status.OK), failure)
    return status


def flaws_of(found: FoundFaces, fitted: Fitted, images: RangeImages) -> Tensor:
    """A `Flaw` [B] for each face."""
    flaws = _flags(
        {
            Flaw.UNSURE: found.logit < SURE_LOGIT,
            Flaw.MISFIT: fitted.residual_mm > SURE_MM,
            Flaw.SIZE: ~_between(found.size, USUAL_SIZES),
            Flaw.PROPORTIONS: (found.stretch > USUAL_STRETCH) | ~_between(fitted.relief, USUAL_RELIEFS),
            Flaw.HIDDEN: fitted.seen_share < LEAST_SEEN,
            Flaw.OFF_NOSE: images.off_nose_mm > NOSE_MM,
            Flaw.UNREGISTERED_COLOR: found.color_left_out,
        }
    )
    return flaws | _color_flaws(images.values, images.measured, images.grid).where(found.has_colors, 0)


def _color_flaws(image: Tensor, measured: Tensor, grid: Grid) -> Tensor:
    """A `Flaw` [B] for each of the height and colour images [B, 4, H, W]."""
    middle = grid.size // 2
    reach = min(round(MIDDLE_MM / grid.pixel_mm), middle)
    window = slice(middle - reach, middle + reach)
    squares = avg_pool2d(image[:, :, window, window], SQUARE_PIXELS).flatten(2).double()
    weight = (avg_pool2d(measured[:, window, window].float(), SQUARE_PIXELS) == 1).flatten(1)
    weight = weight / weight.sum(1, keepdim=True).clamp(min=1)

    steps = torch.arange(2 * reach // SQUARE_PIXELS, dtype=squares.dtype, device=squares.device)
    places = torch.cartesian_prod(steps, steps).T.expand(len(squares), -1, -1)
    values = torch.cat([places, squares[:, :1], squares[:, 1:].mean(1, keepdim=True)], 1)  # row, column, height, luma
    values = values - (values * weight[:, None]).sum(2, keepdim=True)
    covariance = (values * weight[:, None]) @ values.mT
    slopes = torch.linalg.solve_ex(covariance[:, :3, :3], covariance[:, :3, 3]).result
    variance, explained = covariance[:, 3, 3], (slopes * covariance[:, :3, 3]).sum(1)

    saturated = (((squares[:, 1:] > 250).sum(1) >= 2) * weight).sum(1) > MOST_SATURATED
    blank = variance < LEAST_CONTRAST**2
    like_height = explained > MOST_EXPLAINED * variance
    return _flags(
        {
            Flaw.SATURATED_COLOR: saturated,
            Flaw.BLANK_COLOR: blank & ~saturated,
            Flaw.DEPTH_AS_COLOR: like_height & ~blank & ~saturated,
        }
    )


def _between(values: Tensor, bounds: tuple[float, float]) -> Tensor:
    return (values >= bounds[0]) & (values <= bounds[1])


def _flags(found: dict[Flaw, Tensor]) -> Tensor:
    return torch.stack([where * int(flaw) for flaw, where in found.items()]).sum(0)
