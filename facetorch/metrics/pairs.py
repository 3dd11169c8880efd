"""Who is who in a score matrix, and the trials that follow from it.

In this package a distance of `inf` means "no score": a genuine trial that is missed, or an impostor trial that does
not count. Both sort last and pass no threshold.
"""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from facetorch.metrics.scores import Scores


@dataclass(frozen=True)
class Trials:
    """Trials that a threshold should accept and trials that it should reject, with the people behind them."""

    genuine: Tensor  # [N]
    genuine_people: Tensor  # [N]
    impostor: Tensor  # [R, C]
    row_people: Tensor  # [R]
    column_people: Tensor | None  # [C]; None when a trial is a search of the whole gallery


class Pairs:
    """The pairs that count. People are numbered by name, so no result depends on the order of the scans."""

    def __init__(self, scores: Scores, device: torch.device | str | None = None) -> None:
        mask = scores.mask.to(device)
        self.device = mask.device
        names = sorted({*scores.probe_subjects, *scores.gallery_subjects})
        numbers = {name: number for number, name in enumerate(names)}
        self.people = len(names)
        self.probe_people = torch.tensor([numbers[name] for name in scores.probe_subjects], device=self.device)
        self.gallery_people = torch.tensor([numbers[name] for name in scores.gallery_subjects], device=self.device)
        rows, columns = (self.probe_people[:, None] == self.gallery_people).nonzero(as_tuple=True)
        kept = mask[rows, columns]
        self.rows, self.columns = rows[kept], columns[kept]  # [N] each: the genuine pairs
        self.ignored = ~mask  # [P, G]
        self.mated = torch.bincount(self.rows, minlength=len(mask)) > 0  # [P]
        counted = mask.view(torch.uint8)  # the maximum of bytes is far quicker than `any`
        self.searched = counted.amax(1) > 0  # [P]
        self.enrolled = torch.isin(self.probe_people, self.gallery_people[counted.amax(0) > 0])  # [P]
        # All against all holds each comparison twice, which is no more evidence than holding it once.
        same_scans = list(scores.probe_paths) == list(scores.gallery_paths)
        self.symmetric = same_scans and bool(mask[self.columns, self.rows].all())


class Comparisons:
    """One channel's distances, sorted into genuine and impostor, with each probe's rank."""

    def __init__(self, pairs: Pairs, distances: Tensor) -> None:
        self.pairs = pairs
        distances = distances.detach().to(pairs.device, torch.promote_types(distances.dtype, torch.float32))
        known = distances.nan_to_num(nan=inf)  # a true infinity becomes the largest finite distance
        self.genuine = known[pairs.rows, pairs.columns]  # [N]
        known[pairs.rows, pairs.columns] = inf
        self.impostor = known.masked_fill_(pairs.ignored, inf)  # [P, G]; holds the strangers' pairs too
        self.nearest_mate = known.new_full((len(known),), inf)  # [P]
        self.nearest_mate.scatter_reduce_(0, pairs.rows, self.genuine, "amin")
        self.nearest_impostor = self.impostor.amin(1)  # [P]

        # A tie counts against the probe, and a person is as near as their nearest scan.
        self.outranked = (self.nearest_impostor <= self.nearest_mate) & (self.nearest_mate < inf)  # [P]
        self.enrolled_people, person = pairs.gallery_people.unique(return_inverse=True)  # [people], [G]
        nearer = self.impostor[self.outranked] <= self.nearest_mate[self.outranked, None]  # [outranked, G]
        self.ahead = nearer.new_zeros(len(nearer), len(self.enrolled_people), dtype=torch.uint8)  # of the mate
        self.ahead.scatter_reduce_(1, person.expand_as(nearer), nearer.view(torch.uint8), "amax")
        self.rank = torch.ones_like(self.nearest_mate).masked_fill_(self.nearest_mate == inf, inf)  # [P]
        self.rank[self.outranked] += self.ahead.sum(1, dtype=torch.int32)

    def verification(self, probes: Tensor) -> Trials:
        """One trial for each pair of the chosen probes ([P] bool). Strangers take no part."""
        pairs = self.pairs
        rows, genuine = probes & pairs.enrolled, probes[pairs.rows]
        return Trials(
            self.genuine[genuine],
            pairs.probe_people[pairs.rows[genuine]],
            self.impostor if rows.all() else self.impostor[rows],
            pairs.probe_people[rows],
            pairs.gallery_people,
        )

    def open_set(self, probes: Tensor) -> Trials:
        """One trial for each search. A search with a mate succeeds if the mate is first and under the threshold."""
        pairs = self.pairs
        mated, strangers = probes & pairs.mated, probes & pairs.searched & ~pairs.mated
        return Trials(
            self.nearest_mate.where(self.rank == 1, inf)[mated],
            pairs.probe_people[mated],
            self.nearest_impostor[strangers, None],
            pairs.probe_people[strangers],
            None,
        )
