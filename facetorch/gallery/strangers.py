"""How far strangers are from a gallery, measured with its own people in their place.

A fit pushes apart the faces that it has seen, so their distances say little about a stranger's. Every probe here is
therefore unknown to the fit that scores it.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from facetorch.face import numbered
from facetorch.gallery.cohorts import MIN_PEOPLE, Census, varied
from facetorch.gallery.contents import Contents
from facetorch.gallery.model import Model
from facetorch.gallery.schema import Entry

MIN_UNSEEN, PROBES, COLUMNS = 150, 400, 2500  # when enough people came after the fit or were left out of it
FOLDS, FOLDED_SCANS = 4, 400  # otherwise


def stranger_distances(contents: Contents, model: Model, fitted_on: Sequence[Entry]) -> tuple[Tensor, list[Entry]]:
    """[channels, pairs], and the scans that went into it."""
    census, seen = Census.of(contents.enrolled), {scan.subject for scan in fitted_on}
    unseen = [scan for scan in contents.enrolled if scan.subject not in seen]
    available = Census.of(unseen)
    textured = len(model.fitted) > 1 and census.textured_people >= MIN_PEOPLE
    if not fitted_on or (available.textured_people if textured else available.people) >= MIN_UNSEEN:
        probes = varied(unseen, min(PROBES, available.people))
        columns = _sample(contents.enrolled, probes, COLUMNS)
        features = contents.features_of(columns)
        distances = model.compare({name: part[: len(probes)] for name, part in features.items()}, features)
        distances = impostor_pairs(distances, numbered([scan.subject for scan in columns]))
    else:
        probes = varied(contents.enrolled, min(FOLDED_SCANS, census.people))
        columns = _sample(contents.enrolled, probes, FOLDED_SCANS)
        folds = [probes[start::FOLDS] for start in range(FOLDS)]
        distances = torch.cat([_left_out(contents, model, fitted_on, fold, columns) for fold in folds], 1)
    return distances[: 1 + textured], columns


def caution(people: int) -> float:
    """The margin on error rates. A tail that is measured on few people varies much from one gallery to the next."""
    return 1 if people >= PROBES else math.sqrt(max(2, 150 / people))


def _left_out(
    contents: Contents, model: Model, fitted_on: Sequence[Entry], probes: list[Entry], columns: Sequence[Entry]
) -> Tensor:
    """`probes` against the gallery as it would be without those people."""
    absent = {scan.subject for scan in probes}
    known, columns = ([scan for scan in scans if scan.subject not in absent] for scans in (fitted_on, columns))
    train = [scan.subject for scan in known if scan.train]
    model = Model.fit(model.method, list(model.fitted), contents.faces(known), train, model.device)
    return model.compare(*(model.describe(contents.faces(scans)) for scans in (probes, columns))).flatten(1)


def _sample(scans: Sequence[Entry], first: Sequence[Entry], count: int) -> list[Entry]:
    taken = {scan.face.name for scan in first}
    return [*first, *sorted((s for s in scans if s.face.name not in taken), key=lambda scan: scan.digest)][:count]


def impostor_pairs(distances: Tensor, people: Tensor) -> Tensor:
    """[channels, P, G] to [channels, pairs]. The columns begin with the probes, and a pair of those counts once."""
    return distances[:, (people[: distances.shape[1], None] != people).triu()]
