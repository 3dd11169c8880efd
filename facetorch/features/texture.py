"""The grey image that SIFT sees (Mian et al., section 3.1)."""

import torch
from torch import Tensor

from facetorch.face import Faces


def equalize(grey: Tensor, mask: Tensor) -> Tensor:
    """Histogram equalisation by the pixels in `mask` alone: levels 0..255, [B, H, W] -> float32 in 0..1.

    Pixels outside the mask go through the same curve, so that the face's outline makes no edge.
    """
    levels = grey.flatten(1).long()
    counts = levels.new_zeros(len(levels), 256).scatter_add_(1, levels, mask.flatten(1).long())
    rank = 2 * counts.cumsum(1) - counts  # twice each level's middle rank
    curve = rank.float() / (2 * counts.sum(1, keepdim=True)).clamp(min=1).float()
    return curve.gather(1, levels).view(grey.shape)


def equalized(faces: Faces) -> Tensor:
    """Each face's equalised luma, [B, H, W]. Whole numbers pick the level, so that every device picks the same."""
    red, green, blue = faces.colors.to(torch.int32).unbind(1)
    return equalize((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16, faces.mask)
