"""A gallery that keeps what the CPU's matcher has worked out from it."""

from typing import Any, Self, TypeGuard

import torch
from torch import Tensor

from facetorch.face import Features


class Prepared(Features):
    """Features from `prepare_gallery`. A slice, a pickle or anything else that is made from them keeps nothing."""

    # `of` sets these. They are no fields, so `dataclasses.replace` leaves them behind.
    counts: Tensor  # [G]: of valid features
    shortened: Any  # a `cpu.Shortened`
    _versions: tuple[int, int] | None = None

    @classmethod
    def of(cls, faces: Features, shortened: Any) -> Self:
        prepared = cls(faces.values, faces.mask)
        versions = faces.values._version, faces.mask._version
        vars(prepared).update(counts=faces.mask.sum(1), shortened=shortened, _versions=versions)
        return prepared

    def tensors(self) -> dict[str, Tensor]:
        return {"values": self.values, "mask": self.mask}

    def to(self, device: torch.device | str) -> Self:
        return self if torch.device(device).type == self.device.type == "cpu" else super().to(device)

    def __reduce__(self) -> Any:
        return Features, (self.values, self.mask)  # another CPU may lay out short vectors differently


def is_prepared(faces: object) -> TypeGuard[Prepared]:
    """Whether they keep anything, and torch has not written to them since."""
    if not isinstance(faces, Prepared) or faces._versions is None:
        return False
    return faces._versions == (faces.values._version, faces.mask._version)
