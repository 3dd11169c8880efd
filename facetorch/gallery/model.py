"""A method with its fitted parts: faces to features, and features to each channel's distances."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from facetorch.devices import in_batches
from facetorch.face import Faces, Features
from facetorch.methods.channel import Fitted
from facetorch.methods.method import Method
from facetorch.pipeline.faces import Loaded
from facetorch.pipeline.features import Describer, fit
from facetorch.pipeline.work import Work

PROBES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Model:
    method: Method
    fitted: Mapping[str, Fitted]  # of the channels in use, shape first
    device: torch.device

    @classmethod
    def fit(
        cls, method: Method, channels: Collection[str], faces: Faces, train: Sequence[str], device: torch.device
    ) -> Self:
        """The last of `faces` are training scans, and `train` has their subjects."""
        rows, first = range(len(faces)), len(faces) - len(train)
        data = _loaded(faces), rows[:first], rows[first:], [""] * first + list(train), Work(device)
        return cls(method, {name: fit(method.channels[name], *data) for name in channels}, device)

    def describe(self, faces: Faces) -> dict[str, Features]:
        loaded, work, rows = _loaded(faces), Work(self.device), range(len(faces))
        return {
            name: Describer(self.method.channels[name], part, loaded, work)(rows) for name, part in self.fitted.items()
        }

    @torch.no_grad()
    def compare(self, probes: Mapping[str, Features], gallery: Mapping[str, Features]) -> Tensor:
        """[channels, P, G] on the CPU."""
        return torch.stack([self._compare(name, probes[name], gallery[name]) for name in self.fitted])

    def _compare(self, name: str, probes: Features, gallery: Features) -> Tensor:
        if not probes.mask.any():
            return torch.full((len(probes), len(gallery)), torch.nan, device="cpu")
        channel, probes, gallery = self.method.channels[name], probes.to(self.device), gallery.to(self.device)
        parts = in_batches(lambda rows: channel.compare(probes[rows], gallery), len(probes), PROBES_AT_ONCE)
        return torch.cat(list(parts)).float().cpu()


def _loaded(faces: Faces) -> Loaded:
    rows = list(range(len(faces)))
    return Loaded(rows, faces, [], [str(row) for row in rows])
