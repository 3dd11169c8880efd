"""The grey image that SIFT sees (Mian et al., section 3.1)."""

import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.face import Faces


@checked
def equalize(grey: Tensor, mask: Tensor) -> Tensor:
    """Histogram equalisation by the pixels in `mask` alone: levels 0..255, [B, H, W] -> float32 in 0..1.

    Pixels outside the mask go through the same curve, so that the face's outline makes no edge.
    """
    if grey.ndim < 2 or mask.shape != grey.shape:
        raise FacetorchError(f"grey and mask must both be [B, H, W], not {list(grey.shape)} and {list(mask.shape)}")
    if not ((grey >= 0) & (grey.float() < 256)).all():
        raise FacetorchError("grey must hold levels from 0 to 255: scale it to that range")
    return _equalize(grey, mask)


def _equalize(grey: Tensor, mask: Tensor) -> Tensor:
    levels = grey.flatten(1).long()
    counts = levels.new_zeros(len(levels), 256).scatter_add_(1, levels, mask.flatten(1).long())
    rank = 2 * counts.cumsum(1) - counts  # twice each level's middle rank
    curve = rank.float() / (2 * counts.sum(1, keepdim=True)).clamp(min=1).float()
    return curve.gather(1, levels).view(grey.shape)


@checked
def equalized(faces: Faces) -> Tensor:
    """Each face's equalised luma, [B, H, W]. Whole numbers pick the level, so that every device picks the same."""
    red, green, blue = faces.colors.to(torch.int32).unbind(1)
    return _equalize((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16, faces.mask)
