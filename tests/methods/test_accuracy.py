"""Floors on hard synthetic scans: coarse, noisy, holed and turned, and most probes have an expression.

Each limit lies a little beyond what the method reaches, so that a change which costs accuracy fails here.
"""

from functools import cache

import pytest
import torch

from facetorch import Recognizer
from facetorch.datasets import Auto
from facetorch.methods.gervei import TwoDPCA
from facetorch.methods.icp import Icp
from facetorch.methods.lattice import LATTICE
from facetorch.methods.learned import LEARNED
from facetorch.methods.mian import MIAN
from facetorch.normalize import Normalize, normalize

PEOPLE, TAKES = 16, 4
HARD = Auto(people=PEOPLE, scans_per_person=TAKES, resolution=200, noise_mm=1, holes=0.1, spikes=0.005, turn_deg=30)


@cache
def hard_faces(pose):
    """Gervei's normalisation does not correct the pose, so its heads hardly turn."""
    dataset = HARD.model_copy(update={"turn_deg": 2}) if pose == "otsu" else HARD
    return normalize([record.read() for record in dataset.records(None)], Normalize(pose=pose))


# By score: the least rank-1, and the least chance that a genuine pair is nearer than an impostor pair (AUC).
@pytest.mark.parametrize(
    ("make", "pose", "floors"),
    [
        (lambda: LATTICE, "template", {"shape": (0.93, 0.98), "texture": (0.95, 0.99), "fused": (0.97, 0.995)}),
        (lambda: LEARNED, "template", {"shape": (0.95, 0.99), "texture": (0.93, 0.99), "fused": (0.97, 0.995)}),
        (lambda: MIAN, "hotelling", {"shape": (0.62, 0.72), "texture": (0.6, 0.8), "fused": (0.77, 0.86)}),
        (TwoDPCA, "otsu", {"shape": (0.29, 0.73)}),
        (TwoDPCA, "template", {"shape": (0.33, 0.75)}),
        (lambda: TwoDPCA(bidirectional=True), "template", {"shape": (0.31, 0.75)}),
        (Icp, "template", {"shape": (0.74, 0.92)}),
    ],
    ids=["lattice", "learned", "mian", "gervei", "2dpca", "2d2pca", "icp"],
)
def test_accuracy_on_hard_scans(make, pose, floors):
    if make is Icp:
        pytest.importorskip("open3d", exc_type=ImportError)
    recognizer = Recognizer(make(), "cpu")
    faces, rows = hard_faces(pose), torch.arange(PEOPLE * TAKES)
    gallery, probes = faces[rows % TAKES == 0], faces[rows % TAKES > 0]
    recognizer.fit(gallery, range(PEOPLE))
    features = recognizer.describe(probes), recognizer.describe(gallery)
    scores = recognizer.compare(*features)
    scores["fused"] = recognizer.fuse(scores, *features)
    own = (rows[rows % TAKES > 0] // TAKES)[:, None] == torch.arange(PEOPLE)
    for name, (least_rank1, least_auc) in floors.items():
        distances = scores[name].nan_to_num(torch.inf)
        rank1 = (distances[own] < distances.masked_fill(own, torch.inf).amin(1)).float().mean()
        auc = (distances[own][:, None] < distances[~own]).float().mean()
        assert rank1 >= least_rank1 and auc >= least_auc, f"{name}: rank-1 {rank1:.3f}, AUC {auc:.3f}"
