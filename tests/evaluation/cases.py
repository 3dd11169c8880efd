"""Small score matrices for the tests."""

from dataclasses import replace

import numpy as np
import torch

from facetorch.evaluation.run import Run
from facetorch.metrics.scores import Scores
from facetorch.metrics.settings import Reporting


def scores_of(matrix, probes, gallery, mask=None, **columns):
    """One channel, `shape`. A string of subjects gives one letter to each scan."""
    matrix = torch.as_tensor(np.asarray(matrix, np.float32))
    mask = torch.ones_like(matrix, dtype=torch.bool) if mask is None else torch.as_tensor(np.asarray(mask, bool))
    paths = [[f"/scans/{side}{at}.ply" for at in range(len(names))] for side, names in (("p", probes), ("g", gallery))]
    return Scores({"shape": matrix}, mask, list(probes), list(gallery), *paths, columns)


def rates(scores, group="all", device=None, **reporting):
    return Run(scores, reporting=Reporting(**{"rounds": 0} | reporting), device=device).metrics["scores"]["shape"][
        group
    ]


def gaussian(people=40, each=3, strangers=0, separation=2.5, seed=0, gallery_each=1, failed=0.0):
    """Probes that take turns to be neutral and smiling. `failed` is the share of pairs without a score."""
    rng = np.random.default_rng(seed)
    probes = [f"{person:03}" for person in range(people + strangers) for _ in range(each)]
    gallery = [f"{person:03}" for _ in range(gallery_each) for person in range(people)]
    same = np.array(probes)[:, None] == np.array(gallery)
    matrix = rng.normal(size=same.shape) - separation * same
    matrix[rng.random(same.shape) < failed] = np.nan
    return scores_of(matrix, probes, gallery, expression=[("neutral", "smile")[at % 2] for at in range(len(probes))])


def with_row_normalized(scores, source=None):
    """With a channel `fused_paper`: that of `source`, or its own, with each row's best score made 0."""
    distances = (source or scores).channels["shape"]
    best = distances.nan_to_num(np.inf).amin(1, keepdim=True)
    return replace(scores, channels={**scores.channels, "fused_paper": distances - best})
