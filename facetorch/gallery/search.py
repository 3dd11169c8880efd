"""Comparing faces with a gallery's scans, and deciding."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from facetorch.face import Faces, Features, numbered
from facetorch.gallery.contents import Contents
from facetorch.gallery.model import Model
from facetorch.gallery.results import Candidate, Identification

NO_FEATURES = "the method finds nothing to compare in this face; it may need texture"


class Search:
    """Some or all of the enrolled scans, with their features on the device."""

    def __init__(self, contents: Contents, model: Model, subject: str | None = None) -> None:
        self.model, self.calibration = model, contents.derived.calibration
        scans = [scan for scan in contents.enrolled if subject in (None, scan.subject)]
        blocks = map(contents.features, contents.searched) if subject is None else [contents.features_of(scans)]
        self.blocks = [{name: part.to(model.device) for name, part in block.items()} for block in blocks]
        self.subjects = [scan.subject for scan in scans]

    @cached_property
    def _people(self) -> tuple[list[str], Tensor]:
        names = list(dict.fromkeys(self.subjects))
        return names, numbered(self.subjects)

    def distances(self, faces: Faces) -> Tensor:
        """[channels, P, G]."""
        probes: dict[str, Features] = self.model.describe(faces)
        return torch.cat([self.model.compare(probes, block) for block in self.blocks], 2)

    def decide(self, path: str, distances: Tensor, rate: float, threshold: float | None, top: int) -> Identification:
        """From one probe's `distances` [channels, G]."""
        if not distances[0].isfinite().any():
            return Identification(path=path, status="failed", reason=NO_FEATURES)
        calibration, (names, people) = self.calibration, self._people
        fused = calibration.fuse(distances[:, None])[0].nan_to_num(torch.inf)
        nearest = fused.new_full((len(names),), torch.inf).scatter_reduce(0, people, fused, "amin")
        values, places = nearest.topk(min(top, int(nearest.isfinite().sum())), largest=False)
        ranked = [Candidate(names[place], value) for place, value in zip(places.tolist(), values.tolist(), strict=True)]
        basis: dict[str, Any] = {"threshold_basis": "given"}
        if threshold is None:
            threshold = calibration.threshold(distances, rate)
            basis = {"threshold_basis": "fallback"}
            if calibration.calibrated:
                basis = {"threshold_basis": "calibrated", "error_rate": rate}
        used = distances[: len(calibration.statistics)].isfinite().any(1).tolist()
        return Identification(
            path=path,
            subject=ranked[0].subject if ranked[0].distance <= threshold else None,
            candidates=tuple(ranked),
            threshold=threshold,
            channels=tuple(name for name, was in zip(self.model.fitted, used, strict=False) if was),
            **basis,
        )
