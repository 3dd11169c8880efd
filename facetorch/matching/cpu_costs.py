"""What the CPU matcher's work takes, as measured with AVX-512. It decides only how features are shortened."""

import math

import torch
from torch import Tensor

from facetorch.matching.bounds import Costs
from facetorch.simd import LANES

COARSE_WIDTHS = 8, 12, 16, 24, 32, 48, 64
COARSE_EXTRA = 12  # for each entry of the band, besides its multiply-adds
REFINED_EACH, REFINED_EXTRA = 1.4, 40  # for each element and each entry of a refined column
SHARE_ALONE = 0.8  # of entries with small coarse bounds that bring a column of their own to refine


class BandCosts(Costs):
    def products(self, left: Tensor, right: Tensor, last_pick: float, widths: list[int]) -> list[tuple[float, int]]:
        def share_within(elements: int) -> float:
            within = torch.cdist(left[:, :elements], right[:, :elements]) < last_pick
            return int(within.count_nonzero()) / within.numel()

        band = min(share_within(1) + 0.1, 1)  # whole tiles take about a tenth more than the band itself
        refined = {
            coarse: -band * math.expm1(-SHARE_ALONE * LANES * share_within(coarse) / band)
            for coarse in COARSE_WIDTHS
            if coarse <= widths[-1]
        }

        def cost(width: int, coarse: int) -> float:
            return band * (coarse + COARSE_EXTRA) + refined[coarse] * (REFINED_EACH * width + REFINED_EXTRA)

        return [
            min(((cost(width, coarse), coarse) for coarse in refined if coarse <= width), default=(width, 0))
            for width in widths
        ]


COSTS = BandCosts(widths=(16, 32, 48, 64, 96), search=1.2e6, project=3, refine=14, visit=4000, whole=1.5)
