"""A channel's worst errors, by row and column of the score matrix."""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from facetorch.metrics.pairs import Comparisons

SHOWN = 10


@dataclass(frozen=True)
class Mistake:
    """A probe with the nearest gallery scan of its own person (`mate`, None if it has none) and of anyone else."""

    probe: int
    rank: int | None
    mate: int | None
    mate_distance: float | None
    rival: int
    rival_distance: float


@dataclass(frozen=True)
class Mistakes:
    misses: list[Mistake]  # probes that were compared and not ranked first, worst rank first
    lookalikes: list[Mistake]  # probes that are nearest to another person's scan, nearest first


def worst_errors(comparisons: Comparisons, count: int = SHOWN) -> Mistakes:
    rank, rival = comparisons.rank, comparisons.rival
    missed = comparisons.beaten.nonzero()[:, 0]
    missed = missed[(comparisons.mate - rival)[missed].argsort(descending=True, stable=True)]
    missed = missed[rank[missed].argsort(descending=True, stable=True)][:count]
    nearest = rival.argsort(stable=True)[: 2 * count]
    lookalikes = _describe(comparisons, nearest[rival[nearest] < inf])
    if comparisons.pairs.doubled:
        lookalikes = list({frozenset((each.probe, each.rival)): each for each in lookalikes}.values())
    return Mistakes(_describe(comparisons, missed), lookalikes[:count])


def _describe(comparisons: Comparisons, probes: Tensor) -> list[Mistake]:
    pairs, mistakes = comparisons.pairs, []
    for probe in probes.tolist():
        rival = int(comparisons.impostor[probe].argmin()), float(comparisons.rival[probe])
        if (distance := comparisons.mate[probe]) < inf:
            mate = pairs.columns[torch.logical_and(pairs.rows == probe, comparisons.genuine == distance)][0]
            mistakes.append(Mistake(probe, int(comparisons.rank[probe]), int(mate), float(distance), *rival))
        else:
            mistakes.append(Mistake(probe, None, None, None, *rival))
    return mistakes
