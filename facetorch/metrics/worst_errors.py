"""A channel's worst errors, by row and column of the score matrix."""

from math import inf
from typing import NamedTuple

from facetorch.metrics.pairs import Comparisons, Pairs
from facetorch.metrics.scores import Scores


class Search(NamedTuple):
    """A probe, with the nearest gallery scan of anyone else and, if it has a score for one, of its own person."""

    probe: int
    impostor: int
    mate: int | None = None
    rank: int | None = None


def worst_errors(scores: Scores, channel: str, count: int = 10) -> tuple[list[Search], list[Search]]:
    """The probes that were not ranked first, from the worst rank; and those that are nearest to another person."""
    pairs = Pairs(scores)
    comparisons = Comparisons(pairs, scores.channels[channel])
    rank, to_mate, to_impostor = comparisons.rank, comparisons.nearest_mate, comparisons.nearest_impostor

    def search(probe: int) -> Search:
        impostor = int(comparisons.impostor[probe].argmin())
        if to_mate[probe] == inf:
            return Search(probe, impostor)
        mates = pairs.columns[(pairs.rows == probe) & (comparisons.genuine == to_mate[probe])]
        return Search(probe, impostor, int(mates[0]), int(rank[probe]))

    widest_gap_first = (to_mate - to_impostor).argsort(descending=True, stable=True)
    missed = widest_gap_first[comparisons.outranked[widest_gap_first]]
    missed = missed[rank[missed].argsort(descending=True, stable=True)][:count]
    nearest = to_impostor.argsort(stable=True)[: 2 * count]
    lookalikes = [search(probe) for probe in nearest.tolist() if to_impostor[probe] < inf]
    if pairs.symmetric:
        lookalikes = list({frozenset((each.probe, each.impostor)): each for each in lookalikes}.values())
    return [search(probe) for probe in missed.tolist()], lookalikes[:count]
