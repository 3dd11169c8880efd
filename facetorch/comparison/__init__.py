"""Several runs side by side: one table with intervals and paired tests, and their curves on one plot."""

from facetorch.comparison.outcome import Comparison
from facetorch.comparison.steps import compare

__all__ = ["Comparison", "compare"]
