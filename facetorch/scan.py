"""A raw scan, as its file holds it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Scan:
    """A cloud or a mesh on the CPU, in the file's own units and axes. Every point is finite."""

    points: Tensor  # [N, 3] float32
    colors: Tensor | None = None  # [N, 3] float32 in 0..1
    triangles: Tensor | None = None  # [T, 3] int64
    uv: Tensor | None = None  # [T, 3, 2] float32: each corner's place in `image`, 0..1 from its top left
    image: Tensor | None = None  # [H, W, 3] uint8
    nose: tuple[float, float, float] | None = None  # overrides the detector

    @cached_property
    def digest(self) -> int:
        """63 bits of a hash of the points. It seeds the scan's random choices and reveals copies."""
        return int.from_bytes(hashlib.sha256(self.points.contiguous().numpy()).digest()[:8]) >> 1
