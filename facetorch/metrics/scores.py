"""Score matrices with the labels that give them meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from facetorch.checks import check
from facetorch.errors import FacetorchError

LABELS = ("probe_subjects", "gallery_subjects", "probe_paths", "gallery_paths")
# No channel can have these names: scores.npz holds them beside the channels, or they are arguments of np.savez.
RESERVED = ("mask", *LABELS, "probe_columns", "file", "allow_pickle")


@dataclass(frozen=True, eq=False)
class Scores:
    """Distances from P probes to G gallery scans. A failed scan keeps its row or column, as NaN."""

    channels: Mapping[str, Tensor]  # name -> [P, G] float32
    mask: Tensor  # [P, G] bool: the pairs that count
    probe_subjects: Sequence[str]
    gallery_subjects: Sequence[str]
    probe_paths: Sequence[str]
    gallery_paths: Sequence[str]
    probe_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # `expression` and other labels

    def __post_init__(self) -> None:
        check("Scores: channels", self.channels, Mapping[str, Tensor])
        check("Scores: mask", self.mask, Tensor)
        check("Scores: probe_columns", self.probe_columns, Mapping[str, Sequence[str] | str])
        for name in LABELS:
            check(f"Scores: {name}", getattr(self, name), Sequence[Any] | str)
        subjects = [*self.probe_subjects, *self.gallery_subjects]
        if not any(all(isinstance(subject, kind) for subject in subjects) for kind in (str, Real)):
            raise FacetorchError("Scores: the subjects must be of one type: all text, or all plain numbers")
        if self.mask.dtype != torch.bool:
            raise FacetorchError(f"the mask must be boolean, not {self.mask.dtype}")
        probes, gallery = len(self.probe_subjects), len(self.gallery_subjects)
        shapes = {name: tuple(matrix.shape) for name, matrix in [*self.channels.items(), ("mask", self.mask)]}
        shapes["paths"] = len(self.probe_paths), len(self.gallery_paths)
        shapes |= {f"column {name}": (len(labels), gallery) for name, labels in self.probe_columns.items()}
        for name, shape in shapes.items():
            if shape != (probes, gallery):
                raise FacetorchError(f"{name}: shape {shape} does not fit {probes} probes and {gallery} gallery scans")
