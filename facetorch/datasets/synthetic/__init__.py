"""Procedural faces: any number of people from a seed."""

from facetorch.assets import mean_face

__all__ = ["mean_face"]
