"""How far strangers are from a gallery, measured with its own people in their place.

A fit pushes apart the faces that it has seen, so their distances say little about a stranger's. Every probe here is
therefore unknown to the fit that scores it.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from facetorch.face import numbered
from facetorch.gallery.cohorts import Counts, varied
from facetorch.gallery.contents import Contents
from facetorch.gallery.schema import StoredScan
from facetorch.methods.recognizer import Recognizer

MIN_UNSEEN, PROBES, COLUMNS = 150, 400, 2500  # when enough people came after the fit or were left out of it
FOLDS, FOLDED_SCANS = 4, 400  # otherwise


def stranger_distances(
    contents: Contents, recognizer: Recognizer, fitted_on: Sequence[StoredScan]
) -> tuple[dict[str, Tensor], list[StoredScan]]:
    """Each channel's distances for the same pairs, and the scans that went into them."""
    seen = {scan.subject for scan in fitted_on}
    unseen = [scan for scan in contents.enrolled if scan.subject not in seen]
    available = Counts.of(unseen)
    if not fitted_on or usable_people(available, recognizer) >= MIN_UNSEEN:
        probes = varied(unseen, min(PROBES, available.people))
        columns = _sample(contents.enrolled, probes, COLUMNS)
        features = contents.features_of(columns)
        distances = recognizer.compare({name: part[: len(probes)] for name, part in features.items()}, features)
        return impostor_pairs(distances, numbered([scan.subject for scan in columns])), columns
    probes = varied(contents.enrolled, min(FOLDED_SCANS, Counts.of(contents.enrolled).people))
    columns = _sample(contents.enrolled, probes, FOLDED_SCANS)
    folds = [_left_out(contents, recognizer, fitted_on, probes[start::FOLDS], columns) for start in range(FOLDS)]
    return {name: torch.cat([fold[name].flatten() for fold in folds]) for name in recognizer.channels}, columns


def usable_people(counts: Counts, recognizer: Recognizer) -> int:
    """How many people have all that the fusion uses."""
    uses_texture = any(recognizer.channels[name].needs_texture for name in recognizer.fused_channels)
    return counts.textured_people if uses_texture else counts.people


def margin(people: int) -> float:
    """What error rates are divided by. A tail that is measured on few people varies much between galleries."""
    return 1 if people >= PROBES else math.sqrt(max(2, 150 / people))


def _left_out(
    contents: Contents,
    like: Recognizer,
    fitted_on: Sequence[StoredScan],
    probes: list[StoredScan],
    columns: Sequence[StoredScan],
) -> dict[str, Tensor]:
    """`probes` against the gallery as it would be without those people."""
    absent = {scan.subject for scan in probes}
    recognizer = Recognizer(like.method, like.device)
    recognizer.channels = like.channels
    contents.fit(recognizer, [scan for scan in fitted_on if scan.subject not in absent])
    gallery = contents.faces([scan for scan in columns if scan.subject not in absent])
    return recognizer.compare(recognizer.describe(contents.faces(probes)), recognizer.describe(gallery))


def _sample(scans: Sequence[StoredScan], first: Sequence[StoredScan], count: int) -> list[StoredScan]:
    taken = {scan.face.name for scan in first}
    others = sorted((scan for scan in scans if scan.face.name not in taken), key=lambda scan: scan.digest)
    return [*first, *others][:count]


def impostor_pairs(distances: Mapping[str, Tensor], people: Tensor) -> dict[str, Tensor]:
    """Each [P, G] as [pairs]. The columns begin with the probes, and a pair of those counts once."""
    return {name: matrix[(people[: len(matrix), None] != people).triu()] for name, matrix in distances.items()}
