"""Thresholds for a gallery with too few people to measure its own.

They are measured on the built-in synthetic faces, so that they exist for any method and settings. Real faces may
be more alike than those, so they are set for a far lower error rate than the one that is asked for.
"""

from facetorch.datasets.synthetic.population import Population
from facetorch.evaluation.split import numbered
from facetorch.gallery.calibration import Calibration
from facetorch.gallery.model import Model
from facetorch.gallery.recipe import ABOUT_FILES
from facetorch.gallery.strangers import impostor_pairs
from facetorch.normalize import Normalize, normalize
from facetorch.storage.keys import key, settings_key

PEOPLE, FITTED_PEOPLE, SEED = 48, 8, 104_729
CAUTION = 10  # how many times lower the error rate is set

_measured: dict[str, Calibration] = {}


def fallback(like: Model, settings: Normalize) -> Calibration:
    """For the method and the channels of `like`. It depends on nobody in the gallery."""
    settings = type(settings)(**settings.model_dump(exclude=set(ABOUT_FILES)))
    name = key(settings_key(like.method), settings_key(settings), list(like.fitted), like.device.type)
    if name not in _measured:
        records = Population(people=PEOPLE, scans_per_person=1, seed=SEED).synthetic_records()
        faces = normalize([record.read() for record in records], settings, like.device).to("cpu")
        faces = faces[faces.ok]
        model = Model.fit(like.method, list(like.fitted), faces[-FITTED_PEOPLE:], [], like.device)
        features = model.describe(faces)
        distances = model.compare({name: part[:-FITTED_PEOPLE] for name, part in features.items()}, features)
        _measured[name] = Calibration.of(list(impostor_pairs(distances, numbered(range(len(faces))))), CAUTION)
    return _measured[name]
