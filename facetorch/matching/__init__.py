"""Greedy one-to-one matching of sets of features, and the fusion of channels."""

from facetorch.matching.api import match, matched_pairs
from facetorch.matching.backends import backend_name

__all__ = ["backend_name", "match", "matched_pairs"]
