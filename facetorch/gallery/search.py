"""Comparing faces with a gallery's scans, and deciding."""

from itertools import compress

import torch
from torch import Tensor

from facetorch.face import Faces, numbered
from facetorch.gallery.contents import Contents
from facetorch.gallery.results import Basis, Candidate, Identification
from facetorch.methods.recognizer import Recognizer

NO_FEATURES = "the method finds nothing to compare in this face; it may need texture"


class Search:
    """Some or all of the enrolled scans, with their features on the device."""

    def __init__(self, contents: Contents, recognizer: Recognizer, subject: str | None = None) -> None:
        assert contents.derived.calibration is not None
        self.recognizer, self.calibration = recognizer, contents.derived.calibration
        scans = [scan for scan in contents.enrolled if subject in (None, scan.subject)]
        blocks = map(contents.features, contents.searched) if subject is None else [contents.features_of(scans)]
        self.blocks = [{name: part.to(recognizer.device) for name, part in block.items()} for block in blocks]
        subjects = [scan.subject for scan in scans]
        self.names, self.people = list(dict.fromkeys(subjects)), numbered(subjects)

    def distances(self, faces: Faces) -> list[tuple[Tensor, Tensor]]:
        """For each face: its fused distances [G], and which of the fused channels each pair has [channels, G]."""
        probes = self.recognizer.describe(faces)
        parts = [self.recognizer.compare(probes, block) for block in self.blocks]
        distances = {name: torch.cat([part[name] for part in parts], 1) for name in probes}
        known = torch.stack([distances[name].isfinite() for name in self.recognizer.fused_channels], 1)
        return list(zip(self.recognizer.fuse(distances), known, strict=True))

    def decide(
        self, path: str, fused: Tensor, known: Tensor, rate: float, threshold: float | None, top: int
    ) -> Identification:
        """From one probe's `distances`."""
        if not known[0].any():
            return Identification(path=path, status="failed", reason=NO_FEATURES)
        nearest = fused.new_full((len(self.names),), torch.inf)
        nearest.scatter_reduce_(0, self.people, fused.where(known[0], torch.inf), "amin")
        values, places = nearest.topk(min(top, int(nearest.isfinite().sum())), largest=False)
        ranked = tuple(map(Candidate, [self.names[place] for place in places.tolist()], values.tolist()))
        channels = self.recognizer.fused_channels
        basis: Basis = "given"
        if threshold is None:
            threshold = self.calibration.threshold(channels, known, rate)
            basis = "calibrated" if self.calibration.calibrated else "fallback"
        return Identification(
            path=path,
            subject=ranked[0].subject if ranked[0].distance <= threshold else None,
            candidates=ranked,
            threshold=threshold,
            threshold_basis=basis,
            error_rate=rate if basis == "calibrated" else None,
            channels=tuple(compress(channels, known.any(1).tolist())),
        )
