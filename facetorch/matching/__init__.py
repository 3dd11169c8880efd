"""Greedy one-to-one matching of sets of features, and the fusion of channels."""

from facetorch.matching.api import backend_name, match, matched_pairs, prepare_gallery

__all__ = ["backend_name", "match", "matched_pairs", "prepare_gallery"]
