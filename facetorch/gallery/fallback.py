"""Strangers for a gallery with too few people to measure its own.

They are frozen synthetic scans, so that they exist for any method and settings. Real faces may be more alike than
those, so thresholds are set for a far lower error rate than the one that is asked for.
"""

from functools import lru_cache

import torch
from torch import Tensor

from facetorch.assets import reference_scans
from facetorch.face import Faces, numbered
from facetorch.gallery.recipe import ABOUT_FILES
from facetorch.gallery.strangers import impostor_pairs
from facetorch.methods.method import Method
from facetorch.methods.recognizer import Recognizer
from facetorch.normalize import Normalize, normalize
from facetorch.storage.keys import key, settings_key

FITTED_PEOPLE = 8
FALLBACK_MARGIN = 10  # how many times lower the error rate is set
FEW, TRIALS, STRANGERS = 3, 4, 12  # a fit on this few moves every distance; how that move is measured

_measured: dict[str, dict[str, Tensor]] = {}


def reference_distances(like: Recognizer, settings: Normalize, people: int) -> dict[str, Tensor]:
    """Each channel's distances between strangers, for `like`'s method fitted on so many people, whoever they are."""
    settings = type(settings)(**settings.model_dump(exclude=set(ABOUT_FILES)))
    few = people if people <= FEW and like.method.learns else 0
    name = key(settings_key(like.method), settings_key(settings), list(like.channels), like.device.type, few)
    if name not in _measured:
        _measured[name] = _measure(like, _reference_faces(settings, like.device), few)
    return _measured[name]


def _measure(like: Recognizer, faces: Faces, few: int) -> dict[str, Tensor]:
    recognizer = Recognizer(Method(**like.channels), like.device).fit_channels(faces[-FITTED_PEOPLE:])
    features = recognizer.describe(faces)
    unseen = {name: part[:-FITTED_PEOPLE] for name, part in features.items()}
    distances = impostor_pairs(recognizer.compare(unseen, features), numbered(range(len(faces))))
    if not few:
        return distances
    trials = []
    for start in range(0, TRIALS * few, few):
        known = faces[start : start + few]
        recognizer.fit_channels(known)
        trials.append(recognizer.compare(recognizer.describe(faces[-STRANGERS:]), recognizer.describe(known)))
    for name, values in distances.items():
        move = torch.cat([trial[name] for trial in trials]).nanmean() - values.nanmean()
        # Real faces were seen to move less than synthetic ones, so only half of a move apart is believed.
        values += torch.minimum(move, move / 2)
    return distances


@lru_cache(maxsize=1)
def _reference_faces(settings: Normalize, device: torch.device) -> Faces:
    faces = normalize(reference_scans(), settings, device).to("cpu")
    return faces[faces.ok]
