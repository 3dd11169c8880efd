"""Thresholds for a gallery with too few people to measure its own.

They are measured on the built-in synthetic faces, so that they exist for any method and settings. Real faces may
be more alike than those, so they are set for a far lower error rate than the one that is asked for.
"""

from functools import lru_cache

import torch

from facetorch.assets import reference_scans
from facetorch.face import Faces, numbered
from facetorch.gallery.calibration import Calibration
from facetorch.gallery.model import Model
from facetorch.gallery.recipe import ABOUT_FILES
from facetorch.gallery.strangers import impostor_pairs
from facetorch.normalize import Normalize, normalize
from facetorch.storage.keys import key, settings_key

FITTED_PEOPLE = 8
CAUTION = 10  # how many times lower the error rate is set
FEW, TRIALS, STRANGERS = 3, 4, 12  # a fit on this few moves every distance; how that move is measured

_measured: dict[str, Calibration] = {}


def fallback(like: Model, settings: Normalize, people: int) -> Calibration:
    """For the method and the channels of `like`, fitted on so many people. It does not depend on who they are."""
    settings = type(settings)(**settings.model_dump(exclude=set(ABOUT_FILES)))
    few = people if people <= FEW and any(like.fitted.values()) else 0
    name = key(settings_key(like.method), settings_key(settings), list(like.fitted), like.device.type, few)
    if name not in _measured:
        _measured[name] = _measure(like, _synthetic_faces(settings, like.device), few)
    return _measured[name]


def _measure(like: Model, faces: Faces, few: int) -> Calibration:
    def fitted_on(known: Faces) -> Model:
        return Model.fit(like.method, list(like.fitted), known, [], like.device)

    model = fitted_on(faces[-FITTED_PEOPLE:])
    features = model.describe(faces)
    distances = model.compare({name: part[:-FITTED_PEOPLE] for name, part in features.items()}, features)
    calibration = Calibration.of(
        list(impostor_pairs(distances, numbered(range(len(faces))))), CAUTION, calibrated=False
    )
    if not few:
        return calibration
    trials = []
    for known in (faces[start : start + few] for start in range(0, TRIALS * few, few)):
        model = fitted_on(known)
        trials.append(model.compare(model.describe(faces[-STRANGERS:]), model.describe(known)).flatten(1))
    # Real faces were seen to move less than synthetic ones, so only half of a move apart is believed.
    moves = zip(torch.cat(trials, 1).nanmean(1).tolist(), calibration.statistics, strict=True)
    statistics = tuple((min(moved, (mean + moved) / 2), spread) for moved, (mean, spread) in moves)
    return calibration.model_copy(update={"statistics": statistics})


@lru_cache(maxsize=1)
def _synthetic_faces(settings: Normalize, device: torch.device) -> Faces:
    faces = normalize(reference_scans(), settings, device).to("cpu")
    return faces[faces.ok]
