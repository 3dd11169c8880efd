"""Places on a face, as (x, y) in mm from the nose tip."""

import hashlib
from dataclasses import dataclass

import torch
from torch import Tensor

from facetorch.checks import checked
from facetorch.errors import FacetorchError
from facetorch.face import Batch, Faces

_LOW_BITS = (1 << 32) - 1


@dataclass(frozen=True, eq=False)
class Points(Batch):
    """Where a face's features lie, in the order of its `Features`."""

    xy_mm: Tensor  # [B, K, 2]
    mask: Tensor  # [B, K] bool


def pixel_size_mm(faces: Faces) -> float:
    """That of every face in a batch; 1 if it has none."""
    return float(faces.pixel_mm[0]) if len(faces) else 1.0


def for_each_face(faces: Faces, xy_mm: Tensor) -> Tensor:
    """Places [K, 2] or [B or 1, K, 2] as [B, K, 2], with the faces' dtype and device."""
    if xy_mm.ndim < 2 or xy_mm.shape[-1] != 2 or xy_mm.shape[:-2] not in ((), (1,), (len(faces),)):
        raise FacetorchError(f"places must be (x, y) in mm, [K, 2] or [{len(faces)}, K, 2], not {list(xy_mm.shape)}")
    return xy_mm.to(faces.depth).expand(len(faces), -1, -1)


def as_points(faces: Faces, places: Points | Tensor) -> Points:
    """`Points` as they are, or a tensor of (x, y) with those off the face masked."""
    if isinstance(places, Tensor):
        return Points(for_each_face(faces, places), on_face(faces, places))
    if len(places) != len(faces):
        raise FacetorchError(f"there are points for {len(places)} faces, not {len(faces)}: locate these same faces")
    return places


@checked
def to_pixels(faces: Faces, xy_mm: Tensor) -> Tensor:
    """[K, 2] or [B or 1, K, 2] as (x, y) -> [B, K, 2] as (column, row)."""
    height, width = faces.depth.shape[1:]
    x, y = (for_each_face(faces, xy_mm) / faces.pixel_mm[:, None, None]).unbind(-1)
    return torch.stack([width // 2 + x, height // 2 - y], -1)


def to_mm(faces: Faces, pixels: Tensor) -> Tensor:
    """The inverse of `to_pixels`."""
    height, width = faces.depth.shape[1:]
    column, row = pixels.unbind(-1)
    return torch.stack([column - width // 2, height // 2 - row], -1) * faces.pixel_mm[:, None, None]


def on_face(faces: Faces, xy_mm: Tensor) -> Tensor:
    """Whether the pixel nearest to each point is in `faces.mask`, [B, K]."""
    return at_points(faces, faces.mask, xy_mm)


def at_points(faces: Faces, images: Tensor, xy_mm: Tensor) -> Tensor:
    """The pixel of `images` [B, H, W] nearest to each point, [B, K]; 0 or False outside them."""
    height, width = faces.depth.shape[1:]
    column, row = to_pixels(faces, xy_mm).round().long().unbind(-1)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return images.flatten(1).gather(1, (row * width + column) * inside) * inside


def random_points(faces: Faces, count: int, seed: int, clearance_mm: float = 0) -> Points:
    """`count` different pixels of each mask, drawn uniformly, none within `clearance_mm` of the nose tip.

    Each pixel's priority is an exact integer hash of the seed, the scan's digest and its position, and the best are
    taken. So devices and batches agree, a smaller count gives the first points of a larger one, and a pixel that joins
    or leaves the mask moves at most one point.
    """
    height, width = faces.depth.shape[1:]
    pixel = torch.arange(height * width, device=faces.device)
    squared = (pixel // width - height // 2) ** 2 + (pixel % width - width // 2) ** 2
    allowed = faces.mask.flatten(1) & (squared >= (clearance_mm / faces.pixel_mm[:, None]).square().round().long())

    salt = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4])
    key = _mix(_mix((faces.digest & _LOW_BITS) ^ salt) ^ ((faces.digest >> 32) & _LOW_BITS))
    priority = _mix(_mix(pixel.clone()) ^ key[:, None]).masked_fill_(~allowed, -1)  # [B, H * W], without ties
    priority = torch.nn.functional.pad(priority, (0, max(0, count - height * width)), value=-1)
    best, chosen = priority.topk(count)
    mask = best >= 0
    return Points(to_mm(faces, torch.stack([chosen % width, chosen // width], -1)) * mask[..., None], mask)


def _mix(bits: Tensor) -> Tensor:
    """A one-to-one scramble of 32-bit numbers, in place. They are held in int64, where no product overflows."""
    for multiplier in 0x21F0AAAD, 0x735A2D97:
        bits.bitwise_xor_(bits >> 15).mul_(multiplier).bitwise_and_(_LOW_BITS)
    return bits.bitwise_xor_(bits >> 15)
