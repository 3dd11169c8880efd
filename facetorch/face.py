"""The batched values that travel between stages: normalised faces and their features."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from facetorch.errors import FacetorchError

Pose = Literal["hotelling", "template", "otsu"]  # the ways to normalise a face

HUGE_BYTES = 4 << 20  # from here on, NumPy asks for huge pages
LINE_BYTES = 64  # of a CPU's caches


@dataclass(frozen=True, eq=False)
class Batch:
    """A dataclass of tensors that share their first dimension."""

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: function(value) for name, value in self.tensors().items()})

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda value: value.to(device))

    def __getitem__(self, rows: slice | Tensor | list[int]) -> Self:
        return self.map(lambda value: value[rows])

    def __setitem__(self, rows: slice | Tensor | list[int], part: Self) -> None:
        for name, value in part.tensors().items():
            getattr(self, name)[rows] = value

    def new_empty(self, count: int) -> Self:
        """Room for `count` rows like these."""
        return self.map(lambda value: _new_empty(value, count))

    def __len__(self) -> int:
        return len(next(iter(self.tensors().values())))

    @property
    def device(self) -> torch.device:
        return next(iter(self.tensors().values())).device

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in self.tensors().values())

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        if not parts or not all(isinstance(part, cls) for part in parts):
            raise FacetorchError(f"{cls.__name__}.cat takes a list of one or more {cls.__name__}")
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0].tensors()})


def _new_empty(like: Tensor, count: int) -> Tensor:
    """On a CPU it comes from NumPy, which asks for huge pages. They are quicker to fill, and to read at random."""
    size = count * like.shape[1:].numel() * like.itemsize
    if like.device.type != "cpu" or size < HUGE_BYTES:
        return like.new_empty(count, *like.shape[1:])
    memory = torch.from_numpy(np.empty(size + LINE_BYTES, np.uint8))
    start = -memory.data_ptr() % LINE_BYTES
    return memory[start : start + size].view(like.dtype).view(count, *like.shape[1:])


class Status(IntEnum):
    """How a scan's normalisation ended."""

    OK = 0
    UNREAD = 1
    NO_FACE = 2
    AMBIGUOUS = 3
    WRONG_SIZE = 4
    MISFIT = 5
    NOSE_OFF_SURFACE = 6


class Flaw(IntFlag):
    """What is amiss in a scan whose face was found all the same."""

    UNSURE = 1
    MISFIT = 2
    SIZE = 4
    PROPORTIONS = 8
    HIDDEN = 16
    BLANK_COLOR = 32
    SATURATED_COLOR = 64
    DEPTH_AS_COLOR = 128
    UNREGISTERED_COLOR = 256  # `Scan.color_left_out`
    OFF_NOSE = 512  # `otsu` centred it on something nearer than the nose

    DOUBTFUL = UNSURE | MISFIT | SIZE | PROPORTIONS | HIDDEN | OFF_NOSE
    COLOR = BLANK_COLOR | SATURATED_COLOR | DEPTH_AS_COLOR | UNREGISTERED_COLOR  # these only cost the scan its colour


@dataclass(frozen=True, eq=False)
class Faces(Batch):
    """Range images in mm with the nose tip at height 0 in pixel (H // 2, W // 2).

    Columns run along +x and rows along -y. If the tip was not seen, the origin is where the fit of the mean face put
    it, and the surface there is a guess. A failed scan keeps its place, with empty masks.
    """

    depth: Tensor  # [B, H, W] float32; finite everywhere, because the surface is extended past `mask`
    mask: Tensor  # [B, H, W] bool: the face, with its holes filled
    measured: Tensor  # [B, H, W] bool: the part of `mask` that the scanner saw
    covered: Tensor  # [B, H, W] bool: where a mask, glasses, a hand or hair hid the face; not `measured`
    colors: Tensor  # [B, 3, H, W] uint8, extended like `depth`; 0 without texture
    textured: Tensor  # [B] bool
    pixel_mm: Tensor  # [B] float32, the same for all
    pose: Tensor  # [B, 4, 4] float32: from the file's units and axes to the face's
    nose: Tensor  # [B, 3] float32, in the file's units and axes
    residual_mm: Tensor  # [B] float32: the misfit of the mean face
    angles_deg: Tensor  # [B, 3] float32: the head's yaw, pitch and roll in the scan
    size: Tensor  # [B] float32: of the face, in the units that were assumed; 1 for an average adult
    confidence: Tensor  # [B] float32 in 0..1: the finder's, that this is a face
    count: Tensor  # [B] int64: the faces in the scan, of which this is the nearest
    flaws: Tensor  # [B] int64, a `Flaw`
    view: Tensor  # [B] int64: which axes the file was taken to have
    status: Tensor  # [B] int64, a `Status`
    digest: Tensor  # [B] int64: `Scan.digest`

    @classmethod
    def from_images(cls, **fields: Tensor) -> Self:
        """Faces that were stored without the finder's findings, each taken for one plain, frontal face."""
        ones = torch.ones_like(fields["pixel_mm"])
        findings = {
            "covered": torch.zeros_like(fields["mask"]),
            "angles_deg": ones.new_zeros(len(ones), 3),
            "size": ones.clone(),
            "confidence": ones.clone(),
            "count": ones.long(),
            "flaws": torch.zeros_like(ones, dtype=torch.int64),
        }
        return cls(**(findings | fields))

    @property
    def doubtful(self) -> Tensor:
        return self.ok & (self.flaws & Flaw.DOUBTFUL > 0)

    @property
    def ok(self) -> Tensor:
        return self.status == Status.OK

    @property
    def grey(self) -> Tensor:
        """Luma in 0..1, [B, H, W]."""
        red, green, blue = self.colors.float().unbind(1)
        return (0.299 * red + 0.587 * green + 0.114 * blue) / 255


@dataclass(frozen=True, eq=False)
class Features(Batch):
    """Up to K vectors a face. K depends on the settings alone; a face with no valid vector scores NaN."""

    values: Tensor  # [B, K, D]
    mask: Tensor  # [B, K] bool

    def __post_init__(self) -> None:
        if not isinstance(self.values, Tensor) or not isinstance(self.mask, Tensor):
            raise FacetorchError("Features takes two tensors, values [B, K, D] and a mask [B, K]; see torch.as_tensor")


def numbered(keys: Sequence[Hashable]) -> Tensor:
    """An integer for each key, equal where the keys are."""
    numbers: dict[Hashable, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.int64, device="cpu")
