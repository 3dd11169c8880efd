"""The score's definition, literally and in float64."""

import numpy as np
from scipy.spatial.distance import cdist


def greedy_picks(a, b, best):
    distances = cdist(a.cpu().double().numpy(), b.cpu().double().numpy())
    picks = []
    for _ in range(min(best, *distances.shape)):
        row, column = np.unravel_index(distances.argmin(), distances.shape)
        picks.append((row, column, distances[row, column]))
        distances[row, :] = distances[:, column] = np.inf
    return picks


def greedy_scores(probes, gallery, best, probe_mask=None, gallery_mask=None, penalty=200.0):
    scores = np.full((len(probes), len(gallery)), np.nan)
    for p, g in np.ndindex(scores.shape):
        a = probes[p] if probe_mask is None else probes[p][probe_mask[p]]
        b = gallery[g] if gallery_mask is None else gallery[g][gallery_mask[g]]
        if picks := greedy_picks(a, b, best):
            scores[p, g] = (sum(pick[2] for pick in picks) + penalty * (best - len(picks))) / best
    return scores
